// A * B of `mma.sync` on AMD's matrix cores: lane permutations from NVIDIA's register layout to AMD's
// and back, around 16 x 16 instructions.
//
// The instruction computes the transpose, so its first operand is B, and the rows of A are its columns.
// It sums over k, so any order of k will do if both operands have the same.
#pragma once
#include <corral/ptx/matrix_form.h>

#if __CORRAL_GPU_MATRIX_CDNA1 || __CORRAL_GPU_MATRIX_CDNA2 || __CORRAL_GPU_MATRIX_CDNA3
#define __CORRAL_MATRIX_MFMA 1
#elif __CORRAL_GPU_MATRIX_RDNA3 || __CORRAL_GPU_MATRIX_RDNA4
#define __CORRAL_MATRIX_WMMA 1
#endif

namespace __corral::ptx {

#if __CORRAL_MATRIX_MFMA || __CORRAL_MATRIX_WMMA

template <class T, int count> using NativeVector = T __attribute__((ext_vector_type(count)));

// The bits of `words`, as a vector of T.
template <class T, class Words> __CORRAL_MATRIX_INLINE auto cast_vector(Words words) {
  return __builtin_bit_cast(NativeVector<T, sizeof words / sizeof(T)>, words);
}

// Bytes `2 * index` and `2 * index + 1` of `word`, converted exactly from fp8 to a pair of f16.
template <MatrixType type> __CORRAL_MATRIX_INLINE u32 widen_fp8_pair(u32 word, int index) {
  u32 pair = __builtin_amdgcn_perm(0, word, index ? 0x030c020c : 0x010c000c);
  if (type == MatrixType::e5m2) return pair;
  // The largest magnitude is NaN. Incrementing it carries into the bit that completes f16's exponent.
  u32 magnitudes = pair >> 1 & 0x3f803f80;
  u32 bits = (pair & 0x80008000) | magnitudes | ((magnitudes + 0x00800080) & 0x40004000);
  return __builtin_bit_cast(u32, cast_vector<_Float16>(bits) * _Float16(256));
}

// The even (`index` 0) or odd elements of `word`, converted from 4 bits to s8.
template <MatrixType type> __CORRAL_MATRIX_INLINE u32 widen_nibbles(u32 word, int index) {
  u32 bytes = word >> 4 * index & 0x0f0f0f0f;
  return is_signed_integer<type> ? bytes | (bytes & 0x08080808) * 30 : bytes;
}

// Half of the elements of each of `words`, at twice the width.
template <MatrixType type, class Words> __CORRAL_MATRIX_INLINE Words widen_elements(Words words, int index) {
#pragma unroll
  for (int word = 0; word < sizeof words / 4; ++word) {
    if constexpr (is_fp8_type<type>) words[word] = widen_fp8_pair<type>(words[word], index);
    else words[word] = widen_nibbles<type>(words[word], index);
  }
  return words;
}

#endif

#if __CORRAL_MATRIX_MFMA

template <MatrixType type> constexpr bool has_matrix_cores =
#if __CORRAL_GPU_MATRIX_CDNA1
    type != MatrixType::bf16 &&
#endif
    bit_width<type> >= 4 && bit_width<type> <= 32;

// sum + first * second, where each lane has `step_count` words of each operand, followed by zeros.
template <MatrixType first_type, MatrixType second_type, int step_count, class Sums>
__CORRAL_MATRIX_INLINE Sums run_mfma(NativeVector<u32, 2> first, NativeVector<u32, 2> second, Sums sums) {
  constexpr MatrixType type = first_type;
  if constexpr (type == MatrixType::f16) {
    return __builtin_amdgcn_mfma_f32_16x16x16f16(cast_vector<_Float16>(first), cast_vector<_Float16>(second), sums, 0, 0, 0);
  } else if constexpr (type == MatrixType::bf16) {
    return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(cast_vector<short>(first), cast_vector<short>(second), sums, 0, 0, 0);
  } else if constexpr (type == MatrixType::tf32) {
#pragma unroll
    for (int step = 0; step < step_count; ++step) {
      sums = __builtin_amdgcn_mfma_f32_16x16x4f32(decode_element<type>(first[step], 0), decode_element<type>(second[step], 0), sums, 0, 0, 0);
    }
    return sums;
#if __CORRAL_GPU_FP8_OCP
  } else if constexpr (is_fp8_type<type>) {
    auto x = __builtin_bit_cast(i64, first);
    auto y = __builtin_bit_cast(i64, second);
    if constexpr (first_type == MatrixType::e4m3 && second_type == MatrixType::e4m3) return __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(x, y, sums, 0, 0, 0);
    else if constexpr (first_type == MatrixType::e4m3) return __builtin_amdgcn_mfma_f32_16x16x32_fp8_bf8(x, y, sums, 0, 0, 0);
    else if constexpr (second_type == MatrixType::e4m3) return __builtin_amdgcn_mfma_f32_16x16x32_bf8_fp8(x, y, sums, 0, 0, 0);
    else return __builtin_amdgcn_mfma_f32_16x16x32_bf8_bf8(x, y, sums, 0, 0, 0);
#endif
  } else if constexpr (is_fp8_type<type> || bit_width<type> == 4) {
    // gfx942's own fp8 formats are fnuz, which cannot represent all of NVIDIA's values.
    constexpr MatrixType wide = is_fp8_type<type> ? MatrixType::f16 : MatrixType::s8;
#pragma unroll
    for (int index = 0; index < 2; ++index) {
      sums = run_mfma<wide, wide, step_count>(widen_elements<first_type>(first, index), widen_elements<second_type>(second, index), sums);
    }
    return sums;
  } else if constexpr (first_type == MatrixType::u8 || second_type == MatrixType::u8) {
    // MFMA's bytes are signed. An unsigned x is (x ^ 0x80) - (-128).
    NativeVector<u32, 2> bias = 0x80808080;
    if constexpr (first_type == MatrixType::u8) {
      return run_mfma<MatrixType::s8, second_type, step_count>(first ^ bias, second, sums) -
             run_mfma<MatrixType::s8, second_type, step_count>(bias, second, Sums{});
    } else {
      return run_mfma<first_type, MatrixType::s8, step_count>(first, second ^ bias, sums) -
             run_mfma<first_type, MatrixType::s8, step_count>(first, bias, Sums{});
    }
  } else {
#if __CORRAL_GPU_MATRIX_CDNA3
    return __builtin_amdgcn_mfma_i32_16x16x32_i8(__builtin_bit_cast(i64, first), __builtin_bit_cast(i64, second), sums, 0, 0, 0);
#else
#pragma unroll
    for (int step = 0; step < step_count; ++step) sums = __builtin_amdgcn_mfma_i32_16x16x16i8(first[step], second[step], sums, 0, 0, 0);
    return sums;
#endif
  }
}

// Multiplies for both warps of the wave, all 64 lanes of which must be active.
//
// MFMA's column 8 * warp + group is a row of that warp's A. Its row 4 * position + 2 * warp + index is
// column 2 * position + index of that warp's B. Results that pair two warps' operands are discarded.
template <class Form> __CORRAL_MATRIX_INLINE auto multiply_on_matrix_cores(typename Form::Operands operands) {
  using Sum = typename Form::Sum;
  u32 self = lane();
  u32 a_source = self % 16 * 4 + self / 16;
  u32 b_source = (self & 2) * 16 + (self & 12) * 2 + (self & 1) * 4 + self / 16;
  u32 result_source = self % 4 * 16 + self / 4;

  NativeVector<u32, 2> b = {};
#pragma unroll
  for (int step = 0; step < Form::step_count; ++step) b[step] = read_lane(0, operands.b[step], b_source, 0);

  typename Form::Product product;
#pragma unroll
  for (int half = 0; half < Form::row_count; ++half) {
    NativeVector<u32, 2> a = {};
#pragma unroll
    for (int step = 0; step < Form::step_count; ++step) a[step] = read_lane(0, operands.a[Form::row_count * step + half], a_source, 0);
    auto sums = cast_vector<u32>(run_mfma<Form::b_type, Form::a_type, Form::step_count>(b, a, NativeVector<Sum, 4>{}));
    NativeVector<u32, 2> own_sums = self & 8 ? sums.hi : sums.lo;
#pragma unroll
    for (int index = 0; index < 2; ++index) {
      product.elements[2 * half + index] = __builtin_bit_cast(Sum, read_lane<u32>(0, own_sums[index], result_source, 0));
    }
  }
  return product;
}

#elif __CORRAL_MATRIX_WMMA

template <MatrixType type> constexpr bool has_matrix_cores = bit_width<type> >= 4 && bit_width<type> <= 16;

// On RDNA 3 a lane holds the words of all four positions of a row. On RDNA 4 each half of the wave
// holds two of them.
#if __CORRAL_GPU_MATRIX_RDNA3
#define __CORRAL_WMMA(name) __builtin_amdgcn_wmma_##name##_w32
constexpr int wmma_position_count = 4;
#else
#define __CORRAL_WMMA(name) __builtin_amdgcn_wmma_##name##_w32_gfx12
constexpr int wmma_position_count = 2;
#endif
using WmmaStep = NativeVector<u32, wmma_position_count>;

// Two steps of an operand, which make k = 16 of a 16-bit type.
template <class T> __CORRAL_MATRIX_INLINE auto join_steps(const WmmaStep (&steps)[2]) { return cast_vector<T>(__builtin_bit_cast(Vector<WmmaStep, 2>, steps)); }

// sum + first * second, where each operand has `step_count` steps, followed by zeros.
template <MatrixType first_type, MatrixType second_type, int step_count, class Sums>
__CORRAL_MATRIX_INLINE Sums run_wmma(const WmmaStep (&first)[2], const WmmaStep (&second)[2], Sums sums) {
  constexpr MatrixType type = first_type;
  if constexpr (type == MatrixType::f16) {
    return __CORRAL_WMMA(f32_16x16x16_f16)(join_steps<_Float16>(first), join_steps<_Float16>(second), sums);
  } else if constexpr (type == MatrixType::bf16) {
    return __CORRAL_WMMA(f32_16x16x16_bf16)(join_steps<short>(first), join_steps<short>(second), sums);
  } else {
#pragma unroll
    for (int step = 0; step < step_count; ++step) {
      auto x = cast_vector<int>(first[step]);
      auto y = cast_vector<int>(second[step]);
      if constexpr (is_integer_type<type> && bit_width<type> == 8) {
        sums = __CORRAL_WMMA(i32_16x16x16_iu8)(is_signed_integer<first_type>, x, is_signed_integer<second_type>, y, sums, false);
#if __CORRAL_GPU_FP8_OCP
      } else if constexpr (is_fp8_type<type>) {
        if constexpr (first_type == MatrixType::e4m3 && second_type == MatrixType::e4m3) sums = __CORRAL_WMMA(f32_16x16x16_fp8_fp8)(x, y, sums);
        else if constexpr (first_type == MatrixType::e4m3) sums = __CORRAL_WMMA(f32_16x16x16_fp8_bf8)(x, y, sums);
        else if constexpr (second_type == MatrixType::e4m3) sums = __CORRAL_WMMA(f32_16x16x16_bf8_fp8)(x, y, sums);
        else sums = __CORRAL_WMMA(f32_16x16x16_bf8_bf8)(x, y, sums);
#endif
      } else {
        constexpr MatrixType wide = is_fp8_type<type> ? MatrixType::f16 : MatrixType::s8;
        sums = run_wmma<wide, wide, 2>({widen_elements<first_type>(first[step], 0), widen_elements<first_type>(first[step], 1)},
                                       {widen_elements<second_type>(second[step], 0), widen_elements<second_type>(second[step], 1)}, sums);
      }
    }
    return sums;
  }
}

struct WordPair {
  u32 first, second;

