// CUDA 13's vectors of four 64-bit elements, with an explicit alignment of 16 or 32 bytes.
#pragma once

#if !(__CORRAL_NVIDIA && __CUDACC_VER_MAJOR__ >= 13)
#define __CORRAL_ALIGNED_VECTOR(Vector, T, alignment)       \
  struct alignas(alignment) Vector { T x, y, z, w; };       \
  constexpr Vector make_##Vector(T x, T y, T z, T w) { return {x, y, z, w}; }
#define __CORRAL_ALIGNED_VECTORS(name, T) \
  __CORRAL_ALIGNED_VECTOR(name##4_16a, T, 16) __CORRAL_ALIGNED_VECTOR(name##4_32a, T, 32)
__CORRAL_ALIGNED_VECTORS(long, long)
__CORRAL_ALIGNED_VECTORS(ulong, unsigned long)
__CORRAL_ALIGNED_VECTORS(longlong, long long)
__CORRAL_ALIGNED_VECTORS(ulonglong, unsigned long long)
__CORRAL_ALIGNED_VECTORS(double, double)
#endif
