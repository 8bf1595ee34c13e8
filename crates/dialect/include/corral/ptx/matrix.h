// PTX's matrix instructions, for AMD and the mock. Each warp of 32 lanes has its own operands, also in
// a wave of 64.
#pragma once
#include <corral/ptx/matrix_cores.h>
#include <corral/ptx/matrix_move.h>

namespace __corral::ptx {

#if __CORRAL_MOCK

template <class Form> __CORRAL_MATRIX_INLINE auto multiply_matrices(typename Form::Operands operands, u32 line) {
  return run_collective<ScalarProduct<Form>>(operands, line);
}

#else

// Not inlined, since a branch for each instruction of an unrolled kernel makes the compiler spill.
template <class Form> __CORRAL_MATRIX_OUTLINED typename Form::Product multiply_out_of_line(typename Form::Operands operands) {
  if constexpr (has_matrix_cores<Form::a_type>) {
    // MFMA ignores EXEC and writes all 64 lanes. The compiler may keep an inactive warp's live values in
    // any register, so a warp that is active alone must not execute it.
    if (vote_of(0, true, 0) == LaneMask(~0ull)) return multiply_on_matrix_cores<Form>(operands);
  }
  return run_collective<ScalarProduct<Form>>(operands, 0);
}

template <class Form> __CORRAL_MATRIX_INLINE auto multiply_matrices(typename Form::Operands operands, u32) {
  if constexpr (has_matrix_cores<Form::a_type> && __CORRAL_WAVE == 32) return multiply_on_matrix_cores<Form>(operands);
  else return multiply_out_of_line<Form>(operands);
}

#endif

// The registers of `count` elements of C or D.
template <MatrixType type, int count>
using Accumulators = Vector<typename Pick<type == MatrixType::f64, u64, u32>::type, type == MatrixType::f16 ? count / 2 : count>;

template <MatrixType type, class Registers> __CORRAL_MATRIX_INLINE auto get_accumulator(const Registers& c, int index) {
  constexpr int per_register = type == MatrixType::f16 ? 2 : 1;
  return decode_element<type>(c.elements[index / per_register], index % per_register);
}

template <MatrixType type, class Sum, int count> __CORRAL_MATRIX_INLINE auto encode_accumulators(Vector<Sum, count> sums) {
  if constexpr (type == MatrixType::f16) {
    Vector<_Float16, count> rounded;
#pragma unroll
    for (int index = 0; index < count; ++index) rounded.elements[index] = sums.elements[index];
    return __builtin_bit_cast(Accumulators<type, count>, rounded);
  } else {
    return __builtin_bit_cast(Accumulators<type, count>, sums);
  }
}

// `mma.sync`: D = A * B + C, on the bits of the registers.
template <class Form, MatrixType d_type, MatrixType c_type, bool saturates>
__CORRAL_MATRIX_ENTRY Accumulators<d_type, 2 * Form::row_count> multiply_accumulate(
    typename Form::Operands operands, Accumulators<c_type, 2 * Form::row_count> c, __CORRAL_LINE) {
  auto sums = multiply_matrices<Form>(operands, line);
#pragma unroll
  for (int index = 0; index < 2 * Form::row_count; ++index) {
    auto& sum = sums.elements[index];
    auto addend = get_accumulator<c_type>(c, index);
    if constexpr (!is_integer_type<c_type>) sum += addend;
    else if (__builtin_add_overflow(sum, addend, &sum) && saturates) sum = addend < 0 ? -0x7fffffff - 1 : 0x7fffffff;
#if __CORRAL_AMD
    // Without this, the compiler delays a chain of additions until its last, and spills the products.
    asm volatile("" : "+v"(sum));
#endif
  }
  return encode_accumulators<d_type>(sums);
}

// f16's m8n8k4, in which lanes 4 * i to 4 * i + 3 and the four lanes 16 above them compute product i.
template <bool is_a_row_major, bool is_b_row_major, MatrixType d_type, MatrixType c_type> struct QuadPairProduct {
  struct Operands {
    u32 a[2];
    u32 b[2];
    Accumulators<c_type, 8> c;
  };

  // The lane with index `index` among the eight that include `lane`.
  static __CORRAL_MATRIX_INLINE u32 find_lane(u32 lane, u32 index) { return (lane & 12) + index % 4 + index / 4 * 16; }

  static __CORRAL_MATRIX_INLINE float select_f16(const u32* words, u32 index) {
    return decode_element<MatrixType::f16>(index & 2 ? words[1] : words[0], index % 2);
  }

  // Element `k` of row `outer` of A, or of column `outer` of B.
  template <bool is_a, class Warp> static __CORRAL_MATRIX_INLINE float read_element(const Warp& warp, u32 lane, u32 outer, u32 k) {
    constexpr bool is_along_k = is_a ? is_a_row_major : !is_b_row_major;
    const auto& source = warp.read(find_lane(lane, is_along_k ? outer : (outer & 4) + k));
    return select_f16(is_a ? source.a : source.b, is_along_k ? k : outer);
  }

  template <class Warp> static __CORRAL_MATRIX_INLINE auto compute(u32 lane, const Warp& warp) {
    Vector<float, 8> sums;
#pragma unroll
    for (u32 index = 0; index < 8; ++index) {
      u32 row = lane / 16 * 4 + (d_type == MatrixType::f16 ? lane % 4 : (lane & 1) + (index & 2));
      u32 column = d_type == MatrixType::f16 ? index : (index & 5) + (lane & 2);
      float sum;
      if constexpr (c_type == d_type) sum = get_accumulator<c_type>(warp.read(lane).c, index);
      else sum = select_f16(warp.read(find_lane(lane, row)).c.elements + index / 4 * 2, column);
#pragma nounroll
      for (u32 k = 0; k < 4; ++k) sum += read_element<true>(warp, lane, row, k) * read_element<false>(warp, lane, column, k);
      sums.elements[index] = sum;
    }
    return encode_accumulators<d_type>(sums);
  }
};

template <class Product> __CORRAL_MATRIX_OUTLINED auto multiply_accumulate_quad_pairs(typename Product::Operands operands, __CORRAL_LINE) {
  return run_collective<Product>(operands, line);
}

}  // namespace __corral::ptx
