// A GEMM with few rows or columns, where tiles would be mostly padding. LANES threads compute each
// output, and each loads WIDTH elements along k at a time. It also takes f64 and integers.
#include "gemm.h"

// `output_count` is per split. With ROWS_FIRST, adjacent outputs lie in one column.
extern "C" __global__ void __launch_bounds__(THREADS)
    NAME(Operands operands, Problem problem, Constants constants, const u32* group_sizes, u32 output_count) {
  u32 index = blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES;
  u32 lane = threadIdx.x % LANES;
  u32 rows = problem.rows.count;
  u32 columns = problem.columns.count;
  u32 column = ROWS_FIRST ? index / rows % columns : index % columns;
  u32 row = ROWS_FIRST ? index / rows / columns * rows + index % rows : index / columns;
  RowTile row_tile = index < output_count ? get_row_tile(problem, group_sizes, row, 1) : RowTile{};
  bool is_active = row_tile.first < row_tile.end;
  Offsets base = problem.batch.get_offsets(row_tile.batch) + problem.rows.get_offsets(row_tile.first) +
                 problem.columns.get_offsets(column);
  u32 first = blockIdx.y * problem.k_per_split;
  u32 end = is_active ? min(first + problem.k_per_split, problem.k.count) : 0;
  // The epilogue's inputs are loaded first, so that their latency overlaps the k loop.
  Epilogue epilogue;
  if (is_active && lane == 0) epilogue.load(operands, base);

  using Accumulator = Wrapping<Widened<Type<A>>>;
  Accumulator accumulator = 0;
  for (u32 k = first + lane * WIDTH; k < end; k += UNROLL * LANES * WIDTH) {
    Pack<Type<A>, WIDTH> a[UNROLL];
    Pack<Type<B>, WIDTH> b[UNROLL];
#pragma unroll
    for (u32 i = 0; i < UNROLL; ++i) {
      u32 k_index = k + i * LANES * WIDTH;
      Offsets offsets = base + problem.k.get_offsets(k_index);
      a[i] = load_a<WIDTH>(operands, problem, offsets, k_index < end);
      b[i] = load_b<WIDTH>(operands, offsets, k_index < end);
    }
#pragma unroll
    for (u32 i = 0; i < UNROLL * WIDTH; ++i)
      accumulator += Accumulator(a[i / WIDTH].get(i % WIDTH)) * Accumulator(b[i / WIDTH].get(i % WIDTH));
  }
  if (LANES > 1) accumulator = merge_threads<THREADS>(accumulator, 1, LANES, corral::Sum());
  base.by_operand[RESULT] += blockIdx.y * problem.split_stride;
  if (is_active && lane == 0) operands.set<RESULT>(base, epilogue.apply(constants, Widened<Type<A>>(accumulator)));
}
