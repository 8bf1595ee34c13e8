// <type_traits>.
#pragma once
#include <corral/std/library.h>

namespace std {

template <class T, T constant> struct integral_constant {
  static constexpr T value = constant;
  using value_type = T;
  using type = integral_constant;
  constexpr operator T() const { return constant; }
  constexpr T operator()() const { return constant; }
};
template <bool condition> using bool_constant = integral_constant<bool, condition>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

template <class...> using void_t = void;
template <class T> T&& declval() noexcept;

template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool condition, class T = void> using enable_if_t = typename enable_if<condition, T>::type;
template <bool first, class A, class B> struct conditional : __corral::Pick<first, A, B> {};
template <bool first, class A, class B> using conditional_t = typename conditional<first, A, B>::type;

// A transformation trait, and a partial specialization of it.
#define __CORRAL_TRANSFORM(name, ...)                                   \
  template <class T> struct name { using type = __VA_ARGS__; };    \
  template <class T> using name##_t = typename name<T>::type;
#define __CORRAL_SPECIALIZE(name, From, To) template <class T> struct name<From> { using type = To; };
__CORRAL_TRANSFORM(type_identity, T)
__CORRAL_TRANSFORM(remove_const, T) __CORRAL_SPECIALIZE(remove_const, const T, T)
__CORRAL_TRANSFORM(remove_volatile, T) __CORRAL_SPECIALIZE(remove_volatile, volatile T, T)
__CORRAL_TRANSFORM(remove_cv, remove_const_t<remove_volatile_t<T>>)
__CORRAL_TRANSFORM(remove_reference, T) __CORRAL_SPECIALIZE(remove_reference, T&, T) __CORRAL_SPECIALIZE(remove_reference, T&&, T)
__CORRAL_TRANSFORM(remove_cvref, remove_cv_t<remove_reference_t<T>>)
__CORRAL_TRANSFORM(remove_pointer, T) __CORRAL_SPECIALIZE(remove_pointer, T*, T) __CORRAL_SPECIALIZE(remove_pointer, T* const, T)
__CORRAL_TRANSFORM(remove_extent, T) __CORRAL_SPECIALIZE(remove_extent, T[], T)
template <class T, size_t length> struct remove_extent<T[length]> { using type = T; };
__CORRAL_TRANSFORM(remove_all_extents, T) __CORRAL_SPECIALIZE(remove_all_extents, T[], remove_all_extents_t<T>)
template <class T, size_t length> struct remove_all_extents<T[length]> : remove_all_extents<T> {};
__CORRAL_TRANSFORM(add_cv, const volatile T)
__CORRAL_TRANSFORM(add_const, const T)
__CORRAL_TRANSFORM(add_volatile, volatile T)
__CORRAL_TRANSFORM(add_pointer, remove_reference_t<T>*)
__CORRAL_TRANSFORM(add_lvalue_reference, T&)
__CORRAL_TRANSFORM(add_rvalue_reference, T&&)
__CORRAL_TRANSFORM(underlying_type, __underlying_type(T))

template <class A, class B> struct is_same : bool_constant<__corral::same<A, B>> {};
template <class A, class B> constexpr bool is_same_v = __corral::same<A, B>;

namespace __detail {
template <class T, class... Candidates> constexpr bool is_any = (is_same_v<remove_cv_t<T>, Candidates> || ...);
template <class To> void accept(To);
template <class From, class To, class = void> constexpr bool converts = is_any<From, void> && is_any<To, void>;
template <class From, class To> constexpr bool converts<From, To, decltype(accept<To>(declval<From>()))> = true;
template <class, class F, class... Args> struct Call : false_type {};
template <class F, class... Args> struct Call<void_t<decltype(declval<F>()(declval<Args>()...))>, F, Args...> : true_type {};
template <class, class R, class F, class... Args> struct CallResult : false_type {};
template <class R, class F, class... Args> struct CallResult<enable_if_t<Call<void, F, Args...>::value>, R, F, Args...>
    : bool_constant<is_any<R, void> || converts<decltype(declval<F>()(declval<Args>()...)), R>> {};
template <class T, class = void> constexpr bool has_destructor = false;
template <class T> constexpr bool has_destructor<T, decltype(declval<T&>().~T())> = true;
#ifdef __cpp_char8_t
template <class T> constexpr bool is_char8 = is_any<T, char8_t>;
#else
template <class T> constexpr bool is_char8 = false;
#endif
}  // namespace __detail

// A predicate of one type.
#define __CORRAL_TRAIT(name, ...)                                      \
  template <class T> struct name : bool_constant<(__VA_ARGS__)> {};    \
  template <class T> constexpr bool name##_v = name<T>::value;
__CORRAL_TRAIT(is_void, __detail::is_any<T, void>)
__CORRAL_TRAIT(is_null_pointer, __detail::is_any<T, nullptr_t>)
__CORRAL_TRAIT(is_floating_point, __detail::is_any<T, float, double, long double>)
__CORRAL_TRAIT(is_integral, __detail::is_any<T, bool, char, wchar_t, char16_t, char32_t, signed char, short, int, long,
                                             long long, unsigned char, ushort, uint, ulong, unsigned long long> ||
                                __detail::is_char8<T>)
__CORRAL_TRAIT(is_arithmetic, is_integral_v<T> || is_floating_point_v<T>)
__CORRAL_TRAIT(is_signed, is_arithmetic_v<T> && conditional_t<is_arithmetic_v<T>, T, int>(-1) < 0)
__CORRAL_TRAIT(is_unsigned, is_integral_v<T> && !is_signed_v<T>)
__CORRAL_TRAIT(is_const, !is_same_v<T, remove_const_t<T>>)
__CORRAL_TRAIT(is_volatile, !is_same_v<T, remove_volatile_t<T>>)
__CORRAL_TRAIT(is_pointer, __corral::is_pointer<remove_cv_t<T>>)
__CORRAL_TRAIT(is_array, !is_same_v<T, remove_extent_t<T>>)
__CORRAL_TRAIT(is_reference, !is_same_v<T, remove_reference_t<T>>)
__CORRAL_TRAIT(is_lvalue_reference, false)
template <class T> struct is_lvalue_reference<T&> : true_type {};
__CORRAL_TRAIT(is_rvalue_reference, is_reference_v<T> && !is_lvalue_reference_v<T>)
__CORRAL_TRAIT(is_function, !is_const_v<const T> && !is_reference_v<T>)
__CORRAL_TRAIT(is_class, __is_class(T))
__CORRAL_TRAIT(is_union, __is_union(T))
__CORRAL_TRAIT(is_enum, __is_enum(T))
__CORRAL_TRAIT(is_empty, __is_empty(T))
__CORRAL_TRAIT(is_pod, __is_pod(T))
__CORRAL_TRAIT(is_trivial, __is_trivial(T))
__CORRAL_TRAIT(is_trivially_copyable, __is_trivially_copyable(T))
__CORRAL_TRAIT(is_standard_layout, __is_standard_layout(T))
__CORRAL_TRAIT(is_default_constructible, __is_constructible(T))
__CORRAL_TRAIT(is_copy_constructible, __is_constructible(T, const T&))
__CORRAL_TRAIT(is_fundamental, is_arithmetic_v<T> || is_void_v<T> || is_null_pointer_v<T>)
__CORRAL_TRAIT(is_scalar, is_arithmetic_v<T> || is_enum_v<T> || is_pointer_v<T> || is_null_pointer_v<T>)
__CORRAL_TRAIT(is_compound, !is_fundamental_v<T>)
__CORRAL_TRAIT(is_object, !is_function_v<T> && !is_reference_v<T> && !is_void_v<T>)
__CORRAL_TRAIT(is_unbounded_array, false)
template <class T> struct is_unbounded_array<T[]> : true_type {};
__CORRAL_TRAIT(is_bounded_array, is_array_v<T> && !is_unbounded_array_v<T>)
__CORRAL_TRAIT(is_scoped_enum, is_enum_v<T> && !__detail::converts<T, int>)
__CORRAL_TRAIT(is_aggregate, __is_aggregate(T))
__CORRAL_TRAIT(is_abstract, __is_abstract(T))
__CORRAL_TRAIT(is_polymorphic, __is_polymorphic(T))
__CORRAL_TRAIT(is_final, __is_final(T))
__CORRAL_TRAIT(has_unique_object_representations, __has_unique_object_representations(T))
__CORRAL_TRAIT(is_move_constructible, __is_constructible(T, T&&))
__CORRAL_TRAIT(is_copy_assignable, __is_assignable(T&, const T&))
__CORRAL_TRAIT(is_move_assignable, __is_assignable(T&, T&&))
__CORRAL_TRAIT(is_trivially_default_constructible, __is_trivially_constructible(T))
__CORRAL_TRAIT(is_trivially_copy_constructible, __is_trivially_constructible(T, const T&))
__CORRAL_TRAIT(is_destructible, is_reference_v<T> || __detail::has_destructor<remove_all_extents_t<T>>)
__CORRAL_TRAIT(is_trivially_destructible, is_destructible_v<T> && __has_trivial_destructor(T))
__CORRAL_TRAIT(negation, !T::value)

// A predicate of several types.
#define __CORRAL_RELATION(name, ...)                                                      \
  template <class T, class... Others> struct name : bool_constant<(__VA_ARGS__)> {};      \
  template <class T, class... Others> constexpr bool name##_v = name<T, Others...>::value;
__CORRAL_RELATION(is_base_of, (__is_base_of(T, Others) && ...))
__CORRAL_RELATION(is_convertible, (__detail::converts<T, Others> && ...))
__CORRAL_RELATION(is_constructible, __is_constructible(T, Others...))
__CORRAL_RELATION(is_invocable, __detail::Call<void, T, Others...>::value)
__CORRAL_RELATION(is_invocable_r, __detail::CallResult<void, T, Others...>::value)
__CORRAL_RELATION(is_assignable, (__is_assignable(T, Others) && ...))
__CORRAL_RELATION(is_trivially_constructible, __is_trivially_constructible(T, Others...))

constexpr bool is_constant_evaluated() noexcept { return __builtin_is_constant_evaluated(); }

template <class T> struct rank : integral_constant<size_t, 0> {};
template <class T> struct rank<T[]> : integral_constant<size_t, rank<T>::value + 1> {};
template <class T, size_t length> struct rank<T[length]> : rank<T[]> {};
template <class T> constexpr size_t rank_v = rank<T>::value;
template <class T, unsigned axis = 0> struct extent : integral_constant<size_t, 0> {};
template <class T, unsigned axis> struct extent<T[], axis> : integral_constant<size_t, axis ? extent<T, axis - 1>::value : 0> {};
template <class T, size_t length, unsigned axis>
struct extent<T[length], axis> : integral_constant<size_t, axis ? extent<T, axis - 1>::value : length> {};
template <class T, unsigned axis = 0> constexpr size_t extent_v = extent<T, axis>::value;

template <size_t size, size_t alignment = 16> struct aligned_storage {
  struct type { alignas(alignment) unsigned char bytes[size]; };
};
template <size_t size, size_t alignment = 16> using aligned_storage_t = typename aligned_storage<size, alignment>::type;

template <class... All> struct conjunction : true_type {};
template <class T, class... Rest> struct conjunction<T, Rest...> : conditional_t<bool(T::value), conjunction<Rest...>, T> {};
template <class... All> constexpr bool conjunction_v = conjunction<All...>::value;
template <class... All> struct disjunction : false_type {};
template <class T, class... Rest> struct disjunction<T, Rest...> : conditional_t<bool(T::value), T, disjunction<Rest...>> {};
template <class... All> constexpr bool disjunction_v = disjunction<All...>::value;

template <class T> struct alignment_of : integral_constant<size_t, alignof(T)> {};
template <class T> constexpr size_t alignment_of_v = alignof(T);

__CORRAL_TRANSFORM(decay, conditional_t<is_array_v<remove_reference_t<T>> || is_function_v<remove_reference_t<T>>,
                                   remove_extent_t<remove_reference_t<T>>*, remove_cvref_t<T>>)
__CORRAL_TRANSFORM(make_unsigned, conditional_t<__detail::is_any<T, long, ulong>, ulong, __corral::Bits<T>>)
__CORRAL_TRANSFORM(make_signed, conditional_t<__detail::is_any<T, long, ulong>, long, conditional_t<sizeof(T) == 8, long long,
                           conditional_t<sizeof(T) == 4, int, conditional_t<sizeof(T) == 2, short, signed char>>>>)

template <class T, class... Rest> struct common_type : decay<T> {};
template <class A, class B, class... Rest>
struct common_type<A, B, Rest...> : common_type<decltype(true ? declval<A>() : declval<B>()), Rest...> {};
template <class... All> using common_type_t = typename common_type<All...>::type;

template <class F, class... Args> using invoke_result_t = decltype(declval<F>()(declval<Args>()...));
template <class F, class... Args> struct invoke_result { using type = invoke_result_t<F, Args...>; };

}  // namespace std
