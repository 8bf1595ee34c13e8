// What a training step needs beside BLAS and DNN calls. The host defines CLASSES.
#include <corral.h>

using corral::u32;
using corral::u64;

// A well-mixed number for each pair: SplitMix64's output function.
__device__ inline u64 mix(u64 state, u64 index) {
  u64 z = state + (index + 1) * 0x9e3779b97f4a7c15ull;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ z >> 27) * 0x94d049bb133111ebull;
  return z ^ z >> 31;
}

// Draws one shard of this step's batch, with one thread per pixel: faint stripes under noise, whose direction is the
// class. It is all integers, so every device sees the same bits.
extern "C" __global__ void draw(u64 seed, const u32* step, u32 shard, u32 batch, u32 side,
                                float* images, u32* labels) {
  const u32 index = u32(corral::thread_index());
  const u32 pixel = index % (side * side);
  const u32 image = index / (side * side);
  const u32 x = pixel % side;
  const u32 y = pixel / side;
  if (image >= batch) return;
  const u64 image_hash = mix(mix(seed, *step), shard * batch + image);
  const u32 label = image_hash % CLASSES;
  const u32 period = 4 + (image_hash >> 8) % 4;
  const u32 phase = (image_hash >> 16) % 8;
  const u32 coordinate = label == 0 ? x : label == 1 ? y : label == 2 ? x + y : x + side - y;
  const int stripe = (coordinate + phase) % period < period / 2 ? 64 : -64;
  const int noise = int(mix(image_hash, pixel) % 511) - 255;
  images[index] = float(stripe + noise) / 128;
  if (pixel == 0) labels[image] = label;
}

// In one block: gives the mean cross-entropy and its gradient.
extern "C" __global__ void score(const float* log_probabilities, const u32* labels, u32 batch,
                                 float* gradient, float* mean) {
  float loss = 0;
  for (u32 i = threadIdx.x; i < batch * CLASSES; i += blockDim.x) {
    bool is_label = i % CLASSES == labels[i / CLASSES];
    gradient[i] = is_label ? -1.0f / batch : 0.0f;
    if (is_label) loss -= log_probabilities[i];
  }
  loss = corral::block_reduce(loss, corral::Sum());
  if (threadIdx.x == 0) *mean = loss / batch;
}

// Gradient descent with momentum, on all parameters at once. It also logs the loss, which follows the
// gradient, and counts the step.
extern "C" __global__ void descend(float rate, float momentum, const float* gradient, float* velocity,
                                   float* parameters, u32 count, float* losses, u32* step) {
  const u64 i = corral::thread_index();
  if (i == 0) losses[(*step)++] = gradient[count];
  if (i >= count) return;
  velocity[i] = momentum * velocity[i] + gradient[i];
  parameters[i] -= rate * velocity[i];
}
