#include <cooperative_groups.h>
#include <cuda/atomic>
#include "bug_switch.h"

KERNEL(stores_of_lanes) { y[bug ? I / 2 : I] = I; }
KERNEL(stores_of_waves) { y[bug ? B * 32 + T % 32 : I] = I; }
KERNEL(stores_of_blocks) { y[bug ? T : I] = I; }
KERNEL(load_of_one_block) { x[I] = I; if (I == 200) y[0] = x[bug ? 3 : I]; }
KERNEL(store_after_many_loads) { y[I] = x[0]; __syncthreads(); if (I == 255) x[bug ? 0 : 1] = 0; }
KERNEL(adds_zero) { if (bug) y[0] += y[1]; else atomicAdd(y, 0); }
KERNEL(volatile_sum) { if (bug) VOLATILE(y[0]) = VOLATILE(y[0]) + 1; else atomicAdd(y, 1); }
KERNEL(load_among_atomics) { atomicAdd(y, 1); if (I == 255) z[0] = bug ? y[0] : atomicAdd(y, 0); }
KERNEL(store_among_atomics) { if (I == 9 && bug) y[0] = 0; else atomicAdd(y, 1); }
KERNEL(block_atomic) { atomicAdd_block(y + (bug ? 0 : B), 1); }
KERNEL(not_yet_written) { z[I] = 1; __syncthreads(); y[I] = z[bug ? 255 - I : I ^ 63]; }
KERNEL(struct_copies) { ((int4*)y)[bug ? T : I] = ((int4*)x)[I]; }
KERNEL(long_memset) { if (T == 0) memset((char*)y + B * 1000, B, 1000 + bug); }
KERNEL(wide_over_narrow) { ((char*)y)[I] = 1; if (I == 0) y[bug ? 9 : 64] = 7; }
KERNEL(bytes_of_a_word) { ((char*)y)[bug ? I & ~1 : I] += 1; ((short*)x)[I] += 1; }
__device__ int total;
KERNEL(variable) { if (bug) total += 1; else atomicAdd(&total, 1); }

KERNEL(barrier) { z[I] = x[I] = 1; if (!bug) __syncthreads(); y[I] = x[I ^ 32]; }
KERNEL(wave_barrier) { x[I] = 1; if (!bug) __syncwarp(); y[I] = x[I ^ 1]; }
KERNEL(wave_barrier_for_two_waves) { x[I] = 1; __syncwarp(); y[I] = x[I ^ (bug ? 32 : 16)]; }
KERNEL(half_a_wave) { x[I] = 1; __syncwarp(T & 16 ? 0xffff0000 : 0xffff); y[I] = x[I ^ (bug ? 16 : 8)]; }

// The forms of a reduction that the last block finishes.
template <class Partial> __device__ void finish(Partial* partial, int* y, bool releases, bool acquires) {
  __shared__ bool is_last;
  if (T == 0) {
    partial[B] = B;
    if (releases) __threadfence();
    is_last = atomicInc((unsigned*)y, BLOCKS) == BLOCKS - 1;
  }
  __syncthreads();
  if (!is_last) return;
  if (acquires) __threadfence();
  if (T < BLOCKS) atomicAdd(y + 1, partial[T]);
  if (T == 0) y[0] = 0;
}
KERNEL(last_block) { finish(z, y, !bug, true); }
KERNEL(last_block_volatile) { finish((volatile int*)z, y, !bug, false); }
KERNEL(last_block_acquire) { finish(z, y, true, !bug); }

template <class Publish> __device__ void sum_of_all(int* y, int* z, Publish publish) {
  if (publish() && atomicAdd(y, 1) == BLOCKS - 1) {
    __threadfence();
    for (int i = 0; i < BLOCKS * 64; ++i) y[1] += z[i];
  }
}
KERNEL(all_fence) { sum_of_all(y, z, [=] { z[I] = 1; __threadfence(); if (!bug) __syncthreads(); return T == 0; }); }
KERNEL(one_fences) { sum_of_all(y, z, [=] { z[I] = 1; __syncthreads(); if (T == bug) __threadfence(); return T == 0; }); }
KERNEL(early_fence) {
  sum_of_all(y, z, [=] { __threadfence(); z[I] = 1; if (!bug) __threadfence(); __syncthreads(); return T == 0; });
}
KERNEL(narrow_fence) {
  sum_of_all(y, z, [=] { z[I] = 1; bug ? __threadfence_block() : __threadfence(); __syncthreads(); return T == 0; });
}

