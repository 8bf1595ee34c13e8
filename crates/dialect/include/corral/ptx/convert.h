// cvt, on scalars.
#pragma once
#include <corral/ptx/float.h>
#include <corral/ptx/integer.h>

namespace __corral::ptx {

using __corral::Round;

template <class T> constexpr Format get_format() {
  return same<T, f16> ? binary16() : same<T, bf16> ? brain16() : same<T, e4m3> ? ocp_e4m3() : ocp_e5m2();
}

// Both 8-bit formats are the leading bits of an f16, e4m3 with another bias and no infinity.
__CORRAL_PTX_INLINE float decode(e5m2 x) { return decode(f16{u16(x.bits << 8)}); }
__CORRAL_PTX_INLINE float decode(e4m3 x) {
  return (x.bits & 0x7f) == 0x7f ? NAN : 256 * decode(f16{u16((x.bits & 0x80) << 8 | (x.bits & 0x7f) << 7)});
}

template <Round round, class T> __CORRAL_PTX_INLINE T round_to_integer(T x) {
  return round == Round::nearest ? ::rint(x) : round == Round::zero ? ::trunc(x) : round == Round::up ? ::ceil(x) : ::floor(x);
}

template <class To, class From> __CORRAL_PTX_INLINE To saturate_integer(From x) {
  constexpr To highest = To(~0ull >> (64 - width<To> + is_signed<To>)), lowest = To(~highest);
  if (x < 0) return s64(x) < s64(lowest) ? lowest : To(x);
  return u64(x) > u64(highest) ? highest : To(x);
}

// `clamps` is .satfinite.
template <class To, Round round, bool clamps, class From> __CORRAL_PTX_INLINE To convert_to_float(From x) {
  if constexpr (is_real<To>) {
    if constexpr (round == Round::nearest) return To(x);
    else return directed<To, round == Round::zero ? 0 : round == Round::up ? 1 : -1>(x);
  } else if constexpr (sizeof(To) == 2 && round == Round::nearest && !clamps) {
    return encode<To>(widen(x));
  } else {
    return from_bits<To>(get_format<To>().encode(widen(x), round, clamps));
  }
}

// A tf32 is a float whose 13 lowest bits are 0. With `ties_away`, `round` is nearest.
template <Round round, bool ties_away, bool clamps> __CORRAL_PTX_INLINE float convert_to_tf32(float x) {
  constexpr u32 unit = 1 << 13;
  if (is_nan(x)) return from_bits<float>(~sign_bit<float> & -unit);
  u32 magnitude = get_magnitude(x);
  if (round == Round::nearest) magnitude += unit / 2 - !(ties_away || magnitude & unit);
  magnitude &= -unit;
  return from_bits<float>(get_sign_bit(x) | (clamps ? ptx::min(magnitude, exponent_mask<float> - unit) : magnitude));
}

// cvt.pack: saturates `a` and `b` to `count` bits each, and shifts them into `c` from below.
template <bool has_sign, u32 count> __CORRAL_PTX_INLINE u32 pack_saturated(s32 a, s32 b, u32 c = 0) {
  auto make_field = [](s32 x) { return extend<false>(clamp_to_bits<has_sign>(x, count), count); };
  return (u64(c) << count | make_field(a)) << count | make_field(b);
}

}  // namespace __corral::ptx
