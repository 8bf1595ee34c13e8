// What f16 and bf16 have in common: a scalar, a pair, and their operators and intrinsics.
// Each operation is computed in a wider type, and rounded once.
#pragma once
#include <corral/narrow.h>

namespace __corral {
template <class T> constexpr bool is_sixteen = false;

// Each operand is a pair, or its bits.
template <class Codec, class Pair, class A, class B, class C> Pair fused(A a, B b, C c) {
  return __builtin_bit_cast(Pair, Codec::fma(__builtin_bit_cast(u32, a), __builtin_bit_cast(u32, b), __builtin_bit_cast(u32, c)));
}
}  // namespace __corral

// `Codec` has `encode`, from float and from double, and `decode`. If it `has_fma`, its `fma` works on
// the bits of pairs.
#define __CORRAL_SCALAR(H, Codec)                                                                \
  struct alignas(2) H##_raw { unsigned short x; };                                               \
  struct alignas(2) H {                                                                          \
    unsigned short __x;                                                                          \
    H() = default;                                                                               \
    constexpr H(H##_raw raw) : __x(raw.x) {}                                                     \
    template <class T, __corral::when<__corral::is_number<T>> = 0>                               \
    H(T x) : __x(Codec::encode(__corral::widen(x))) {}                                           \
    template <class T, __corral::when<__corral::is_sixteen<T> && !__corral::same<T, H>> = 0>     \
    explicit H(const T& x) : H(float(x)) {}                                                      \
    template <class T, __corral::when<__corral::same<T, H>> = 0>                                 \
    H(const volatile T& x) : __x(x.__x) {}                                                       \
    __CORRAL_WEAK void operator=(H x) volatile { __x = x.__x; }                                  \
    operator float() const volatile { return Codec::decode(__x); }                               \
    operator float() const { return Codec::decode(__x); }                                        \
    constexpr operator H##_raw() const { return {__x}; }                                         \
  };                                                                                             \
  namespace __corral { template <> constexpr bool is_sixteen<H> = true; }

#define __CORRAL_PAIR(H, H2)                                                                     \
  struct alignas(4) H2##_raw { unsigned short x, y; };                                           \
  struct alignas(4) H2 {                                                                         \
    H x, y;                                                                                      \
    H2() = default;                                                                              \
    constexpr H2(H x, H y) : x(x), y(y) {}                                                       \
    constexpr H2(H2##_raw raw) : x(H##_raw{raw.x}), y(H##_raw{raw.y}) {}                         \
    constexpr operator H2##_raw() const { return {x.__x, y.__x}; }                               \
  };

// An operator takes two operands of one type. Mixed operands convert to float.
#define __CORRAL_IF_SAME(H) template <class T, __corral::when<__corral::same<T, H>> = 0>
#define __CORRAL_OPERATOR(H, H2, op, name)                                                       \
  __CORRAL_IF_SAME(H) H operator op(T a, T b) { return __h##name(a, b); }                        \
  __CORRAL_WEAK H& operator op##=(H& a, H b) { return a = a op b; }                              \
  __CORRAL_WEAK H2 operator op(H2 a, H2 b) { return __h##name##2(a, b); }                        \
  __CORRAL_WEAK H2& operator op##=(H2& a, H2 b) { return a = a op b; }

#define __CORRAL_FUNCTION1(H, H2, name, name2, formula)                                          \
  __CORRAL_WEAK H name(H h) { float a = h; return formula; }                                     \
  __CORRAL_WEAK H2 name2(H2 a) { return {name(a.x), name(a.y)}; }
#define __CORRAL_MATHS(H, H2, name) __CORRAL_FUNCTION1(H, H2, h##name, h2##name, name##f(a))
#define __CORRAL_FUNCTION2(H, H2, name, suffix, formula)                                         \
  __CORRAL_WEAK H __h##name##suffix(H x, H y) { float a = x, b = y; return formula; }            \
  __CORRAL_WEAK H2 __h##name##2##suffix(H2 a, H2 b) {                                            \
    return {__h##name##suffix(a.x, b.x), __h##name##suffix(a.y, b.y)};                           \
  }
// Uses the GPU's packed multiply-add on `operands` if it has one, and else evaluates `formula`.
#define __CORRAL_FUSED(H, H2, Codec, name, name2, params, args, operands, formula)               \
  template <class C = Codec> H2 name2 params(H2) {                                               \
    if constexpr (C::has_fma) return __corral::fused<C, H2> operands;                            \
    else return {[](auto a, auto b, auto c) { return H(formula); } args(.x),                     \
                 [](auto a, auto b, auto c) { return H(formula); } args(.y)};                    \
  }                                                                                              \
  template <class C = Codec> H name params(H) { return name2<C> __CORRAL_PAIRED_##args(H2).x; }
#define __CORRAL_AB(T) (T a, T b)
#define __CORRAL_ABC(T) (T a, T b, T c)
#define __CORRAL_TWO(part) (float(a part), float(b part), 0)
#define __CORRAL_THREE(part) (float(a part), float(b part), float(c part))
#define __CORRAL_PAIRED___CORRAL_TWO(H2) (H2(a, a), H2(b, b))
#define __CORRAL_PAIRED___CORRAL_THREE(H2) (H2(a, a), H2(b, b), H2(c, c))
#define __CORRAL_ARITHMETIC16(H, H2, name, op)                                                   \
  __CORRAL_OPERATOR(H, H2, op, name)                                                             \
  __CORRAL_FUNCTION2(H, H2, name, _rn, a op b)                                                   \
  __CORRAL_FUNCTION2(H, H2, name, _sat, __saturatef(a op b))
#define __CORRAL_FMA(H, H2, suffix, formula)                                                     \
  __CORRAL_WEAK H __hfma##suffix(H x, H y, H z) {                                                \
    float a = __hfma(x, y, z);                                                                   \
    return formula;                                                                              \
  }                                                                                              \
  __CORRAL_WEAK H2 __hfma2##suffix(H2 a, H2 b, H2 c) {                                           \
    return {__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y)};                       \
  }

#define __CORRAL_COMPARISON(H, H2, name, formula)                                                \
  __CORRAL_WEAK bool __h##name(H x, H y) { float a = x, b = y; return formula; }                 \
  __CORRAL_WEAK H2 __h##name##2(H2 a, H2 b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; } \
  __CORRAL_WEAK bool __hb##name##2(H2 a, H2 b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); } \
  __CORRAL_WEAK unsigned __h##name##2_mask(H2 a, H2 b) {                                         \
    return __h##name(a.x, b.x) * 0xffffu | __h##name(a.y, b.y) * 0xffff0000u;                    \
  }
// A name that ends in "u" is true of NaNs too.
#define __CORRAL_COMPARISONS(H, H2, name, op)                                                    \
  __CORRAL_COMPARISON(H, H2, name, a == a && b == b && a op b)                       \
  __CORRAL_COMPARISON(H, H2, name##u, a != a || b != b || a op b)

#define __CORRAL_ROUNDINGS(H, n, format, from, T)                                                \
  __CORRAL_WEAK H __##from##2##n##_rn(T x) { return x; }                                         \
  __CORRAL_ROUNDING(H, __##from##2##n##_rz, format, T, zero)                                     \
  __CORRAL_ROUNDING(H, __##from##2##n##_ru, format, T, up)                                       \
  __CORRAL_ROUNDING(H, __##from##2##n##_rd, format, T, down)
#define __CORRAL_ROUNDING(H, name, format, T, round)                                             \
  __CORRAL_WEAK H name(T x) { return H##_raw{__corral::u16(format().encode(__corral::widen(x), __corral::Round::round))}; }
#define __CORRAL_INTEGER16(H, n, format, name, T)                                                \
  __CORRAL_ROUNDINGS(H, n, format, name, T)                                                      \
  __CORRAL_WEAK T __##n##2##name##_rn(H x) { return __corral::saturate<T>(rintf(x)); }           \
  __CORRAL_WEAK T __##n##2##name##_rz(H x) { return __corral::saturate<T>(float(x)); }           \
  __CORRAL_WEAK T __##n##2##name##_ru(H x) { return __corral::saturate<T>(ceilf(x)); }           \
  __CORRAL_WEAK T __##n##2##name##_rd(H x) { return __corral::saturate<T>(floorf(x)); }

// NVRTC's loads and stores with a cache operator take only built-in types.
#if __CORRAL_NVIDIA
#define __CORRAL_CACHED_LOAD(T, name)                                                            \
  __CORRAL_WEAK T name(const T* address) {                                                       \
    return __builtin_bit_cast(T, name(reinterpret_cast<const __corral::Bits<T>*>(address)));     \
  }
#define __CORRAL_CACHED_STORE(T, name)                                                           \
  __CORRAL_WEAK void name(T* address, T value) {                                                 \
    name(reinterpret_cast<__corral::Bits<T>*>(address), __builtin_bit_cast(__corral::Bits<T>, value)); \
  }
#define __CORRAL_CACHE_OPERATORS(T)                                                              \
  __CORRAL_CACHED_LOAD(T, __ldg) __CORRAL_CACHED_LOAD(T, __ldca) __CORRAL_CACHED_LOAD(T, __ldcg) \
  __CORRAL_CACHED_LOAD(T, __ldcs) __CORRAL_CACHED_LOAD(T, __ldlu) __CORRAL_CACHED_LOAD(T, __ldcv) \
  __CORRAL_CACHED_STORE(T, __stwb) __CORRAL_CACHED_STORE(T, __stcg) __CORRAL_CACHED_STORE(T, __stcs) \
  __CORRAL_CACHED_STORE(T, __stwt)
#else
#define __CORRAL_CACHE_OPERATORS(T)
#endif

// `n` is the scalar's name within the names of conversions.
#define __CORRAL_SIXTEEN(H, H2, n, Codec, format)                                                \
  __CORRAL_SCALAR(H, Codec)                                                                      \
  __CORRAL_PAIR(H, H2)                                                                           \
  __CORRAL_WEAK H __float2##n(float x) { return x; }                                             \
  __CORRAL_WEAK H __double2##n(double x) { return x; }                                           \
  __CORRAL_WEAK float __##n##2float(H x) { return x; }                                           \
  __CORRAL_ROUNDINGS(H, n, format, float, float)                                                 \
  __CORRAL_INTEGER16(H, n, format, short, short)                                                 \
  __CORRAL_INTEGER16(H, n, format, ushort, unsigned short)                                       \
  __CORRAL_INTEGER16(H, n, format, int, int)                                                     \
  __CORRAL_INTEGER16(H, n, format, uint, unsigned)                                               \
  __CORRAL_INTEGER16(H, n, format, ll, long long)                                                \
  __CORRAL_INTEGER16(H, n, format, ull, unsigned long long)                                      \
  __CORRAL_WEAK signed char __##n##2char_rz(H x) { return __corral::saturate<signed char>(float(x)); } \
  __CORRAL_WEAK unsigned char __##n##2uchar_rz(H x) { return __corral::saturate<unsigned char>(float(x)); } \
  __CORRAL_CACHE_OPERATORS(H) __CORRAL_CACHE_OPERATORS(H2)                                       \
  __CORRAL_WEAK short __##n##_as_short(H x) { return x.__x; }                                    \
  __CORRAL_WEAK unsigned short __##n##_as_ushort(H x) { return x.__x; }                          \
  __CORRAL_WEAK H __ushort_as_##n(unsigned short x) { return H##_raw{x}; }                       \
  __CORRAL_WEAK H __short_as_##n(short x) { return __ushort_as_##n(x); }                         \
                                                                                                 \
  __CORRAL_WEAK H2 make_##n##2(H x, H y) { return {x, y}; }                                      \
  __CORRAL_WEAK H2 __halves2##n##2(H x, H y) { return {x, y}; }                                  \
  __CORRAL_WEAK H2 __##n##2##n##2(H x) { return {x, x}; }                                        \
  __CORRAL_WEAK H2 __float2##n##2_rn(float x) { return {x, x}; }                                 \
  __CORRAL_WEAK H2 __floats2##n##2_rn(float x, float y) { return {x, y}; }                       \
  __CORRAL_WEAK H2 __float22##n##2_rn(float2 a) { return {a.x, a.y}; }                           \
  __CORRAL_WEAK float2 __##n##22float2(H2 a) { return {a.x, a.y}; }                              \
  __CORRAL_WEAK float __low2float(H2 a) { return a.x; }                                          \
  __CORRAL_WEAK float __high2float(H2 a) { return a.y; }                                         \
  __CORRAL_WEAK H __low2##n(H2 a) { return a.x; }                                                \
  __CORRAL_WEAK H __high2##n(H2 a) { return a.y; }                                               \
  __CORRAL_WEAK H2 __low2##n##2(H2 a) { return {a.x, a.x}; }                                     \
  __CORRAL_WEAK H2 __high2##n##2(H2 a) { return {a.y, a.y}; }                                    \
  __CORRAL_WEAK H2 __lows2##n##2(H2 a, H2 b) { return {a.x, b.x}; }                              \
  __CORRAL_WEAK H2 __highs2##n##2(H2 a, H2 b) { return {a.y, b.y}; }                             \
  __CORRAL_WEAK H2 __lowhigh2highlow(H2 a) { return {a.y, a.x}; }                                \
                                                                                                 \
  __CORRAL_FUSED(H, H2, Codec, __hadd, __hadd2, __CORRAL_AB, __CORRAL_TWO, (a, C::ones, b), a + b) \
  __CORRAL_FUSED(H, H2, Codec, __hsub, __hsub2, __CORRAL_AB, __CORRAL_TWO, (b, C::ones | 0x80008000, a), a - b) \
  __CORRAL_FUSED(H, H2, Codec, __hmul, __hmul2, __CORRAL_AB, __CORRAL_TWO, (a, b, 0x80008000), a * b) \
  __CORRAL_FUSED(H, H2, Codec, __hfma, __hfma2, __CORRAL_ABC, __CORRAL_THREE, (a, b, c), __corral::multiply_add(a, b, c)) \
  __CORRAL_FUNCTION2(H, H2, div, , a / b)                                                        \
  __CORRAL_ARITHMETIC16(H, H2, add, +) __CORRAL_ARITHMETIC16(H, H2, sub, -)                      \
  __CORRAL_ARITHMETIC16(H, H2, mul, *) __CORRAL_ARITHMETIC16(H, H2, div, /)                      \
  __CORRAL_WEAK H2 __h2div(H2 a, H2 b) { return a / b; }                                         \
  __CORRAL_FMA(H, H2, _relu, a < 0 ? 0 : a)                                                      \
  __CORRAL_FMA(H, H2, _sat, a > 1 ? 1 : a > 0 ? a : 0)                                           \
  __CORRAL_FUNCTION2(H, H2, max, , max(a, b)) __CORRAL_FUNCTION2(H, H2, min, , min(a, b))        \
  __CORRAL_FUNCTION2(H, H2, max, _nan, a != a || a > b ? a : b)                                  \
  __CORRAL_FUNCTION2(H, H2, min, _nan, a != a || a < b ? a : b)                                  \
  __CORRAL_FUNCTION1(H, H2, __habs, __habs2, fabsf(a))                                           \
  __CORRAL_FUNCTION1(H, H2, __hneg, __hneg2, -a)                                                 \
  __CORRAL_FUNCTION1(H, H2, hrcp, h2rcp, 1 / a)                                                  \
  __CORRAL_MATHS(H, H2, ceil) __CORRAL_MATHS(H, H2, floor) __CORRAL_MATHS(H, H2, trunc)          \
  __CORRAL_MATHS(H, H2, rint) __CORRAL_MATHS(H, H2, sqrt) __CORRAL_MATHS(H, H2, rsqrt)           \
  __CORRAL_MATHS(H, H2, exp) __CORRAL_MATHS(H, H2, exp2) __CORRAL_MATHS(H, H2, exp10)            \
  __CORRAL_MATHS(H, H2, log) __CORRAL_MATHS(H, H2, log2) __CORRAL_MATHS(H, H2, log10)            \
  __CORRAL_MATHS(H, H2, sin) __CORRAL_MATHS(H, H2, cos) __CORRAL_MATHS(H, H2, tanh)              \
  __CORRAL_FUNCTION1(H, H2, htanh_approx, h2tanh_approx, tanhf(a))                               \
  __CORRAL_WEAK H2 __hcmadd(H2 a, H2 b, H2 c) {                                                  \
    return {__hfma(__hneg(a.y), b.y, __hfma(a.x, b.x, c.x)), __hfma(a.y, b.x, __hfma(a.x, b.y, c.y))}; \
  }                                                                                              \
  __CORRAL_IF_SAME(H) H operator+(T a) { return a; }                                             \
  __CORRAL_IF_SAME(H) H operator-(T a) { return __hneg(a); }                                     \
  __CORRAL_WEAK H2 operator-(H2 a) { return __hneg2(a); }                                        \
  __CORRAL_WEAK H2 operator+(H2 a) { return a; }                                                 \
  __CORRAL_WEAK H& operator++(H& a) { return a += 1; }                                           \
  __CORRAL_WEAK H& operator--(H& a) { return a -= 1; }                                           \
  __CORRAL_WEAK H operator++(H& a, int) { H old = a; return ++a, old; }                          \
  __CORRAL_WEAK H operator--(H& a, int) { H old = a; return --a, old; }                          \
  __CORRAL_WEAK H2& operator++(H2& a) { return a += H2(1, 1); }                                  \
  __CORRAL_WEAK H2& operator--(H2& a) { return a -= H2(1, 1); }                                  \
  __CORRAL_WEAK H2 operator++(H2& a, int) { H2 old = a; return ++a, old; }                       \
  __CORRAL_WEAK H2 operator--(H2& a, int) { H2 old = a; return --a, old; }                       \
                                                                                                 \
  __CORRAL_COMPARISONS(H, H2, eq, ==) __CORRAL_COMPARISONS(H, H2, ne, !=)                        \
  __CORRAL_COMPARISONS(H, H2, lt, <) __CORRAL_COMPARISONS(H, H2, le, <=)                         \
  __CORRAL_COMPARISONS(H, H2, gt, >) __CORRAL_COMPARISONS(H, H2, ge, >=)                         \
  __CORRAL_WEAK bool operator==(H2 a, H2 b) { return __hbeq2(a, b); }                            \
  __CORRAL_WEAK bool operator!=(H2 a, H2 b) { return __hbneu2(a, b); }                           \
  __CORRAL_WEAK bool operator<(H2 a, H2 b) { return __hblt2(a, b); }                             \
  __CORRAL_WEAK bool operator>(H2 a, H2 b) { return __hbgt2(a, b); }                             \
  __CORRAL_WEAK bool operator<=(H2 a, H2 b) { return __hble2(a, b); }                            \
  __CORRAL_WEAK bool operator>=(H2 a, H2 b) { return __hbge2(a, b); }                            \
  __CORRAL_WEAK bool __hisnan(H x) { return isnan(float(x)); }                                   \
  __CORRAL_WEAK H2 __hisnan2(H2 a) { return {__hisnan(a.x), __hisnan(a.y)}; }                    \
  __CORRAL_WEAK int __hisinf(H x) { return isinf(float(x)) ? (float(x) < 0 ? -1 : 1) : 0; }
