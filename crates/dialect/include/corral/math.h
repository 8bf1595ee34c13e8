// The math library, over the C functions that the layer has.
//
// Overloads are templates, so that <cmath>, <math.h> and a kernel's own definitions can all follow
// without a clash.
#pragma once

#define __CORRAL_IF_FLOAT template <class T, __corral::when<__corral::same<T, float>> = 0>
#define __CORRAL_IF_REAL template <class T, __corral::when<__corral::is_real<T>> = 0>

#define __CORRAL_X(T) (T x)
#define __CORRAL_XY(T) (T x, T y)
#define __CORRAL_XYZ(T) (T x, T y, T z)
#define __CORRAL_XN(T) (T x, int n)
#define __CORRAL_MATH(R, RF, name, params, args)                                     \
  __CORRAL_C_FUNCTION(R, RF, name, params, args)                                     \
  __CORRAL_IF_FLOAT RF name params(T) { return name##f args; }
#define __CORRAL_UNARY(name) __CORRAL_MATH(double, float, name, __CORRAL_X, (x))
#define __CORRAL_BINARY(name) __CORRAL_MATH(double, float, name, __CORRAL_XY, (x, y))
#define __CORRAL_SCALING(name) __CORRAL_MATH(double, float, name, __CORRAL_XN, (x, n))

__CORRAL_UNARY(acos) __CORRAL_UNARY(acosh) __CORRAL_UNARY(asin) __CORRAL_UNARY(asinh)
__CORRAL_UNARY(atan) __CORRAL_UNARY(atanh) __CORRAL_UNARY(cbrt) __CORRAL_UNARY(ceil)
__CORRAL_UNARY(cos) __CORRAL_UNARY(cosh) __CORRAL_UNARY(erf) __CORRAL_UNARY(erfc)
__CORRAL_UNARY(exp) __CORRAL_UNARY(exp2) __CORRAL_UNARY(exp10) __CORRAL_UNARY(expm1)
__CORRAL_UNARY(fabs) __CORRAL_UNARY(floor) __CORRAL_UNARY(lgamma) __CORRAL_UNARY(log)
__CORRAL_UNARY(log10) __CORRAL_UNARY(log1p) __CORRAL_UNARY(log2) __CORRAL_UNARY(logb)
__CORRAL_UNARY(nearbyint) __CORRAL_UNARY(rint) __CORRAL_UNARY(round) __CORRAL_UNARY(sin)
__CORRAL_UNARY(sinh) __CORRAL_UNARY(sqrt) __CORRAL_UNARY(tan) __CORRAL_UNARY(tanh)
__CORRAL_UNARY(tgamma) __CORRAL_UNARY(trunc)
__CORRAL_MATH(int, int, ilogb, __CORRAL_X, (x)) __CORRAL_MATH(double, float, fma, __CORRAL_XYZ, (x, y, z))
__CORRAL_BINARY(atan2) __CORRAL_BINARY(copysign) __CORRAL_BINARY(fdim) __CORRAL_BINARY(fmax)
__CORRAL_BINARY(fmin) __CORRAL_BINARY(fmod) __CORRAL_BINARY(hypot) __CORRAL_BINARY(nextafter)
__CORRAL_BINARY(pow) __CORRAL_BINARY(remainder)
__CORRAL_SCALING(ldexp) __CORRAL_SCALING(scalbn)

#if __CORRAL_MOCK
#define __CORRAL_ROUNDED(R, name, from) __CORRAL_MATH(R, R, name, __CORRAL_X, (x))
extern "C" {
double nan(const char*) noexcept;
float nanf(const char*) noexcept;
int abs(int) noexcept;
long labs(long) noexcept;
long long llabs(long long) noexcept;
}
#else
#define __CORRAL_ROUNDED(R, name, from)                                              \
  inline R name(double x) { return __corral::saturate<R>(from(x)); }                 \
  inline R name##f(float x) { return __corral::saturate<R>(from(x)); }
inline double nan(const char*) { return NAN; }
inline float nanf(const char*) { return NAN; }
constexpr int abs(int x) { return x < 0 ? -x : x; }
constexpr long labs(long x) { return x < 0 ? -x : x; }
constexpr long long llabs(long long x) { return x < 0 ? -x : x; }
#endif
__CORRAL_ROUNDED(long, lrint, rint) __CORRAL_ROUNDED(long long, llrint, rint)
__CORRAL_ROUNDED(long, lround, round) __CORRAL_ROUNDED(long long, llround, round)

// HIP has this overload. CUDA promotes both operands to double.
#if !__CORRAL_WARP_32
template <class T, class N, __corral::when<__corral::same<T, float> && __corral::same<N, int>> = 0>
float pow(T x, N n) { return powf(x, n); }
#endif
__CORRAL_IF_REAL T abs(T x) { return fabs(x); }
template <class T, __corral::when<__corral::same<T, long> || __corral::same<T, long long>> = 0>
T abs(T x) { return llabs(x); }

__CORRAL_IF_REAL constexpr bool isnan(T x) { return __builtin_isnan(x); }
__CORRAL_IF_REAL constexpr bool isinf(T x) { return __builtin_isinf(x); }
__CORRAL_IF_REAL constexpr bool isfinite(T x) { return __builtin_isfinite(x); }
__CORRAL_IF_REAL constexpr bool signbit(T x) { return __builtin_signbit(x); }
#define __CORRAL_CLASS(name, test)                                 \
  __CORRAL_WEAK int __##name(double x) { return test(x); }         \
  __CORRAL_WEAK int __##name##f(float x) { return test(x); }
__CORRAL_CLASS(isnan, isnan) __CORRAL_CLASS(isinf, isinf) __CORRAL_CLASS(finite, isfinite) __CORRAL_CLASS(signbit, signbit)

#if __CORRAL_MOCK
// The engine sends calls here, where the checks see the results that go through a pointer.
#define __CORRAL_WITH_POINTER(name) __corral_##name
#define __CORRAL_WITH_POINTERS(T, f)                                                 \
  extern "C" inline void __corral_sincos##f(T x, T* s, T* c) noexcept {              \
    *s = sin##f(x), *c = cos##f(x);                                                  \
  }                                                                                  \
  extern "C" inline T __corral_frexp##f(T x, int* exponent) noexcept {               \
    int result;                                                                      \
    return x = __builtin_frexp##f(x, &result), *exponent = result, x;                \
  }                                                                                  \
  extern "C" inline T __corral_modf##f(T x, T* integral) noexcept {                     \
    T result;                                                                        \
    return x = __builtin_modf##f(x, &result), *integral = result, x;                    \
  }                                                                                  \
  extern "C" inline T __corral_remquo##f(T x, T y, int* quotient) noexcept {         \
    int result = 0;                                                                  \
    return x = __builtin_remquo##f(x, y, &result), *quotient = result, x;            \
  }
