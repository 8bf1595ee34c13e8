// Floating-point instructions on scalars. src/ptx applies them to each half of a packed operand.
#pragma once
#include <corral/codecs.h>
#include <corral/ptx/base.h>

namespace __corral::ptx {

// Converts exactly to float, or leaves a number as it is.
template <class T> __CORRAL_PTX_INLINE T decode(T x) { return x; }
__CORRAL_PTX_INLINE float decode(f16 x) { return Binary16::decode(x.bits); }
__CORRAL_PTX_INLINE float decode(bf16 x) { return Brain16::decode(x.bits); }

// Rounds to nearest.
template <class T, class From> __CORRAL_PTX_INLINE T encode(From x) {
  if constexpr (same<T, f16>) return {Binary16::encode(x)};
  else if constexpr (same<T, bf16>) return {Brain16::encode(x)};
  else return x;
}

template <class T> constexpr Bits<T> sign_bit = Bits<T>(1) << (width<T> - 1);
template <class T>
constexpr Bits<T> exponent_mask = Bits<T>(same<T, f16> ? 0x7c00 : same<T, bf16> ? 0x7f80 : same<T, f32> ? 0x7f800000 : 0x7ffull << 52);

template <class T> __CORRAL_PTX_INLINE Bits<T> get_sign_bit(T x) { return to_bits<Bits<T>>(x) & sign_bit<T>; }
template <class T> __CORRAL_PTX_INLINE Bits<T> get_magnitude(T x) { return to_bits<Bits<T>>(x) & ~sign_bit<T>; }
template <class T> __CORRAL_PTX_INLINE T make_nan() { return from_bits<T>(~sign_bit<T>); }

// The classes of testp. Zero counts as normal.
template <class T> __CORRAL_PTX_INLINE bool is_finite(T x) { return get_magnitude(x) < exponent_mask<T>; }
template <class T> __CORRAL_PTX_INLINE bool is_infinite(T x) { return get_magnitude(x) == exponent_mask<T>; }
template <class T> __CORRAL_PTX_INLINE bool is_nan(T x) { return get_magnitude(x) > exponent_mask<T>; }
template <class T> __CORRAL_PTX_INLINE bool is_subnormal(T x) { return get_magnitude(x) && !(get_magnitude(x) & exponent_mask<T>); }
template <class T> __CORRAL_PTX_INLINE bool is_normal(T x) { return is_finite(x) && !is_subnormal(x); }

// .ftz, .sat and .relu.
template <class T> __CORRAL_PTX_INLINE T flush_subnormal(T x) {
  return get_magnitude(x) & exponent_mask<T> ? x : from_bits<T>(get_sign_bit(x));
}
template <class T> __CORRAL_PTX_INLINE T clamp_to_unit(T x) { return decode(x) > 1 ? encode<T>(1.0f) : decode(x) > 0 ? x : T{}; }
template <class T> __CORRAL_PTX_INLINE T clamp_negative(T x) { return is_nan(x) ? make_nan<T>() : get_sign_bit(x) ? T{} : x; }

template <class T> __CORRAL_PTX_INLINE T float_neg(T a) { return from_bits<T>(to_bits<Bits<T>>(a) ^ sign_bit<T>); }
template <class T> __CORRAL_PTX_INLINE T float_abs(T a) { return from_bits<T>(get_magnitude(a)); }
template <class T> __CORRAL_PTX_INLINE T float_copysign(T sign, T magnitude) {
  return from_bits<T>(get_sign_bit(sign) | get_magnitude(magnitude));
}

// min and max, for which -0 is less than +0. `xors_signs` is .xorsign.abs.
template <bool is_max, bool propagates_nan, bool xors_signs, class T> __CORRAL_PTX_INLINE T select_extremum(T a, T b) {
  if (propagates_nan ? is_nan(a) || is_nan(b) : is_nan(a) && is_nan(b)) return make_nan<T>();
  Bits<T> sign = get_sign_bit(a) ^ get_sign_bit(b);
  if (xors_signs) a = float_abs(a), b = float_abs(b);
  bool is_less = decode(a) < decode(b) || get_sign_bit(a) > get_sign_bit(b);
  T result = is_nan(a) ? b : is_nan(b) || is_less != is_max ? a : b;
  return xors_signs ? from_bits<T>(sign | get_magnitude(result)) : result;
}

// These round to nearest. directed.h has the other modes.
template <class T> __CORRAL_PTX_INLINE T float_fma(T a, T b, T c) {
  using Codec = typename Pick<same<T, f16>, Binary16, Brain16>::type;
  if constexpr (is_real<T>) return ::fma(a, b, c);
  else if constexpr (Codec::has_fma) return {u16(Codec::fma(a.bits, b.bits, c.bits))};
  else return encode<T>(multiply_add(decode(a), decode(b), decode(c)));
}
// A float has enough bits that rounding a 16-bit sum or product twice gives the same result as once.
template <class T> __CORRAL_PTX_INLINE T float_add(T a, T b) { __CORRAL_UNFUSED return encode<T>(decode(a) + decode(b)); }
template <class T> __CORRAL_PTX_INLINE T float_sub(T a, T b) { __CORRAL_UNFUSED return encode<T>(decode(a) - decode(b)); }
template <class T> __CORRAL_PTX_INLINE T float_mul(T a, T b) { __CORRAL_UNFUSED return encode<T>(decode(a) * decode(b)); }
template <class T> __CORRAL_PTX_INLINE T float_div(T a, T b) { __CORRAL_UNFUSED return a / b; }
template <class T> __CORRAL_PTX_INLINE T float_rcp(T a) { return float_div(T(1), a); }
template <class T> __CORRAL_PTX_INLINE T float_sqrt(T a) { return ::sqrt(a); }

// `flushes` lets an AMD GPU use an instruction that takes subnormal numbers for zeros.
#if __CORRAL_AMD
#define __CORRAL_APPROXIMATION(name, formula, instruction)                               \
  template <bool flushes, class T> __CORRAL_PTX_INLINE T approximate_##name(T a) {       \
    auto x = decode(a);                                                                  \
    return encode<T>(flushes && !same<T, f64> ? instruction : formula);                  \
  }
#else
#define __CORRAL_APPROXIMATION(name, formula, instruction) \
  template <bool, class T> T approximate_##name(T a) {     \
    auto x = decode(a);                                    \
    return encode<T>(formula);                             \
  }
#endif
__CORRAL_APPROXIMATION(rcp, 1 / x, __builtin_amdgcn_rcpf(x))
__CORRAL_APPROXIMATION(sqrt, ::sqrt(x), __builtin_amdgcn_sqrtf(x))
__CORRAL_APPROXIMATION(rsqrt, ::rsqrt(x), __builtin_amdgcn_rsqf(x))
__CORRAL_APPROXIMATION(ex2, ::exp2(x), __builtin_amdgcn_exp2f(x))
__CORRAL_APPROXIMATION(lg2, ::log2(x), __builtin_amdgcn_logf(x))
__CORRAL_APPROXIMATION(sin, __sinf(x), __sinf(x))
__CORRAL_APPROXIMATION(cos, __cosf(x), __cosf(x))
__CORRAL_APPROXIMATION(tanh, ::tanh(x), ::tanh(x))

// The manual defines the quotient as a * (1 / b), with a reciprocal of 0 above 2^126.
template <bool flushes> __CORRAL_PTX_INLINE float approximate_div(float a, float b) {
  if (::fabsf(b) > 0x1p126f) return a * float_copysign(b, 0.0f);
  return flushes ? __fdividef(a, b) : a / b;
}

}  // namespace __corral::ptx
