// What the vendors' BLAS cannot do, or cannot do without waiting for the device.
#include <corral.h>

#ifndef T0
#define T0 float
#define T1 float
#define T2 float
#endif

using corral::u64;
using Input = T0;
using Output = T1;
using Compute = T2;

// The type that arithmetic is done in. Unsigned, so that integer sums wrap as the libraries' do.
template <class T> struct Widened { using type = T; };
template <> struct Widened<corral::f16> { using type = float; };
template <> struct Widened<int> { using type = unsigned; };
using Accumulator = Widened<Compute>::type;

__device__ inline Accumulator load_scalar(const Compute* on_device, double on_host) {
  return Accumulator(on_device ? *on_device : Compute(on_host));
}

// Stores alpha * product() + beta * c, and reads neither term if its factor is zero.
template <class Product>
__device__ inline void store_scaled(Output& c, Accumulator alpha, Product product, Accumulator beta) {
  Accumulator accumulator = alpha != 0 ? alpha * product() : Accumulator(0);
  c = Output(beta != 0 ? accumulator + beta * Accumulator(c) : accumulator);
}

// c = alpha * product + beta * c, on the upper triangle if `triangle` is 1 and the lower if it is -1.
extern "C" __global__ void blend(u64 rows, u64 columns, u64 batch, Output* c, u64 c_row_stride, u64 c_column_stride,
                                 u64 c_batch_stride, const Compute* product, const Compute* device_alpha,
                                 double host_alpha, const Compute* device_beta, double host_beta, int triangle) {
  Accumulator alpha = load_scalar(device_alpha, host_alpha);
  Accumulator beta = load_scalar(device_beta, host_beta);
  for (u64 i = corral::thread_index(); i < rows * columns * batch; i += corral::thread_count()) {
    u64 row = i % rows;
    u64 column = i / rows % columns;
    u64 batch_index = i / rows / columns;
    if ((triangle > 0 && row > column) || (triangle < 0 && row < column)) continue;
    store_scaled(
        c[row * c_row_stride + column * c_column_stride + batch_index * c_batch_stride], alpha,
        [&] { return Accumulator(product[i]); }, beta);
  }
}

extern "C" __global__ void gemm(u64 rows, u64 columns, u64 batch, Output* c, u64 c_row_stride, u64 c_column_stride,
                                u64 c_batch_stride, const Input* a, u64 a_row_stride, u64 a_column_stride,
                                u64 a_batch_stride, const Input* b, u64 b_row_stride, u64 b_column_stride,
                                u64 b_batch_stride, u64 k, double alpha, double beta) {
  for (u64 i = corral::thread_index(); i < rows * columns * batch; i += corral::thread_count()) {
    u64 row = i % rows;
    u64 column = i / rows % columns;
    u64 batch_index = i / rows / columns;
    auto dot = [&] {
      Accumulator accumulator = 0;
      for (u64 k_index = 0; k_index < k; ++k_index) {
        accumulator += Accumulator(a[row * a_row_stride + k_index * a_column_stride + batch_index * a_batch_stride]) *
                       Accumulator(b[k_index * b_row_stride + column * b_column_stride + batch_index * b_batch_stride]);
      }
      return accumulator;
    };
    store_scaled(c[row * c_row_stride + column * c_column_stride + batch_index * c_batch_stride],
                 load_scalar(nullptr, alpha), dot, load_scalar(nullptr, beta));
  }
}

extern "C" __global__ void count_from_zero(int* index) { *index -= 1; }
