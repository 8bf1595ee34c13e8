// The forms of `mma.sync`, and their definition without matrix cores.
//
// Every shape but f16's m8n8k4 has the same register layout. With lane = 4 * group + position:
//   a[row_count * step + half]  is part of row group + 8 * half of A,
//   b[step]                     is the same part of column group of B, and
//   c[2 * half + index]         is row group + 8 * half and column 2 * position + index of C or D.
// A part is one register of consecutive elements along k, chosen by `step` and `position`.
#pragma once
#include <corral/ptx/matrix_warp.h>

namespace __corral::ptx {

// `b1_and` and `b1_xor` are single bits, with the operation that replaces multiplication.
enum class MatrixType { f16, bf16, tf32, e4m3, e5m2, f32, f64, s32, s8, u8, s4, u4, b1_and, b1_xor };

constexpr int get_bit_width(MatrixType type) {
  switch (type) {
    case MatrixType::f64: return 64;
    case MatrixType::tf32: case MatrixType::f32: case MatrixType::s32: return 32;
    case MatrixType::f16: case MatrixType::bf16: return 16;
    case MatrixType::s4: case MatrixType::u4: return 4;
    case MatrixType::b1_and: case MatrixType::b1_xor: return 1;
    default: return 8;
  }
}
template <MatrixType type> constexpr int bit_width = get_bit_width(type);
template <MatrixType type> constexpr bool is_integer_type = type >= MatrixType::s32;
template <MatrixType type> constexpr bool is_fp8_type = type == MatrixType::e4m3 || type == MatrixType::e5m2;
template <MatrixType type> constexpr bool is_signed_integer = type == MatrixType::s8 || type == MatrixType::s4;

__CORRAL_MATRIX_INLINE float decode_f16(u16 bits) { return __builtin_bit_cast(_Float16, bits); }

// Element `index` of the register `word`, as a float, a double or an int.
template <MatrixType type, class Register> __CORRAL_MATRIX_INLINE auto decode_element(Register word, int index) {
  constexpr int width = bit_width<type>;
  Register bits = word >> width * index;
  if constexpr (type == MatrixType::f64) return __builtin_bit_cast(double, bits);
  else if constexpr (type == MatrixType::f32) return __builtin_bit_cast(float, bits);
  else if constexpr (type == MatrixType::tf32) return __builtin_bit_cast(float, bits & ~0x1fffu);
  else if constexpr (type == MatrixType::bf16) return __builtin_bit_cast(float, bits << 16);
  else if constexpr (type == MatrixType::f16) return decode_f16(bits);
  else if constexpr (type == MatrixType::e5m2) return decode_f16(bits << 8);
  else if constexpr (type == MatrixType::e4m3) return (bits & 0x7f) == 0x7f ? NAN : 256 * decode_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7);
  else if constexpr (is_signed_integer<type>) return int(bits << (32 - width)) >> (32 - width);
  else return int(bits << (32 - width) >> (32 - width));
}

// The operands of shape m x 8 x k.
template <int m, int k, MatrixType a_element, MatrixType b_element> struct MatrixForm {
  static constexpr MatrixType a_type = a_element;
  static constexpr MatrixType b_type = b_element;
  using Register = typename Pick<a_type == MatrixType::f64, u64, u32>::type;
  static constexpr int elements_per_register = 8 * sizeof(Register) / bit_width<a_type>;
  static constexpr int row_count = m / 8;
  static constexpr int step_count = k / elements_per_register / 4;

  struct Operands {
    Register a[row_count * step_count];
    Register b[step_count];
  };
  // The type in which products are summed. A sum of k integer products does not overflow.
  using Sum = decltype(decode_element<a_type>(Register(), 0));
  // A * B, in the layout of C.
  using Product = Vector<Sum, 2 * row_count>;
};

// The collective that computes A * B with scalar instructions.
template <class Form> struct ScalarProduct {
  using Register = typename Form::Register;
  using Sum = typename Form::Sum;

  static __CORRAL_MATRIX_INLINE Sum add_dot_product(Sum sum, Register a, Register b) {
    if constexpr (Form::a_type == MatrixType::b1_and) return sum + __builtin_popcount(a & b);
    if constexpr (Form::a_type == MatrixType::b1_xor) return sum + __builtin_popcount(a ^ b);
    for (int index = 0; index < Form::elements_per_register; ++index) {
      sum += decode_element<Form::a_type>(a, index) * decode_element<Form::b_type>(b, index);
    }
    return sum;
  }

  template <class Warp> static __CORRAL_MATRIX_INLINE auto compute(u32 lane, const Warp& warp) {
    typename Form::Product product = {};
#pragma nounroll
    for (u32 position = 0; position < 4; ++position) {
      const auto& rows = warp.read(lane / 4 * 4 + position);
#pragma unroll
      for (u32 index = 0; index < 2; ++index) {
        const auto& column = warp.read(lane % 4 * 8 + 4 * index + position);
#pragma unroll
        for (int part = 0; part < Form::row_count * Form::step_count; ++part) {
          Sum& sum = product.elements[part % Form::row_count * 2 + index];
          sum = add_dot_product(sum, rows.a[part], column.b[part / Form::row_count]);
        }
      }
    }
    return product;
  }
};

}  // namespace __corral::ptx
