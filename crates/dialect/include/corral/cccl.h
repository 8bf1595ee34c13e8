// CCCL 3's extensions in the namespace `cuda`: <cuda/functional>, <cuda/cmath>, <cuda/bit> and <cuda/version>.
#pragma once
#include <corral/std/algorithm.h>

#define CCCL_VERSION 3000001
#define CCCL_MAJOR_VERSION 3
#define CCCL_MINOR_VERSION 0
#define CCCL_PATCH_VERSION 1

namespace cuda {

#define __CORRAL_SELECTOR(name, takes_b)                                                         \
  template <class T = void> struct name {                                                        \
    constexpr T operator()(const T& a, const T& b) const { return takes_b ? b : a; }             \
  };                                                                                             \
  template <> struct name<void> {                                                                \
    template <class A, class B> constexpr ::std::common_type_t<A, B> operator()(const A& a, const B& b) const { \
      return takes_b ? b : a;                                                                    \
    }                                                                                            \
  };
__CORRAL_SELECTOR(maximum, a < b)
__CORRAL_SELECTOR(minimum, !(a < b))

// `a` is not negative, and `b` is positive.
template <class A, class B> constexpr auto ceil_div(A a, B b) {
  using Common = ::std::common_type_t<A, B>;
  return Common(Common(a) / Common(b) + (Common(a) % Common(b) != 0));
}
template <class A, class B> constexpr auto round_up(A a, B b) { return ::std::common_type_t<A, B>(cuda::ceil_div(a, b) * b); }
template <class A, class B> constexpr auto round_down(A a, B b) { return ::std::common_type_t<A, B>(a / b * b); }

template <class T> constexpr int ilog2(T x) { return ::std::bit_width(::std::make_unsigned_t<T>(x)) - 1; }
template <class T> constexpr int ceil_ilog2(T x) { return ::std::bit_width(::std::make_unsigned_t<T>(x - 1)); }
template <class T> constexpr bool is_power_of_two(T x) { return ::std::has_single_bit(::std::make_unsigned_t<T>(x)); }
template <class T> constexpr T next_power_of_two(T x) { return ::std::bit_ceil(::std::make_unsigned_t<T>(x)); }
template <class T> constexpr T prev_power_of_two(T x) { return ::std::bit_floor(::std::make_unsigned_t<T>(x)); }

// `width` set bits, from bit `start` up.
template <class T = unsigned> constexpr T bitmask(int start, int width) {
  return width ? T(T(~T()) >> (8 * sizeof(T) - width) << start) : T();
}
template <class T> constexpr T bitfield_extract(T value, int start, int width) {
  return width ? T((value & cuda::bitmask<T>(start, width)) >> start) : T();
}
template <class T> constexpr T bitfield_insert(T destination, T source, int start, int width) {
  T mask = cuda::bitmask<T>(start, width);
  return width ? T((destination & ~mask) | (source << start & mask)) : destination;
}
template <class T> constexpr T bit_reverse(T value) {
  T result = 0;
  for (unsigned bit = 0; bit < 8 * sizeof(T); ++bit) result = result << 1 | (value >> bit & 1);
  return result;
}

}  // namespace cuda
