// Bugs from public reports. Each kernel is our own, and keeps only the mistake that its report describes.
#include "bug_switch.h"

// ---- Races on global memory

// https://github.com/openvdb/fvdb-core/pull/434
// Each batch item's block adds to the same gradient without an atomic.
KERNEL(batch_gradient) {
  if (bug) y[T] += x[I];
  else atomicAdd(y + T, x[I]);
}

// https://github.com/PaddlePaddle/Paddle/pull/17662
// The gradient of a gather overwrites where indices repeat.
KERNEL(gather_gradient) {
  int row = x[I] % 200;
  if (bug) y[row] = I;
  else atomicAdd(y + row, I);
}

// https://github.com/cholla-hydro/cholla/pull/163
// The first thread sets the maximum's start while others already update it. The fix sets it beforehand.
KERNEL(maximum_initializer) {
  if (bug && I == 0) y[0] = 0;
  if (T == 0) atomicMax(y, x[I]);
}

// https://github.com/turboderp-org/exllamav2/issues/279 The first slice of a split-K GEMM zeroes
// the output that the other slices add to.
KERNEL(split_k_gemm) {
  if (bug && B == 0) y[T] = 0;
  __syncthreads();
  atomicAdd(y + T, x[I]);
}

// https://github.com/NVIDIA/apex/pull/753
// A flag is cleared behind a barrier, which holds back only one block. The fix uses one block.
KERNEL(overflow_flag) {
  if (!bug && B > 0) return;
  if (I == 0) y[0] = 0;
  __syncthreads();
  for (int i = I; i < 256; i += bug ? 256 : 64)
    if (x[i] == 200) y[0] = 1;
}

// https://github.com/gunrock/gunrock/issues/829 A vertex's degree is read while its neighbours
// decrement it. The fix counts in another array.
KERNEL(prune_degrees) {
  if (x[I] < 100) atomicAdd((bug ? x : y) + (I + 70) % 256, -1);
}

// ---- Missing fences

// https://github.com/NVIDIA/Fuser/pull/2391 Blocks are serialized by a semaphore, and pass it on
// with no fence.
KERNEL(serial_blocks) {
  while (T == 0 && VOLATILE(y[1023]) != B) {}
  __threadfence();
  __syncthreads();
  y[T] += x[I];
  if (!bug) __threadfence();
  __syncthreads();
  if (T == 0) VOLATILE(y[1023]) = B + 1;
}

// https://github.com/kokkos/kokkos/issues/2681
// A scan's blocks hand their totals to the last without the fence that reaches other blocks.
KERNEL(scan_of_totals) {
  if (T) return;
  z[B] = x[I];
  if (bug) __threadfence_block();
  else __threadfence();
  if (atomicAdd(y, 1) < BLOCKS - 1) return;
  __threadfence();
  for (int block = 1; block < BLOCKS; ++block) z[block] += z[block - 1];
}

// https://github.com/ROCm/aiter/pull/4007
// A histogram's atomics are not fenced before the block says that it has arrived.
KERNEL(radix_histogram) {
  __shared__ bool is_last;
  atomicAdd(y + x[I] % 16, 1);
  if (!bug) __threadfence();
  __syncthreads();
  if (T == 0) is_last = atomicAdd(y + 16, 1) == BLOCKS - 1;
  __syncthreads();
  if (is_last) __threadfence(), z[T] = y[T % 16];
}

// https://github.com/pytorch/pytorch/pull/128455
// The last block reads the others' sums with no fence after its atomic.
KERNEL(two_stage_sum) {
  if (T) return;
  z[B] = x[I];
  __threadfence();
  if (atomicAdd(y, 1) < BLOCKS - 1) return;
  if (!bug) __threadfence();
  for (int block = 0; block < BLOCKS; ++block) y[1] += z[block];
}

// https://github.com/kokkos/kokkos/pull/3208
// An atomic on a wide type is made of a lock, with no fences.
KERNEL(locked_pair) {
  while (atomicCAS(y, 0, 1)) {}
  if (!bug) __threadfence();
  y[2] += 1;
  y[3] += I;
  if (!bug) __threadfence();
  atomicExch(y, 0);
}

// ---- Races on shared memory

// https://github.com/numba/numba/issues/4907
// Every thread increments one shared counter.
KERNEL(shared_counter) {
  __shared__ int count;
  if (T == 0) count = 0;
  __syncthreads();
  if (bug) count += 1;
  else atomicAdd(&count, 1);
  __syncthreads();
  y[I] = count;
}

// https://github.com/ORNL/HeCBench/issues/254
// One thread writes a total that all read at once.
KERNEL(broadcast_total) {
  __shared__ int total;
  if (T == 31) total = x[I];
  if (!bug) __syncthreads();
  y[I] = total;
}

