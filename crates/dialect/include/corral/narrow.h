// Floating-point formats narrower than float: their encodings, and conversion to and from them.
#pragma once

namespace __corral {

enum class Round { nearest, zero, up, down };

struct Format {
  int exponent_bits, mantissa_bits, bias;
  // The codes of the largest finite number, of the result of an overflow, and of NaN.
  u32 largest, overflow, nan;

  constexpr u32 sign() const { return 1u << (exponent_bits + mantissa_bits); }

  // With `clamp`, a value that overflows, infinity included, becomes the largest finite number.
  template <class T> __forceinline__ u32 encode(T x, Round round = Round::nearest, bool clamp = false) const {
    using W = Bits<T>;
    constexpr int wide_mantissa = sizeof(T) == 4 ? 23 : 52, wide_bias = sizeof(T) == 4 ? 127 : 1023;
    constexpr W infinity = W(2 * wide_bias + 1) << wide_mantissa;
    W bits = __builtin_bit_cast(W, x), magnitude = bits << 1 >> 1;
    u32 negative = bits != magnitude ? sign() : 0;
    if (magnitude > infinity) return nan;
    if (magnitude == infinity) return negative | (clamp ? largest : overflow);

    int stored = max(int(magnitude >> wide_mantissa), 1), exponent = stored - wide_bias, min_exponent = 1 - bias;
    W significand = magnitude - (W(stored - 1) << wide_mantissa);
    int dropped = min(wide_mantissa - mantissa_bits + max(min_exponent - exponent, 0), wide_mantissa + 2);
    W steps = significand >> dropped, remainder_bits = significand - (steps << dropped), tie = W(1) << (dropped - 1);
    bool away = round == (negative ? Round::down : Round::up);
    steps += round == Round::nearest ? remainder_bits + (steps & 1) > tie : away && remainder_bits;
    u32 code = (u32(max(exponent - min_exponent, 0)) << mantissa_bits) + u32(steps);
    if (code > largest) code = !clamp && (away || round == Round::nearest) ? overflow : largest;
    // The "fnuz" formats use the code of -0 for NaN.
    return code == 0 && nan == sign() ? 0 : negative | code;
  }

  __forceinline__ float decode(u32 code) const {
    u32 magnitude = code & ~sign(), one = 1u << mantissa_bits;
    if (code == nan || magnitude > largest + (overflow != nan)) return NAN;
    int exponent = max(int(magnitude >> mantissa_bits), 1);
    float step = __uint_as_float(u32(exponent - bias - mantissa_bits + 127) << 23);
    float value = magnitude > largest ? INFINITY : (magnitude - (exponent - 1) * one) * step;
    return code & sign() ? -value : value;
  }
};

// Functions, since a GPU's compiler would put a variable in memory.
constexpr Format binary16() { return {5, 10, 15, 0x7bff, 0x7c00, 0x7fff}; }
constexpr Format brain16() { return {8, 7, 127, 0x7f7f, 0x7f80, 0x7fff}; }
constexpr Format ocp_e4m3() { return {4, 3, 7, 0x7e, 0x7f, 0x7f}; }
constexpr Format ocp_e5m2() { return {5, 2, 15, 0x7b, 0x7c, 0x7f}; }

// A float or a double that rounds to any narrow format as `x` itself would.
template <class T> constexpr auto widen(const T& x) {
  if constexpr (!is_number<T> || same<T, float> || sizeof(T) < 4) return float(x);
  else if constexpr (is_real<T> || sizeof(T) != 8) return double(x);
  // A sticky bit replaces the low bits that a double cannot represent.
  else return double(double(x) < 0x1p53 && double(x) > -0x1p53 ? x : T((x & ~0x7ffll) | (x & 0x7ff ? 0x800 : 0)));
}

// a * b + c, rounded to odd, so that rounding it again to a narrow format is right.
inline double multiply_add(double a, double b, double c) {
  double product = a * b, sum = __dadd_rn(product, c), part = sum - product;
  double error = (product - (sum - part)) + (c - part);
  i64 bits = __double_as_longlong(sum);
  if (!(bits & 1) && (error < 0 || error > 0)) bits += (error < 0) == (sum < 0) ? 1 : -1;
  return __longlong_as_double(bits);
}

}  // namespace __corral
