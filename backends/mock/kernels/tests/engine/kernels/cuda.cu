// A file as it would be written for nvcc.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuComplex.h>
#include <cub/cub.cuh>
#include <cuda/std/limits>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_pipeline.h>
#include <cuda_runtime.h>
#include <curand_kernel.h>
#include <math_constants.h>

namespace cg = cooperative_groups;

TEST(halves) {
  half a = 1.5f, b = __float2half(0.25f);
  assert(float(a * b + a) == 1.875f && __hgt(a, b) && __half2float(hsqrt(b)) == 0.5f);
  assert(float(half(2048) + half(1)) == 2048 && float(__hfma(a, a, b)) == 2.5f);
  assert(__half_as_ushort(__float2half_ru(1.0001f)) == 0x3c01 && __hisinf(half(-1e5f)) == -1);
  float2 pair = __half22float2(__hmul2(__floats2half2_rn(1, 2), __half2half2(a)));
  assert(pair.x == 1.5f && pair.y == 3);

  nv_bfloat162 brains = __float2bfloat162_rn(257) + make_bfloat162(1, 2);
  assert(__low2float(brains) == 256 && __high2float(brains) == 258);

  half* total = static_cast<half*>(scratch);
  atomicAdd(total, b);
  __syncthreads();
  assert(float(*total) == 32 && float(__shfl_xor_sync(~0u, half(threadIdx.x), 1)) == (threadIdx.x ^ 1));
}

TEST(eights) {
  assert(float(__nv_fp8_e4m3(1000.0f)) == 448 && float(__nv_fp8_e5m2(half(3.1f))) == 3);
  float4 four = float4(__nv_fp8x4_e4m3(make_float4(1, -2, 0.3f, 17)));
  assert(four.x == 1 && four.y == -2 && four.z == 0.3125f && four.w == 16);
}

TEST(groups) {
  cg::thread_block block = cg::this_thread_block();
  cg::thread_block_tile<8> tile = cg::tiled_partition<8>(block);
  unsigned rank = block.thread_rank();
  assert(tile.thread_rank() == rank % 8 && tile.meta_group_rank() == rank / 8);
  assert(cg::reduce(tile, rank, cg::plus<unsigned>()) == rank / 8 * 64 + 28);
  assert(cg::exclusive_scan(tile, 2) == 2 * tile.thread_rank() && tile.ballot(rank % 2) == 0xaa);
  if (rank % 4 == 1) {
    cg::coalesced_group active = cg::coalesced_threads();
    assert(active.size() == warpSize / 4 && active.thread_rank() == rank % warpSize / 4);
  }
  cg::sync(block);
}

TEST(collectives) {
  using Reduce = cub::BlockReduce<int, 128>;
  using Scan = cub::BlockScan<int, 128>;
  __shared__ Reduce::TempStorage for_reduce;
  __shared__ Scan::TempStorage for_scan;
  int i = threadIdx.x, most = Reduce(for_reduce).Reduce(i * 7 % 128, cub::Max()), before, total;
  Scan(for_scan).ExclusiveSum(i, before, total);
  assert((i > 0 || most == 127) && before == i * (i - 1) / 2 && total == 8128);
}

TEST(asynchronous_copies) {
  __shared__ int staged[128];
  int* source = static_cast<int*>(scratch) + threadIdx.x;
  *source = threadIdx.x;
  __pipeline_memcpy_async(&staged[threadIdx.x], source, sizeof(int));
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  assert(staged[127 - threadIdx.x] == 127 - threadIdx.x);
}

TEST(constants_and_complex_numbers) {
  assert(CUDART_INF_F == cuda::std::numeric_limits<float>::infinity());
  cuComplex z = cuCdivf(make_cuComplex(-5, 10), make_cuComplex(3, 4));
  NEAR(cuCrealf(z), 1);
  NEAR(cuCimagf(z), 2);
}

TEST(random_numbers) {
  curandStatePhilox4_32_10_t philox;
  curand_init(0, 0, 0, &philox);
  uint4 first = curand4(&philox);  // Philox's published answer for a zero key and counter.
  assert(first.x == 0x6627e8d5 && first.y == 0xe169c58d && first.z == 0xbc57ac4c && first.w == 0x9b00dbd8);

  curandState state;
  curand_init(7, threadIdx.x, 0, &state);
  int low = __syncthreads_count(curand_uniform(&state) < 0.25f);
  int central = __syncthreads_count(fabsf(curand_normal(&state)) < 1);
  assert(abs(low - 32) < 15 && abs(central - 87) < 15);
}
