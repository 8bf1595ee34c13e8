#include <corral.h>
using corral::u64;

extern "C" __global__ void add(float* c, const float* a, const float* b, u64 n) {
  u64 i = corral::thread_index();
  if (i < n) c[i] = a[i] + b[i];
}

// Adds `in` to `sum`, taking a time that grows with `rounds`.
extern "C" __global__ void slow_add(float* sum, const float* in, u64 n, u64 rounds) {
  u64 i = corral::thread_index();
  if (i >= n) return;
  float x = in[i];
  for (unsigned round = 0; round < unsigned(rounds); ++round) x = fmaxf(x * 0.5f, in[i]);
  sum[i] += x;
}
