// The 8-bit formats: OCP's e4m3 and e5m2, their "fnuz" variants of gfx942, and the scale format e8m0.
#pragma once
#include <corral/bf16.h>
#include <corral/round_mode.h>

enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };
enum __hip_saturation_t { __HIP_NOSAT, __HIP_SATFINITE };
enum __hip_fp8_interpretation_t { __HIP_E4M3, __HIP_E5M2, __HIP_E4M3_FNUZ, __HIP_E5M2_FNUZ };

namespace __corral {

template <class T> T narrow_to(float x) {
  if constexpr (is_sixteen<T> || is_real<T> || same<T, bool>) return T(x);
  else return saturate<T>(x);
}

// `format` is either vendor's interpretation.
constexpr Format eight(int format) {
  return format == __HIP_E4M3        ? ocp_e4m3()
         : format == __HIP_E5M2      ? ocp_e5m2()
         : format == __HIP_E4M3_FNUZ ? Format{4, 3, 8, 0x7f, 0x80, 0x80}
                                     : Format{5, 2, 16, 0x7f, 0x80, 0x80};
}

// The first of the two formats that the GPU converts itself.
#if __CORRAL_GPU_FP8_FNUZ
#define __CORRAL_NATIVE_EIGHTS __HIP_E4M3_FNUZ
#elif __CORRAL_GPU_FP8_OCP
#define __CORRAL_NATIVE_EIGHTS __HIP_E4M3
#endif

template <class T> __forceinline__ u32 pack_eight(int clamp, int format, T x) {
#ifdef __CORRAL_NATIVE_EIGHTS
  // The instruction's result on overflow depends on a mode register, so it gets only values in range.
  if (same<T, float> && (format & 2) == __CORRAL_NATIVE_EIGHTS && fabsf(x) <= eight(format).decode(eight(format).largest)) {
    return u8(format & 1 ? __builtin_amdgcn_cvt_pk_bf8_f32(x, x, 0, false) : __builtin_amdgcn_cvt_pk_fp8_f32(x, x, 0, false));
  }
#elif __CORRAL_NVIDIA && __CUDA_ARCH__ >= 890
  if (same<T, float> && clamp && format < 2) {
    return u8(format ? __CORRAL_PTX(u16, "=h", "cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;", "f"(float(x)))
                     : __CORRAL_PTX(u16, "=h", "cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;", "f"(float(x))));
  }
#endif
  return eight(format).encode(x, Round::nearest, clamp);
}

template <class... T> __forceinline__ u32 pack_eights(int clamp, int format, T... x) {
  u32 word = 0;
  u32 index = 0;
  ((word |= pack_eight(clamp, format, widen(x)) << 8 * index++), ...);
  return word;
}

__CORRAL_WEAK __forceinline__ float unpack_eight(int format, u32 word, int index) {
  u8 code = word >> 8 * index;
#ifdef __CORRAL_NATIVE_EIGHTS
  if ((format & 2) == __CORRAL_NATIVE_EIGHTS) {
    return format & 1 ? __builtin_amdgcn_cvt_f32_bf8(code, 0) : __builtin_amdgcn_cvt_f32_fp8(code, 0);
  }
#endif
  // Both OCP formats are the leading bits of an f16, the first of them with another bias.
  if (format == __HIP_E5M2) return Binary16::decode(code << 8);
  if (format == __HIP_E4M3) return (code & 0x7f) == 0x7f ? NAN : 256 * Binary16::decode((code & 0x80) << 8 | (code & 0x7f) << 7);
  return eight(format).decode(code);
}

template <int format> struct Fp8Codec {
  template <class... T> static __forceinline__ u32 pack(T... x) { return pack_eights(true, format, x...); }
  static __forceinline__ float unpack(u32 word, int index) { return unpack_eight(format, word, index); }
};

// A code is the power of two 2^(code - 127), and 255 is NaN. Encoding ignores the sign.
struct E8m0Codec {
  template <class T> static u32 encode(T x, bool saturates, bool rounds_up) {
    using W = Bits<T>;
    constexpr int mantissa_bits = sizeof(T) == 4 ? 23 : 52;
    constexpr int bias = sizeof(T) == 4 ? 127 : 1023;
    constexpr W infinity = W(2 * bias + 1) << mantissa_bits;
    constexpr W smallest = sizeof(T) == 4 ? W(1) << 22 : W(bias - 127) << mantissa_bits;
    W magnitude = __builtin_bit_cast(W, x) << 1 >> 1;
    if (magnitude > infinity) return 255;
    if (magnitude <= smallest) return 0;
    u32 code = u32(magnitude >> mantissa_bits) - bias + 127 + (rounds_up && magnitude % (W(1) << mantissa_bits));
    return min(code, saturates || (!rounds_up && magnitude < infinity) ? 254u : 255u);
  }

