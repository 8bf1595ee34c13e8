// <bit>.
#pragma once
#include <corral/std/integers.h>

namespace std {

enum class endian { little, big, native = little };

template <class To, class From> constexpr To bit_cast(const From& x) { return __builtin_bit_cast(To, x); }
template <class T> constexpr int popcount(T x) {
  int count = 0;
  for (; x; x &= x - 1) ++count;
  return count;
}
template <class T> constexpr int bit_width(T x) {
  int width = 0;
  for (; x; x >>= 1) ++width;
  return width;
}
template <class T> constexpr int countl_zero(T x) { return 8 * sizeof x - std::bit_width(x); }
template <class T> constexpr int countr_zero(T x) { return std::popcount(T(~x & (x - 1))); }
template <class T> constexpr bool has_single_bit(T x) { return x && !(x & (x - 1)); }
template <class T> constexpr T bit_floor(T x) { return x ? T(1) << (std::bit_width(x) - 1) : 0; }
template <class T> constexpr T bit_ceil(T x) { return x > 1 ? T(1) << std::bit_width(T(x - 1)) : 1; }
template <class T> constexpr T rotl(T x, int shift) { return x << (shift & (8 * sizeof x - 1)) | x >> (-shift & (8 * sizeof x - 1)); }
template <class T> constexpr T rotr(T x, int shift) { return std::rotl(x, -shift); }
template <class T> constexpr int countl_one(T x) { return std::countl_zero(T(~x)); }
template <class T> constexpr int countr_one(T x) { return std::countr_zero(T(~x)); }
template <class T> constexpr T byteswap(T x) {
  __corral::u64 result = 0;
  for (size_t index = 0; index < sizeof x; ++index) result = result << 8 | __corral::u8(x >> 8 * index);
  return T(result);
}

}  // namespace std