#else
#define __CORRAL_WITH_POINTER(name) name
#define __CORRAL_WITH_POINTERS(T, f)                                                 \
  inline void sincos##f(T x, T* s, T* c) { *s = sin(x), *c = cos(x); }               \
  inline T frexp##f(T x, int* exponent) {                                            \
    return *exponent = x != 0 && isfinite(x) ? ilogb(x) + 1 : 0, ldexp(x, -*exponent); \
  }                                                                                  \
  inline T modf##f(T x, T* integral) { return *integral = trunc(x), copysign(isinf(x) ? 0 : x - *integral, x); } \
  inline T remquo##f(T x, T y, int* quotient) {                                      \
    T residue = remainder(x, y);                                                        \
    int low = __corral::saturate<int>(rint(fmod(x, 8 * y) / y - residue / y)) % 8;      \
    return *quotient = low, residue;                                                    \
  }
#endif
__CORRAL_WITH_POINTERS(double, )
__CORRAL_WITH_POINTERS(float, f)
__CORRAL_IF_FLOAT void __CORRAL_WITH_POINTER(sincos)(T x, T* s, T* c) { sincosf(x, s, c); }
__CORRAL_IF_FLOAT T __CORRAL_WITH_POINTER(frexp)(T x, int* exponent) { return frexpf(x, exponent); }
__CORRAL_IF_FLOAT T __CORRAL_WITH_POINTER(modf)(T x, T* integral) { return modff(x, integral); }

