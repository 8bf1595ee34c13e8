// Wave-level 16 x 16 matrix multiply-accumulate, `accumulator += left * right`, on matrix cores or
// without them.
//
// In every layout a lane's accumulator elements lie in only one or two rows, its slots, and an
// accumulator becomes the left operand of the next multiplication without going through memory. On
// AMD GPUs that holds for the transposed multiplication, so there the operands are swapped.
#pragma once
#include "elements.h"

namespace tile = corral::tile;

template <class T>
constexpr bool uses_matrix_cores = sizeof(T) == 2 && tile::detail::cores != tile::detail::Cores::none;

// `source` points into shared memory. With `along_k`, k is contiguous there, and otherwise the rows of
// a left operand or the columns of a right one are.
template <class T, bool = uses_matrix_cores<T>> struct Fragments {
  static constexpr int size = 256 / wave_width;
  static constexpr int slots = 1;
  // Whether elements 2i and 2i + 1 of an accumulator are adjacent in a row.
  static constexpr bool is_paired = true;
  struct Accumulator {
    float words[size] = {};
  };
  struct Left {
    float data[16];
  };
  struct Right {
    const T* source;
    int column_stride;
    int k_stride;
  };

  static INLINE int get_slot(int) { return 0; }
  static INLINE int get_row(int) { return threadIdx.x % 16; }
  static INLINE int get_column(int i) { return threadIdx.x % wave_width / 16 * size + i; }

  static INLINE Left load_left(const T* source, int stride, bool along_k) {
    Left loaded;
#pragma unroll
    for (int k = 0; k < 16; ++k)
      loaded.data[k] = float(source[along_k ? get_row(0) * stride + k : k * stride + get_row(0)]);
    return loaded;
  }
  static INLINE Right load_right(const T* source, int stride, bool along_k) {
    return {source, along_k ? stride : 1, along_k ? 1 : stride};
  }

  // accumulators += column `k` of `left_fragments`, times the 16 rows at `source`.
  template <int fragments_m, int fragments_n, int fragments_k>
  static INLINE void multiply_accumulators(Accumulator (&accumulators)[fragments_m][fragments_n],
                                           const Accumulator (&left_fragments)[fragments_m][fragments_k], int k,
                                           const T* source, int stride) {
#pragma unroll
    for (int i = 0; i < fragments_m; ++i) {
      Accumulator rotated = left_fragments[i][k];
      // Unrolled, this takes ten seconds to compile. Rotating the words keeps them in registers.
#pragma unroll 1
      for (int k_index = 0; k_index < 16; ++k_index) {
        float first = rotated.words[0];
        float factor = corral::shuffle(first, get_row(0) + k_index / size * 16);
#pragma unroll
        for (int n = 0; n < size; ++n) rotated.words[n] = n + 1 < size ? rotated.words[(n + 1) % size] : first;
#pragma unroll
        for (int n = 0; n < fragments_n * size; ++n) {
          accumulators[i][n / size].words[n % size] +=
              factor * float(source[k_index * stride + n / size * 16 + get_column(n % size)]);
        }
      }
    }
  }

  static INLINE void multiply(Accumulator& accumulator, const Left& a, const Right& b) {
    const T* first = b.source + get_column(0) * b.column_stride;
#pragma unroll
    for (int i = 0; i < size; ++i) {
      float total = accumulator.words[i];
#pragma unroll
      for (int k = 0; k < 16; ++k) total += a.data[k] * float(first[i * b.column_stride + k * b.k_stride]);
      accumulator.words[i] = total;
    }
  }

  // The bits of a lane's index that change within a row.
  static constexpr int first_row_bit = 16;
  static constexpr int end_row_bit = wave_width;
};

template <class T> struct Fragments<T, true> {
  using Accumulator = tile::Accumulator<float>;
  static constexpr bool is_swapped = tile::detail::cores != tile::detail::Cores::nvidia;
  static constexpr bool is_paired = tile::detail::cores != tile::detail::Cores::rdna3;
  static constexpr int size = Accumulator::size;
  static constexpr int slots = is_swapped ? 1 : 2;
  using Left = Conditional<is_swapped, tile::B<T>, tile::A<T>>;
  using Right = Conditional<is_swapped, tile::A<T>, tile::B<T>>;

  static INLINE int get_slot(int i) { return is_swapped ? 0 : i / 2 % 2; }
  static INLINE int get_row(int slot) { return is_swapped ? Accumulator::column(0) : Accumulator::row(2 * slot); }
  static INLINE int get_column(int i) { return is_swapped ? Accumulator::row(i) : Accumulator::column(i); }

  template <class Tile> static INLINE Tile load(const T* source, int stride, bool along_k) {
    Tile loaded;
    loaded.load(source, stride, is_same<Tile, tile::A<T>> == along_k ? tile::row_major : tile::column_major);
    return loaded;
  }
  static INLINE Left load_left(const T* source, int stride, bool along_k) {
    return load<Left>(source, stride, along_k);
  }
  static INLINE Right load_right(const T* source, int stride, bool along_k) {
    return load<Right>(source, stride, along_k);
  }

  static INLINE Left to_left_operand(const Accumulator& accumulator) {
    Left rounded;
#pragma unroll
    for (int i = 0; i < Left::size / 2; ++i) {
      if constexpr (is_paired) {
        rounded.words[i] = round_pair<T>(accumulator.words[2 * i], accumulator.words[2 * i + 1]);
      } else {
        // RDNA 3 has the odd columns in the upper half of the wave, and needs all columns in both halves.
        float own_value = accumulator.words[i];
        float other_value = corral::shuffle_xor(own_value, 16);
        bool is_odd = threadIdx.x & 16;
        rounded.words[i] = round_pair<T>(is_odd ? other_value : own_value, is_odd ? own_value : other_value);
      }
    }
    return rounded;
  }

  static INLINE void multiply(Accumulator& accumulator, const Left& a, const Right& b) {
    if constexpr (is_swapped) tile::mma(accumulator, b, a);
    else tile::mma(accumulator, a, b);
  }

  template <int fragments_m, int fragments_n, int fragments_k>
  static INLINE void multiply_accumulators(Accumulator (&accumulators)[fragments_m][fragments_n],
                                           const Accumulator (&left_fragments)[fragments_m][fragments_k], int k,
                                           const T* source, int stride) {
    Left rows[fragments_m];
#pragma unroll
    for (int i = 0; i < fragments_m; ++i) rows[i] = to_left_operand(left_fragments[i][k]);
#pragma unroll
    for (int j = 0; j < fragments_n; ++j) {
      Right columns = load_right(source + 16 * j, stride, false);
#pragma unroll
      for (int i = 0; i < fragments_m; ++i) multiply(accumulators[i][j], rows[i], columns);
    }
  }

  static constexpr int first_row_bit = is_swapped ? 16 : 1;
  static constexpr int end_row_bit = is_swapped ? wave_width : 4;
};

// Combines `value` among the lanes that hold parts of one row.
template <class F, class Combine> INLINE float reduce_row(float value, Combine combine) {
#pragma unroll
  for (int bit = F::first_row_bit; bit < F::end_row_bit; bit *= 2)
    value = combine(value, corral::shuffle_xor(value, bit));
  return value;
}
