// The parts of a GPT-2 step that are its own, or are fused further than Corral's. The host defines
// WIDTH, HEADS, POSITIONS, VOCABULARY, EPSILON and THREADS, the size of every block but choose's.
//
// Each of these moves a few kilobytes, so its time is its chain of dependent loads. Sizes are constants
// so that loops unroll and their loads are in flight together.
#include <corral.h>

using corral::block_reduce;
using corral::Max;
using corral::Sum;
using corral::u32;
using corral::u64;

constexpr u32 HEAD_WIDTH = WIDTH / HEADS;

// Layer norm's 1/sigma of x. The whole block takes part.
__device__ inline float inverse_deviation(const float* x) {
  constexpr u32 PER_THREAD = (WIDTH + THREADS - 1) / THREADS;
  float elements[PER_THREAD];
  float sum = 0;
  float squares = 0;
#pragma unroll
  for (u32 k = 0; k < PER_THREAD; ++k) {
    u32 i = k * THREADS + threadIdx.x;
    sum += elements[k] = i < WIDTH ? x[i] : 0.0f;
  }
  float mean = block_reduce(sum, Sum()) / WIDTH;
#pragma unroll
  for (u32 k = 0; k < PER_THREAD; ++k) {
    if (k * THREADS + threadIdx.x < WIDTH) squares += (elements[k] - mean) * (elements[k] - mean);
  }
  return rsqrtf(block_reduce(squares, Sum()) / WIDTH + float(EPSILON));
}

// Starts a step, in one block: x stands for the first unread token, which now counts as read.
extern "C" __global__ void embed(const float* __restrict__ token_embedding,
                                 const float* __restrict__ position_embedding,
                                 const u32* __restrict__ tokens, u32* __restrict__ length,
                                 float* __restrict__ x) {
  u64 position = *length;
  u64 token = tokens[position];
#pragma unroll 4
  for (u32 i = threadIdx.x; i < WIDTH; i += THREADS) {
    x[i] = token_embedding[token * WIDTH + i] + position_embedding[position * WIDTH + i];
  }
  __syncthreads();
  if (threadIdx.x == 0) *length = u32(position) + 1;
}

// One block per head. Finishes the folded layer norm on qkv, adds this position to the cache, and
// attends to all of it. keys and values are [HEADS][POSITIONS][HEAD_WIDTH].
extern "C" __global__ void attend(const float* __restrict__ x, const float* __restrict__ qkv,
                                  const float* __restrict__ qkv_bias, const u32* __restrict__ length,
                                  float* keys, float* values, float* __restrict__ attended) {
  constexpr u32 QUADS = HEAD_WIDTH / 4;
  constexpr u32 GROUPS = THREADS / QUADS;
  __shared__ float query[HEAD_WIDTH];
  __shared__ float weight[POSITIONS];
  __shared__ float partial[GROUPS][HEAD_WIDTH];
  const u32 thread = threadIdx.x;
  const u32 count = *length;
  const u32 channel = blockIdx.x * HEAD_WIDTH + thread;
  keys += blockIdx.x * POSITIONS * HEAD_WIDTH;
  values += blockIdx.x * POSITIONS * HEAD_WIDTH;

  float projection[3] = {};
  float bias[3] = {};
  if (thread < HEAD_WIDTH) {
#pragma unroll
    for (u32 part = 0; part < 3; ++part) {
      projection[part] = qkv[part * WIDTH + channel];
      bias[part] = qkv_bias[part * WIDTH + channel];
    }
  }
  float norm = inverse_deviation(x);
  if (thread < HEAD_WIDTH) {
    query[thread] = (projection[0] * norm + bias[0]) * rsqrtf(float(HEAD_WIDTH));
    keys[(count - 1) * HEAD_WIDTH + thread] = projection[1] * norm + bias[1];
    values[(count - 1) * HEAD_WIDTH + thread] = projection[2] * norm + bias[2];
  }
  __syncthreads();

  // The softmax, with one thread per position.
  float largest = -3.4e38f;
  float total = 0;
  for (u32 position = thread; position < count; position += THREADS) {
    const float4* key = reinterpret_cast<const float4*>(keys) + position * QUADS;
    float score = 0;
#pragma unroll
    for (u32 quad = 0; quad < QUADS; ++quad) {
      float4 k = key[quad];
      const float* q = query + 4 * quad;
      score += q[0] * k.x + q[1] * k.y + q[2] * k.z + q[3] * k.w;
    }
    weight[position] = score;
    largest = fmaxf(largest, score);
  }
  largest = block_reduce(largest, Max());
  for (u32 position = thread; position < count; position += THREADS) {
    total += weight[position] = expf(weight[position] - largest);
  }
  total = block_reduce(total, Sum());  // Its barrier also publishes the weights.

  // The weighted sum. Each group of threads takes every GROUPS-th position, several at a time.
  constexpr u32 UNROLL = 8;
  const u32 group = thread / QUADS;
  const u32 quad = thread % QUADS;
  float sum[4] = {};
  for (u32 first = group; first < count; first += UNROLL * GROUPS) {
#pragma unroll
    for (u32 k = 0; k < UNROLL; ++k) {
      u32 position = first + k * GROUPS;
      u32 clamped = position < count ? position : count - 1;
      float4 v = reinterpret_cast<const float4*>(values)[clamped * QUADS + quad];
      float w = position < count ? weight[clamped] : 0.0f;
      sum[0] += w * v.x;
      sum[1] += w * v.y;
      sum[2] += w * v.z;
      sum[3] += w * v.w;
    }
  }
#pragma unroll
  for (u32 k = 0; k < 4; ++k) partial[group][4 * quad + k] = sum[k];
  __syncthreads();
  if (thread < HEAD_WIDTH) {
    float weighted_sum = 0;
    for (u32 g = 0; g < GROUPS; ++g) weighted_sum += partial[g][thread];
    attended[channel] = weighted_sum / total;
  }
}

// In one block: appends the token with the largest logit, the first of equals. Whatever the logits
// are, it is below VOCABULARY.
extern "C" __global__ void choose(const float* __restrict__ logits, const u32* __restrict__ length,
                                  u32* __restrict__ tokens) {
  float best = -3.4e38f;
  u32 token = 0;
#pragma unroll 16
  for (u32 i = threadIdx.x; i < VOCABULARY; i += blockDim.x) {
    float logit = logits[i];
    if (logit > best) best = logit, token = i;
  }
  // An integer that sorts as (best, -token) does, so that one reduction finds both.
  u32 bits = __float_as_uint(best);
  u32 rank = bits >> 31 ? ~bits : bits | 0x80000000u;
  u64 argmax = block_reduce(u64(rank) << 32 | ~token, Max());
  if (threadIdx.x == 0) tokens[*length] = ~u32(argmax);
}
