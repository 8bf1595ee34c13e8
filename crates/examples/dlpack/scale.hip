#include <corral.h>

using corral::u64;

// Multiplies a strided matrix by factor, with one thread per element.
extern "C" __global__ void scale(float* matrix, float factor, u64 rows, u64 columns, u64 row_stride,
                                 u64 column_stride) {
  const u64 i = corral::thread_index();
  if (i < rows * columns) matrix[i / columns * row_stride + i % columns * column_stride] *= factor;
}
