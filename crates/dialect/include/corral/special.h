// Bessel functions, norms of arrays, and other rarely used functions of CUDA's math library.
#pragma once

// NVRTC has these built in.
#if !__CORRAL_NVIDIA

__CORRAL_UNARY(j0) __CORRAL_UNARY(j1) __CORRAL_UNARY(y0) __CORRAL_UNARY(y1)

namespace __corral {

// J of order `order` at `x`. As in CUDA, a negative order gives NaN.
__CORRAL_WEAK double compute_bessel_j(int order, double x) {
  if (order < 0 || x != x) return NAN;
  if (order < 2) return order ? j1(x) : j0(x);
  if (x == 0 || isinf(x)) return 0;
  double previous = j0(x);
  double current = j1(x);
  if (fabs(x) > order) {
    for (int k = 1; k < order; ++k) {
      double next = 2.0 * k / x * current - previous;
      previous = current, current = next;
    }
    return current;
  }
  // The forward recurrence is unstable above |x|. The ratios J(k) / J(k - 1) are stable backwards, and
  // their product is scaled by whichever of J(0) and J(1) is farther from a root.
  double ratio = 0;
  double product = 1;
  for (i64 k = i64(order) + 20 + i64(10 * cbrt(double(order))); k > 1; --k) {
    ratio = x / (2.0 * k - x * ratio);
    if (k <= order) product *= ratio;
  }
  return product * (fabs(current) > fabs(previous) ? current : previous * x / (2 - x * ratio));
}

// Y of order `order` at `x`, by the forward recurrence.
__CORRAL_WEAK double compute_bessel_y(int order, double x) {
  if (order < 0) return NAN;
  double previous = y0(x);
  double current = y1(x);
  for (int k = 1; k < order && isfinite(current); ++k) {
    double next = 2.0 * k / x * current - previous;
    previous = current, current = next;
  }
  return order ? current : previous;
}

// I of order 0 or 1 at `x`: the power series below 20, and the asymptotic series from there on.
__CORRAL_WEAK double compute_bessel_i(int order, double x) {
  double magnitude = fabs(x);
  double term = 1;
  double sum = 1;
  if (magnitude < 20) {
    for (int k = 1; term > 0x1p-56 * sum; ++k) sum += term *= x / (2 * k) * x / (2 * (k + order));
    return order ? x / 2 * sum : sum;
  }
  for (int k = 1; k < 32; ++k) sum += term *= ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * magnitude);
  // exp(magnitude) overflows before the result does.
  double root = exp(magnitude / 2);
  double result = isinf(root) ? root : root * (sum / sqrt(2 * pi * magnitude)) * root;
  return order ? copysign(result, x) : result;
}

template <class T> double compute_norm(int count, const T* values) {
  double length = 0;
  for (int index = 0; index < count; ++index) length = hypot(length, double(values[index]));
  return length;
}

}  // namespace __corral

#if __CORRAL_AMD
// OCML's i1 of a double returns NaN for some negative arguments, such as -8, so these pass the magnitude.
#define __CORRAL_BESSEL_I(T, f, suffix)                                                          \
  extern "C" __attribute__((const)) T __ocml_i0_##suffix(T), __ocml_i1_##suffix(T);              \
  __CORRAL_WEAK T cyl_bessel_i0##f(T x) { return __ocml_i0_##suffix(fabs(x)); }                  \
  __CORRAL_WEAK T cyl_bessel_i1##f(T x) { return copysign(__ocml_i1_##suffix(fabs(x)), x); }
__CORRAL_BESSEL_I(double, , f64)
__CORRAL_BESSEL_I(float, f, f32)
__CORRAL_IF_FLOAT float cyl_bessel_i0(T x) { return cyl_bessel_i0f(x); }
__CORRAL_IF_FLOAT float cyl_bessel_i1(T x) { return cyl_bessel_i1f(x); }
#else
__CORRAL_EXTRA(cyl_bessel_i0, __corral::compute_bessel_i(0, x))
__CORRAL_EXTRA(cyl_bessel_i1, __corral::compute_bessel_i(1, x))
#endif

#define __CORRAL_SPECIAL(T, f)                                                                   \
  __CORRAL_WEAK T jn##f(int order, T x) { return __corral::compute_bessel_j(order, x); }         \
  __CORRAL_WEAK T yn##f(int order, T x) { return __corral::compute_bessel_y(order, x); }         \
  __CORRAL_WEAK T norm##f(int count, const T* values) { return __corral::compute_norm(count, values); } \
  __CORRAL_WEAK T rnorm##f(int count, const T* values) { return 1 / __corral::compute_norm(count, values); } \
  __CORRAL_WEAK T scalbln##f(T x, long exponent) { return scalbn##f(x, int(min(max(exponent, -4096l), 4096l))); }
__CORRAL_SPECIAL(double, )
__CORRAL_SPECIAL(float, f)
__CORRAL_IF_FLOAT float jn(int order, T x) { return jnf(order, x); }
__CORRAL_IF_FLOAT float yn(int order, T x) { return ynf(order, x); }
__CORRAL_IF_FLOAT float scalbln(T x, long exponent) { return scalblnf(x, exponent); }
__CORRAL_WEAK double fdivide(double x, double y) { return x / y; }

#endif

namespace std {
using ::scalbln, ::scalblnf;
}
