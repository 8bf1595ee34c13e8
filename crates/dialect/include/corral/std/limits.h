// <limits>. It also knows f16 and bf16, as CUDA's does.
#pragma once
#include <corral/std/integers.h>
#include <corral/std/type_traits.h>

struct __half;
struct __half_raw;
struct __nv_bfloat16;
struct __nv_bfloat16_raw;

namespace __corral {

template <class T> struct IntegerLimits {
  static constexpr bool is_specialized = true, is_integer = true, is_exact = true, is_bounded = true,
                        is_signed = std::is_signed_v<T>, has_infinity = false, has_quiet_NaN = false, is_iec559 = false;
  static constexpr int radix = 2, digits = same<T, bool> ? 1 : 8 * sizeof(T) - is_signed, digits10 = digits * 3 / 10;
  static constexpr T max() { return T(~0ull >> (64 - digits)); }
  static constexpr T min() { return is_signed ? T(-1ll - i64(max())) : T(); }
  static constexpr T lowest() { return min(); }
  static constexpr T epsilon() { return T(); }
  static constexpr T infinity() { return T(); }
  static constexpr T quiet_NaN() { return T(); }
  static constexpr T denorm_min() { return T(); }
};

// `Raw` is what a 16-bit type is made from, in a constant expression.
template <class T, int exponent_bits, int mantissa_bits, class Raw = T> struct FloatLimits {
  static constexpr bool is_specialized = true, is_integer = false, is_exact = false, is_bounded = true,
                        is_signed = true, has_infinity = true, has_quiet_NaN = true, is_iec559 = true;
  static constexpr int radix = 2, digits = mantissa_bits + 1, digits10 = mantissa_bits * 301 / 1000,
                       max_digits10 = digits * 301 / 1000 + 2, max_exponent = 1 << (exponent_bits - 1),
                       min_exponent = 3 - max_exponent;
  static constexpr T min() { return from(step); }
  static constexpr T max() { return from(top - 1); }
  static constexpr T lowest() { return from(top + step + top - 1); }
  static constexpr T epsilon() { return from((max_exponent - digits) * step); }
  static constexpr T round_error() { return from((max_exponent - 2) * step); }
  static constexpr T infinity() { return from(top); }
  static constexpr T quiet_NaN() { return from(top + step / 2); }
  static constexpr T denorm_min() { return from(1); }

 private:
  static constexpr u64 step = 1ull << mantissa_bits, top = ((1ull << exponent_bits) - 1) * step;
  static constexpr T from(u64 bits) {
    if constexpr (same<T, Raw>) return __builtin_bit_cast(T, Bits<T>(bits));
    else return Raw{u16(bits)};
  }
};

template <class T, bool = std::is_integral_v<T>> struct Limits {
  static constexpr bool is_specialized = false, is_integer = false, is_signed = false, has_infinity = false, has_quiet_NaN = false;
};
template <class T> struct Limits<T, true> : IntegerLimits<T> {};

}  // namespace __corral

namespace std {
template <class T, class Plain = remove_cv_t<T>>
using __Limits = conditional_t<is_same_v<Plain, float>, __corral::FloatLimits<Plain, 8, 23>,
                 conditional_t<is_same_v<Plain, double>, __corral::FloatLimits<Plain, 11, 52>,
                 conditional_t<is_same_v<Plain, __half>, __corral::FloatLimits<Plain, 5, 10, __half_raw>,
                 conditional_t<is_same_v<Plain, __nv_bfloat16>, __corral::FloatLimits<Plain, 8, 7, __nv_bfloat16_raw>,
                               __corral::Limits<Plain>>>>>;
template <class T> struct numeric_limits : __Limits<T> {};
}  // namespace std
