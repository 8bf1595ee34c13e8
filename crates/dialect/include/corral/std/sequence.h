// The less common parts of <algorithm>, <numeric>, <functional> and <iterator>. A file gets this header
// if it uses one of its names after `std::`.
#pragma once
#include <corral/std/algorithm.h>

namespace std {

template <class T, size_t length> constexpr T* data(T (&items)[length]) { return items; }
template <class Range> constexpr auto data(Range& range) -> decltype(range.data()) { return range.data(); }
template <class Range> constexpr ptrdiff_t ssize(const Range& range) { return std::size(range); }
template <class I> constexpr ptrdiff_t distance(I first, I end) { return end - first; }

struct identity {
  template <class T> constexpr T&& operator()(T&& x) const { return std::forward<T>(x); }
};
template <class F, class... Args> constexpr auto invoke(F&& function, Args&&... args) -> invoke_result_t<F, Args...> {
  return std::forward<F>(function)(std::forward<Args>(args)...);
}

template <class T> constexpr pair<T, T> minmax(const T& a, const T& b) { return b < a ? pair<T, T>(b, a) : pair<T, T>(a, b); }

template <class I, class Predicate> constexpr I find_if(I iterator, I end, Predicate predicate) {
  while (iterator != end && !predicate(*iterator)) ++iterator;
  return iterator;
}
template <class I, class T> constexpr I find(I first, I end, const T& value) {
  return std::find_if(first, end, [&](const auto& item) { return item == value; });
}
template <class I, class Predicate> constexpr bool any_of(I first, I end, Predicate predicate) {
  return std::find_if(first, end, predicate) != end;
}
template <class I, class Predicate> constexpr bool none_of(I first, I end, Predicate predicate) {
  return !std::any_of(first, end, predicate);
}
template <class I, class Predicate> constexpr bool all_of(I first, I end, Predicate predicate) {
  return std::none_of(first, end, [&](const auto& item) { return !predicate(item); });
}
template <class I, class Predicate> constexpr ptrdiff_t count_if(I first, I end, Predicate predicate) {
  return std::accumulate(first, end, ptrdiff_t(), [&](ptrdiff_t count, const auto& item) { return count + bool(predicate(item)); });
}
template <class I, class T> constexpr ptrdiff_t count(I first, I end, const T& value) {
  return std::count_if(first, end, [&](const auto& item) { return item == value; });
}

template <class I, class F> constexpr F for_each(I iterator, I end, F function) {
  for (; iterator != end; ++iterator) function(*iterator);
  return function;
}
template <class I, class O, class F> constexpr O transform(I iterator, I end, O output, F function) {
  for (; iterator != end; ++iterator, ++output) *output = function(*iterator);
  return output;
}
template <class I, class Count, class O> constexpr O copy_n(I first, Count count, O output) { return std::copy(first, first + count, output); }
template <class O, class Count, class T> constexpr O fill_n(O output, Count count, const T& value) {
  for (; count > 0; --count, ++output) *output = value;
  return output;
}
template <class O, class T> constexpr void iota(O output, O end, T value) {
  for (; output != end; ++output, ++value) *output = value;
}
template <class I> constexpr void reverse(I first, I end) {
  for (; first != end && first != --end; ++first) std::swap(*first, *end);
}
template <class I, class J, class T> constexpr T inner_product(I left, I end, J right, T sum) {
  for (; left != end; ++left, ++right) sum = sum + *left * *right;
  return sum;
}

}  // namespace std
