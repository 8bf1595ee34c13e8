// The kernels that cases share. They are one file, since compiling is slow.
#include <corral.h>
using corral::u32;
using corral::u64;

// Takes time, and returns zero in a way that no compiler can foresee. Adding the result to an
// address keeps the access after the delay.
__device__ inline u32 dawdle(u32 rounds) {
  u32 state = 1;
  for (u32 round = 0; round < rounds; ++round) {
    state ^= state << 13;
    state ^= state >> 17;
    state ^= state << 5;
  }
  return state == 0;
}

// to[i] = from[i] * factor + addend, with one thread for each element.
extern "C" __global__ void affine(u32* to, const u32* from, u32 len, u32 factor, u32 addend,
                                  u32 rounds) {
  u64 i = corral::thread_index();
  if (i >= len) return;
  i += dawdle(rounds);
  to[i] = from[i] * factor + addend;
}

// *to = the sum of the first elements of `count` buffers.
extern "C" __global__ void sum_through_table(u32* to, const u32* const* table, u32 count,
                                             u32 rounds) {
  u32 first = dawdle(rounds);
  u32 sum = 0;
  for (u32 i = 0; i < count; ++i) sum += table[i][first];
  *to = sum;
}

// The step of generated programs, on whole numbers below `modulus`. One thread does it all, so the
// views may overlap.
extern "C" __global__ void mix(float* to, const float* from, u32 len, u32 weight, u32 salt,
                               u32 modulus, u32 rounds) {
  for (u32 i = dawdle(rounds); i < len; ++i) {
    to[i] = float((u32(to[i]) + weight * u32(from[i]) + salt) % modulus);
  }
}

// Each thread of the grid adds one to its own element.
extern "C" __global__ void count(u32* counts) { counts[corral::thread_index()] += 1; }

extern "C" __global__ void store(u32* to, u32 value) { *to = value; }

// As `store`, with a longer list of arguments.
extern "C" __global__ void store_sum(u32* to, u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 g,
                                     const u32* h) {
  *to = u32(a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g) + *h;
}

// Folds `value` into a hash of all the values before it, in order.
extern "C" __global__ void fold(u32* hash, u32 value, u32 rounds) {
  hash += dawdle(rounds);
  *hash = *hash * 31 + value;
}

// Each thread writes its number, counted x first, at that number.
extern "C" __global__ void locate(u32* to) {
  u32 block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  u32 thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  u32 number = block * blockDim.x * blockDim.y * blockDim.z + thread;
  to[number] = blockIdx.x | blockIdx.y << 4 | blockIdx.z << 8 | threadIdx.x << 12 |
               threadIdx.y << 16 | threadIdx.z << 20;
}

// Sizes alternate, so that every argument needs padding before it.
extern "C" __global__ void scalars(unsigned char a, double b, short c, u64* to, bool d, float e,
                                   signed char f, long long g, unsigned short h, int i) {
  to[0] = a;
  to[1] = u64(b * 4);
  to[2] = u64(c);
  to[3] = d;
  to[4] = u64(e * 4);
  to[5] = u64(f);
  to[6] = u64(g);
  to[7] = h;
  to[8] = u64(i);
}

struct Job {
  const u32* from;
  u32 weights[6];
};

extern "C" __global__ void weigh(unsigned char extra, Job job, u32* to, const u32* optional) {
  u32 sum = extra + (optional ? *optional : 1000);
  for (u32 i = 0; i < 6; ++i) sum += job.weights[i] * job.from[i];
  *to = sum;
}

// Reverses one block's elements through the last words of `words` of dynamic shared memory.
extern "C" __global__ void reverse(u32* data, u32 words) {
  extern __shared__ u32 arena[];
  arena[words - 1 - threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = arena[words - blockDim.x + threadIdx.x];
}

// Four results for each thread: the wave's width, a shuffle, a vote and the block's sum.
extern "C" __global__ void cooperate(u64* to, u32* total) {
  u32 t = threadIdx.x;
  to[4 * t] = corral::wave_width;
  to[4 * t + 1] = corral::shuffle_xor(t, corral::wave_width - 1);
  to[4 * t + 2] = corral::wave_ballot(t % 3 == 0);
  to[4 * t + 3] = corral::block_reduce(t, corral::Sum());
  atomicAdd(total, t);
}

extern "C" __global__ void narrow(const float* from, corral::f16* half, corral::bf16* brain,
                                  float* widened) {
  u32 i = threadIdx.x;
  half[i] = from[i];
  brain[i] = from[i];
  widened[2 * i] = half[i];
  widened[2 * i + 1] = brain[i];
}

struct Table {
  u32 values[900];
};

extern "C" __global__ void fold_table(Table table, u32* hash) {
  for (u32 i = 0; i < 900; ++i) *hash = *hash * 31 + table.values[i];
}

extern "C" __global__ void nothing() {}
