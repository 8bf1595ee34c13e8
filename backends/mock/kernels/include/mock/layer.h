// The mock's layer under the dialect's headers. No standard header is read, to keep it quick.
#pragma once

// The dialect wraps each kernel's body, and rewrites `extern __shared__`.
#define __global__ __attribute__((used))
// A block runs on one host thread, so its shared memory is that thread's own storage. The alignment
// tells it from other thread-local variables.
#define __shared__ thread_local __attribute__((aligned(128)))
#define __device__
#define __constant__
#define __launch_bounds__(...)
#ifdef __clang__
#define __CORRAL_CONSTINIT __attribute__((require_constant_initialization))
#else
#define __CORRAL_CONSTINIT __constinit
#endif

#define __host__
#define __managed__
#define __grid_constant__
#define __noinline__
#define __forceinline__ __attribute__(())
#define __maxnreg__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)

// On Arm, GCC 12 has this type in C++ only under Arm's own name.
#if defined(__aarch64__) && !defined(__clang__) && __GNUC__ < 13
typedef __fp16 _Float16;
#endif

#include <corral/vectors.h>
#include "runtime.h"
#include "entry.h"
#include "libc.h"
#include "sync.h"

// The checks can't see inside the C library's own versions of these, they would end the process, or a
// seeded run would not repeat.
#define memcpy __corral_memcpy
#define memmove __corral_memmove
#define memset __corral_memset
#define printf __corral_printf
#define clock __corral_clock
#define abort __corral_abort
#define sincos __corral_sincos
#define sincosf __corral_sincosf
#define frexp __corral_frexp
#define frexpf __corral_frexpf
#define modf __corral_modf
#define modff __corral_modff
#define remquo __corral_remquo
#define remquof __corral_remquof
#define __builtin_memcpy __corral_memcpy
#define __builtin_memmove __corral_memmove
#define __builtin_memset __corral_memset

// The maths library is the host's, declared as the system declares it, so that <math.h> can precede it.
#define __CORRAL_C_FUNCTION(R, RF, name, params, args) \
  extern "C" R name params(double) noexcept;           \
  extern "C" RF name##f params(float) noexcept;

#ifndef __clang__
#define __builtin_assume(condition) ((void)0)
#define __builtin_nontemporal_load(from) (*(from))
#define __builtin_nontemporal_store(value, to) ((void)(*(to) = (value)))
#endif
