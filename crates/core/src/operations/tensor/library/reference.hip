// The test data for a library's trial, and the comparison of its result with the portable kernel's.
#include <corral.h>

#ifndef T0
#define T0 float
#endif

using corral::u32, corral::u64;

// A bijection on 24 bits, so that no two elements within 2^24 of each other get the same hash.
__device__ inline u32 hash_index(u64 index, u32 seed) {
  u32 hash = u32(index) + 0x9e3779u * (seed + 16 * u32(index >> 24));
  for (int round = 0; round < 3; ++round) {
    hash = hash * 0x6a09e7u & 0xffffffu;
    hash ^= hash >> 12;
  }
  return hash;
}

// Each magnitude is a multiple of 2^-bits in (0, 1], times the scale for its channel's parity.
extern "C" __global__ void corral_trial_fill(T0* values, u64 count, u64 channel_stride, u64 channel_count, u32 seed,
                                             u32 bits, u32 is_signed, float even_scale, float odd_scale) {
  for (u64 index = corral::thread_index(); index < count; index += corral::thread_count()) {
    u32 hash = hash_index(index, seed);
    float magnitude = float((hash >> (24 - bits)) + 1) / float(1 << bits);
    float scale = index / channel_stride % channel_count % 2 ? odd_scale : even_scale;
    values[index] = T0(magnitude * (is_signed & hash ? -scale : scale));
  }
}

// Raises maxima[2 * parity] to the largest expected magnitude in the channels of that parity, and
// the next element to the largest difference. They are compared as bits, so a NaN is the largest.
extern "C" __global__ void corral_trial_compare(const T0* actual, const T0* expected, u64 count, u64 channel_stride,
                                                u64 channel_count, u32* maxima) {
  u32 largest[4] = {};
  corral::Max larger;
  for (u64 index = corral::thread_index(); index < count; index += corral::thread_count()) {
    float actual_value = actual[index];
    float expected_value = expected[index];
    float difference = actual_value == expected_value ? 0 : actual_value - expected_value;
    u32 parity = index / channel_stride % channel_count % 2;
#pragma unroll
    for (u32 slot = 0; slot < 4; ++slot) {
      u32 magnitude = __float_as_uint(slot % 2 ? difference : expected_value) & 0x7fffffffu;
      if (slot / 2 == parity) largest[slot] = larger(largest[slot], magnitude);
    }
  }
#pragma unroll
  for (u32 slot = 0; slot < 4; ++slot) {
    u32 block_maximum = corral::block_reduce(largest[slot], larger);
    if (threadIdx.x == 0) atomicMax(maxima + slot, block_maximum);
  }
}
