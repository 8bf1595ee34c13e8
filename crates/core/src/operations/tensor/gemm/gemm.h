// GEMM and convolution as one problem: for each index of `batch`, `rows` and `columns`, the sum
// over `k` of a * b, and then the epilogue.
//
// In a convolution, a is the image, and three more operands are the coordinates of its pixel, which
// may lie in the padding. In a GROUPED GEMM, each index of `batch` has only some of the rows.
#pragma once
#include "expression.h"

// The epilogue's inputs come first. Its input 0 is the accumulator, in the slot of a.
enum { A, RESULT = 5, B, COORDINATES };

// How a coordinate becomes an offset in the image. A transposed convolution has a pixel only at the
// multiples of `step`.
struct Axis {
  u32 padding;
  u32 end;
  u32 stride;
  Divisor step;
};

struct Problem {
  Space batch;
  Space rows;
  Space columns;
  Space k;
#if SPATIAL
  Axis axes[3];
#endif
  // Split-K: each grid row reduces `k_per_split` indices of k into a partial output. Those are
  // `split_stride` elements apart.
  u32 k_per_split;
  u32 split_stride;
};

// A pack of a, or zeros from the padding.
template <int width>
INLINE Pack<Type<A>, width> load_a(const Operands& operands, const Problem& problem, const Offsets& offsets,
                                   bool is_in_bounds) {
  u32 offset = offsets.by_operand[A];
#if SPATIAL
#pragma unroll
  for (int i = 3 - SPATIAL; i < 3; ++i) {
    const Axis& axis = problem.axes[i];
    u32 coordinate = offsets.by_operand[COORDINATES + i] - axis.padding;
    u32 pixel = STEPPED ? axis.step.divide(coordinate) : coordinate;
    is_in_bounds &= coordinate < axis.end && (!STEPPED || pixel * axis.step.value == coordinate);
    offset += pixel * axis.stride;
  }
#endif
  return is_in_bounds ? Pack<Type<A>, width>::load(operands.get_pointer<A>(offset)) : Pack<Type<A>, width>{};
}

template <int width>
INLINE Pack<Type<B>, width> load_b(const Operands& operands, const Offsets& offsets, bool is_in_bounds) {
  return is_in_bounds ? Pack<Type<B>, width>::load(operands.get_pointer<B>(offsets.by_operand[B]))
                      : Pack<Type<B>, width>{};
}

// The epilogue's inputs for one result.
struct Epilogue {
  Inputs<RESULT> inputs = {};

  template <int i = 1> INLINE void load(const Operands& operands, const Offsets& offsets) {
    if constexpr (has_operand<i>)
      set_input<i>(inputs, Widened<Type<i>>(*operands.get_pointer<i>(offsets.by_operand[i])));
    if constexpr (i + 1 < RESULT) load<i + 1>(operands, offsets);
  }

  INLINE VALUE_TYPE apply(const Constants& constants, Widened<Type<A>> accumulator) {
    set_input<A>(inputs, accumulator);
    return evaluate(constants, inputs);
  }
};

// Up to `tile_rows` rows that share an index of the batch.
struct RowTile {
  u32 batch;
  u32 first;
  u32 end;
};

// `group_sizes` is device data, so each size is clamped to the remaining rows.
INLINE RowTile get_row_tile(const Problem& problem, const u32* group_sizes, u32 index, u32 tile_rows) {
  u32 rows = problem.rows.count;
  if (!GROUPED) {
    u32 tile_count = (rows + tile_rows - 1) / tile_rows;
    return {index / tile_count, index % tile_count * tile_rows, rows};
  }
  for (u32 group = 0, first = 0; group < problem.batch.count; ++group) {
    u32 size = min(group_sizes[group], rows - first);
    u32 tile_count = (size + tile_rows - 1) / tile_rows;
    if (index < tile_count) return {group, first + index * tile_rows, first + size};
    index -= tile_count;
    first += size;
  }
  return {0, 0, 0};
}
