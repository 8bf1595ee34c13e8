// Arithmetic with directed rounding: `__fadd_rz`, `__dmul_ru`, `__fmaf_rd` and the like.
//
// Each operation rounds to nearest, finds the sign of its error exactly, and steps to the adjacent
// value if the result lies on the wrong side. `direction` is 0 for towards zero, 1 for up and -1 for down.
#pragma once
#include <corral/round_mode.h>

// NVRTC has these built in.
#if !__CORRAL_NVIDIA

namespace __corral {

template <class T> int get_sign(T x) { return (x > 0) - (x < 0); }

// The exact value of a + b - sum, where `sum` is a + b rounded to nearest.
template <class T> T get_sum_error(T a, T b, T sum) {
  __CORRAL_UNFUSED
  return fabs(a) > fabs(b) ? b - (sum - a) : a - (sum - b);
}

// The sign of a * b + c - result, where all are finite and `result` is zero or the rounded a * b + c.
__CORRAL_WEAK int get_residual_sign(double a, double b, double c, double result) {
  __CORRAL_UNFUSED
  if (a == 0 || b == 0) return (c > result) - (c < result);
  // Scaling the product into [1, 4) rules out overflow and underflow.
  int exponent = ilogb(a) + ilogb(b);
  if (c != 0 && ilogb(c) - exponent > 200) return c == result ? get_sign(a) * get_sign(b) : get_sign(c);
  a = scalbn(a, -ilogb(a)), b = scalbn(b, -ilogb(b));
  c = c != 0 && ilogb(c) - exponent < -200 ? copysign(0x1p-200, c) : scalbn(c, -exponent);
  // Each term is added to a sum of non-overlapping components, whose last nonzero one has its sign.
  double terms[] = {fma(a, b, -(a * b)), a * b, c, -scalbn(result, -exponent)};
  for (int last = 2; last < 4; ++last) {
    for (int index = 0; index < last; ++index) {
      double sum = terms[index] + terms[last];
      terms[index] = get_sum_error(terms[index], terms[last], sum);
      terms[last] = sum;
    }
  }
  int sign = 0;
  for (double term : terms) sign = term != 0 ? get_sign(term) : sign;
  return sign;
}

// Corrects `nearest`, the result of finite operands. `get_error_sign` gives the sign of exact - nearest.
template <int direction, class T, class ErrorSign> T correct_rounding(T nearest, ErrorSign get_error_sign) {
  int step = direction ? direction : -get_sign(nearest);
  int error_sign = isinf(nearest) ? -get_sign(nearest) : get_error_sign();
  return step && error_sign == step ? nextafter(nearest, T(step * INFINITY)) : nearest;
}

// When rounding down, an exact cancellation gives -0. Negating the operands and the result yields that.
template <int direction, class T> T add_directed(T a, T b) {
  __CORRAL_UNFUSED
  T nearest = direction < 0 ? -(-a - b) : a + b;
  if (!isfinite(a) || !isfinite(b)) return nearest;
  return correct_rounding<direction>(nearest, [=] { return get_sign(get_sum_error(a, b, nearest)); });
}

template <int direction, class T> T fma_directed(T a, T b, T c) {
  T nearest = direction < 0 ? -fma(-a, b, -c) : fma(a, b, c);
  if (!isfinite(a) || !isfinite(b) || !isfinite(c)) return nearest;
  return correct_rounding<direction>(nearest, [=] { return get_residual_sign(a, b, c, nearest); });
}

// The addend is the zero that leaves the sign of a zero product unchanged.
template <int direction, class T> T multiply_directed(T a, T b) {
  if constexpr (same<T, float>) return directed<float, direction>(double(a) * b);
  else return fma_directed<direction>(a, b, direction < 0 ? 0.0 : -0.0);
}

template <int direction, class T> T divide_directed(T a, T b) {
  T nearest = a / b;
  if (!isfinite(a) || !isfinite(b) || b == 0) return nearest;
  return correct_rounding<direction>(nearest, [=] { return get_sign(b) * get_residual_sign(-nearest, b, a, 0); });
}

template <int direction, class T> T sqrt_directed(T a) {
  T nearest = sqrt(a);
  if (!isfinite(nearest)) return nearest;
  return correct_rounding<direction>(nearest, [=] { return get_residual_sign(-nearest, nearest, a, 0); });
}

}  // namespace __corral

