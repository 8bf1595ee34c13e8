// Element types, and loads and stores of several elements at once.
#pragma once
#include <corral.h>
#if HAS_FP8
#include <corral/fp8.h>
using f8e4m3 = __hip_fp8_e4m3;
using f8e5m2 = __hip_fp8_e5m2;
using f8e4m3fnuz = __hip_fp8_e4m3_fnuz;
using f8e5m2fnuz = __hip_fp8_e5m2_fnuz;
#endif

using corral::bf16, corral::f16, corral::wave_width;
using corral::i16, corral::i32, corral::i64, corral::i8, corral::u16, corral::u32, corral::u64, corral::u8;
using f32 = float;
using f64 = double;

#define INLINE __device__ __forceinline__

#if defined(__CUDA_ARCH__) && !defined(__AMDGCN__) && !defined(CORRAL_MOCK_WAVE_WIDTH)
#define NVIDIA __CUDA_ARCH__
#else
#define NVIDIA 0
#endif
#if defined(__AMDGCN__) && !defined(CORRAL_MOCK_WAVE_WIDTH)
#define AMD 1
#else
#define AMD 0
#endif

// The type of an optional operand that is not given.
struct Absent {
  char unused;
};

template <class A, class B> constexpr bool is_same = false;
template <class T> constexpr bool is_same<T, T> = true;
template <class T> constexpr bool is_narrow = __is_class(T);
template <class T> constexpr bool is_integer = !is_narrow<T> && !is_same<T, float> && !is_same<T, double>;

template <bool condition, class A, class B> struct ConditionalType { using type = A; };
template <class A, class B> struct ConditionalType<false, A, B> { using type = B; };
template <bool condition, class A, class B> using Conditional = typename ConditionalType<condition, A, B>::type;

// The built-in type that holds every value of T.
template <class T> using Widened = Conditional<is_narrow<T>, float, T>;

constexpr float lowest_float = -3.40282347e38f;
constexpr float log2_e = 1.44269504f;

INLINE bool is_finite(float x) { return fabsf(x) < INFINITY; }

// Hardware approximations. Each is accurate to about 1 ulp, and flushes subnormals to zero.
INLINE float fast_exp2(float x) {
#if NVIDIA
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#elif AMD
  return __builtin_amdgcn_exp2f(x);
#else
  return exp2f(x);
#endif
}
INLINE float fast_reciprocal(float x) {
#if NVIDIA
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#elif AMD
  return __builtin_amdgcn_rcpf(x);
#else
  return 1 / x;
#endif
}
INLINE float fast_exp(float x) { return fast_exp2(x * log2_e); }

// Rounds to odd, so that rounding again to a narrower type gives what one rounding would.
INLINE float round_to_odd(double x) {
  float nearest = float(x);
  u32 bits = __float_as_uint(nearest);
  if (double(nearest) == x || x != x) return nearest;
  return __uint_as_float((bits - (fabs(double(nearest)) > fabs(x))) | 1);
}

// As Rust's `as`: integers wrap, and a float becomes an integer by truncating and saturating.
template <class To, class From> INLINE To convert(From x) {
  if constexpr (is_narrow<To>) {
    if constexpr (is_same<From, float>) return To(x);
    else return To(round_to_odd(double(x)));
  } else if constexpr (is_integer<To> && !is_integer<From>) {
    constexpr To min_value = To(-1) < 0 ? To(u64(1) << (8 * sizeof(To) - 1)) : To(0);
    constexpr To max_value = To(~min_value);
    return x != x ? To(0) : x <= From(min_value) ? min_value : x >= From(max_value) ? max_value : To(x);
  } else {
    return To(x);
  }
}

// Two floats as 16-bit elements of one word.
template <class T> INLINE u32 round_pair(float low, float high) {
#if NVIDIA >= 800
  u32 word;
  if constexpr (is_same<T, f16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  return T(low).bits | u32(T(high).bits) << 16;
#endif
}

// Consecutive elements that move in accesses of up to 16 bytes.
template <class T, int count>
struct __attribute__((aligned(sizeof(T) * count < 16 ? sizeof(T) * count : 16), may_alias)) Pack {
  // Compilers keep words in one register each, and would split an array of 16-bit elements.
  static constexpr bool is_paired = is_narrow<T> && sizeof(T) == 2 && count > 1;
  Conditional<is_paired, u32, T> data[is_paired ? count / 2 : count];

  static INLINE Pack load(const T* source) { return *reinterpret_cast<const Pack*>(source); }
  INLINE void store(T* destination) const { *reinterpret_cast<Pack*>(destination) = *this; }

  INLINE Widened<T> get(int i) const {
    if constexpr (is_paired) return float(__builtin_bit_cast(T, u16(data[i / 2] >> i % 2 * 16)));
    else return Widened<T>(data[i]);
  }

  // The pack of value(0), value(1) and so on.
  template <class Value> static INLINE Pack generate(Value value) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < count; i += 1 + is_paired) {
      if constexpr (!is_paired) pack.data[i] = convert<T>(value(i));
      else if constexpr (is_same<decltype(value(0)), float>) pack.data[i / 2] = round_pair<T>(value(i), value(i + 1));
      else pack.data[i / 2] = round_pair<T>(round_to_odd(double(value(i))), round_to_odd(double(value(i + 1))));
    }
    return pack;
  }
};

// Divides numbers below 2^31 by a multiplication (Granlund and Montgomery, 1994).
struct Divisor {
  u32 value;
  u32 multiplier;
  u32 shift;

  INLINE u32 divide(u32 n) const { return (u32(u64(n) * multiplier >> 32) + n) >> shift; }
};

// Combines `value` among the threads of the block whose indices differ only in the bits from `low`
// up to `high`, both powers of two. The order is fixed, and each of them gets the same result.
template <int threads, class Value, class Merge>
INLINE Value merge_threads(Value value, u32 low, u32 high, Merge merge) {
  struct Words { float data[sizeof(Value) / 4]; };
  __shared__ Words exchanged[threads];
  for (u32 bit = low; bit < high; bit *= 2) {
    Words words = __builtin_bit_cast(Words, value);
    if (bit < wave_width) {
#pragma unroll
      for (float& word : words.data) word = corral::shuffle_xor(word, bit);
    } else {
      __syncthreads();
      exchanged[threadIdx.x] = words;
      __syncthreads();
      words = exchanged[threadIdx.x ^ bit];
    }
    Value other = __builtin_bit_cast(Value, words);
    bool is_second = threadIdx.x & bit;
    value = merge(is_second ? other : value, is_second ? value : other);
  }
  return value;
}
