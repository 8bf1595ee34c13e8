// What kernels use of <algorithm>, <numeric> and <functional>.
#pragma once
#include <corral/std/bit.h>
#include <corral/std/math.h>
#include <corral/std/utility.h>

namespace std {

#define __CORRAL_OPERATION(name, op)                                                             \
  template <class T = void> struct name {                                                        \
    constexpr conditional_t<is_same_v<decltype(1 op 1), bool>, bool, T> operator()(const T& a, const T& b) const { return a op b; } \
  };                                                                                             \
  template <> struct name<void> {                                                                \
    template <class A, class B> constexpr auto operator()(const A& a, const B& b) const { return a op b; } \
  };
__CORRAL_OPERATION(plus, +) __CORRAL_OPERATION(minus, -) __CORRAL_OPERATION(multiplies, *) __CORRAL_OPERATION(divides, /)
__CORRAL_OPERATION(modulus, %) __CORRAL_OPERATION(bit_and, &) __CORRAL_OPERATION(bit_or, |) __CORRAL_OPERATION(bit_xor, ^)
__CORRAL_OPERATION(less, <) __CORRAL_OPERATION(greater, >) __CORRAL_OPERATION(less_equal, <=)
__CORRAL_OPERATION(greater_equal, >=) __CORRAL_OPERATION(equal_to, ==) __CORRAL_OPERATION(not_equal_to, !=)
__CORRAL_OPERATION(logical_and, &&) __CORRAL_OPERATION(logical_or, ||)

#define __CORRAL_UNARY_OPERATION(name, op)                                                       \
  template <class T = void> struct name {                                                        \
    constexpr conditional_t<is_same_v<decltype(op 1), bool>, bool, T> operator()(const T& a) const { return op a; } \
  };                                                                                             \
  template <> struct name<void> {                                                                \
    template <class T> constexpr auto operator()(const T& a) const { return op a; }              \
  };
__CORRAL_UNARY_OPERATION(negate, -) __CORRAL_UNARY_OPERATION(bit_not, ~) __CORRAL_UNARY_OPERATION(logical_not, !)

template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
template <class T> constexpr const T& clamp(const T& x, const T& low, const T& high) { return x < low ? low : high < x ? high : x; }

template <class I, class Less = less<>> constexpr I min_element(I iterator, I end, Less less = {}) {
  I best = iterator;
  for (; iterator != end; ++iterator) best = less(*iterator, *best) ? iterator : best;
  return best;
}
template <class I, class Less = less<>> constexpr I max_element(I iterator, I end, Less less = {}) {
  return std::min_element(iterator, end, [&](const auto& a, const auto& b) { return less(b, a); });
}
template <class T> constexpr T min(initializer_list<T> items) { return *std::min_element(items.begin(), items.end()); }
template <class T> constexpr T max(initializer_list<T> items) { return *std::max_element(items.begin(), items.end()); }

template <class I, class T> constexpr void fill(I iterator, I end, const T& value) {
  for (; iterator != end; ++iterator) *iterator = value;
}
template <class I, class O> constexpr O copy(I iterator, I end, O output) {
  for (; iterator != end; ++iterator, ++output) *output = *iterator;
  return output;
}
template <class I, class T, class Op = plus<>> constexpr T accumulate(I iterator, I end, T sum, Op op = {}) {
  for (; iterator != end; ++iterator) sum = op(sum, *iterator);
  return sum;
}
template <class I, class Predicate> constexpr I partition_point(I iterator, I end, Predicate is_before) {
  while (iterator != end) {
    I middle = iterator + (end - iterator) / 2;
    is_before(*middle) ? iterator = middle + 1 : end = middle;
  }
  return iterator;
}
template <class I, class T, class Less = less<>> constexpr I lower_bound(I iterator, I end, const T& value, Less less = {}) {
  return std::partition_point(iterator, end, [&](const auto& x) { return less(x, value); });
}
template <class I, class T, class Less = less<>> constexpr I upper_bound(I iterator, I end, const T& value, Less less = {}) {
  return std::partition_point(iterator, end, [&](const auto& x) { return !less(value, x); });
}

template <class A, class B> constexpr common_type_t<A, B> gcd(A a, B b) { return b ? std::gcd<common_type_t<A, B>, common_type_t<A, B>>(b, a % b) : a < 0 ? -a : a; }
template <class A, class B> constexpr common_type_t<A, B> lcm(A a, B b) { return a && b ? std::gcd(a / std::gcd(a, b) * b, 0) : 0; }

}  // namespace std
