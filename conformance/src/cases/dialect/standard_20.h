// C++20's headers and their compile-time checks. The vendors' headers must compile as C++20 too.
#include <atomic>
#include <compare>
#include <concepts>
#include <span>

#include <cub/cub.cuh>
#include <cuda_fp4.h>
#include <hip/hip_runtime.h>

struct Version {
  unsigned high;
  float low;
  auto operator<=>(const Version&) const = default;
};
struct Derived : Version {};

// The more constrained overload wins.
template <std::integral T> __device__ constexpr int classify(T) { return 1; }
template <std::signed_integral T> __device__ constexpr int classify(T) { return 2; }
template <std::floating_point T> __device__ constexpr int classify(T) { return 3; }

static_assert(__cplusplus >= 202002L && std::integral<char8_t>);
static_assert(classify(1u) == 1 && classify(1) == 2 && classify(1.0) == 3);
static_assert(std::derived_from<Derived, Version> && !std::derived_from<Version, Derived> && std::convertible_to<int, float>);
static_assert(std::regular<Version> && std::totally_ordered<Version> && std::three_way_comparable<Version>);
static_assert(std::predicate<std::less<>, int, int> && !std::invocable<std::less<>, int> && !std::copyable<const int>);
static_assert(std::same_as<decltype(1 <=> 2), std::strong_ordering> && std::same_as<decltype(Version() <=> Version()), std::partial_ordering>);
static_assert((1 <=> 2) == std::strong_ordering::less && 0 > (1 <=> 2) && std::is_gteq(2 <=> 2));
