// Bit, conversion, rounding and memory intrinsics.
#pragma once

namespace __corral {

// Rounds `exact` to T towards zero (0), or towards the infinity with the sign of `direction`.
template <class T, int direction, class From> T directed(From exact) {
  T nearest = T(exact);
  // The nearest to a large integer may lie beyond its type's range.
  bool is_beyond = !is_real<From> && nearest >= 2 * T(u64(1) << (8 * sizeof(From) - 1 - (From(-1) < 0)));
  From back = is_beyond ? 0 : From(nearest);
  bool up = direction ? direction > 0 : exact < 0;
  bool steps = up ? !is_beyond && back < exact : is_beyond || back > exact;
  return steps ? nextafter(nearest, T(up ? INFINITY : -INFINITY)) : nearest;
}

template <class T> constexpr T clamp_to(int x) {
  constexpr int lowest = T(-1) < 0 ? -(1 << (8 * sizeof(T) - 1)) : 0;
  return min(max(x, lowest), lowest + (1 << 8 * sizeof(T)) - 1);
}

// Applies `op` to each T packed in a word.
template <class T, class Op> u32 packed(u32 a, u32 b, Op op) {
  constexpr u32 bits = 8 * sizeof(T), mask = (1u << bits) - 1;
  u32 result = 0;
  for (u32 offset = 0; offset < 32; offset += bits) result |= (u32(op(T(a >> offset), T(b >> offset))) & mask) << offset;
  return result;
}

// A value as the widest words that its alignment allows an atomic access to have.
template <class T> struct AtomicWords {
  using Type = typename Word<(alignof(T) < 8 ? alignof(T) : 8)>::type;
  static constexpr int count = sizeof(T) / sizeof(Type);
  Type words[count];
};

// Accesses that are coherent at `scope` and are never removed or merged. Each word is relaxed and atomic.
template <Scope scope, class T> T load_coherent(const T* from) {
  AtomicWords<T> value;
  auto* source = reinterpret_cast<const typename AtomicWords<T>::Type*>(from);
  for (int index = 0; index < value.count; ++index) value.words[index] = atomic_load<scope>(source + index);
  return __builtin_bit_cast(T, value);
}
template <Scope scope, class T> void store_coherent(T* to, T stored) {
  auto value = __builtin_bit_cast(AtomicWords<T>, stored);
  auto* destination = reinterpret_cast<typename AtomicWords<T>::Type*>(to);
  for (int index = 0; index < value.count; ++index) atomic_store<scope>(destination + index, value.words[index]);
}

// Everything from here is global. It is written in a namespace only for the short type names.
inline namespace intrinsics {

#define __CORRAL_BITS(name, To, From) \
  __CORRAL_WEAK constexpr To name(From x) { return __builtin_bit_cast(To, x); }
__CORRAL_BITS(__float_as_int, int, float)
__CORRAL_BITS(__float_as_uint, u32, float)
__CORRAL_BITS(__int_as_float, float, int)
__CORRAL_BITS(__uint_as_float, float, u32)
__CORRAL_BITS(__double_as_longlong, i64, double)
__CORRAL_BITS(__longlong_as_double, double, i64)
__CORRAL_WEAK int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
__CORRAL_WEAK int __double2loint(double x) { return __double_as_longlong(x); }
__CORRAL_WEAK double __hiloint2double(int hi, int lo) { return __longlong_as_double(u64(hi) << 32 | u32(lo)); }

#define __CORRAL_TO_INTEGER(name, To, From)                                   \
  __CORRAL_WEAK To name##_rn(From x) { return saturate<To>(rint(x)); } \
  __CORRAL_WEAK To name##_rz(From x) { return saturate<To>(x); }       \
  __CORRAL_WEAK To name##_ru(From x) { return saturate<To>(ceil(x)); } \
  __CORRAL_WEAK To name##_rd(From x) { return saturate<To>(floor(x)); }
#define __CORRAL_TO_REAL(name, To, From)                                      \
  __CORRAL_WEAK To name##_rn(From x) { return To(x); }                        \
  __CORRAL_WEAK To name##_rz(From x) { return directed<To, 0>(x); }           \
  __CORRAL_WEAK To name##_ru(From x) { return directed<To, 1>(x); }           \
  __CORRAL_WEAK To name##_rd(From x) { return directed<To, -1>(x); }
#define __CORRAL_CONVERSIONS(name, T)                                                            \
  __CORRAL_TO_INTEGER(__float2##name, T, float) __CORRAL_TO_INTEGER(__double2##name, T, double)  \
  __CORRAL_TO_REAL(__##name##2float, float, T) __CORRAL_TO_REAL(__##name##2double, double, T)
__CORRAL_CONVERSIONS(int, int)
__CORRAL_CONVERSIONS(uint, u32)
__CORRAL_CONVERSIONS(ll, i64)
__CORRAL_CONVERSIONS(ull, u64)
__CORRAL_TO_REAL(__double2float, float, double)

// These are never fused, into a multiply-add or a reciprocal root. The mock fuses nothing.
#if __CORRAL_AMD
#define __CORRAL_UNFUSED _Pragma("clang fp contract(off)")
#else
#define __CORRAL_UNFUSED
#endif
#define __CORRAL_ARITHMETIC(T, f)                                 \
  __CORRAL_WEAK T __##f##add_rn(T a, T b) { __CORRAL_UNFUSED return a + b; } \
  __CORRAL_WEAK T __##f##sub_rn(T a, T b) { __CORRAL_UNFUSED return a - b; } \
  __CORRAL_WEAK T __##f##mul_rn(T a, T b) { __CORRAL_UNFUSED return a * b; } \
  __CORRAL_WEAK T __##f##div_rn(T a, T b) { __CORRAL_UNFUSED return a / b; } \
  __CORRAL_WEAK T __##f##rcp_rn(T a) { __CORRAL_UNFUSED return 1 / a; } \
  __CORRAL_WEAK T __##f##sqrt_rn(T a) { return sqrt(a); }
__CORRAL_ARITHMETIC(float, f)
__CORRAL_ARITHMETIC(double, d)
__CORRAL_WEAK float __frsqrt_rn(float a) { return rsqrtf(a); }
__CORRAL_WEAK float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
__CORRAL_WEAK float __fmaf_ieee_rn(float a, float b, float c) { return fmaf(a, b, c); }
__CORRAL_WEAK double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

__CORRAL_WEAK int __popc(u32 x) { return __builtin_popcount(x); }
__CORRAL_WEAK int __popcll(u64 x) { return __builtin_popcountll(x); }
__CORRAL_WEAK int __clz(int x) { return x ? __builtin_clz(x) : 32; }
__CORRAL_WEAK int __clzll(i64 x) { return x ? __builtin_clzll(x) : 64; }
__CORRAL_WEAK int __ffs(int x) { return __builtin_ffs(x); }
__CORRAL_WEAK int __ffsll(i64 x) { return __builtin_ffsll(x); }
__CORRAL_WEAK u64 __brevll(u64 x) {
#if __CORRAL_AMD
  return __builtin_bitreverse64(x);
#else
  u64 result = 0;
  for (int bit = 0; bit < 64; ++bit) result = result << 1 | (x >> bit & 1);
  return result;
#endif
}
__CORRAL_WEAK u32 __brev(u32 x) { return __brevll(x) >> 32; }
__CORRAL_WEAK int __mul24(int a, int b) { return i64(int(u32(a) << 8) >> 8) * (int(u32(b) << 8) >> 8); }
__CORRAL_WEAK u32 __umul24(u32 a, u32 b) { return (a & 0xffffff) * (b & 0xffffff); }
__CORRAL_WEAK int __mulhi(int a, int b) { return i64(a) * b >> 32; }
__CORRAL_WEAK u32 __umulhi(u32 a, u32 b) { return u64(a) * b >> 32; }
__CORRAL_WEAK i64 __mul64hi(i64 a, i64 b) { return __int128(a) * b >> 64; }
__CORRAL_WEAK u64 __umul64hi(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }
__CORRAL_WEAK int __rhadd(int a, int b) { return (i64(a) + b + 1) >> 1; }
__CORRAL_WEAK int __hadd(int a, int b) { return (i64(a) + b) >> 1; }
__CORRAL_WEAK u32 __uhadd(u32 a, u32 b) { return (u64(a) + b) >> 1; }
__CORRAL_WEAK u32 __urhadd(u32 a, u32 b) { return (u64(a) + b + 1) >> 1; }
__CORRAL_WEAK u32 __sad(int a, int b, u32 c) { return c + (a > b ? u32(a) - b : u32(b) - a); }
__CORRAL_WEAK u32 __usad(u32 a, u32 b, u32 c) { return c + (a > b ? a - b : b - a); }
__CORRAL_WEAK u32 __funnelshift_l(u32 lo, u32 hi, u32 shift) { return (u64(hi) << 32 | lo) << (shift & 31) >> 32; }
__CORRAL_WEAK u32 __funnelshift_r(u32 lo, u32 hi, u32 shift) { return (u64(hi) << 32 | lo) >> (shift & 31); }
__CORRAL_WEAK u32 __funnelshift_lc(u32 lo, u32 hi, u32 shift) { return (u64(hi) << 32 | lo) << min(shift, 32) >> 32; }
__CORRAL_WEAK u32 __funnelshift_rc(u32 lo, u32 hi, u32 shift) { return (u64(hi) << 32 | lo) >> min(shift, 32); }
__CORRAL_WEAK u32 __byte_perm(u32 lo, u32 hi, u32 selector) {
#if __CORRAL_AMD
  return __builtin_amdgcn_perm(hi, lo, (selector & 7) | (selector & 0x70) << 4 | (selector & 0x700) << 8 | (selector & 0x7000) << 12);
#else
  u32 result = 0;
  for (int i = 0; i < 4; ++i) result |= u32(u8((u64(hi) << 32 | lo) >> 8 * (selector >> 4 * i & 7))) << 8 * i;
  return result;
#endif
}

template <class Byte> u32 dot4(u32 a, u32 b, u32 sum) {
#if __CORRAL_GPU_DOT4_MIXED
  return __builtin_amdgcn_sudot4(Byte(-1) < 0, a, Byte(-1) < 0, b, sum, false);
#elif __CORRAL_GPU_DOT4_SEPARATE
  return Byte(-1) < 0 ? __builtin_amdgcn_sdot4(a, b, sum, false) : __builtin_amdgcn_udot4(a, b, sum, false);
#else
  for (int offset = 0; offset < 32; offset += 8) sum += Byte(a >> offset) * Byte(b >> offset);
  return sum;
#endif
}
#define __CORRAL_DOT(T, Byte, Short, Bytes)                                          \
  __CORRAL_WEAK T __dp4a(T a, T b, T sum) { return dot4<Byte>(a, b, sum); }          \
  __CORRAL_WEAK T __dp4a(Bytes a, Bytes b, T sum) {                                  \
    return dot4<Byte>(__builtin_bit_cast(u32, a), __builtin_bit_cast(u32, b), sum);  \
  }                                                                                  \
  __CORRAL_WEAK T __dp2a_lo(T a, T b, T sum) { return u32(sum) + Short(a) * Byte(b) + Short(a >> 16) * Byte(b >> 8); } \
  __CORRAL_WEAK T __dp2a_hi(T a, T b, T sum) { return __dp2a_lo(a, T(b >> 16), sum); }
__CORRAL_DOT(int, i8, short, char4)
__CORRAL_DOT(u32, u8, u16, uchar4)

#define __CORRAL_PACKED(name, T, formula) \
  __CORRAL_WEAK u32 name(u32 x, u32 y) { return packed<T>(x, y, [](auto a, auto b) { return formula; }); }
#define __CORRAL_SIMD(n, S, U)                                                                       \
  __CORRAL_PACKED(__vadd##n, U, a + b) __CORRAL_PACKED(__vsub##n, U, a - b)                          \
  __CORRAL_PACKED(__vaddss##n, S, clamp_to<S>(a + b)) __CORRAL_PACKED(__vsubss##n, S, clamp_to<S>(a - b)) \
  __CORRAL_PACKED(__vaddus##n, U, clamp_to<U>(a + b)) __CORRAL_PACKED(__vsubus##n, U, clamp_to<U>(a - b)) \
  __CORRAL_PACKED(__vmaxs##n, S, max(a, b)) __CORRAL_PACKED(__vmins##n, S, min(a, b))                \
  __CORRAL_PACKED(__vmaxu##n, U, max(a, b)) __CORRAL_PACKED(__vminu##n, U, min(a, b))                \
  __CORRAL_PACKED(__vabsdiffs##n, S, abs(a - b)) __CORRAL_PACKED(__vabsdiffu##n, U, abs(a - b))      \
  __CORRAL_PACKED(__vcmpeq##n, U, -(a == b)) __CORRAL_PACKED(__vcmpne##n, U, -(a != b))              \
  __CORRAL_PACKED(__vcmpgts##n, S, -(a > b)) __CORRAL_PACKED(__vcmpgtu##n, U, -(a > b))              \
  __CORRAL_PACKED(__vcmpges##n, S, -(a >= b)) __CORRAL_PACKED(__vcmpgeu##n, U, -(a >= b))            \
  __CORRAL_PACKED(__vcmplts##n, S, -(a < b)) __CORRAL_PACKED(__vcmpltu##n, U, -(a < b))              \
  __CORRAL_PACKED(__vcmples##n, S, -(a <= b)) __CORRAL_PACKED(__vcmpleu##n, U, -(a <= b))            \
  __CORRAL_PACKED(__vavgu##n, U, (a + b + 1) >> 1) __CORRAL_PACKED(__vhaddu##n, U, (a + b) >> 1)     \
  __CORRAL_WEAK u32 __vneg##n(u32 x) { return __vsub##n(0, x); }                                     \
  __CORRAL_WEAK u32 __vabs##n(u32 x) { return __vabsdiffs##n(x, 0); }
__CORRAL_SIMD(4, i8, u8)
__CORRAL_SIMD(2, short, u16)

// These cache operators are only hints.
#define __CORRAL_LOAD(name) template <class T> T name(const T* from) { return *from; }
#define __CORRAL_STORE(name) template <class T> void name(T* to, As<T> value) { *to = value; }
__CORRAL_LOAD(__ldg) __CORRAL_LOAD(__ldca) __CORRAL_LOAD(__ldcs) __CORRAL_LOAD(__ldlu)
__CORRAL_STORE(__stwb) __CORRAL_STORE(__stcs)

// These bypass caches: `cv` and `wt` all of them, and `cg` that of the compute unit.
template <class T> T __ldcv(const T* from) { return load_coherent<Scope::system>(from); }
template <class T> void __stwt(T* to, As<T> value) { store_coherent<Scope::system>(to, value); }
#if __CORRAL_MOCK
// PTX defines `cg` accesses as weak, so the mock checks them for races as it does plain ones.
__CORRAL_LOAD(__ldcg) __CORRAL_STORE(__stcg)
#else
template <class T> T __ldcg(const T* from) { return load_coherent<Scope::device>(from); }
template <class T> void __stcg(T* to, As<T> value) { store_coherent<Scope::device>(to, value); }
#endif

}  // namespace intrinsics
}  // namespace __corral

using namespace __corral::intrinsics;