template <class Cell> __device__ void locked_add(int* lock, Cell* cell, bool acquires, bool releases) {
  while (atomicCAS(lock, 0, 1)) {}
  if (acquires) __threadfence();
  *cell = *cell + 1;
  if (releases) __threadfence();
  atomicExch(lock, 0);
}
KERNEL(lock_release) { locked_add(y, y + 1, true, !bug); }
KERNEL(lock_acquire) { if (T == 0) locked_add(y, y + 1, !bug, true); }
KERNEL(lock_volatile) { if (T == 0) locked_add(y, (volatile int*)y + 1, true, !bug); }
KERNEL(two_locks) { if (T == 0) locked_add(y + 2 + (bug & B), y + 1, true, true); }
KERNEL(shared_lock) {
  __shared__ int lock;
  if (T == 0) lock = 0;
  __syncthreads();
  while (atomicCAS(&lock, 0, 1)) {}
  y[B] += 1;
  if (!bug) __threadfence_block();
  atomicExch(&lock, 0);
}
KERNEL(compare_swap_loop) {
  int seen = y[0];
  int guess;
  if (bug) y[0] = seen + 1;
  else do guess = seen; while ((seen = atomicCAS(y, guess, guess + 1)) != guess);
}

// These wait for other blocks, and so need a cooperative launch.
KERNEL(grid_sync) {
  for (int step = 0; step < 3; ++step) {
    x[I] = step;
    cooperative_groups::this_grid().sync();
    y[I] += x[255 - I];
    if (!bug) cooperative_groups::this_grid().sync();
  }
}
KERNEL(own_grid_barrier) {
  x[I] = 1;
  __syncthreads();
  if (T == 0) {
    if (!bug) __threadfence();
    atomicAdd(y + 1023, 1);
    while (VOLATILE(y[1023]) < BLOCKS) {}
    __threadfence();
  }
  __syncthreads();
  y[I] = x[255 - I];
}
KERNEL(chain_of_flags) {
  if (T) return;
  while (B && !VOLATILE(y[B - 1])) {}
  __threadfence();
  x[B + 1] = x[B] + x[1];
  if (!bug) __threadfence();
  VOLATILE(y[B]) = 1;
}
KERNEL(poll_without_fence) {
  if (I == 255) x[0] = 7, __threadfence(), atomicAdd(y, 1);
  if (I == 0) {
    while (!atomicAdd(y, 0)) {}
    if (!bug) __threadfence();
    y[1] = x[0];
  }
}
KERNEL(release_and_acquire) {
  cuda::atomic_ref<int, cuda::thread_scope_device> flag(y[0]);
  if (I == 255) x[0] = 7, flag.store(1, bug ? cuda::memory_order_relaxed : cuda::memory_order_release);
  if (I == 0) {
    while (!flag.load(cuda::memory_order_acquire)) {}
    y[1] = x[0];
  }
}

// These are warnings.
KERNEL(same_value) { y[bug ? 0 : I] = 5; x[I] = y[bug ? 0 : I]; }
KERNEL(same_results) { z[T] = T + 1; __syncthreads(); y[255 - T] = z[255 - T]; }
KERNEL(same_struct) { ((int4*)y)[bug ? T : I] = ((int4*)x)[T]; }
KERNEL(same_shared_value) { __shared__ int s; if (bug || T == 0) s = 5; __syncthreads(); y[I] = s; }
KERNEL(volatile_flag) { if (I == 7) VOLATILE(y[0]) = 1; else x[I] = VOLATILE(y[!bug]); }

// These run on if accepted.
KERNEL(race_and_overrun) { y[0] = I; if (I == 255) y[1023 + bug] = 1; }
KERNEL(shared_race) { __shared__ int s; s = bug * T; __syncthreads(); x[I] = s; y[I] = 1; }
KERNEL(unwritten) { __shared__ int s[64]; if (bug) x[I] = s[T] + z[I]; y[I] = 1; }
KERNEL(overread) { if (bug) z[I] = x[1024]; y[I] = 1; }
KERNEL(skipped_barrier) { if (T >= bug) __syncthreads(); y[I] = 1; }
