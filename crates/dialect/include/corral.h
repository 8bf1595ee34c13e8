// Evens out HIP, CUDA and the mock. Include it as <corral.h>; it needs no SDK headers.
#pragma once

namespace corral {

using u8 = unsigned char;
using i8 = signed char;
using u16 = unsigned short;
using i16 = short;
using u32 = unsigned int;
using i32 = int;
using u64 = unsigned long long;
using i64 = long long;

// Threads in a wave, as a constant. The mock defines CORRAL_MOCK_WAVE_WIDTH.
#if defined(CORRAL_MOCK_WAVE_WIDTH)
constexpr int wave_width = CORRAL_MOCK_WAVE_WIDTH;
#elif defined(__CORRAL_GPU_WAVE_64)
constexpr int wave_width = 64;
#else
constexpr int wave_width = 32;
#endif

// This thread's index in a one-dimensional grid, and the number of threads in it.
__device__ inline u64 thread_index() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline u64 thread_count() { return u64(gridDim.x) * blockDim.x; }

// Not for kernels to use.
namespace corral_detail {
__device__ inline u32 block_rank() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
__device__ inline u32 block_size() { return blockDim.x * blockDim.y * blockDim.z; }
__device__ inline u32 lane_index() {
#if defined(CORRAL_MOCK_WAVE_WIDTH)
  return __corral::lane();
#elif defined(__AMDGCN__)
  return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0));
#else
  u32 lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
#endif
}
}  // namespace corral_detail

// Shuffles and votes. Every thread of the wave must take part. What a shuffle reads from beyond the
// block's last thread is undefined.
#if defined(__AMDGCN__) && !defined(__CORRAL_WAVE)
template <class Item> __device__ inline Item shuffle(Item v, int lane) { return __shfl(v, lane); }
template <class Item> __device__ inline Item shuffle_xor(Item v, int bits) { return __shfl_xor(v, bits); }
template <class Item> __device__ inline Item shuffle_up(Item v, u32 by) { return __shfl_up(v, by); }
template <class Item> __device__ inline Item shuffle_down(Item v, u32 by) { return __shfl_down(v, by); }
__device__ inline u64 wave_ballot(bool vote) { return __ballot(vote); }
#else
#if __CORRAL_WAVE == 64
constexpr u64 all_lanes = ~0ull;
#else
constexpr u32 all_lanes = ~0u;
#endif
#if __CORRAL_MOCK || __CORRAL_AMD
#define CORRAL_ALL_LANES __corral::Lanes::of_wave(all_lanes)
#else
#define CORRAL_ALL_LANES all_lanes
#endif
template <class Item> __device__ inline Item shuffle(Item v, int lane) { return __shfl_sync(CORRAL_ALL_LANES, v, lane); }
template <class Item> __device__ inline Item shuffle_xor(Item v, int bits) { return __shfl_xor_sync(CORRAL_ALL_LANES, v, bits); }
template <class Item> __device__ inline Item shuffle_up(Item v, u32 by) { return __shfl_up_sync(CORRAL_ALL_LANES, v, by); }
template <class Item> __device__ inline Item shuffle_down(Item v, u32 by) { return __shfl_down_sync(CORRAL_ALL_LANES, v, by); }
__device__ inline u64 wave_ballot(bool vote) { return __ballot_sync(CORRAL_ALL_LANES, vote); }
#endif

// Combines `value` across the wave, which may be the block's last and partial one. Every thread gets
// the result.
template <class Item, class Combine> __device__ inline Item wave_reduce(Item value, Combine combine) {
  u32 present = corral_detail::block_size() - corral_detail::block_rank() / wave_width * wave_width;
  if (present >= wave_width) {
    for (int bits = wave_width / 2; bits > 0; bits /= 2) value = combine(value, shuffle_xor(value, bits));
    return value;
  }
  for (u32 by = wave_width / 2; by > 0; by /= 2) {
    Item later = shuffle_down(value, by);
    if (corral_detail::lane_index() + by < present) value = combine(value, later);
  }
  return shuffle(value, 0);
}

// The same across a block of any shape, in a fixed order.
template <class Item, class Combine> __device__ inline Item block_reduce(Item value, Combine combine) {
  __shared__ Item of_wave[1024 / wave_width];
  value = wave_reduce(value, combine);
  __syncthreads();  // An earlier call may still be reading.
  if (corral_detail::lane_index() == 0) of_wave[corral_detail::block_rank() / wave_width] = value;
  __syncthreads();
  value = of_wave[0];
  for (u32 wave = 1; wave * wave_width < corral_detail::block_size(); ++wave) value = combine(value, of_wave[wave]);
  return value;
}

struct Sum {
  template <class Item> __device__ Item operator()(Item a, Item b) const { return a + b; }
};
struct Max {
  template <class Item> __device__ Item operator()(Item a, Item b) const { return a < b ? b : a; }
};

// Storage types that convert to and from float, rounding to nearest even.
struct f16 {
  u16 bits;
  f16() = default;
#if defined(__CUDA_ARCH__) && !defined(CORRAL_MOCK_WAVE_WIDTH)
  __device__ f16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  __device__ operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
#else
  __device__ f16(float value) {
#ifdef __AMDGCN__
#pragma clang fp contract(off)
#endif
    bits = __builtin_bit_cast(u16, _Float16(value));
  }
  __device__ operator float() const { return float(__builtin_bit_cast(_Float16, bits)); }
#endif
};

struct bf16 {
  u16 bits;
  bf16() = default;
  __device__ bf16(float value) {
    u32 wide = __float_as_uint(value);
    bool nan = (wide & 0x7fffffffu) > 0x7f800000u;
    bits = u16(nan ? (wide >> 16) | 0x40u : (wide + 0x7fffu + ((wide >> 16) & 1u)) >> 16);
  }
  __device__ operator float() const { return __uint_as_float(u32(bits) << 16); }
};

}  // namespace corral
