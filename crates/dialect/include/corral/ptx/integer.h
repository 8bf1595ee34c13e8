// Integer, bit and predicate instructions. Arithmetic wraps, so signed operands are made unsigned.
#pragma once
#include <corral/ptx/base.h>

namespace __corral::ptx {

// An unsigned type for T that is not promoted to int.
template <class T> using Unsigned = typename Pick<sizeof(T) == 8, u64, u32>::type;
// A type with the signedness of T that holds its products.
template <class T>
using Wide = typename Pick<is_signed<T>, Pick<sizeof(T) == 8, __int128, s64>, Pick<sizeof(T) == 8, b128, u64>>::type::type;

// The `count` lowest bits, for any `count`.
template <class T> __CORRAL_PTX_INLINE Unsigned<T> make_mask(u32 count) {
  return count >= width<Unsigned<T>> ? ~Unsigned<T>(0) : (Unsigned<T>(1) << count) - 1;
}

// The `count` lowest bits of `value`, extended to 64. `count` is from 1 to 64.
template <bool has_sign> __CORRAL_PTX_INLINE s64 extend(u64 value, u32 count) {
  return has_sign ? s64(value << (64 - count)) >> (64 - count) : value & make_mask<u64>(count);
}

// Clamps to the range of an integer of `count` bits, at most 32.
template <bool has_sign> __CORRAL_PTX_INLINE s64 clamp_to_bits(s64 value, u32 count) {
  s64 lowest = has_sign ? -(s64(1) << (count - 1)) : 0;
  return ::min(::max(value, lowest), lowest + (s64(1) << count) - 1);
}

#define __CORRAL_UNARY_INSTRUCTION(name, formula) \
  template <class T> __CORRAL_PTX_INLINE T name(T a) { return formula; }
#define __CORRAL_BINARY_INSTRUCTION(name, formula) \
  template <class T> __CORRAL_PTX_INLINE T name(T a, T b) { return formula; }
#define __CORRAL_TERNARY_INSTRUCTION(name, formula) \
  template <class T> __CORRAL_PTX_INLINE T name(T a, T b, T c) { return formula; }

__CORRAL_UNARY_INSTRUCTION(neg, 0 - Unsigned<T>(a))
__CORRAL_UNARY_INSTRUCTION(abs, a < 0 ? ptx::neg(a) : a)
__CORRAL_UNARY_INSTRUCTION(bit_not, (same<T, bool> ? !a : ~Unsigned<T>(a)))
__CORRAL_UNARY_INSTRUCTION(cnot, !a)
__CORRAL_UNARY_INSTRUCTION(brev, __brevll(a) >> (64 - width<T>))
__CORRAL_BINARY_INSTRUCTION(bit_and, a & b)
__CORRAL_BINARY_INSTRUCTION(bit_or, a | b)
__CORRAL_BINARY_INSTRUCTION(bit_xor, a ^ b)
__CORRAL_BINARY_INSTRUCTION(add, Unsigned<T>(a) + b)
__CORRAL_BINARY_INSTRUCTION(sub, Unsigned<T>(a) - b)
__CORRAL_BINARY_INSTRUCTION(add_sat, clamp_to_bits<true>(s64(a) + b, 32))
__CORRAL_BINARY_INSTRUCTION(sub_sat, clamp_to_bits<true>(s64(a) - b, 32))
__CORRAL_BINARY_INSTRUCTION(mul_lo, Unsigned<T>(a) * b)
__CORRAL_BINARY_INSTRUCTION(mul_hi, Wide<T>(a) * b >> width<T>)
__CORRAL_BINARY_INSTRUCTION(mul24_lo, extend<is_signed<T>>(a, 24) * extend<is_signed<T>>(b, 24))
__CORRAL_BINARY_INSTRUCTION(mul24_hi, extend<is_signed<T>>(a, 24) * extend<is_signed<T>>(b, 24) >> 16)
// The quotient of the lowest value and -1 wraps.
__CORRAL_BINARY_INSTRUCTION(div, is_signed<T> && b == T(-1) ? ptx::neg(a) : a / b)
__CORRAL_BINARY_INSTRUCTION(rem, is_signed<T> && b == T(-1) ? 0 : a % b)
__CORRAL_BINARY_INSTRUCTION(min, a < b ? a : b)
__CORRAL_BINARY_INSTRUCTION(max, a > b ? a : b)
__CORRAL_BINARY_INSTRUCTION(min_relu, ptx::max(ptx::min(a, b), T(0)))
__CORRAL_BINARY_INSTRUCTION(max_relu, ptx::max(ptx::max(a, b), T(0)))
__CORRAL_TERNARY_INSTRUCTION(mad_lo, ptx::add(mul_lo(a, b), c))
__CORRAL_TERNARY_INSTRUCTION(mad_hi, ptx::add(mul_hi(a, b), c))
__CORRAL_TERNARY_INSTRUCTION(mad_hi_sat, add_sat(mul_hi(a, b), c))
__CORRAL_TERNARY_INSTRUCTION(mad24_lo, ptx::add(mul24_lo(a, b), c))
__CORRAL_TERNARY_INSTRUCTION(mad24_hi, ptx::add(mul24_hi(a, b), c))
__CORRAL_TERNARY_INSTRUCTION(mad24_hi_sat, add_sat(mul24_hi(a, b), c))
__CORRAL_TERNARY_INSTRUCTION(sad, ptx::add(ptx::sub(ptx::max(a, b), ptx::min(a, b)), c))

template <class T> __CORRAL_PTX_INLINE u64 mul_wide(T a, T b) { return Wide<T>(a) * b; }
template <class T> __CORRAL_PTX_INLINE u64 mad_wide(T a, T b, u64 c) { return mul_wide(a, b) + c; }

// Returns a + b + `carry_in`, and the carry out in `carry` if `sets_carry`.
template <bool sets_carry, class T> __CORRAL_PTX_INLINE T add_with_carry(T a, T b, bool carry_in, bool& carry) {
  Unsigned<T> partial, sum;
  bool first = __builtin_add_overflow(Unsigned<T>(a), Unsigned<T>(b), &partial);
  bool second = __builtin_add_overflow(partial, Unsigned<T>(carry_in), &sum);
  if (sets_carry) carry = first | second;
  return sum;
}
// A subtraction adds the complement, as on NVIDIA's GPUs, so it leaves the inverse of its borrow in
// the flag. That shows only in a chain that mixes additions and subtractions.
#define __CORRAL_CARRY_INSTRUCTION(plain, chained, initial_carry, first, second, ...)                    \
  template <class T> __CORRAL_PTX_INLINE T plain##_cc(__VA_ARGS__, bool& carry) {                        \
    return add_with_carry<true, T>(first, second, initial_carry, carry);                                 \
  }                                                                                                      \
  template <class T> __CORRAL_PTX_INLINE T chained(__VA_ARGS__, bool carry) {                            \
    return add_with_carry<false, T>(first, second, carry, carry);                                        \
  }                                                                                                      \
  template <class T> __CORRAL_PTX_INLINE T chained##_cc(__VA_ARGS__, bool& carry) {                      \
    return add_with_carry<true, T>(first, second, carry, carry);                                         \
  }