#define __CORRAL_DIRECTED(T, f, fma_name, mode, direction)                                       \
  __CORRAL_WEAK T __##f##add_##mode(T a, T b) { return __corral::add_directed<direction>(a, b); } \
  __CORRAL_WEAK T __##f##sub_##mode(T a, T b) { return __corral::add_directed<direction>(a, -b); } \
  __CORRAL_WEAK T __##f##mul_##mode(T a, T b) { return __corral::multiply_directed<direction>(a, b); } \
  __CORRAL_WEAK T __##f##div_##mode(T a, T b) { return __corral::divide_directed<direction>(a, b); } \
  __CORRAL_WEAK T __##f##rcp_##mode(T a) { return __corral::divide_directed<direction>(T(1), a); } \
  __CORRAL_WEAK T __##f##sqrt_##mode(T a) { return __corral::sqrt_directed<direction>(a); }      \
  __CORRAL_WEAK T fma_name##_##mode(T a, T b, T c) { return __corral::fma_directed<direction>(a, b, c); }
#define __CORRAL_DIRECTION(mode, direction)                                                      \
  __CORRAL_DIRECTED(float, f, __fmaf, mode, direction)                                           \
  __CORRAL_DIRECTED(double, d, __fma, mode, direction)                                           \
  __CORRAL_WEAK float __fmaf_ieee_##mode(float a, float b, float c) { return __fmaf_##mode(a, b, c); }
__CORRAL_DIRECTION(rz, 0)
__CORRAL_DIRECTION(ru, 1)
__CORRAL_DIRECTION(rd, -1)

// The older forms, which take the mode as an argument.
#define __CORRAL_WITH_MODE(R, name, default_mode, args, ...)                                     \
  __CORRAL_WEAK R name(__VA_ARGS__, cudaRoundMode mode = default_mode) {                         \
    return mode == cudaRoundZero     ? __##name##_rz args                                        \
           : mode == cudaRoundPosInf ? __##name##_ru args                                        \
           : mode == cudaRoundMinInf ? __##name##_rd args                                        \
                                     : __##name##_rn args;                                       \
  }
__CORRAL_WITH_MODE(double, dadd, cudaRoundNearest, (a, b), double a, double b)
__CORRAL_WITH_MODE(double, dsub, cudaRoundNearest, (a, b), double a, double b)
__CORRAL_WITH_MODE(double, dmul, cudaRoundNearest, (a, b), double a, double b)
__CORRAL_WITH_MODE(int, double2int, cudaRoundZero, (a), double a)
__CORRAL_WITH_MODE(unsigned, double2uint, cudaRoundZero, (a), double a)
__CORRAL_WITH_MODE(long long, double2ll, cudaRoundZero, (a), double a)
__CORRAL_WITH_MODE(unsigned long long, double2ull, cudaRoundZero, (a), double a)
__CORRAL_WITH_MODE(double, int2double, cudaRoundNearest, (a), int a)
__CORRAL_WITH_MODE(double, uint2double, cudaRoundNearest, (a), unsigned a)
__CORRAL_WITH_MODE(double, ll2double, cudaRoundNearest, (a), long long a)
__CORRAL_WITH_MODE(double, ull2double, cudaRoundNearest, (a), unsigned long long a)
__CORRAL_WEAK double float2double(float a, cudaRoundMode = cudaRoundNearest) { return a; }

#endif

// NVRTC has the forms for pairs built in from sm_100 on.
#define __CORRAL_PAIR_ARITHMETIC(mode)                                                           \
  __CORRAL_WEAK float2 __fadd2_##mode(float2 a, float2 b) { return {__fadd_##mode(a.x, b.x), __fadd_##mode(a.y, b.y)}; } \
  __CORRAL_WEAK float2 __fmul2_##mode(float2 a, float2 b) { return {__fmul_##mode(a.x, b.x), __fmul_##mode(a.y, b.y)}; } \
  __CORRAL_WEAK float2 __ffma2_##mode(float2 a, float2 b, float2 c) {                            \
    return {__fmaf_##mode(a.x, b.x, c.x), __fmaf_##mode(a.y, b.y, c.y)};                         \
  }
__CORRAL_PAIR_ARITHMETIC(rn) __CORRAL_PAIR_ARITHMETIC(rz) __CORRAL_PAIR_ARITHMETIC(ru) __CORRAL_PAIR_ARITHMETIC(rd)
