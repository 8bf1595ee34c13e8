// <numbers>, and C++20's interpolation functions.
#pragma once
#include <corral/std/math.h>
#include <corral/std/type_traits.h>

namespace std {

namespace numbers {
#define __CORRAL_NUMBER(name, value)                \
  template <class T> constexpr T name##_v = value;  \
  constexpr double name = value;
__CORRAL_NUMBER(e, M_E) __CORRAL_NUMBER(pi, M_PI) __CORRAL_NUMBER(inv_pi, M_1_PI) __CORRAL_NUMBER(inv_sqrtpi, M_2_SQRTPI / 2)
__CORRAL_NUMBER(ln2, M_LN2) __CORRAL_NUMBER(ln10, M_LN10) __CORRAL_NUMBER(log2e, M_LOG2E) __CORRAL_NUMBER(log10e, M_LOG10E)
__CORRAL_NUMBER(sqrt2, M_SQRT2) __CORRAL_NUMBER(sqrt3, 1.73205080756887729353) __CORRAL_NUMBER(inv_sqrt3, 0.57735026918962576451)
__CORRAL_NUMBER(egamma, 0.57721566490153286061) __CORRAL_NUMBER(phi, 1.61803398874989484820)
}  // namespace numbers

// An integer result is rounded towards `a`. Nothing overflows.
template <class T> constexpr T midpoint(T a, T b) {
  if constexpr (is_floating_point_v<T>) {
    return a > -1 && a < 1 ? (a + b) / 2 : a / 2 + b / 2;
  } else {
    using Unsigned = make_unsigned_t<T>;
    return a <= b ? T(a + Unsigned(Unsigned(b) - Unsigned(a)) / 2) : T(a - Unsigned(Unsigned(a) - Unsigned(b)) / 2);
  }
}

// Exact at `t` = 0 and 1, and monotonic in `t`.
template <class A, class B, class C> constexpr auto lerp(A start, B end, C fraction) {
  using T = conditional_t<is_same_v<A, float> && is_same_v<B, float> && is_same_v<C, float>, float, double>;
  T a = start;
  T b = end;
  T t = fraction;
  if ((a <= 0 && b >= 0) || (a >= 0 && b <= 0)) return t * b + (1 - t) * a;
  T result = a + t * (b - a);
  bool must_reach_b = (t > 1) == (b > a) ? result < b : result > b;
  return t == 1 || must_reach_b ? b : result;
}

}  // namespace std
