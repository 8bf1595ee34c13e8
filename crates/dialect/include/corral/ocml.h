// The functions of AMD's math library OCML that take and return plain numbers. They have C linkage, so
// a kernel file may also declare them.
#pragma once
#include <corral/special.h>

// hipRTC links the library itself.
#if __CORRAL_AMD
#define __CORRAL_OCML_FUNCTION(R, name, params, ...) extern "C" R __ocml_##name params;
#else
#define __CORRAL_OCML_FUNCTION(R, name, params, ...) extern "C" inline R __ocml_##name params { return __VA_ARGS__; }
#endif

// The f32 and f64 forms of `name`, which call the C function `callee`.
#define __CORRAL_OCML_ALIAS(name, callee, params, args)                       \
  __CORRAL_OCML_FUNCTION(float, name##_f32, params(float), callee##f args)    \
  __CORRAL_OCML_FUNCTION(double, name##_f64, params(double), callee args)
#define __CORRAL_OCML_X(T) (T x)
#define __CORRAL_OCML_XN(T) (T x, int n)
#define __CORRAL_OCML_XY(T) (T x, T y)
#define __CORRAL_OCML_XYZ(T) (T x, T y, T z)
#define __CORRAL_OCML_XYZW(T) (T x, T y, T z, T w)
#define __CORRAL_OCML_1(name) __CORRAL_OCML_ALIAS(name, name, __CORRAL_OCML_X, (x))
#define __CORRAL_OCML_2(name) __CORRAL_OCML_ALIAS(name, name, __CORRAL_OCML_XY, (x, y))

__CORRAL_OCML_1(acos) __CORRAL_OCML_1(acosh) __CORRAL_OCML_1(asin) __CORRAL_OCML_1(asinh) __CORRAL_OCML_1(atan)
__CORRAL_OCML_1(atanh) __CORRAL_OCML_1(cbrt) __CORRAL_OCML_1(ceil) __CORRAL_OCML_1(cos) __CORRAL_OCML_1(cosh)
__CORRAL_OCML_1(cospi) __CORRAL_OCML_1(erf) __CORRAL_OCML_1(erfc) __CORRAL_OCML_1(erfcinv) __CORRAL_OCML_1(erfcx)
__CORRAL_OCML_1(erfinv) __CORRAL_OCML_1(exp) __CORRAL_OCML_1(exp10) __CORRAL_OCML_1(exp2) __CORRAL_OCML_1(expm1)
__CORRAL_OCML_1(fabs) __CORRAL_OCML_1(floor) __CORRAL_OCML_1(j0) __CORRAL_OCML_1(j1) __CORRAL_OCML_1(lgamma)
__CORRAL_OCML_1(log) __CORRAL_OCML_1(log10) __CORRAL_OCML_1(log1p) __CORRAL_OCML_1(log2) __CORRAL_OCML_1(logb)
__CORRAL_OCML_1(nearbyint) __CORRAL_OCML_1(rcbrt) __CORRAL_OCML_1(rint) __CORRAL_OCML_1(round) __CORRAL_OCML_1(rsqrt)
__CORRAL_OCML_1(sin) __CORRAL_OCML_1(sinh) __CORRAL_OCML_1(sinpi) __CORRAL_OCML_1(sqrt) __CORRAL_OCML_1(tan)
__CORRAL_OCML_1(tanh) __CORRAL_OCML_1(tgamma) __CORRAL_OCML_1(trunc) __CORRAL_OCML_1(y0) __CORRAL_OCML_1(y1)
__CORRAL_OCML_2(atan2) __CORRAL_OCML_2(copysign) __CORRAL_OCML_2(fdim) __CORRAL_OCML_2(fmax) __CORRAL_OCML_2(fmin)
__CORRAL_OCML_2(fmod) __CORRAL_OCML_2(hypot) __CORRAL_OCML_2(nextafter) __CORRAL_OCML_2(pow)
__CORRAL_OCML_2(remainder) __CORRAL_OCML_2(rhypot)
__CORRAL_OCML_ALIAS(i0, cyl_bessel_i0, __CORRAL_OCML_X, (x))
__CORRAL_OCML_ALIAS(i1, cyl_bessel_i1, __CORRAL_OCML_X, (x))
__CORRAL_OCML_ALIAS(ncdf, normcdf, __CORRAL_OCML_X, (x))
__CORRAL_OCML_ALIAS(ncdfinv, normcdfinv, __CORRAL_OCML_X, (x))
__CORRAL_OCML_ALIAS(ldexp, ldexp, __CORRAL_OCML_XN, (x, n))
__CORRAL_OCML_ALIAS(scalbn, scalbn, __CORRAL_OCML_XN, (x, n))
__CORRAL_OCML_ALIAS(pown, pow, __CORRAL_OCML_XN, (x, decltype(x)(n)))
__CORRAL_OCML_ALIAS(fma, fma, __CORRAL_OCML_XYZ, (x, y, z))
__CORRAL_OCML_ALIAS(len3, norm3d, __CORRAL_OCML_XYZ, (x, y, z))
__CORRAL_OCML_ALIAS(rlen3, rnorm3d, __CORRAL_OCML_XYZ, (x, y, z))
__CORRAL_OCML_ALIAS(len4, norm4d, __CORRAL_OCML_XYZW, (x, y, z, w))
__CORRAL_OCML_ALIAS(rlen4, rnorm4d, __CORRAL_OCML_XYZW, (x, y, z, w))
__CORRAL_OCML_FUNCTION(int, ilogb_f32, (float x), ilogbf(x))
__CORRAL_OCML_FUNCTION(int, ilogb_f64, (double x), ilogb(x))

#define __CORRAL_OCML_NATIVE(name, callee) __CORRAL_OCML_FUNCTION(float, native_##name##_f32, (float x), callee(x))
__CORRAL_OCML_NATIVE(cos, __cosf) __CORRAL_OCML_NATIVE(sin, __sinf) __CORRAL_OCML_NATIVE(exp, __expf)
__CORRAL_OCML_NATIVE(exp2, exp2f) __CORRAL_OCML_NATIVE(exp10, __exp10f) __CORRAL_OCML_NATIVE(log, __logf)
__CORRAL_OCML_NATIVE(log2, __log2f) __CORRAL_OCML_NATIVE(log10, __log10f) __CORRAL_OCML_NATIVE(sqrt, sqrtf)
__CORRAL_OCML_NATIVE(rsqrt, rsqrtf) __CORRAL_OCML_NATIVE(recip, __frcp_rn)
