// A GEMM in tiles of TILE_M x TILE_N, whose operands are staged in shared memory as STAGE_TYPE.
// Each is read in packs of A_WIDTH or B_WIDTH, which lie along k if A_ALONG_K or B_ALONG_K.
#include "fragments.h"
#include "gemm.h"

using T = STAGE_TYPE;
using F = Fragments<T>;

constexpr int TILE_N = 64;
constexpr int TILE_K = 32;

// The waves form two columns, and each has this many fragments of the tile.
constexpr int FRAGMENTS_M = TILE_M / 16 / (THREADS / wave_width / 2);
constexpr int FRAGMENTS_N = TILE_N / 16 / 2;

// `extent` rows of a, or columns of b, for TILE_K indices of k.
template <int extent, bool along_k> struct alignas(16) Stage {
  // The padding puts the lines that a wave reads together in different banks.
  static constexpr int line = along_k ? TILE_K : extent;
  static constexpr int stride = line + 16 / sizeof(T);
  T data[extent * TILE_K / line][stride];

  INLINE const T* get_pointer(int outer, int k) const { return along_k ? &data[outer][k] : &data[k][outer]; }
};

// A thread's part of a stage, held in registers between global and shared memory.
template <class Source, int width, int extent, bool along_k> struct Transfer {
  static constexpr u32 count = extent * TILE_K / width / THREADS;
  static constexpr u32 packs_per_line = Stage<extent, along_k>::line / width;
  Pack<Source, width> packs[count];

  static INLINE u32 get_line(u32 i) { return threadIdx.x / packs_per_line + i * (THREADS / packs_per_line); }
  static INLINE u32 get_offset_in_line() { return threadIdx.x % packs_per_line * width; }

  template <class Load> INLINE void fetch(Load load) {
#pragma unroll
    for (u32 i = 0; i < count; ++i)
      packs[i] = along_k ? load(get_line(i), get_offset_in_line()) : load(get_offset_in_line(), get_line(i));
  }
  INLINE void store(Stage<extent, along_k>& stage) const {
#pragma unroll
    for (u32 i = 0; i < count; ++i) {
      if constexpr (is_same<Source, T>) packs[i].store(&stage.data[get_line(i)][get_offset_in_line()]);
      else
        Pack<T, width>::generate([&](int k) {
          return packs[i].get(k);
        }).store(&stage.data[get_line(i)][get_offset_in_line()]);
    }
  }
};

struct Stages {
  Stage<TILE_M, A_ALONG_K> a;
  Stage<TILE_N, B_ALONG_K> b;
};

// With ROWS_FIRST, the result's columns are contiguous.
extern "C" __global__ void __launch_bounds__(THREADS)
    NAME(Operands operands, Problem problem, Constants constants, const u32* group_sizes) {
  __shared__ union {
    Stages stages;
    float output[TILE_M][TILE_N + 1];
  } shared;
  u32 tiles_n = (problem.columns.count + TILE_N - 1) / TILE_N;
  u32 first_column = blockIdx.x % tiles_n * TILE_N;
  RowTile row_tile = get_row_tile(problem, group_sizes, blockIdx.x / tiles_n, TILE_M);
  if (row_tile.first == row_tile.end) return;
  Offsets base = problem.batch.get_offsets(row_tile.batch);
  u32 first = blockIdx.y * problem.k_per_split;
  u32 end = min(first + problem.k_per_split, problem.k.count);

  Transfer<Type<A>, A_WIDTH, TILE_M, A_ALONG_K> a;
  Transfer<Type<B>, B_WIDTH, TILE_N, B_ALONG_K> b;
  auto fetch = [&](u32 k_start) {
    a.fetch([&](u32 row, u32 k) {
      Offsets offsets = base + problem.rows.get_offsets(row_tile.first + row) + problem.k.get_offsets(k_start + k);
      return load_a<A_WIDTH>(operands, problem, offsets, row_tile.first + row < row_tile.end && k_start + k < end);
    });
    b.fetch([&](u32 column, u32 k) {
      Offsets offsets = base + problem.columns.get_offsets(first_column + column) + problem.k.get_offsets(k_start + k);
      return load_b<B_WIDTH>(operands, offsets, first_column + column < problem.columns.count && k_start + k < end);
    });
  };

  u32 wave = threadIdx.x / wave_width;
  u32 wave_row = wave / 2 * FRAGMENTS_M * 16;
  u32 wave_column = wave % 2 * FRAGMENTS_N * 16;
  F::Accumulator accumulators[FRAGMENTS_M][FRAGMENTS_N];
  fetch(first);
  for (u32 k_start = first; k_start < end; k_start += TILE_K) {
    a.store(shared.stages.a), b.store(shared.stages.b);
    __syncthreads();
    // The next step's loads are in flight during this one's arithmetic.
    fetch(k_start + TILE_K);
#pragma unroll
    for (int k = 0; k < TILE_K; k += 16) {
      F::Right columns[FRAGMENTS_N];
#pragma unroll
      for (int j = 0; j < FRAGMENTS_N; ++j)
        columns[j] =
            F::load_right(shared.stages.b.get_pointer(wave_column + 16 * j, k), shared.stages.b.stride, B_ALONG_K);
#pragma unroll
      for (int i = 0; i < FRAGMENTS_M; ++i) {
        F::Left rows =
            F::load_left(shared.stages.a.get_pointer(wave_row + 16 * i, k), shared.stages.a.stride, A_ALONG_K);
#pragma unroll
        for (int j = 0; j < FRAGMENTS_N; ++j) F::multiply(accumulators[i][j], rows, columns[j]);
      }
    }
    __syncthreads();
  }

  // The accumulators go through shared memory, so that the epilogue's accesses are coalesced.
#pragma unroll
  for (int n = 0; n < FRAGMENTS_M * FRAGMENTS_N * F::size; ++n) {
    int i = n / F::size / FRAGMENTS_N;
    int j = n / F::size % FRAGMENTS_N;
    int e = n % F::size;
    shared.output[wave_row + 16 * i + F::get_row(F::get_slot(e))][wave_column + 16 * j + F::get_column(e)] =
        accumulators[i][j].words[e];
  }
  __syncthreads();
  base.by_operand[RESULT] += blockIdx.y * problem.split_stride;
#pragma unroll 1
  for (u32 n = threadIdx.x; n < TILE_M * TILE_N; n += THREADS) {
    u32 row = ROWS_FIRST ? n % TILE_M : n / TILE_N;
    u32 column = ROWS_FIRST ? n / TILE_M : n % TILE_N;
    if (row_tile.first + row >= row_tile.end || first_column + column >= problem.columns.count) continue;
    Offsets offsets =
        base + problem.rows.get_offsets(row_tile.first + row) + problem.columns.get_offsets(first_column + column);
    Epilogue epilogue;
    epilogue.load(operands, offsets);
    operands.set<RESULT>(offsets, epilogue.apply(constants, shared.output[row][column]));
  }
}
