// The 4-bit and 6-bit element formats of OCP's microscaling specification. Their scale, e8m0, is in fp8.h.
#pragma once
#include <corral/fp8.h>

enum __nv_fp4_interpretation_t { __NV_E2M1 };
enum __nv_fp6_interpretation_t { __NV_E2M3, __NV_E3M2 };
enum __hip_fp4_interpretation_t { __HIP_E2M1 };
enum __hip_fp6_interpretation_t { __HIP_E3M2, __HIP_E2M3 };
enum hipRoundMode { hipRoundNearest, hipRoundZero, hipRoundPosInf, hipRoundMinInf };

namespace __corral {

// These formats have neither infinity nor NaN. Encoding saturates, and NaN becomes the largest value.
template <int exponent_bits, int mantissa_bits> struct FiniteCodec {
  static constexpr u32 largest = (1u << (exponent_bits + mantissa_bits)) - 1;
  // The bits that an element takes in a packed word.
  static constexpr u32 stride = largest < 8 ? 4 : 8;

  static constexpr Format get_format() { return {exponent_bits, mantissa_bits, (1 << (exponent_bits - 1)) - 1, largest, ~0u, ~0u}; }
  template <class T> static u32 encode(T x, Round round) { return x != x ? largest : get_format().encode(x, round, true); }

  template <class... T> static u32 pack_rounded(Round round, T... x) {
    u32 word = 0;
    u32 index = 0;
    ((word |= encode(widen(x), round) << stride * index++), ...);
    return word;
  }
  template <class... T> static u32 pack(T... x) { return pack_rounded(Round::nearest, x...); }
  static float unpack(u32 word, int index) { return get_format().decode(word >> stride * index & (2 * largest + 1)); }
};
using E2m1Codec = FiniteCodec<2, 1>;
using E2m3Codec = FiniteCodec<2, 3>;
using E3m2Codec = FiniteCodec<3, 2>;

}  // namespace __corral

// Evaluates `call` on the codec that the parameter `format` selects.
#define __CORRAL_SELECT_fp4(V, call) __corral::E2m1Codec::call
#define __CORRAL_SELECT_fp6(V, call) (format == V##_E2M3 ? __corral::E2m3Codec::call : __corral::E3m2Codec::call)

// Both vendors number their rounding modes as `Round` does.
#define __CORRAL_TO_MICROSCALING(v, V, Mode, family, name, T)                                    \
  __CORRAL_WEAK v##_##family##_storage_t v##_cvt_##name##_to_##family(T x, v##_##family##_interpretation_t format, Mode mode) { \
    return __CORRAL_SELECT_##family(V, pack_rounded(__corral::Round(mode), x));                  \
  }                                                                                              \
  __CORRAL_WEAK v##_##family##x2_storage_t v##_cvt_##name##2_to_##family##x2(T##2 pair, v##_##family##_interpretation_t format, Mode mode) { \
    return __CORRAL_SELECT_##family(V, pack_rounded(__corral::Round(mode), pair.x, pair.y));     \
  }
#define __CORRAL_MICROSCALING_FUNCTIONS(v, V, Mode, family, Storage2, Storage4)                  \
  typedef unsigned char v##_##family##_storage_t;                                                \
  typedef Storage2 v##_##family##x2_storage_t;                                                   \
  typedef Storage4 v##_##family##x4_storage_t;                                                   \
  __CORRAL_TO_MICROSCALING(v, V, Mode, family, float, float)                                     \
  __CORRAL_TO_MICROSCALING(v, V, Mode, family, double, double)                                   \
  __CORRAL_TO_MICROSCALING(v, V, Mode, family, halfraw, __half)                                  \
  __CORRAL_TO_MICROSCALING(v, V, Mode, family, bfloat16raw, __nv_bfloat16)                       \
  __CORRAL_WEAK __half_raw v##_cvt_##family##_to_halfraw(unsigned char x, v##_##family##_interpretation_t format) { \
    return __half(__CORRAL_SELECT_##family(V, unpack(x, 0)));                                    \
  }                                                                                              \
  __CORRAL_WEAK __half2_raw v##_cvt_##family##x2_to_halfraw2(Storage2 x, v##_##family##_interpretation_t format) { \
    return __half2(__CORRAL_SELECT_##family(V, unpack(x, 0)), __CORRAL_SELECT_##family(V, unpack(x, 1))); \
  }
#define __CORRAL_MICROSCALING(v, V, Mode, specifier)                                             \
  __CORRAL_MICROSCALING_FUNCTIONS(v, V, Mode, fp4, unsigned char, unsigned short)                \
  __CORRAL_MICROSCALING_FUNCTIONS(v, V, Mode, fp6, unsigned short, unsigned)                     \
  __CORRAL_NARROW_TYPES(v##_fp4, e2m1, __corral::E2m1Codec, specifier)                           \
  __CORRAL_NARROW_TYPES(v##_fp6, e2m3, __corral::E2m3Codec, specifier)                           \
  __CORRAL_NARROW_TYPES(v##_fp6, e3m2, __corral::E3m2Codec, specifier)
__CORRAL_MICROSCALING(__nv, __NV, cudaRoundMode, explicit)
__CORRAL_MICROSCALING(__hip, __HIP, hipRoundMode, )

#define __CUDA_FP4_H__
#define __CUDA_FP4_TYPES_EXIST__
#define __CUDA_FP6_H__
#define __CUDA_FP6_TYPES_EXIST__
