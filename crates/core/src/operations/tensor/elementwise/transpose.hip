// A copy whose source is contiguous along its rows, and whose destination along its columns. Each
// tile goes through shared memory, so that both the reads and the writes are coalesced.
#include "operands.h"

constexpr u32 TILE_SIZE = 64;

struct Matrix {
  u32 rows;
  u32 columns;
  u32 source_row_stride;
  u32 destination_column_stride;
};

extern "C" __global__ void __launch_bounds__(THREADS) NAME(Operands operands, Space batch, Matrix matrix) {
  // The padding puts a column's elements in different banks.
  __shared__ Type<0> tile[TILE_SIZE][TILE_SIZE + (sizeof(Type<0>) < 4 ? 4 / sizeof(Type<0>) : 1)];
  u32 tiles_m = (matrix.rows + TILE_SIZE - 1) / TILE_SIZE;
  u32 tiles_n = (matrix.columns + TILE_SIZE - 1) / TILE_SIZE;
  u32 first_row = blockIdx.x / tiles_n % tiles_m * TILE_SIZE;
  u32 first_column = blockIdx.x % tiles_n * TILE_SIZE;
  u32 thread_x = threadIdx.x % TILE_SIZE;
  u32 thread_y = threadIdx.x / TILE_SIZE;
  Offsets offsets = batch.get_offsets(blockIdx.x / tiles_n / tiles_m);
#pragma unroll
  for (u32 step = 0; step < TILE_SIZE; step += THREADS / TILE_SIZE) {
    u32 row = first_row + thread_y + step;
    u32 column = first_column + thread_x;
    if (row >= matrix.rows || column >= matrix.columns) continue;
    tile[thread_y + step][thread_x] =
        *operands.get_pointer<0>(offsets.by_operand[0] + row * matrix.source_row_stride + column);
  }
  __syncthreads();
#pragma unroll
  for (u32 step = 0; step < TILE_SIZE; step += THREADS / TILE_SIZE) {
    u32 row = first_row + thread_x;
    u32 column = first_column + thread_y + step;
    if (row >= matrix.rows || column >= matrix.columns) continue;
    auto value = Widened<Type<0>>(tile[thread_x][thread_y + step]);
    *operands.get_pointer<1>(offsets.by_operand[1] + column * matrix.destination_column_stride + row) =
        convert<Type<1>>(value);
  }
}
