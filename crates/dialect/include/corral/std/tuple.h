// <array> and <tuple>.
#pragma once
#include <corral/std/utility.h>

namespace std {

template <class T, size_t length> struct array {
  using value_type = T;
  T __items[length ? length : 1];
  static constexpr size_t size() { return length; }
  static constexpr bool empty() { return !length; }
#define __CORRAL_ACCESSORS(qualifier)                                                  \
  constexpr qualifier T& operator[](size_t index) qualifier { return __items[index]; }       \
  constexpr qualifier T& front() qualifier { return __items[0]; }                      \
  constexpr qualifier T& back() qualifier { return __items[length - 1]; }              \
  constexpr qualifier T* data() qualifier { return __items; }                          \
  constexpr qualifier T* begin() qualifier { return __items; }                         \
  constexpr qualifier T* end() qualifier { return __items + length; }
  __CORRAL_ACCESSORS()
  __CORRAL_ACCESSORS(const)
  constexpr void fill(const T& value) {
    for (T& item : *this) item = value;
  }
  friend constexpr bool operator==(const array& a, const array& b) {
    for (size_t index = 0; index < length; ++index) {
      if (!(a[index] == b[index])) return false;
    }
    return true;
  }
  friend constexpr bool operator!=(const array& a, const array& b) { return !(a == b); }
};
template <class T, class... Rest> array(T, Rest...) -> array<T, 1 + sizeof...(Rest)>;

namespace __detail {
template <size_t index, class T> struct Slot { T item; };
template <class Indices, class... All> struct Slots;
template <size_t... indices, class... All> struct Slots<index_sequence<indices...>, All...> : Slot<indices, All>... {
  constexpr Slots() : Slot<indices, All>()... {}
  template <class... Arguments, enable_if_t<sizeof...(Arguments) == sizeof...(All) && (is_convertible_v<Arguments, All> && ...), int> = 0>
  constexpr Slots(Arguments&&... arguments) : Slot<indices, All>{static_cast<All>(std::forward<Arguments>(arguments))}... {}
  template <class... Others> constexpr void assign(const Slots<index_sequence<indices...>, Others...>& other) {
    ((Slot<indices, All>::item = static_cast<const Slot<indices, Others>&>(other).item), ...);
  }
};
template <size_t index, class T> __corral::Identity<T> get_slot_type(const Slot<index, T>*);
}  // namespace __detail

template <class... All> struct tuple : __detail::Slots<index_sequence_for<All...>, All...> {
  using __detail::Slots<index_sequence_for<All...>, All...>::Slots;
  template <class... Others> constexpr tuple& operator=(const tuple<Others...>& other) { return this->assign(other), *this; }
};
template <class... All> tuple(All...) -> tuple<All...>;
template <class... All> constexpr tuple<All...> make_tuple(All... all) { return {all...}; }
template <class... All> constexpr tuple<All&...> tie(All&... all) { return {all...}; }

template <class T> struct tuple_size;
template <class T> struct tuple_size<const T> : tuple_size<T> {};
template <class... All> struct tuple_size<tuple<All...>> : integral_constant<size_t, sizeof...(All)> {};
template <class T, size_t length> struct tuple_size<array<T, length>> : integral_constant<size_t, length> {};
template <class T> constexpr size_t tuple_size_v = tuple_size<T>::value;

template <size_t index, class T> struct tuple_element : decltype(__detail::get_slot_type<index>(static_cast<T*>(nullptr))) {};
template <size_t index, class T> using tuple_element_t = typename tuple_element<index, T>::type;
template <size_t index, class T> struct tuple_element<index, const T> { using type = const tuple_element_t<index, T>; };
template <size_t index, class T, size_t length> struct tuple_element<index, array<T, length>> { using type = T; };

#define __CORRAL_GET(Qualified, Result)                                                          \
  template <size_t index, class... All> constexpr auto get(tuple<All...> Qualified container) -> tuple_element_t<index, tuple<All...>> Qualified { \
    using Item = tuple_element_t<index, tuple<All...>>;                                          \
    return static_cast<Item Qualified>(static_cast<__detail::Slot<index, Item> Result>(container).item); \
  }                                                                                              \
  template <size_t index, class T, size_t length> constexpr T Qualified get(array<T, length> Qualified container) { \
    return static_cast<T Qualified>(container[index]);                                               \
  }
__CORRAL_GET(&, &)
__CORRAL_GET(&&, &)
__CORRAL_GET(const&, const&)
__CORRAL_GET(const&&, const&)

namespace __detail {
template <class F, class Tuple, size_t... indices>
constexpr decltype(auto) apply_indexed(F&& function, Tuple&& arguments, index_sequence<indices...>) {
  return std::forward<F>(function)(std::get<indices>(std::forward<Tuple>(arguments))...);
}
template <class T, size_t... indices>
constexpr array<remove_cv_t<T>, sizeof...(indices)> copy_to_array(T* items, index_sequence<indices...>) {
  return {{items[indices]...}};
}
}  // namespace __detail

template <class F, class Tuple> constexpr decltype(auto) apply(F&& function, Tuple&& arguments) {
  return __detail::apply_indexed(std::forward<F>(function), std::forward<Tuple>(arguments),
                                 make_index_sequence<tuple_size_v<remove_cvref_t<Tuple>>>());
}
template <class T, size_t length> constexpr auto to_array(const T (&items)[length]) {
  return __detail::copy_to_array(items, make_index_sequence<length>());
}

}  // namespace std
