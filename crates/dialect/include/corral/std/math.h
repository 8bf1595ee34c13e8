// <math.h> and <cmath>. The functions themselves are in the prelude.
#pragma once
#include <corral/std/library.h>

#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define MAXFLOAT 0x1.fffffep127f
#define M_PIf 3.14159265358979323846f
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

#define FP_NAN 0
#define FP_INFINITE 1
#define FP_ZERO 2
#define FP_SUBNORMAL 3
#define FP_NORMAL 4

typedef float float_t;
typedef double double_t;

namespace std {

#define __CORRAL_USING(name) using ::name, ::name##f;
__CORRAL_USING(acos) __CORRAL_USING(acosh) __CORRAL_USING(asin) __CORRAL_USING(asinh)
__CORRAL_USING(atan) __CORRAL_USING(atan2) __CORRAL_USING(atanh) __CORRAL_USING(cbrt)
__CORRAL_USING(ceil) __CORRAL_USING(copysign) __CORRAL_USING(cos) __CORRAL_USING(cosh)
__CORRAL_USING(erf) __CORRAL_USING(erfc) __CORRAL_USING(exp) __CORRAL_USING(exp2)
__CORRAL_USING(expm1) __CORRAL_USING(fabs) __CORRAL_USING(fdim) __CORRAL_USING(floor)
__CORRAL_USING(fma) __CORRAL_USING(fmax) __CORRAL_USING(fmin) __CORRAL_USING(fmod)
__CORRAL_USING(hypot) __CORRAL_USING(ilogb) __CORRAL_USING(ldexp)
__CORRAL_USING(lgamma) __CORRAL_USING(llrint) __CORRAL_USING(llround) __CORRAL_USING(log)
__CORRAL_USING(log10) __CORRAL_USING(log1p) __CORRAL_USING(log2) __CORRAL_USING(logb)
__CORRAL_USING(lrint) __CORRAL_USING(lround) __CORRAL_USING(nan)
__CORRAL_USING(nearbyint) __CORRAL_USING(nextafter) __CORRAL_USING(pow) __CORRAL_USING(remainder)
__CORRAL_USING(rint) __CORRAL_USING(round) __CORRAL_USING(scalbn)
__CORRAL_USING(sin) __CORRAL_USING(sinh) __CORRAL_USING(sqrt) __CORRAL_USING(tan)
__CORRAL_USING(tanh) __CORRAL_USING(tgamma) __CORRAL_USING(trunc)
// One declaration for each, since the mock renames them.
using ::frexp;
using ::frexpf;
using ::modf;
using ::modff;
using ::remquo;
using ::remquof;
using ::isfinite, ::isinf, ::isnan, ::signbit, ::float_t, ::double_t;

template <class T> constexpr bool isnormal(T x) { return isfinite(x) && fabs(x) >= (sizeof x == 4 ? 0x1p-126 : 0x1p-1022); }
template <class T> constexpr int fpclassify(T x) {
  return isnan(x) ? FP_NAN : isinf(x) ? FP_INFINITE : x == 0 ? FP_ZERO : std::isnormal(x) ? FP_NORMAL : FP_SUBNORMAL;
}

}  // namespace std
