// `ldmatrix`, `stmatrix` and `movmatrix`, on 8 x 8 matrices of 16-bit elements.
//
// Lane 4 * row + pair holds columns 2 * pair and 2 * pair + 1 of that row in one register. Lane
// 8 * matrix + row supplies the address of that row's 16 bytes.
#pragma once
#include <corral/ptx/address.h>
#include <corral/ptx/matrix_warp.h>

namespace __corral::ptx {

struct TransposeMatrix {
  template <class Warp> static __CORRAL_MATRIX_INLINE u32 compute(u32 lane, const Warp& warp) {
    u32 column = lane / 4;
    u32 source = lane % 4 * 8 + column / 2;
    u32 shift = column % 2 * 16;
    return (warp.read(source).elements[0] >> shift & 0xffff) | warp.read(source + 4).elements[0] >> shift << 16;
  }
};

__CORRAL_WEAK __CORRAL_MATRIX_ENTRY u32 transpose_matrix(u32 word, __CORRAL_LINE) {
  return run_collective<TransposeMatrix>(Vector<u32, 1>{word}, line);
}

#if __CORRAL_MOCK

// The lane that supplies the address of a row accesses it, so findings name that lane.
using MatrixRow = Vector<u16, 8>;

template <int count, bool is_transposed> struct DistributeRows {
  template <class Warp> static __CORRAL_MATRIX_INLINE auto compute(u32 lane, const Warp& warp) {
    Vector<u32, count> result = {};
    for (u32 index = 0; index < 2 * count; ++index) {
      u32 row = lane / 4;
      u32 column = lane % 4 * 2 + index % 2;
      u32 element = warp.read(index / 2 * 8 + (is_transposed ? column : row)).elements[is_transposed ? row : column];
      result.elements[index / 2] |= element << index % 2 * 16;
    }
    return result;
  }
};

template <int count, bool is_transposed> struct CollectRows {
  template <class Warp> static __CORRAL_MATRIX_INLINE MatrixRow compute(u32 lane, const Warp& warp) {
    MatrixRow result;
    for (u32 index = 0; index < 8; ++index) {
      u32 row = is_transposed ? index : lane % 8;
      u32 column = is_transposed ? lane % 8 : index;
      result.elements[index] = warp.read(4 * row + column / 2).elements[lane / 8 % count] >> column % 2 * 16;
    }
    return result;
  }
};

__CORRAL_MATRIX_INLINE void check_row_access(const void* address, Use use) {
  if (!pointer_to_shared(address)) {
    stop(Stop::assertion, nullptr, 0, "the address of a matrix row is in shared memory", 0, __CORRAL_CALLER);
  }
  if (size_t(address) % sizeof(MatrixRow)) {
    stop(Stop::misaligned, nullptr, 0, "a matrix row of 16 bytes", size_t(address), __CORRAL_CALLER);
  }
  if (__CORRAL_CHECKS) access(address, sizeof(MatrixRow), use, 0, __CORRAL_CALLER);
}

// Bit i of `used_mask` is clear if the destination of matrix i is the sink `_`.
template <int count, bool is_transposed, u32 used_mask>
__CORRAL_MATRIX_ENTRY Vector<u32, count> load_matrices(const void* row_address, __CORRAL_LINE) {
  synchronize_warp(0, line);
  MatrixRow row = {};
  if (used_mask >> lane() % 32 / 8 & 1) {
    check_row_access(row_address, Use::read);
    row = *static_cast<const MatrixRow*>(row_address);
  }
  return run_collective<DistributeRows<count, is_transposed>>(row, line);
}

template <int count, bool is_transposed>
__CORRAL_MATRIX_ENTRY void store_matrices(void* row_address, Vector<u32, count> matrices, __CORRAL_LINE) {
  MatrixRow row = run_collective<CollectRows<count, is_transposed>>(matrices, line);
  if (lane() % 32 / 8 < count) {
    check_row_access(row_address, Use::write);
    *static_cast<MatrixRow*>(row_address) = row;
  }
  synchronize_warp(0, line);
}

#else

using SharedWord = __attribute__((address_space(3), may_alias)) u32;

// The word of matrix `index` that the calling lane holds.
__CORRAL_MATRIX_INLINE SharedWord* locate_matrix_word(const void* row_address, u32 index) {
  u32 row_offset = Warp<u32>{u32(size_t((SharedWord*)row_address))}.read(8 * index + lane() % 32 / 4);
  return (SharedWord*)size_t(row_offset) + lane() % 4;
}

// The compiler removes the loads that `used_mask` excludes.
template <int count, bool is_transposed, u32 used_mask>
__CORRAL_MATRIX_ENTRY Vector<u32, count> load_matrices(const void* row_address) {
  Vector<u32, count> matrices;
#pragma unroll
  for (int index = 0; index < count; ++index) {
    u32 word = *locate_matrix_word(row_address, index);
    matrices.elements[index] = is_transposed ? transpose_matrix(word) : word;
  }
  return matrices;
}

template <int count, bool is_transposed>
__CORRAL_MATRIX_ENTRY void store_matrices(void* row_address, Vector<u32, count> matrices) {
#pragma unroll
  for (int index = 0; index < count; ++index) {
    u32 word = matrices.elements[index];
    *locate_matrix_word(row_address, index) = is_transposed ? transpose_matrix(word) : word;
  }
}

#endif

}  // namespace __corral::ptx
