// Merges the partial results of attention.hip. Each is its maximum score, its sum of weights and
// then its accumulators.
#include "sequences.h"

// One thread for each element of y. `factor` turns a difference of scores into a power of two.
extern "C" __global__ void NAME(Attention params, View<T> y, const float* partials, u32 split_count, float factor) {
  u32 index = blockIdx.x * blockDim.x + threadIdx.x;
  u32 rows = params.queries * params.group.value;
  u32 channel = index % params.value_width;
  u32 row = index / params.value_width;
  u32 head = row / rows;
  u32 stride = params.value_width + 2;
  if (head >= params.batch * params.key_heads) return;
  partials += row * split_count * stride;
  float row_max = lowest_float;
  float row_sum = 0;
  float accumulator = 0;
#pragma unroll 8
  for (u32 split = 0; split < split_count; ++split) row_max = fmaxf(row_max, partials[split * stride]);
#pragma unroll 8
  for (u32 split = 0; split < split_count; ++split) {
    const float* partial = partials + split * stride;
    float weight = fast_exp2((partial[0] - row_max) * factor);
    row_sum += weight * partial[1];
    accumulator += weight * partial[2 + channel];
  }
  Sequence sequence(params, head / params.key_heads, head % params.key_heads);
  y.data[sequence.get_row_offset(y, row % rows) + channel * y.channel] = T(row_sum == 0 ? 0.0f : accumulator / row_sum);
}