__CORRAL_CARRY_INSTRUCTION(add, addc, false, a, b, T a, T b)
__CORRAL_CARRY_INSTRUCTION(sub, subc, true, a, ~b, T a, T b)
__CORRAL_CARRY_INSTRUCTION(mad_lo, madc_lo, false, mul_lo(a, b), c, T a, T b, T c)
__CORRAL_CARRY_INSTRUCTION(mad_hi, madc_hi, false, mul_hi(a, b), c, T a, T b, T c)

template <class T> __CORRAL_PTX_INLINE T shl(T a, u32 count) { return count < width<T> ? Unsigned<T>(a) << count : 0; }
template <class T> __CORRAL_PTX_INLINE T shr(T a, u32 count) {
  return count < width<T> || is_signed<T> ? a >> ptx::min(count, width<T> - 1) : 0;
}
__CORRAL_TERNARY_INSTRUCTION(shf_l_wrap, __funnelshift_l(a, b, c))
__CORRAL_TERNARY_INSTRUCTION(shf_r_wrap, __funnelshift_r(a, b, c))
__CORRAL_TERNARY_INSTRUCTION(shf_l_clamp, __funnelshift_lc(a, b, c))
__CORRAL_TERNARY_INSTRUCTION(shf_r_clamp, __funnelshift_rc(a, b, c))

template <class T> __CORRAL_PTX_INLINE u32 popc(T a) { return sizeof(T) == 8 ? __popcll(a) : __popc(a); }
template <class T> __CORRAL_PTX_INLINE u32 clz(T a) { return sizeof(T) == 8 ? __clzll(a) : __clz(a); }
template <class T> __CORRAL_PTX_INLINE u32 bfind(T a) { return width<T> - 1 - ptx::clz(T(a < 0 ? ~a : a)); }
template <class T> __CORRAL_PTX_INLINE u32 bfind_shiftamt(T a) {
  return bfind(a) == ~0u ? ~0u : width<T> - 1 - bfind(a);
}

// The index of the `offset`th set bit of `mask`, counted up or down from `base`.
__CORRAL_PTX_INLINE u32 fns(u32 mask, u32 base, s32 offset) {
  if (offset == 0) return ptx::shr(mask, base) & 1 ? base : ~0u;
  u32 remaining = ptx::abs(offset);
  for (u32 index = base; index < 32; index += offset > 0 ? 1 : -1) {
    if (mask >> index & 1 && --remaining == 0) return index;
  }
  return ~0u;
}

