// Arithmetic with .rz, .rm and .rp. `direction` is 0, -1 and 1 for them.
#pragma once
#include <corral/ptx/float.h>
#include <corral/rounding.h>

namespace __corral::ptx {

template <int direction, class T> T directed_add(T a, T b) { return add_directed<direction>(a, b); }
template <int direction, class T> T directed_sub(T a, T b) { return add_directed<direction>(a, -b); }
template <int direction, class T> T directed_mul(T a, T b) { return multiply_directed<direction>(a, b); }
template <int direction, class T> T directed_fma(T a, T b, T c) { return fma_directed<direction>(a, b, c); }
template <int direction, class T> T directed_div(T a, T b) { return divide_directed<direction>(a, b); }
template <int direction, class T> T directed_rcp(T a) { return divide_directed<direction>(T(1), a); }
template <int direction, class T> T directed_sqrt(T a) { return sqrt_directed<direction>(a); }

}  // namespace __corral::ptx
