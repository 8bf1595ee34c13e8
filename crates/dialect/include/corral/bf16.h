// bf16.
#pragma once
#include <corral/fp16.h>

__CORRAL_SIXTEEN(__nv_bfloat16, __nv_bfloat162, bfloat16, __corral::Brain16, __corral::brain16)

#if __CORRAL_NVIDIA && __CUDA_ARCH__ >= 900
__CORRAL_PTX_ADDER(__nv_bfloat16, u16, "h", "bf16")
__CORRAL_PTX_ADDER(__nv_bfloat162, u32, "r", "bf16x2")
#elif __CORRAL_GPU_PACKED_ATOMIC_ADD
__CORRAL_PACKED_ADDER(__nv_bfloat162, "bf16")
#endif

typedef __nv_bfloat16 nv_bfloat16, __hip_bfloat16;
typedef __nv_bfloat162 nv_bfloat162, __hip_bfloat162;
typedef __nv_bfloat16_raw __hip_bfloat16_raw;
typedef __nv_bfloat162_raw __hip_bfloat162_raw;

// HIP's older type, which is a different one.
struct hip_bfloat16 {
  unsigned short data;
  hip_bfloat16() = default;
  explicit hip_bfloat16(float x) : data(__corral::Brain16::encode(x)) {}
  hip_bfloat16& operator=(float x) { return *this = hip_bfloat16(x); }
  operator float() const { return __corral::Brain16::decode(data); }
  static hip_bfloat16 round_to_bfloat16(float x) { return hip_bfloat16(x); }
};
#define __CORRAL_OLD_OPERATOR(H, op)                                                  \
  __CORRAL_IF_SAME(H) H operator op(T a, T b) { return H(float(a) op float(b)); }     \
  __CORRAL_WEAK H& operator op##=(H& a, H b) { return a = a op b; }
__CORRAL_OLD_OPERATOR(hip_bfloat16, +) __CORRAL_OLD_OPERATOR(hip_bfloat16, -)
__CORRAL_OLD_OPERATOR(hip_bfloat16, *) __CORRAL_OLD_OPERATOR(hip_bfloat16, /)

#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16(1)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)
#define __CUDA_BF16_H__
#define __CUDA_BF16_TYPES_EXIST__