#if __CORRAL_AMD

#define __CORRAL_EXTRA(name, formula) __CORRAL_UNARY(name)
#define __ocml_normcdf_f32 __ocml_ncdf_f32
#define __ocml_normcdf_f64 __ocml_ncdf_f64
#define __ocml_normcdfinv_f32 __ocml_ncdfinv_f32
#define __ocml_normcdfinv_f64 __ocml_ncdfinv_f64

#else

namespace __corral {

// Exact at multiples of a half.
__CORRAL_WEAK double sin_pi(double x) {
  x = remainder(x, 2.0);
  return sin(pi * (fabs(x) > 0.5 ? copysign(1.0, x) - x : x));
}

// Newton's method on log(erfc), which is concave, and so converges from any start.
__CORRAL_WEAK double inverse_erfc(double y) {
  if (!(y > 0 && y < 2)) return y == 0 ? HUGE_VAL : y == 2 ? -HUGE_VAL : NAN;
  double tail = y > 1 ? 2 - y : y;
  double x = sqrt(-log(tail));
  for (int step = 0; step < 8; ++step) x += log(erfc(x) / tail) * erfc(x) * exp(x * x) * sqrt(pi) / 2;
  return y > 1 ? -x : x;
}

__CORRAL_WEAK double inverse_erf(double y) {
  if (!(fabs(y) < 0.5)) return copysign(inverse_erfc(1 - fabs(y)), y);
  double x = y;
  for (int step = 0; step < 6; ++step) x -= (erf(x) - y) * exp(x * x) * sqrt(pi) / 2;
  return x;
}

__CORRAL_WEAK double scaled_erfc(double x) {
  if (x < 25) return exp(x * x) * erfc(x);
  double r = 0.5 / (x * x);
  return (1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r * (1 - 9 * r))))) / (x * sqrt(pi));
}

}  // namespace __corral

// Computed in double precision.
#define __CORRAL_EXTRA(name, formula)                                                \
  __CORRAL_WEAK double name(double x) { return formula; }                            \
  __CORRAL_WEAK float name##f(float x) { return name(double(x)); }                   \
  __CORRAL_IF_FLOAT float name(T x) { return name(double(x)); }

#endif

// The functions that GPUs add to C's.
__CORRAL_EXTRA(rsqrt, 1 / sqrt(x))
__CORRAL_EXTRA(rcbrt, 1 / cbrt(x))
__CORRAL_EXTRA(sinpi, __corral::sin_pi(x))
__CORRAL_EXTRA(cospi, __corral::sin_pi(0.5 - fabs(remainder(x, 2.0))))
__CORRAL_EXTRA(erfinv, __corral::inverse_erf(x))
__CORRAL_EXTRA(erfcinv, __corral::inverse_erfc(x))
__CORRAL_EXTRA(erfcx, __corral::scaled_erfc(x))
__CORRAL_EXTRA(normcdf, erfc(-x / __corral::root_two) / 2)
__CORRAL_EXTRA(normcdfinv, -__corral::root_two * __corral::inverse_erfc(2 * x))

