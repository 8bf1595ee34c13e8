// Evaluates an expression. program.rs defines EXPRESSION, VALUE_TYPE, CONSTANT_WORDS and
// HAS_NARROW_OUTPUT. Both operands of a function have one type.
#pragma once
#include "operands.h"

// Two words for each constant.
struct Constants {
  u32 words[CONSTANT_WORDS];

  template <class T> INLINE T get(int index) const {
    u64 bits = words[index] | u64(words[index + 1]) << 32;
    if constexpr (is_same<T, f32>) return __uint_as_float(words[index]);
    else if constexpr (is_same<T, f64>) return __builtin_bit_cast(f64, bits);
    else return T(bits);
  }
};

template <class To, class From> INLINE Widened<To> cast_to(From x) { return Widened<To>(convert<To>(x)); }

// Integer arithmetic is done in an unsigned type, where overflow wraps.
template <class T> using Wrapping = Conditional<is_integer<T>, Conditional<sizeof(T) == 8, u64, u32>, T>;
template <class T> constexpr bool is_signed = T(-1) < T(0);

template <class T> INLINE T add_values(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
template <class T> INLINE T subtract_values(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }
template <class T> INLINE T multiply_values(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
template <class T> INLINE T negate(T x) { return T(-Wrapping<T>(x)); }

template <class T> INLINE T divide_values(T a, T b) {
  if constexpr (!is_integer<T>) return a / b;
  else return b == 0 ? T(0) : is_signed<T> && b == T(-1) ? negate(a) : T(a / b);
}
template <class T> INLINE T remainder_of(T a, T b) {
  if constexpr (is_same<T, f32>) return fmodf(a, b);
  else if constexpr (is_same<T, f64>) return fmod(a, b);
  else return b == 0 || (is_signed<T> && b == T(-1)) ? T(0) : T(a % b);
}
template <class T> INLINE T absolute_value(T x) {
  if constexpr (is_same<T, f32>) return fabsf(x);
  else if constexpr (is_same<T, f64>) return fabs(x);
  else return is_signed<T> && x < T(1) ? negate(x) : x;
}
template <class T> INLINE T minimum_of(T a, T b) { return a < b || a != a ? a : b; }
template <class T> INLINE T maximum_of(T a, T b) { return a > b || a != a ? a : b; }

template <class T> INLINE T bitwise_and(T a, T b) { return T(a & b); }
template <class T> INLINE T bitwise_or(T a, T b) { return T(a | b); }
template <class T> INLINE T bitwise_xor(T a, T b) { return T(a ^ b); }
template <class T> INLINE T bitwise_not(T x) {
  if constexpr (is_same<T, bool>) return !x;
  else return T(~x);
}
template <class T> INLINE T shift_left(T x, T count) { return T(Wrapping<T>(x) << (count & (8 * sizeof(T) - 1))); }
template <class T> INLINE T shift_right(T x, T count) { return T(x >> (count & (8 * sizeof(T) - 1))); }

template <class T> INLINE bool is_equal(T a, T b) { return a == b; }
template <class T> INLINE bool is_not_equal(T a, T b) { return a != b; }
template <class T> INLINE bool is_less(T a, T b) { return a < b; }
template <class T> INLINE bool is_less_equal(T a, T b) { return a <= b; }
template <class T> INLINE bool is_greater(T a, T b) { return a > b; }
template <class T> INLINE bool is_greater_equal(T a, T b) { return a >= b; }
template <class Condition, class T> INLINE T select_value(Condition condition, T a, T b) { return condition ? a : b; }

INLINE f64 logistic(f64 x) { return 1 / (1 + exp(-x)); }
INLINE f32 logisticf(f32 x) { return fast_reciprocal(1 + fast_exp(-x)); }

INLINE f64 normal_cdf(f64 x) { return 0.5 * erfc(x * -0.7071067811865476); }

// For a 16-bit output, erfcf would cost more than the memory traffic. The polynomial is a minimax
// fit, with a relative error in the tail below 2.5e-5 over the whole range of f32.
INLINE f32 normal_cdff(f32 x) {
  if (!HAS_NARROW_OUTPUT) return 0.5f * erfcf(x * -0.70710678f);
  f32 t = fast_reciprocal(1 + 0.3f * fabsf(x));
  f32 fit = ((((0.24064435f * t - 1.0539745f) * t + 1.1603775f) * t + 0.20186185f) * t + 1.5195286f) * t - 3.068472f;
  f32 tail = t * fast_exp2(fit - 0.5f * log2_e * x * x);
  return x < 0 ? tail : 1 - tail;
}

template <int count> INLINE VALUE_TYPE evaluate(const Constants& constants, const Inputs<count>& element) {
  EXPRESSION
}
