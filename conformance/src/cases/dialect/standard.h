// The standard headers, and their compile-time checks.
#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <limits>
#include <numbers>
#include <numeric>
#include <optional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#include <cuda.h>
#include <cuda/bit>
#include <cuda/cmath>
#include <cuda/functional>
#include <cuda/std/concepts>
#include <cuda/std/limits>
#include <cuda/std/type_traits>
#include <cuda_fp16.h>
#include <math_constants.h>

template <size_t... values> __device__ size_t total(std::index_sequence<values...>) { return (values + ...); }

// `*live` counts the instances that exist.
struct Counted {
  int* live;
  __device__ Counted(int* live) : live(live) { ++*live; }
  __device__ Counted(const Counted& other) : Counted(other.live) {}
  __device__ ~Counted() { --*live; }
};

namespace checks {
using namespace std;
enum class Small : uint8_t {};
struct Base {};
struct Derived : Base { int field; };

static_assert(is_same_v<int64_t, long> && sizeof(uint16_t) == 2 && sizeof(uintptr_t) == sizeof(void*));
static_assert(INT8_MIN == -128 && UINT16_MAX == 65535 && INT_MIN == -2147483648ll && UINT64_MAX == ~0ull && SIZE_MAX == ~size_t());
static_assert(numeric_limits<int16_t>::min() == SHRT_MIN && numeric_limits<uint64_t>::max() == UINT64_MAX);
static_assert(numeric_limits<long long>::lowest() == LLONG_MIN && numeric_limits<const int>::digits == 31);
static_assert(numeric_limits<float>::min() == FLT_MIN && numeric_limits<float>::epsilon() == FLT_EPSILON);
static_assert(numeric_limits<double>::max() == DBL_MAX && numeric_limits<double>::epsilon() == DBL_EPSILON);
static_assert(numeric_limits<float>::digits10 == FLT_DIG && numeric_limits<double>::min_exponent == DBL_MIN_EXP);
static_assert(is_integral_v<const char> && !is_integral_v<float> && is_floating_point_v<double> && !is_arithmetic_v<half>);
static_assert(is_signed_v<float> && is_unsigned_v<bool> && !is_signed_v<Small> && is_enum_v<Small> && is_scalar_v<int*>);
static_assert(is_same_v<make_unsigned_t<int>, unsigned> && is_same_v<make_signed_t<size_t>, long>);
static_assert(is_same_v<decay_t<const int (&)[2]>, const int*> && is_same_v<remove_cvref_t<const int&>, int>);
static_assert(is_same_v<common_type_t<int, float, char>, float> && is_same_v<underlying_type_t<Small>, unsigned char>);
static_assert(is_same_v<conditional_t<false, int, char>, enable_if_t<true, char>> && cuda::std::is_pointer<int* const>::value);
static_assert(is_base_of_v<Base, Derived> && is_convertible_v<Derived*, Base*> && !is_convertible_v<Base*, Derived*>);
static_assert(is_trivially_copyable_v<half> && is_empty_v<Base> && is_invocable_v<plus<>, int, float> && !is_invocable_v<plus<>, int>);
static_assert(conjunction_v<true_type, negation<false_type>> && !disjunction_v<> && tuple_size_v<tuple<int, char>> == 2);
static_assert(bit_cast<uint32_t>(1.0f) == 0x3f800000 && alignof(float4) == 16 && sizeof(int3) == 12);
}  // namespace checks

namespace checks {
static_assert(is_bounded_array_v<int[2]> && is_unbounded_array_v<int[]> && !is_bounded_array_v<int[]> && !is_unbounded_array_v<int>);
static_assert(rank_v<int[2][3]> == 2 && extent_v<int[2][3], 1> == 3 && is_same_v<remove_all_extents_t<int[][3]>, int>);
static_assert(is_aggregate_v<Derived> && is_object_v<int*> && !is_object_v<int&> && is_trivially_destructible_v<Derived>);
static_assert(is_copy_assignable_v<Base> && !is_copy_assignable_v<const int> && !is_assignable_v<int&, Small>);
static_assert(is_invocable_r_v<long, plus<>, int, int> && !is_invocable_r_v<Base, plus<>, int, int> && is_constant_evaluated());
static_assert(cmp_less(-1, 1u) && cmp_greater(~0ull, -1) && !in_range<uint8_t>(256) && !in_range<unsigned>(-1) && in_range<int8_t>(-128));
static_assert(endian::native == endian::little && numbers::sqrt3_v<float> == 1.7320508f && to_underlying(Small{3}) == 3);
static_assert(sizeof(span<int, 2>) == sizeof(int*) && sizeof(span<int>) == 2 * sizeof(int*) && is_trivially_copyable_v<optional<int>>);
static_assert(cuda::std::integral<char> && !cuda::std::unsigned_integral<int> && cuda::std::same_as<int, int32_t>);
static_assert(CUDA_VERSION == 13000 && CUDART_VERSION == 13000 && CCCL_VERSION / 1000000 == 3);
static_assert(alignof(double4_16a) == 16 && alignof(double4_32a) == 32 && sizeof(ulonglong4_32a) == 32);
}  // namespace checks
