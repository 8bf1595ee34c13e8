// <concepts>. As in CCCL, each is a variable template before C++20.
#pragma once
#include <corral/std/type_traits.h>

#if __cplusplus >= 202002L
#define __CORRAL_CONCEPT concept
#else
#define __CORRAL_CONCEPT constexpr bool
#endif

namespace std {

namespace __detail {
template <class A, class B> __CORRAL_CONCEPT is_same_type = is_same_v<A, B>;
template <class A, class B, class = void> constexpr bool has_equality = false;
template <class A, class B>
constexpr bool has_equality<A, B, void_t<decltype(bool(declval<const A&>() == declval<const B&>()))>> = true;
template <class A, class B, class = void> constexpr bool has_order = false;
template <class A, class B>
constexpr bool has_order<A, B, void_t<decltype(bool(declval<const A&>() < declval<const B&>()))>> = true;
}  // namespace __detail

template <class A, class B> __CORRAL_CONCEPT same_as = __detail::is_same_type<A, B> && __detail::is_same_type<B, A>;
template <class Derived, class Base>
__CORRAL_CONCEPT derived_from = is_base_of_v<Base, Derived> && is_convertible_v<const volatile Derived*, const volatile Base*>;
template <class From, class To> __CORRAL_CONCEPT convertible_to = is_convertible_v<From, To>;
template <class T> __CORRAL_CONCEPT integral = is_integral_v<T>;
template <class T> __CORRAL_CONCEPT signed_integral = integral<T> && is_signed_v<T>;
template <class T> __CORRAL_CONCEPT unsigned_integral = integral<T> && !is_signed_v<T>;
template <class T> __CORRAL_CONCEPT floating_point = is_floating_point_v<T>;

template <class To, class From> __CORRAL_CONCEPT assignable_from = is_lvalue_reference_v<To> && is_assignable_v<To, From>;
template <class T> __CORRAL_CONCEPT destructible = is_destructible_v<T>;
template <class T, class... Args> __CORRAL_CONCEPT constructible_from = destructible<T> && is_constructible_v<T, Args...>;
template <class T> __CORRAL_CONCEPT default_initializable = constructible_from<T>;
template <class T> __CORRAL_CONCEPT move_constructible = constructible_from<T, T> && convertible_to<T, T>;
template <class T> __CORRAL_CONCEPT copy_constructible = move_constructible<T> && is_copy_constructible_v<T>;
template <class T> __CORRAL_CONCEPT movable = is_object_v<T> && move_constructible<T> && is_move_assignable_v<T>;
template <class T> __CORRAL_CONCEPT copyable = copy_constructible<T> && movable<T> && is_copy_assignable_v<T>;
template <class T> __CORRAL_CONCEPT semiregular = copyable<T> && default_initializable<T>;

template <class A, class B> __CORRAL_CONCEPT equality_comparable_with = __detail::has_equality<A, B> && __detail::has_equality<B, A>;
template <class T> __CORRAL_CONCEPT equality_comparable = equality_comparable_with<T, T>;
template <class A, class B>
__CORRAL_CONCEPT totally_ordered_with = equality_comparable_with<A, B> && __detail::has_order<A, B> && __detail::has_order<B, A>;
template <class T> __CORRAL_CONCEPT totally_ordered = totally_ordered_with<T, T>;
template <class T> __CORRAL_CONCEPT regular = semiregular<T> && equality_comparable<T>;

template <class F, class... Args> __CORRAL_CONCEPT invocable = is_invocable_v<F, Args...>;
template <class F, class... Args> __CORRAL_CONCEPT regular_invocable = invocable<F, Args...>;
template <class F, class... Args> __CORRAL_CONCEPT predicate = regular_invocable<F, Args...> && is_invocable_r_v<bool, F, Args...>;

}  // namespace std