  template <class... T> static u32 pack_rounded(bool saturates, bool rounds_up, T... x) {
    u32 word = 0;
    u32 index = 0;
    ((word |= encode(widen(x), saturates, rounds_up) << 8 * index++), ...);
    return word;
  }
  template <class... T> static u32 pack(T... x) { return pack_rounded(true, true, x...); }
  static float unpack(u32 word, int index) {
    u32 code = u8(word >> 8 * index);
    return code == 255 ? NAN : __uint_as_float(code ? code << 23 : 1 << 22);
  }
};

}  // namespace __corral

#define __CORRAL_FP8_FUNCTIONS(v)                                                                \
  typedef unsigned char v##_fp8_storage_t;                                                       \
  typedef unsigned short v##_fp8x2_storage_t;                                                    \
  typedef unsigned v##_fp8x4_storage_t;                                                          \
  __CORRAL_TO_FP8(v, float, float) __CORRAL_TO_FP8(v, double, double)                            \
  __CORRAL_TO_FP8(v, halfraw, __half)                                                            \
  __CORRAL_TO_FP8(v, bfloat16raw, __nv_bfloat16)                                                 \
  __CORRAL_WEAK __half_raw v##_cvt_fp8_to_halfraw(unsigned char x, v##_fp8_interpretation_t format) { \
    return __half(__corral::unpack_eight(format, x, 0));                                         \
  }                                                                                              \
  __CORRAL_WEAK __half2_raw v##_cvt_fp8x2_to_halfraw2(unsigned short x, v##_fp8_interpretation_t format) { \
    return __half2(__corral::unpack_eight(format, x, 0), __corral::unpack_eight(format, x, 1));  \
  }
#define __CORRAL_TO_FP8(v, name, T)                                                              \
  __CORRAL_WEAK unsigned char v##_cvt_##name##_to_fp8(T x, v##_saturation_t clamp,               \
                                                      v##_fp8_interpretation_t format) {         \
    return __corral::pack_eights(clamp, format, x);                                              \
  }                                                                                              \
  __CORRAL_WEAK unsigned short v##_cvt_##name##2_to_fp8x2(T##2 a, v##_saturation_t clamp,        \
                                                          v##_fp8_interpretation_t format) {     \
    return __corral::pack_eights(clamp, format, a.x, a.y);                                       \
  }
__CORRAL_FP8_FUNCTIONS(__nv)
__CORRAL_FP8_FUNCTIONS(__hip)

#define __CORRAL_TO_E8M0(name, pair_name, T)                                                     \
  __CORRAL_WEAK unsigned char __nv_cvt_##name##_to_e8m0(T x, __nv_saturation_t saturation, cudaRoundMode mode) { \
    return __corral::E8m0Codec::pack_rounded(saturation, mode == cudaRoundPosInf, x);            \
  }                                                                                              \
  __CORRAL_WEAK unsigned short __nv_cvt_##pair_name##_to_e8m0x2(T##2 pair, __nv_saturation_t saturation, cudaRoundMode mode) { \
    return __corral::E8m0Codec::pack_rounded(saturation, mode == cudaRoundPosInf, pair.x, pair.y); \
  }
