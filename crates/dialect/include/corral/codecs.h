// Conversions and multiply-adds on the bits of f16 and bf16, with the GPU's instructions if it has them.
#pragma once
#include <corral/narrow.h>

namespace __corral {

struct Binary16 {
  static constexpr u32 ones = 0x3c003c00;
  static u16 encode(double x) { return binary16().encode(x); }
#if __CORRAL_NVIDIA
  static constexpr bool has_fma = true;
  static u16 encode(float x) { return __CORRAL_PTX(u16, "=h", "cvt.rn.f16.f32 %0, %1;", "f"(x)); }
  static float decode(u16 code) { return __CORRAL_PTX(float, "=f", "cvt.f32.f16 %0, %1;", "h"(code)); }
  static u32 fma(u32 a, u32 b, u32 c) { return __CORRAL_PTX(u32, "=r", "fma.rn.f16x2 %0, %1, %2, %3;", "r"(a), "r"(b), "r"(c)); }
#elif __CORRAL_AMD
  static constexpr bool has_fma = true;
  using Pair = _Float16 __attribute__((ext_vector_type(2)));
  // Clang would merge this with a conversion from double before it, and round once instead of twice.
  static u16 encode(float x) { __CORRAL_UNFUSED return __builtin_bit_cast(u16, _Float16(x)); }
  static float decode(u16 code) { return __builtin_bit_cast(_Float16, code); }
  static u32 fma(u32 a, u32 b, u32 c) {
    auto pair = [](u32 bits) { return __builtin_bit_cast(Pair, bits); };
    return __builtin_bit_cast(u32, __builtin_elementwise_fma(pair(a), pair(b), pair(c)));
  }
#elif defined(__F16C__)
  static constexpr bool has_fma = false;
  static u16 encode(float x) { return __builtin_bit_cast(u16, _Float16(x)); }
  static float decode(u16 code) { return __builtin_bit_cast(_Float16, code); }
#else
  static constexpr bool has_fma = false;
  static u16 encode(float x) { return binary16().encode(x); }
  static float decode(u16 code) { return binary16().decode(code); }
#endif
};

struct Brain16 {
  static constexpr u32 ones = 0x3f803f80;
  static u16 encode(double x) { return brain16().encode(x); }
  static float decode(u16 code) { return __uint_as_float(u32(code) << 16); }
#if __CORRAL_NVIDIA && __CUDA_ARCH__ >= 800
  static constexpr bool has_fma = true;
  static u16 encode(float x) { return __CORRAL_PTX(u16, "=h", "cvt.rn.bf16.f32 %0, %1;", "f"(x)); }
  static u32 fma(u32 a, u32 b, u32 c) { return __CORRAL_PTX(u32, "=r", "fma.rn.bf16x2 %0, %1, %2, %3;", "r"(a), "r"(b), "r"(c)); }
#elif __CORRAL_GPU_CONVERTS_BF16
  static constexpr bool has_fma = false;
  static u16 encode(float x) { __CORRAL_UNFUSED return __builtin_bit_cast(u16, __bf16(x)); }
#else
  static constexpr bool has_fma = false;
  static u16 encode(float x) {
    u32 wide = __float_as_uint(x);
    return x != x ? brain16().nan : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
#endif
};

}  // namespace __corral
