// <optional>.
#pragma once
#include <corral/std/utility.h>

namespace std {

struct nullopt_t {
  constexpr explicit nullopt_t(int) {}
};
constexpr nullopt_t nullopt{0};

namespace __detail {

#define __CORRAL_OPTIONAL_STORAGE                                                                \
  union {                                                                                        \
    char empty;                                                                                  \
    T item;                                                                                      \
  };                                                                                             \
  bool is_engaged = false;                                                                       \
  constexpr OptionalStorage() : empty() {}                                                       \
  template <class U> constexpr OptionalStorage(true_type, U&& value) : item(std::forward<U>(value)), is_engaged(true) {}

// The storage is trivially copyable if T is.
template <class T, bool = is_trivially_copyable_v<T>> struct OptionalStorage { __CORRAL_OPTIONAL_STORAGE };
template <class T> struct OptionalStorage<T, false> {
  __CORRAL_OPTIONAL_STORAGE
  OptionalStorage(const OptionalStorage& other) : empty() { construct_from(other); }
  OptionalStorage(OptionalStorage&& other) : empty() { construct_from(std::move(other)); }
  OptionalStorage& operator=(OptionalStorage other) { return destroy_item(), construct_from(std::move(other)), *this; }
  ~OptionalStorage() { destroy_item(); }

  template <class Other> void construct_from(Other&& other) {
    if ((is_engaged = other.is_engaged)) ::new (static_cast<void*>(std::addressof(item))) T(std::forward<Other>(other).item);
  }
  void destroy_item() {
    if (is_engaged) item.~T();
  }
};

}  // namespace __detail

template <class T> class optional : __detail::OptionalStorage<remove_const_t<T>> {
  using Storage = __detail::OptionalStorage<remove_const_t<T>>;
  using Storage::is_engaged;
  using Storage::item;

 public:
  using value_type = T;
  constexpr optional() = default;
  constexpr optional(nullopt_t) {}
  template <class U = T, __corral::when<!is_same_v<remove_cvref_t<U>, optional> && is_convertible_v<U, T>> = 0>
  constexpr optional(U&& value) : Storage(true_type(), std::forward<U>(value)) {}

  constexpr bool has_value() const { return is_engaged; }
  constexpr explicit operator bool() const { return is_engaged; }
  // Device code has no exceptions, so `value` of an empty optional aborts the kernel.
#define __CORRAL_OPTIONAL_ACCESSORS(qualifier)                       \
  constexpr qualifier T& operator*() qualifier { return item; }      \
  constexpr qualifier T* operator->() qualifier { return &item; }    \
  constexpr qualifier T& value() qualifier {                         \
    if (!is_engaged) __trap();                                       \
    return item;                                                     \
  }
  __CORRAL_OPTIONAL_ACCESSORS()
  __CORRAL_OPTIONAL_ACCESSORS(const)
  template <class U> constexpr T value_or(U&& fallback) const { return is_engaged ? item : static_cast<T>(fallback); }
  constexpr void reset() { *this = optional(); }
  template <class... Args> constexpr T& emplace(Args&&... args) { return *(*this = optional(T(std::forward<Args>(args)...))); }

  friend constexpr bool operator==(const optional& a, const optional& b) { return a && b ? *a == *b : !a && !b; }
  friend constexpr bool operator!=(const optional& a, const optional& b) { return !(a == b); }
  friend constexpr bool operator<(const optional& a, const optional& b) { return b && (!a || *a < *b); }
  friend constexpr bool operator>(const optional& a, const optional& b) { return b < a; }
  friend constexpr bool operator<=(const optional& a, const optional& b) { return !a || (b && *a <= *b); }
  friend constexpr bool operator>=(const optional& a, const optional& b) { return b <= a; }
};
template <class T> optional(T) -> optional<T>;
template <class T> constexpr optional<T> make_optional(T value) { return value; }

}  // namespace std
