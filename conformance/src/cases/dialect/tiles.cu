// Each wave or warp computes its own 2 * (a * b + c), overwriting c. All three are row-major floats.
#include <corral.h>
#include <cuda_bf16.h>
#include <mma.h>

constexpr int K = 32;

// Copies two matrices to shared memory, where they are column-major if `transposed`.
template <bool transposed, int rows, int columns, class T> __device__ void copy_to_shared(T (&to)[2][rows * columns], const float* from) {
  for (int index = threadIdx.x; index < 2 * rows * columns; index += blockDim.x) {
    int row = index / columns % rows, column = index % columns;
    to[index / (rows * columns)][transposed ? column * rows + row : row * columns + column] = T(from[index]);
  }
  __syncthreads();
}

template <class Element, class Acc, bool transposed> __global__ void with_tiles(const float* a, const float* b, float* c) {
  namespace tile = corral::tile;
  __shared__ alignas(32) Element as[2][16 * K], bs[2][K * 16];
  __shared__ alignas(32) Acc cs[2][16 * 16];
  copy_to_shared<transposed, 16, K>(as, a), copy_to_shared<transposed, K, 16>(bs, b), copy_to_shared<transposed, 16, 16>(cs, c);

  int wave = threadIdx.x / corral::wave_width;
  auto order = transposed ? tile::column_major : tile::row_major;
  tile::Accumulator<Acc> sum;
  sum.load(cs[wave], 16, order);
  for (int k = 0; k < K; k += 16) {
    tile::A<Element> left;
    tile::B<Element> right;
    left.load(as[wave] + (transposed ? 16 * k : k), transposed ? 16 : K, order);
    right.load(bs[wave] + (transposed ? k : 16 * k), transposed ? K : 16, order);
    tile::mma(sum, left, right);
  }
  for (int i = 0; i < sum.size; ++i) sum.set(i, 2 * sum.get(i));
  if (!transposed) return sum.store(c + wave * 256, 16);
  for (int i = 0; i < sum.size; ++i) c[wave * 256 + sum.row(i) * 16 + sum.column(i)] = sum.get(i);
}

template <class Element, class Acc, bool transposed, int m, int n> __global__ void with_wmma(const float* a, const float* b, float* c) {
  using namespace nvcuda::wmma;
  using Stored = typename fragment<matrix_a, m, n, 16, Element, row_major>::storage_element_type;
  constexpr int k_step = sizeof(Stored) == 4 ? 8 : 16;
  using Order = std::conditional_t<transposed, col_major, row_major>;
  __shared__ alignas(32) Stored as[2][m * K], bs[2][K * n];
  __shared__ alignas(32) Acc cs[2][m * n];
  copy_to_shared<transposed, m, K>(as, a), copy_to_shared<transposed, K, n>(bs, b), copy_to_shared<transposed, m, n>(cs, c);

  int warp = threadIdx.x / warpSize;
  fragment<accumulator, m, n, k_step, Acc> sum, start;
  fill_fragment(sum, 0);
  load_matrix_sync(start, cs[warp], transposed ? m : n, transposed ? mem_col_major : mem_row_major);
  for (int k = 0; k < K; k += k_step) {
    fragment<matrix_a, m, n, k_step, Element, Order> left;
    fragment<matrix_b, m, n, k_step, Element, Order> right;
    load_matrix_sync(left, as[warp] + (transposed ? m * k : k), transposed ? m : K);
    load_matrix_sync(right, bs[warp] + (transposed ? k : n * k), transposed ? K : n);
    mma_sync(sum, left, right, sum);
  }
  for (int i = 0; i < sum.num_elements; ++i) sum.x[i] = Acc(2) * (sum.x[i] + start.x[i]);
  store_matrix_sync(cs[warp], sum, n, mem_row_major);
  __syncthreads();
  for (int index = threadIdx.x; index < 2 * m * n; index += blockDim.x) c[index] = cs[index / (m * n)][index % (m * n)];
}

// Warp w adds a * b to its own c `repeat_counts[w]` times, so the warps of a wave diverge. All warps
// have 16 x 16 matrices of their own.
extern "C" __global__ void repeat_wmma(const half* a, const half* b, float* c, const int* repeat_counts) {
  using namespace nvcuda::wmma;
  int warp = threadIdx.x / warpSize;
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, row_major> right;
  fragment<accumulator, 16, 16, 16, float> sum;
  load_matrix_sync(left, a + 256 * warp, 16);
  load_matrix_sync(right, b + 256 * warp, 16);
  load_matrix_sync(sum, c + 256 * warp, 16, mem_row_major);
  for (int count = repeat_counts[warp]; count > 0; --count) mma_sync(sum, left, right, sum);
  store_matrix_sync(c + 256 * warp, sum, 16, mem_row_major);
}