  __CORRAL_MATRIX_INLINE WordPair swap_if(bool condition) const { return condition ? WordPair{second, first} : *this; }
};

// Returns word `selector` of each of the two lanes `sources`, with two lane reads in place of four.
// `own_index` says whether the caller is the first or the second source of the lanes that read it.
__CORRAL_MATRIX_INLINE WordPair exchange_pairs(WordPair words, bool own_index, WordPair sources, bool selector) {
  words = words.swap_if(own_index);
  sources = sources.swap_if(selector);
  return WordPair{read_lane(0, words.first, sources.first, 0), read_lane(0, words.second, sources.second, 0)}.swap_if(selector);
}

// WMMA's column 8 * half + group is that row of A. Its rows are the columns of B, ordered so that the
// first four results of the wave's lower half are columns 0 to 3, and those of its upper half 4 to 7.
template <class Form> __CORRAL_MATRIX_INLINE auto multiply_on_matrix_cores(typename Form::Operands operands) {
  using Sum = typename Form::Sum;
  constexpr bool is_rdna3 = wmma_position_count == 4;
  u32 self = lane();
  u32 first_position = is_rdna3 ? 0 : self / 16 * 2;
  u32 b_column = is_rdna3 ? self % 2 * 4 + self / 2 % 4 : self / 8 % 2 * 4 + self % 4;

  WmmaStep a[2] = {};
  WmmaStep b[2] = {};
#pragma unroll
  for (int step = 0; step < Form::step_count; ++step) {
    const u32* rows = operands.a + Form::row_count * step;
#pragma unroll
    for (int position = 0; position < wmma_position_count; position += 2) {
      u32 a_source = self % 8 * 4 + first_position + position;
      WordPair words = exchange_pairs({rows[0], rows[Form::row_count - 1]}, self & 1, {a_source, a_source + 1}, self & 8);
      a[step][position] = words.first;
      a[step][position + 1] = words.second;
    }
#pragma unroll
    for (int position = 0; position < wmma_position_count; ++position) {
      b[step][position] = read_lane(0, operands.b[step], 4 * b_column + first_position + position, 0);
    }
  }
  auto sums = cast_vector<u32>(run_wmma<Form::b_type, Form::a_type, Form::step_count>(b, a, NativeVector<Sum, 8>{}));

  typename Form::Product product;
  u32 result_source = (self & 2) * 8 + self / 4;
#pragma unroll
  for (int index = 0; index < 2; ++index) {
    WordPair words = exchange_pairs({sums[index], sums[2 + index]}, self & 8, {result_source, result_source + 8}, self & 1);
    product.elements[index] = __builtin_bit_cast(Sum, words.first);
    if constexpr (Form::row_count == 2) product.elements[2 + index] = __builtin_bit_cast(Sum, words.second);
  }
  return product;
}

#else

template <MatrixType> constexpr bool has_matrix_cores = false;
template <class Form> typename Form::Product multiply_on_matrix_cores(typename Form::Operands);

#endif

}  // namespace __corral::ptx