// https://github.com/ggml-org/llama.cpp/pull/20507
// A tile is filled for the next matrix while it is still being written out.
KERNEL(batched_transpose) {
  __shared__ int tile[8][8];
  for (int matrix = 0; matrix < 2; ++matrix) {
    tile[T / 8][T % 8] = x[matrix * 256 + I];
    __syncthreads();
    y[matrix * 256 + I] = tile[T % 8][T / 8];
    if (!bug) __syncthreads();
  }
}

// https://github.com/NVIDIA/cuml/pull/6578
// The others go on to the next row while the first thread still sums this one.
KERNEL(row_sums) {
  __shared__ int terms[64];
  for (int row = 0; row < 3; ++row) {
    terms[T] = x[row * 64 + T];
    __syncthreads();
    for (int i = 0; T == 0 && i < 64; ++i) y[B * 3 + row] += terms[i];
    if (!bug) __syncthreads();
  }
}

// https://github.com/alicevision/popsift/pull/82
// A histogram is added to before all of it is cleared.
KERNEL(orientations) {
  __shared__ int bins[64];
  bins[T] = 0;
  if (!bug) __syncthreads();
  atomicAdd(bins + x[I] * 7 % 64, 1);
}

// https://github.com/ORNL/HeCBench/issues/91
// A reduction trusts `volatile` to keep a warp in step.
KERNEL(warp_lockstep) {
  __shared__ volatile int sums[64];
  sums[T] = x[I];
  __syncthreads();
  for (int step = 32; T < 32 && step; step /= 2) {
    int sum = sums[T] + sums[T + step];
    if (!bug) __syncwarp();
    sums[T] = sum;
    if (!bug) __syncwarp();
  }
  if (T == 0) y[B] = sums[0];
}

// https://github.com/kokkos/kokkos/pull/4855
// The first lane assigns its value to itself while the others read it.
KERNEL(self_assignment) {
  __shared__ int values[64];
  values[T] = x[I];
  __syncwarp();
  if (bug || T % 32) values[T] = values[T - T % 32];
  y[I] = values[T];
}

// ---- Other findings

// https://github.com/vllm-project/vllm/pull/12789
// Counters are cleared by wave, so waves of 64 leave half of them unset.
KERNEL(counters_by_wave) {
  __shared__ int counts[2][4];
  int width = bug ? warpSize : 32;
  if (T % width < 4) counts[T / width][T % width] = 0;
  __syncthreads();
  atomicAdd(&counts[T / 4 % 2][T % 4], 1);
}

// https://github.com/kokkos/kokkos/issues/1958
// A group's mask is shifted by a remainder where it needs a quotient.
KERNEL(group_mask) {
  int lane = T % 32;
  __syncwarp(0xffu << (bug ? lane % 4 : lane / 8) * 8);
}

// https://github.com/risc0/risc0/issues/3803
// The grid is rounded up to whole blocks, and the kernel is not told the count.
KERNEL(no_count) {
  int* elements = x + 1024 - 200;
  if (bug || I < 200) elements[I] = elements[I] < 0 ? 0 : elements[I] + 1;
}

// https://github.com/proteneer/timemachine/pull/1214
// All the threads of a block write to an array of three.
KERNEL(centroid) {
  __shared__ int centre[3];
  if (bug || T < 3) centre[T] = 0;
}

// https://github.com/NVIDIA/Fuser/issues/2930
// A vector is stored to a local array at an address that is not aligned for it.
KERNEL(local_vector) {
  alignas(16) int own[8] = {};
  *(int4*)(own + (bug ? 1 : 4)) = ((int4*)x)[I];
  y[I] = own[4];
}

// ---- Right only with waves of 32

// https://github.com/pytorch/FBGEMM/pull/5830
// A ballot is kept in 32 bits, so a lane miscounts those before it.
KERNEL(rank_in_bucket) {
  int before = 0;
  for (int i = T % warpSize; T < warpSize && i < 64; i += warpSize) {
    unsigned long long votes = __ballot(x[i] % 3 == 0);
    if (bug) votes = unsigned(votes);
    y[B * 64 + i] = before + __popcll(votes & ((1ull << T) - 1));
    before += __popcll(votes);
  }
}

// https://github.com/ORNL/HeCBench/issues/180
// A prefix sum over groups of 32 shuffles across the whole wave.
KERNEL(prefix_of_32) {
  int sum = x[I];
  for (int step = 1; step < 32; step *= 2) {
    int earlier = __shfl_up(sum, step, bug ? warpSize : 32);
    if (T % (bug ? warpSize : 32) >= step) sum += earlier;
  }
  y[I] = sum;
}
