// The functions of NVIDIA's libdevice. They have C linkage, so a kernel file may also declare them.
#pragma once
#include <corral/fp16.h>
#include <corral/rounding.h>
#include <corral/special.h>

// NVRTC links the library itself.
#if __CORRAL_NVIDIA
#define __CORRAL_LIBDEVICE(R, name, params, ...) extern "C" R name params;
#else
#define __CORRAL_LIBDEVICE(R, name, params, ...) extern "C" inline R name params { return __VA_ARGS__; }
#endif

// The function `__nv_NAME` that calls `callee`, for each number of parameters.
#define __CORRAL_NV_1(R, name, callee, A) __CORRAL_LIBDEVICE(R, __nv_##name, (A a), callee(a))
#define __CORRAL_NV_2(R, name, callee, A, B) __CORRAL_LIBDEVICE(R, __nv_##name, (A a, B b), callee(a, b))
#define __CORRAL_NV_3(R, name, callee, A, B, C) __CORRAL_LIBDEVICE(R, __nv_##name, (A a, B b, C c), callee(a, b, c))
#define __CORRAL_NV_4(R, name, callee, A) \
  __CORRAL_LIBDEVICE(R, __nv_##name, (A a, A b, A c, A d), callee(a, b, c, d))

#define __CORRAL_NV_UNARY(name) __CORRAL_NV_1(double, name, name, double) __CORRAL_NV_1(float, name##f, name##f, float)
__CORRAL_NV_UNARY(acos) __CORRAL_NV_UNARY(acosh) __CORRAL_NV_UNARY(asin) __CORRAL_NV_UNARY(asinh)
__CORRAL_NV_UNARY(atan) __CORRAL_NV_UNARY(atanh) __CORRAL_NV_UNARY(cbrt) __CORRAL_NV_UNARY(ceil)
__CORRAL_NV_UNARY(cos) __CORRAL_NV_UNARY(cosh) __CORRAL_NV_UNARY(cospi) __CORRAL_NV_UNARY(cyl_bessel_i0)
__CORRAL_NV_UNARY(cyl_bessel_i1) __CORRAL_NV_UNARY(erf) __CORRAL_NV_UNARY(erfc) __CORRAL_NV_UNARY(erfcinv)
__CORRAL_NV_UNARY(erfcx) __CORRAL_NV_UNARY(erfinv) __CORRAL_NV_UNARY(exp) __CORRAL_NV_UNARY(exp10)
__CORRAL_NV_UNARY(exp2) __CORRAL_NV_UNARY(expm1) __CORRAL_NV_UNARY(fabs) __CORRAL_NV_UNARY(floor)
__CORRAL_NV_UNARY(j0) __CORRAL_NV_UNARY(j1) __CORRAL_NV_UNARY(lgamma) __CORRAL_NV_UNARY(log)
__CORRAL_NV_UNARY(log10) __CORRAL_NV_UNARY(log1p) __CORRAL_NV_UNARY(log2) __CORRAL_NV_UNARY(logb)
__CORRAL_NV_UNARY(nearbyint) __CORRAL_NV_UNARY(normcdf) __CORRAL_NV_UNARY(normcdfinv) __CORRAL_NV_UNARY(rcbrt)
__CORRAL_NV_UNARY(rint) __CORRAL_NV_UNARY(round) __CORRAL_NV_UNARY(rsqrt) __CORRAL_NV_UNARY(sin)
__CORRAL_NV_UNARY(sinh) __CORRAL_NV_UNARY(sinpi) __CORRAL_NV_UNARY(sqrt) __CORRAL_NV_UNARY(tan)
__CORRAL_NV_UNARY(tanh) __CORRAL_NV_UNARY(tgamma) __CORRAL_NV_UNARY(trunc) __CORRAL_NV_UNARY(y0)
__CORRAL_NV_UNARY(y1)

#define __CORRAL_NV_BINARY(name) \
  __CORRAL_NV_2(double, name, name, double, double) __CORRAL_NV_2(float, name##f, name##f, float, float)
__CORRAL_NV_BINARY(atan2) __CORRAL_NV_BINARY(copysign) __CORRAL_NV_BINARY(fdim) __CORRAL_NV_BINARY(fmax)
__CORRAL_NV_BINARY(fmin) __CORRAL_NV_BINARY(fmod) __CORRAL_NV_BINARY(hypot) __CORRAL_NV_BINARY(nextafter)
__CORRAL_NV_BINARY(pow) __CORRAL_NV_BINARY(remainder) __CORRAL_NV_BINARY(rhypot)

#define __CORRAL_NV_MIXED(T, f)                                                                  \
  __CORRAL_NV_1(int, ilogb##f, ilogb##f, T) __CORRAL_NV_1(T, nan##f, nan##f, const char*)        \
  __CORRAL_NV_1(long long, llrint##f, llrint##f, T) __CORRAL_NV_1(long long, llround##f, llround##f, T) \
  __CORRAL_NV_2(T, ldexp##f, ldexp##f, T, int) __CORRAL_NV_2(T, scalbn##f, scalbn##f, T, int)    \
  __CORRAL_NV_2(T, jn##f, jn##f, int, T) __CORRAL_NV_2(T, yn##f, yn##f, int, T)                  \
  __CORRAL_NV_2(T, norm##f, norm##f, int, const T*) __CORRAL_NV_2(T, rnorm##f, rnorm##f, int, const T*) \
  __CORRAL_NV_2(T, frexp##f, frexp##f, T, int*) __CORRAL_NV_2(T, modf##f, modf##f, T, T*)        \
  __CORRAL_NV_2(T, powi##f, pow##f, T, int)                                                      \
  __CORRAL_NV_3(T, fma##f, fma##f, T, T, T) __CORRAL_NV_3(T, remquo##f, remquo##f, T, T, int*)   \
  __CORRAL_NV_3(T, norm3d##f, norm3d##f, T, T, T) __CORRAL_NV_3(T, rnorm3d##f, rnorm3d##f, T, T, T) \
  __CORRAL_NV_3(void, sincos##f, sincos##f, T, T*, T*) __CORRAL_NV_3(void, sincospi##f, sincospi##f, T, T*, T*) \
  __CORRAL_NV_4(T, norm4d##f, norm4d##f, T) __CORRAL_NV_4(T, rnorm4d##f, rnorm4d##f, T)
__CORRAL_NV_MIXED(double, )
__CORRAL_NV_MIXED(float, f)

__CORRAL_NV_1(int, isnand, isnan, double) __CORRAL_NV_1(int, isnanf, isnan, float)
__CORRAL_NV_1(int, isinfd, isinf, double) __CORRAL_NV_1(int, isinff, isinf, float)
__CORRAL_NV_1(int, isfinited, isfinite, double) __CORRAL_NV_1(int, finitef, isfinite, float)
__CORRAL_NV_1(int, signbitd, signbit, double) __CORRAL_NV_1(int, signbitf, signbit, float)

#define __CORRAL_NV_FAST(name) __CORRAL_NV_1(float, fast_##name, __##name, float)
__CORRAL_NV_FAST(cosf) __CORRAL_NV_FAST(exp10f) __CORRAL_NV_FAST(expf) __CORRAL_NV_FAST(log10f)
__CORRAL_NV_FAST(log2f) __CORRAL_NV_FAST(logf) __CORRAL_NV_FAST(sinf) __CORRAL_NV_FAST(tanf) __CORRAL_NV_FAST(tanhf)
__CORRAL_NV_2(float, fast_fdividef, __fdividef, float, float)
__CORRAL_NV_2(float, fast_powf, __powf, float, float)
__CORRAL_NV_3(void, fast_sincosf, __sincosf, float, float*, float*)

// The function `__nv_NAME` that calls the intrinsic `__NAME`.
#define __CORRAL_NV_INTRINSIC_1(R, name, A) __CORRAL_NV_1(R, name, __##name, A)
#define __CORRAL_NV_INTRINSIC_2(R, name, A) __CORRAL_NV_2(R, name, __##name, A, A)
#define __CORRAL_NV_INTRINSIC_3(R, name, A) __CORRAL_NV_3(R, name, __##name, A, A, A)
#define __CORRAL_NV_ROUNDED(arity, R, name, A)                                                   \
  __CORRAL_NV_INTRINSIC_##arity(R, name##_rn, A) __CORRAL_NV_INTRINSIC_##arity(R, name##_rz, A)  \
  __CORRAL_NV_INTRINSIC_##arity(R, name##_ru, A) __CORRAL_NV_INTRINSIC_##arity(R, name##_rd, A)
#define __CORRAL_NV_ARITHMETIC(T, f)                                                             \
  __CORRAL_NV_ROUNDED(2, T, f##add, T) __CORRAL_NV_ROUNDED(2, T, f##sub, T) __CORRAL_NV_ROUNDED(2, T, f##mul, T) \
  __CORRAL_NV_ROUNDED(2, T, f##div, T) __CORRAL_NV_ROUNDED(1, T, f##rcp, T) __CORRAL_NV_ROUNDED(1, T, f##sqrt, T)
__CORRAL_NV_ARITHMETIC(float, f)
__CORRAL_NV_ARITHMETIC(double, d)
__CORRAL_NV_ROUNDED(3, float, fmaf, float) __CORRAL_NV_ROUNDED(3, float, fmaf_ieee, float)
__CORRAL_NV_ROUNDED(3, double, fma, double)
__CORRAL_NV_INTRINSIC_1(float, frsqrt_rn, float) __CORRAL_NV_INTRINSIC_1(float, saturatef, float)

#define __CORRAL_NV_CONVERSIONS(name, T)                                                         \
  __CORRAL_NV_ROUNDED(1, T, float2##name, float) __CORRAL_NV_ROUNDED(1, T, double2##name, double) \
  __CORRAL_NV_ROUNDED(1, float, name##2float, T)
__CORRAL_NV_CONVERSIONS(int, int) __CORRAL_NV_CONVERSIONS(uint, unsigned)
__CORRAL_NV_CONVERSIONS(ll, long long) __CORRAL_NV_CONVERSIONS(ull, unsigned long long)
__CORRAL_NV_ROUNDED(1, double, ll2double, long long) __CORRAL_NV_ROUNDED(1, double, ull2double, unsigned long long)
__CORRAL_NV_ROUNDED(1, float, double2float, double)
__CORRAL_NV_INTRINSIC_1(double, int2double_rn, int) __CORRAL_NV_INTRINSIC_1(double, uint2double_rn, unsigned)
__CORRAL_NV_1(unsigned short, float2half_rn, __corral::Binary16::encode, float)
__CORRAL_NV_1(float, half2float, __corral::Binary16::decode, unsigned short)

__CORRAL_NV_INTRINSIC_1(int, float_as_int, float) __CORRAL_NV_INTRINSIC_1(float, int_as_float, int)
__CORRAL_NV_INTRINSIC_1(unsigned, float_as_uint, float) __CORRAL_NV_INTRINSIC_1(float, uint_as_float, unsigned)
__CORRAL_NV_INTRINSIC_1(long long, double_as_longlong, double) __CORRAL_NV_INTRINSIC_1(double, longlong_as_double, long long)
__CORRAL_NV_INTRINSIC_1(int, double2hiint, double) __CORRAL_NV_INTRINSIC_1(int, double2loint, double)
__CORRAL_NV_INTRINSIC_2(double, hiloint2double, int)

__CORRAL_NV_1(int, abs, abs, int) __CORRAL_NV_1(long long, llabs, llabs, long long)
#define __CORRAL_NV_EXTREMES(prefix, T) __CORRAL_NV_2(T, prefix##min, min, T, T) __CORRAL_NV_2(T, prefix##max, max, T, T)
__CORRAL_NV_EXTREMES(, int) __CORRAL_NV_EXTREMES(u, unsigned)
__CORRAL_NV_EXTREMES(ll, long long) __CORRAL_NV_EXTREMES(ull, unsigned long long)
#define __CORRAL_NV_INTEGERS(u, T, Wide)                                                         \
  __CORRAL_NV_INTRINSIC_2(T, u##hadd, T) __CORRAL_NV_INTRINSIC_2(T, u##rhadd, T)                 \
  __CORRAL_NV_INTRINSIC_2(T, u##mul24, T) __CORRAL_NV_INTRINSIC_2(T, u##mulhi, T)                \
  __CORRAL_NV_INTRINSIC_2(Wide, u##mul64hi, Wide) __CORRAL_NV_INTRINSIC_3(T, u##sad, T)
__CORRAL_NV_INTEGERS(, int, long long)
__CORRAL_NV_INTEGERS(u, unsigned, unsigned long long)
__CORRAL_NV_INTRINSIC_1(int, brev, int) __CORRAL_NV_INTRINSIC_1(long long, brevll, long long)
__CORRAL_NV_INTRINSIC_1(int, clz, int) __CORRAL_NV_INTRINSIC_1(int, clzll, long long)
__CORRAL_NV_INTRINSIC_1(int, ffs, int) __CORRAL_NV_INTRINSIC_1(int, ffsll, long long)
__CORRAL_NV_INTRINSIC_1(int, popc, unsigned) __CORRAL_NV_INTRINSIC_1(int, popcll, unsigned long long)
__CORRAL_NV_INTRINSIC_3(int, byte_perm, int)
