// <compare>. It is empty before C++20.
#pragma once
#include <corral/std/type_traits.h>

#if __cplusplus >= 202002L
namespace std {

namespace __detail {
// An ordering compares only with the literal 0.
struct Zero {
  constexpr Zero(Zero*) {}
};
}  // namespace __detail

// The compilers know these classes by their names, their constants and their single member. Its value
// is -1, 0 or 1, or 2 for unordered.
#define __CORRAL_ORDERING(Ordering)                                                              \
  signed char __value;                                                                           \
  constexpr explicit Ordering(signed char value) : __value(value) {}                             \
  friend constexpr bool operator==(Ordering a, Ordering b) { return a.__value == b.__value; }    \
  friend constexpr bool operator==(Ordering a, __detail::Zero) { return a.__value == 0; }        \
  friend constexpr bool operator<(Ordering a, __detail::Zero) { return a.__value == -1; }        \
  friend constexpr bool operator>(Ordering a, __detail::Zero) { return a.__value == 1; }         \
  friend constexpr bool operator<=(Ordering a, __detail::Zero) { return a.__value <= 0; }        \
  friend constexpr bool operator>=(Ordering a, __detail::Zero) { return a.__value == 0 || a.__value == 1; } \
  friend constexpr Ordering operator<=>(Ordering a, __detail::Zero) { return a; }                \
  friend constexpr Ordering operator<=>(__detail::Zero, Ordering a) { return Ordering(a.__value == 2 ? 2 : -a.__value); } \
  static const Ordering less, equivalent, greater

struct partial_ordering {
  __CORRAL_ORDERING(partial_ordering), unordered;
};
struct weak_ordering {
  __CORRAL_ORDERING(weak_ordering);
  constexpr operator partial_ordering() const { return partial_ordering(__value); }
};
struct strong_ordering {
  __CORRAL_ORDERING(strong_ordering), equal;
  constexpr operator partial_ordering() const { return partial_ordering(__value); }
  constexpr operator weak_ordering() const { return weak_ordering(__value); }
};
#define __CORRAL_ORDERING_CONSTANTS(Ordering) \
  inline constexpr Ordering Ordering::less(-1), Ordering::equivalent(0), Ordering::greater(1)
__CORRAL_ORDERING_CONSTANTS(partial_ordering), partial_ordering::unordered(2);
__CORRAL_ORDERING_CONSTANTS(weak_ordering);
__CORRAL_ORDERING_CONSTANTS(strong_ordering), strong_ordering::equal(0);

constexpr bool is_eq(partial_ordering order) { return order == 0; }
constexpr bool is_neq(partial_ordering order) { return order != 0; }
constexpr bool is_lt(partial_ordering order) { return order < 0; }
constexpr bool is_lteq(partial_ordering order) { return order <= 0; }
constexpr bool is_gt(partial_ordering order) { return order > 0; }
constexpr bool is_gteq(partial_ordering order) { return order >= 0; }

template <class A, class B = A> using compare_three_way_result_t = decltype(declval<const A&>() <=> declval<const B&>());
template <class T, class Ordering = partial_ordering>
concept three_way_comparable = is_convertible_v<compare_three_way_result_t<T>, Ordering>;
struct compare_three_way {
  template <class A, class B> constexpr auto operator()(const A& a, const B& b) const { return a <=> b; }
};

}  // namespace std
#endif
