// The types of lowered PTX, and the moves between C++ values and registers. src/ptx emits the calls.
// A register is a variable of type pred, b8, b16, b32, b64 or b128.
#pragma once

#if __CORRAL_AMD
#define __CORRAL_PTX_INLINE inline __attribute__((always_inline))
#else
#define __CORRAL_PTX_INLINE inline
#endif

namespace __corral::ptx {

using pred = bool;
using __corral::u8, __corral::u16, __corral::u32, __corral::u64;
using b8 = u8;
using b16 = u16;
using b32 = u32;
using b64 = u64;
using b128 = unsigned __int128;
using s8 = i8;
using s16 = short;
using s32 = int;
using s64 = i64;
using f32 = float;
using f64 = double;

struct f16 { u16 bits; };
struct bf16 { u16 bits; };
struct tf32 { u32 bits; };
struct e4m3 { u8 bits; };
struct e5m2 { u8 bits; };

// A vector operand, or a packed type. Element 0 has the lowest bits and the lowest address.
template <class T, int count> struct Vector {
  T elements[count];
  __CORRAL_PTX_INLINE T& operator[](int index) { return elements[index]; }
  __CORRAL_PTX_INLINE const T& operator[](int index) const { return elements[index]; }
};
template <class T> using Pair = Vector<T, 2>;
using u16x2 = Pair<u16>;
using s16x2 = Pair<s16>;
using f16x2 = Pair<f16>;
using bf16x2 = Pair<bf16>;
using e4m3x2 = Pair<e4m3>;
using e5m2x2 = Pair<e5m2>;

template <class T> constexpr bool is_integer = is_number<T> && !is_real<T>;
template <class T> constexpr bool is_signed = T(-1) < T(0);
template <class T> constexpr u32 width = 8 * sizeof(T);

template <class T> struct RegisterFor : Word<sizeof(T)> {};
template <class T, int count> struct RegisterFor<Vector<T, count>> : RegisterFor<char[sizeof(T) * count]> {};
template <> struct RegisterFor<char[16]> : Identity<b128> {};

// Truncates `bits` to the size of T, and reinterprets them.
template <class T, class Register> __CORRAL_PTX_INLINE T from_bits(Register bits) {
  if constexpr (is_integer<T>) return T(bits);
  else return __builtin_bit_cast(T, typename RegisterFor<T>::type(bits));
}

// Sign-extends a signed integer, and zero-extends the bits of any other value.
template <class Register, class T> __CORRAL_PTX_INLINE Register to_bits(T value) {
  if constexpr (is_integer<T>) return Register(value);
  else return __builtin_bit_cast(typename RegisterFor<T>::type, value);
}

// The value of an input expression. An array decays to a pointer.
template <class Register, class T> __CORRAL_PTX_INLINE Register read_input(T value) {
  if constexpr (same<T, decltype(nullptr)>) return 0;
  else if constexpr (is_pointer<T>) return Register(reinterpret_cast<size_t>(value));
  else return to_bits<Register>(value);
}

// For decltype only. It drops volatile and __restrict__.
template <class T> T drop_qualifiers(T value);

template <class T, class Register> __CORRAL_PTX_INLINE void write_output(T& output, Register bits) {
  output = from_bits<decltype(drop_qualifiers(output))>(bits);
}

// The effect of a "memory" clobber.
__CORRAL_PTX_INLINE void order_accesses() { asm volatile("" ::: "memory"); }

}  // namespace __corral::ptx

namespace __ptx = __corral::ptx;
