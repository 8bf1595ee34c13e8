// What a kernel can use without including anything.
//
// Each compiler has a layer that gives the rest of the dialect its keywords, barriers, lane
// exchanges, atomics, maths library and `mark`.
#pragma once
#include <corral/base.h>

#if __CORRAL_MOCK
#include <mock/layer.h>
#elif __CORRAL_AMD
#include <corral/amd.h>
#else
#include <corral/nvidia.h>
#endif

// NVRTC has these built in.
#if !__CORRAL_NVIDIA
#include <corral/math.h>
#include <corral/intrinsics.h>
#endif

#include <corral/atomics.h>
#include <corral/wave.h>

namespace __corral {
// Replaces a throw-expression in a constexpr function, also as an operand of `?:`.
struct Thrown {
  template <class T> operator T() const { for (;;); }
};
__CORRAL_WEAK Thrown raise() { abort(); }
}  // namespace __corral