__CORRAL_TO_E8M0(float, float2, float)
__CORRAL_TO_E8M0(double, double2, double)
__CORRAL_TO_E8M0(bfloat16raw, bfloat162raw, __nv_bfloat16)
__CORRAL_WEAK __nv_bfloat16_raw __nv_cvt_e8m0_to_bf16raw(unsigned char code) {
  return {__corral::u16(code == 255 ? 0x7fff : code ? code << 7 : 0x40)};
}
__CORRAL_WEAK __nv_bfloat162_raw __nv_cvt_e8m0x2_to_bf162raw(unsigned short codes) {
  return {__nv_cvt_e8m0_to_bf16raw(codes).x, __nv_cvt_e8m0_to_bf16raw(codes >> 8).x};
}

// The types of one, two and four elements of a format. Constructors saturate. `specifier` is `explicit`
// for CUDA's types, and empty for HIP's.
#define __CORRAL_NARROW_TYPES(family, name, Codec, specifier)                                    \
  struct family##_##name {                                                                       \
    family##_storage_t __x;                                                                      \
    family##_##name() = default;                                                                 \
    template <class T, __corral::when<__corral::is_number<T> || __corral::is_sixteen<T>> = 0>    \
    specifier family##_##name(T x) : __x(Codec::pack(x)) {}                                      \
    specifier operator float() const { return Codec::unpack(__x, 0); }                           \
    template <class T, __corral::when<__corral::is_number<T> || __corral::is_sixteen<T>> = 0>    \
    explicit operator T() const { return __corral::narrow_to<T>(operator float()); }             \
  };                                                                                             \
  struct family##x2_##name {                                                                     \
    family##x2_storage_t __x;                                                                    \
    family##x2_##name() = default;                                                               \
    template <class T, class = decltype(T().y)>                                                  \
    specifier family##x2_##name(T a) : __x(Codec::pack(a.x, a.y)) {}                             \
    specifier operator float2() const { return {Codec::unpack(__x, 0), Codec::unpack(__x, 1)}; } \
    specifier operator __half2() const { return __float22half2_rn(operator float2()); }          \
    explicit operator __nv_bfloat162() const { return __float22bfloat162_rn(operator float2()); } \
  };                                                                                             \
  struct family##x4_##name {                                                                     \
    family##x4_storage_t __x;                                                                    \
    family##x4_##name() = default;                                                               \
    template <class T, class = decltype(T().w)>                                                  \
    specifier family##x4_##name(T a) : __x(Codec::pack(a.x, a.y, a.z, a.w)) {}                   \
    template <class T> family##x4_##name(T a, T b) : __x(Codec::pack(a.x, a.y, b.x, b.y)) {}     \
    specifier operator float4() const {                                                          \
      return {Codec::unpack(__x, 0), Codec::unpack(__x, 1), Codec::unpack(__x, 2), Codec::unpack(__x, 3)}; \
    }                                                                                            \
  };
__CORRAL_NARROW_TYPES(__nv_fp8, e4m3, __corral::Fp8Codec<__NV_E4M3>, explicit)
__CORRAL_NARROW_TYPES(__nv_fp8, e5m2, __corral::Fp8Codec<__NV_E5M2>, explicit)
__CORRAL_NARROW_TYPES(__nv_fp8, e8m0, __corral::E8m0Codec, explicit)
__CORRAL_NARROW_TYPES(__hip_fp8, e4m3, __corral::Fp8Codec<__HIP_E4M3>, )
__CORRAL_NARROW_TYPES(__hip_fp8, e5m2, __corral::Fp8Codec<__HIP_E5M2>, )
__CORRAL_NARROW_TYPES(__hip_fp8, e4m3_fnuz, __corral::Fp8Codec<__HIP_E4M3_FNUZ>, )
__CORRAL_NARROW_TYPES(__hip_fp8, e5m2_fnuz, __corral::Fp8Codec<__HIP_E5M2_FNUZ>, )

#define __CUDA_FP8_H__
#define __CUDA_FP8_TYPES_EXIST__
