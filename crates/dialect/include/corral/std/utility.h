// <utility>, <initializer_list> and the placement forms of <new>.
#pragma once
#include <corral/std/compare.h>

#if !__CORRAL_NVIDIA
inline void* operator new(size_t, void* address) noexcept { return address; }
inline void* operator new[](size_t, void* address) noexcept { return address; }
#endif

namespace std {

// The compilers know this class by its name and layout.
template <class T> class initializer_list {
  const T* first = nullptr;
  size_t length = 0;
  constexpr initializer_list(const T* first, size_t length) : first(first), length(length) {}

 public:
  using value_type = T;
  constexpr initializer_list() {}
  constexpr size_t size() const { return length; }
  constexpr const T* begin() const { return first; }
  constexpr const T* end() const { return first + length; }
};

template <class T> constexpr remove_reference_t<T>&& move(T&& x) noexcept { return static_cast<remove_reference_t<T>&&>(x); }
template <class T> constexpr T&& forward(remove_reference_t<T>& x) noexcept { return static_cast<T&&>(x); }
template <class T> constexpr T&& forward(remove_reference_t<T>&& x) noexcept { return static_cast<T&&>(x); }
template <class T, class U = T> constexpr T exchange(T& x, U&& value) {
  T old = std::move(x);
  return x = std::forward<U>(value), old;
}
template <class T> constexpr void swap(T& a, T& b) { b = std::exchange(a, std::move(b)); }
template <class T, size_t length> constexpr size_t size(const T (&)[length]) { return length; }
template <class T, size_t length> constexpr T* begin(T (&items)[length]) { return items; }
template <class T, size_t length> constexpr T* end(T (&items)[length]) { return items + length; }
template <class Range> constexpr auto size(const Range& range) -> decltype(range.size()) { return range.size(); }
template <class Range> constexpr auto begin(Range& range) -> decltype(range.begin()) { return range.begin(); }
template <class Range> constexpr auto end(Range& range) -> decltype(range.end()) { return range.end(); }
template <class T> constexpr const T& as_const(T& x) noexcept { return x; }
template <class T> constexpr T* addressof(T& x) noexcept { return __builtin_addressof(x); }
template <class T> constexpr underlying_type_t<T> to_underlying(T x) noexcept { return static_cast<underlying_type_t<T>>(x); }

// These compare the values of integers, whatever their signedness.
template <class A, class B> constexpr bool cmp_equal(A a, B b) { return (a < 0) == (b < 0) && __corral::u64(a) == __corral::u64(b); }
template <class A, class B> constexpr bool cmp_less(A a, B b) { return (a < 0) != (b < 0) ? a < 0 : __corral::u64(a) < __corral::u64(b); }
template <class A, class B> constexpr bool cmp_not_equal(A a, B b) { return !std::cmp_equal(a, b); }
template <class A, class B> constexpr bool cmp_greater(A a, B b) { return std::cmp_less(b, a); }
template <class A, class B> constexpr bool cmp_less_equal(A a, B b) { return !std::cmp_less(b, a); }
template <class A, class B> constexpr bool cmp_greater_equal(A a, B b) { return !std::cmp_less(a, b); }
template <class Target, class T> constexpr bool in_range(T x) { return std::cmp_equal(Target(x), x); }

template <class A, class B> struct pair {
  using first_type = A;
  using second_type = B;
  A first{};
  B second{};
  constexpr pair() = default;
  constexpr pair(const A& first, const B& second) : first(first), second(second) {}
  template <class C, class D> constexpr pair(const pair<C, D>& other) : first(other.first), second(other.second) {}
  friend constexpr bool operator==(const pair& a, const pair& b) { return a.first == b.first && a.second == b.second; }
  friend constexpr bool operator!=(const pair& a, const pair& b) { return !(a == b); }
  friend constexpr bool operator<(const pair& a, const pair& b) { return a.first < b.first || !(b.first < a.first) && a.second < b.second; }
};
template <class A, class B> constexpr pair<A, B> make_pair(A first, B second) { return {first, second}; }

template <class T, T... values> struct integer_sequence {
  using value_type = T;
  static constexpr size_t size() { return sizeof...(values); }
};
template <size_t... values> using index_sequence = integer_sequence<size_t, values...>;

namespace __detail {
template <class T, T... low, T... high> integer_sequence<T, low..., T(sizeof...(low)) + high...> join(integer_sequence<T, low...>, integer_sequence<T, high...>);
template <class T, size_t count> struct Sequence {
  using type = decltype(join(typename Sequence<T, count / 2>::type(), typename Sequence<T, count - count / 2>::type()));
};
template <class T> struct Sequence<T, 0> { using type = integer_sequence<T>; };
template <class T> struct Sequence<T, 1> { using type = integer_sequence<T, 0>; };
}  // namespace __detail

template <class T, T count> using make_integer_sequence = typename __detail::Sequence<T, count>::type;
template <size_t count> using make_index_sequence = make_integer_sequence<size_t, count>;
template <class... All> using index_sequence_for = make_index_sequence<sizeof...(All)>;

}  // namespace std