#define __CORRAL_GEOMETRY(T, f)                                                                  \
  __CORRAL_WEAK void sincospi##f(T x, T* s, T* c) { *s = sinpi(x), *c = cospi(x); }              \
  __CORRAL_WEAK T rhypot##f(T x, T y) { return 1 / hypot(x, y); }                                \
  __CORRAL_WEAK T norm3d##f(T x, T y, T z) { return hypot(hypot(x, y), z); }                     \
  __CORRAL_WEAK T norm4d##f(T x, T y, T z, T w) { return hypot(hypot(x, y), hypot(z, w)); }      \
  __CORRAL_WEAK T rnorm3d##f(T x, T y, T z) { return 1 / norm3d##f(x, y, z); }                   \
  __CORRAL_WEAK T rnorm4d##f(T x, T y, T z, T w) { return 1 / norm4d##f(x, y, z, w); }
__CORRAL_GEOMETRY(double, )
__CORRAL_GEOMETRY(float, f)
__CORRAL_IF_FLOAT void sincospi(T x, T* s, T* c) { sincospif(x, s, c); }

#if __CORRAL_AMD
#define __CORRAL_FAST(name)                                                          \
  extern "C" __attribute__((const)) float __ocml_native_##name##_f32(float);         \
  __forceinline__ float __##name##f(float x) { return __ocml_native_##name##_f32(x); }
__CORRAL_FAST(exp) __CORRAL_FAST(exp10) __CORRAL_FAST(log) __CORRAL_FAST(log2) __CORRAL_FAST(log10)
__CORRAL_FAST(sin) __CORRAL_FAST(cos)
inline float __tanf(float x) { return __sinf(x) * __builtin_amdgcn_rcpf(__cosf(x)); }
inline float __tanhf(float x) { return tanhf(x); }
inline float __powf(float x, float y) { return exp2f(y * __log2f(x)); }
inline void __sincosf(float x, float* s, float* c) { *s = __sinf(x), *c = __cosf(x); }
inline float __fdividef(float x, float y) { return x * __builtin_amdgcn_rcpf(y); }
#else
// The fast forms are as accurate as the others here. glibc declares these names, but defines none.
#define __expf(...) expf(__VA_ARGS__)
#define __exp10f(...) exp10f(__VA_ARGS__)
#define __logf(...) logf(__VA_ARGS__)
#define __log2f(...) log2f(__VA_ARGS__)
#define __log10f(...) log10f(__VA_ARGS__)
#define __sinf(...) sinf(__VA_ARGS__)
#define __cosf(...) cosf(__VA_ARGS__)
#define __tanf(...) tanf(__VA_ARGS__)
#define __tanhf(...) tanhf(__VA_ARGS__)
#define __powf(...) powf(__VA_ARGS__)
#define __sincosf(...) sincosf(__VA_ARGS__)
__CORRAL_WEAK float __fdividef(float x, float y) { return x / y; }
#endif
__CORRAL_WEAK float fdividef(float x, float y) { return x / y; }
__CORRAL_WEAK float __saturatef(float x) { return x > 1 ? 1 : x > 0 ? x : 0; }

#if __CORRAL_AMD
#define __CORRAL_HAS_FMAX true
#else
#define __CORRAL_HAS_FMAX false
#endif
// Mixed types convert as in `a + b`, and if one operand is NaN, the result is the other.
#define __CORRAL_EXTREME(name, comparison)                                                            \
  template <class A, class B, __corral::when<__corral::is_number<A> && __corral::is_number<B>> = 0> \
  constexpr auto name(A a, B b) {                                                                \
    decltype(a + b) x = a, y = b;                                                                \
    if constexpr (__CORRAL_HAS_FMAX && __corral::same<decltype(x), float>) return __builtin_f##name##f(x, y);         \
    else return y comparison x || x != x ? y : x;                                                     \
  }                                                                                              \
  __CORRAL_WEAK unsigned u##name(unsigned a, unsigned b) { return name(a, b); }                  \
  __CORRAL_WEAK long long ll##name(long long a, long long b) { return name(a, b); }              \
  __CORRAL_WEAK __corral::u64 ull##name(__corral::u64 a, __corral::u64 b) { return name(a, b); }
__CORRAL_EXTREME(min, <)
__CORRAL_EXTREME(max, >)