template <class T> __CORRAL_PTX_INLINE T bfe(T a, u32 start, u32 length) {
  start &= 0xff, length &= 0xff;
  return length ? extend<is_signed<T>>(ptx::shr(a, start), ptx::min(length, width<T>)) : 0;
}
template <class T> __CORRAL_PTX_INLINE T bfi(T field, T base, u32 start, u32 length) {
  T mask = ptx::shl(make_mask<T>(length & 0xff), start & 0xff);
  return (base & ~mask) | (ptx::shl(field, start & 0xff) & mask);
}
template <class T> __CORRAL_PTX_INLINE T szext_clamp(T a, u32 length) { return bfe(a, 0, ptx::min(length, 32u)); }
template <class T> __CORRAL_PTX_INLINE T szext_wrap(T a, u32 length) { return bfe(a, 0, length & 31); }
__CORRAL_BINARY_INSTRUCTION(bmsk_clamp, ptx::shl(make_mask<T>(b), a))
__CORRAL_BINARY_INSTRUCTION(bmsk_wrap, bmsk_clamp(a & 31, b & 31))

// `table` is a constant, so the compiler keeps only the operations that it needs.
__CORRAL_PTX_INLINE u32 lop3(u32 a, u32 b, u32 c, u32 table) {
  auto select = [](u32 condition, u32 if_set, u32 if_clear) { return (condition & if_set) | (~condition & if_clear); };
  auto look_up = [=](u32 row) { return select(c, -(table >> (row + 1) & 1), -(table >> row & 1)); };
  return select(a, select(b, look_up(6), look_up(4)), select(b, look_up(2), look_up(0)));
}

// Bit 3 of a selector's nibble replicates the sign of its byte.
__CORRAL_PTX_INLINE u32 prmt(u32 a, u32 b, u32 selector) {
  u32 bytes = __byte_perm(a, b, selector);
  u32 signs = (bytes >> 7 & 0x01010101) * 0xff;
  u32 replicated = __byte_perm(0xff00, 0, selector >> 3 & 0x1111);
  return (bytes & ~replicated) | (signs & replicated);
}
// A mode is four selectors, of which the low two bits of `c` choose one.
#define __CORRAL_PERMUTATION(mode, selectors) \
  __CORRAL_TERNARY_INSTRUCTION(prmt_##mode, __byte_perm(a, b, u16(selectors##ull >> 16 * (c & 3))))
__CORRAL_PERMUTATION(f4e, 0x6543'5432'4321'3210)
__CORRAL_PERMUTATION(b4e, 0x0123'7012'6701'5670)
__CORRAL_PERMUTATION(rc8, 0x3333'2222'1111'0000)
__CORRAL_PERMUTATION(ecl, 0x3333'3222'3211'3210)
__CORRAL_PERMUTATION(ecr, 0x3210'2210'1110'0000)
__CORRAL_PERMUTATION(rc16, 0x3232'1010'3232'1010)

// Adds the products of the `count` fields of `a` and the lowest bytes of `b` to `sum`.
template <u32 count, class A, class B> __CORRAL_PTX_INLINE u32 add_products(A a, B b, u32 sum) {
  for (u32 index = 0; index < count; ++index) {
    sum += u32(bfe(a, 32 / count * index, 32 / count)) * u32(bfe(b, 8 * index, 8));
  }
  return sum;
}
template <class A, class B> __CORRAL_PTX_INLINE u32 dp4a(A a, B b, u32 sum) {
  if constexpr (same<A, B>) return __dp4a(a, b, A(sum));
  else return add_products<4>(a, b, sum);
}
template <class A, class B> __CORRAL_PTX_INLINE u32 dp2a_lo(A a, B b, u32 sum) { return add_products<2>(a, b, sum); }
template <class A, class B> __CORRAL_PTX_INLINE u32 dp2a_hi(A a, B b, u32 sum) { return add_products<2>(a, b >> 16, sum); }

// The operations of the video instructions, on extended operands.
__CORRAL_BINARY_INSTRUCTION(vadd, a + b)
__CORRAL_BINARY_INSTRUCTION(vsub, a - b)
__CORRAL_BINARY_INSTRUCTION(vabsdiff, ptx::abs(a - b))
__CORRAL_BINARY_INSTRUCTION(vmin, ptx::min(a, b))
__CORRAL_BINARY_INSTRUCTION(vmax, ptx::max(a, b))
__CORRAL_BINARY_INSTRUCTION(vavrg, (a + b + (a + b >= 0)) >> 1)
// The intermediate result has 34 bits.
__CORRAL_BINARY_INSTRUCTION(vshl, extend<true>(u64(a) << b, 34))
__CORRAL_BINARY_INSTRUCTION(vshr, a >> b)

}  // namespace __corral::ptx
