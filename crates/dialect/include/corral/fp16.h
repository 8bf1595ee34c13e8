// f16.
#pragma once
#include <corral/codecs.h>
#include <corral/sixteen.h>

__CORRAL_SIXTEEN(__half, __half2, half, __corral::Binary16, __corral::binary16)

#if __CORRAL_NVIDIA && __CUDA_ARCH__ >= 700
__CORRAL_PTX_ADDER(__half, u16, "h", "f16")
__CORRAL_PTX_ADDER(__half2, u32, "r", "f16x2")
#elif __CORRAL_GPU_PACKED_ATOMIC_ADD
__CORRAL_PACKED_ADDER(__half2, "f16")
#endif

typedef __half half, __nv_half, nv_half;
typedef __half2 half2, __nv_half2, nv_half2;

#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)
#define CUDART_MIN_DENORM_FP16 __ushort_as_half(1)
#define CUDART_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define __CUDA_FP16_H__
#define __CUDA_FP16_TYPES_EXIST__
