// A bf16 GEMM on <corral.h>'s tiles. All three matrices are row-major, and n is a multiple of 128.
#include <corral.h>
#include <cuda_pipeline.h>

using corral::bf16;
namespace tile = corral::tile;

// Four waves share a block of the result, and each has a quarter of it.
constexpr int BLOCK = 128;
constexpr int WAVE_TILE = 64;
constexpr int TILES = WAVE_TILE / 16;
constexpr int THREADS = 4 * corral::wave_width;
constexpr int BLOCK_K = 32;
constexpr int STAGES = 3;

// The padding puts the rows that a load reads together in different banks.
struct alignas(16) Stage {
  bf16 a[BLOCK][BLOCK_K + 8];
  bf16 b[BLOCK_K][BLOCK + 8];
};
static_assert(sizeof(Stage) * STAGES == SHARED_BYTES);

template <int rows, int padded> __device__ __forceinline__ void fetch(bf16 (&to)[rows][padded], const bf16* from, unsigned n) {
  constexpr int chunks = (padded - 8) / 8;
#pragma unroll
  for (int first = 0; first < rows * chunks; first += THREADS) {
    unsigned row = (first + threadIdx.x) / chunks;
    unsigned column = (first + threadIdx.x) % chunks * 8;
    __pipeline_memcpy_async(&to[row][column], from + row * n + column, 16);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) gemm(const bf16* a, const bf16* b, bf16* c, unsigned n) {
  extern __shared__ Stage stages[];
  unsigned wave = threadIdx.x / corral::wave_width;
  unsigned first_row = wave / 2 * WAVE_TILE;
  unsigned first_column = wave % 2 * WAVE_TILE;
  a += size_t(blockIdx.y) * BLOCK * n;
  b += blockIdx.x * BLOCK;

  auto prefetch = [&](unsigned step) {
    if (step * BLOCK_K < n) {
      fetch(stages[step % STAGES].a, a + step * BLOCK_K, n);
      fetch(stages[step % STAGES].b, b + size_t(step) * BLOCK_K * n, n);
    }
    __pipeline_commit();
  };
  for (unsigned step = 0; step < STAGES - 1; ++step) prefetch(step);

  tile::Accumulator<float> accumulators[TILES][TILES];
  for (unsigned step = 0; step < n / BLOCK_K; ++step) {
    __pipeline_wait_prior(STAGES - 2);
    __syncthreads();
    prefetch(step + STAGES - 1);
    const Stage& stage = stages[step % STAGES];
#pragma unroll
    for (int k = 0; k < BLOCK_K; k += 16) {
      tile::A<bf16> rows[TILES];
      tile::B<bf16> columns[TILES];
#pragma unroll
      for (int i = 0; i < TILES; ++i) {
        rows[i].load(&stage.a[first_row + 16 * i][k], BLOCK_K + 8);
        columns[i].load(&stage.b[k][first_column + 16 * i], BLOCK + 8);
      }
#pragma unroll
      for (int i = 0; i < TILES * TILES; ++i) tile::mma(accumulators[i / TILES][i % TILES], rows[i / TILES], columns[i % TILES]);
    }
  }

  c += size_t(blockIdx.y * BLOCK + first_row) * n + blockIdx.x * BLOCK + first_column;
#pragma unroll
  for (int i = 0; i < TILES * TILES; ++i) accumulators[i / TILES][i % TILES].store(c + size_t(i / TILES * 16) * n + i % TILES * 16, n);
}
