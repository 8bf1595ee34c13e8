// HIP's runtime header, with what HIP has and CUDA lacks.
#pragma once
#include <corral/std/integers.h>
#include <corral/std/math.h>
#include <corral/host.h>

// What HIP's header defines under nvcc. Only the dialect's own preprocessor sees this.
#ifdef __CORRAL_NVCC
#define __HIPCC__ 1
#define __HIP_PLATFORM_NVIDIA__ 1
#define __HIP_DEVICE_COMPILE__ 1
#define HIP_VERSION_MAJOR 7
#define HIP_VERSION_MINOR 2
#define HIP_VERSION 70200000
#endif

__CORRAL_HOST_API(hip)
struct hipDeviceProp_t : __corral::DeviceProperties {};

#define HIP_SYMBOL(name) name
#define HIP_KERNEL_NAME(...) __VA_ARGS__
#define HIP_DYNAMIC_SHARED(T, name) extern __shared__ T name[];
#define hipLaunchKernelGGL(kernel, grid, block, bytes, stream, ...) kernel<<<grid, block, bytes, stream>>>(__VA_ARGS__)

#define hipThreadIdx_x threadIdx.x
#define hipThreadIdx_y threadIdx.y
#define hipThreadIdx_z threadIdx.z
#define hipBlockIdx_x blockIdx.x
#define hipBlockIdx_y blockIdx.y
#define hipBlockIdx_z blockIdx.z
#define hipBlockDim_x blockDim.x
#define hipBlockDim_y blockDim.y
#define hipBlockDim_z blockDim.z
#define hipGridDim_x gridDim.x
#define hipGridDim_y gridDim.y
#define hipGridDim_z gridDim.z

namespace __corral {

// The lanes of a vector type, and zero for any other.
template <class T> constexpr int lanes_of = 0;
#define __CORRAL_LANES(name, T)                                                                  \
  template <> constexpr int lanes_of<name##1> = 1; template <> constexpr int lanes_of<name##2> = 2; \
  template <> constexpr int lanes_of<name##3> = 3; template <> constexpr int lanes_of<name##4> = 4;
__CORRAL_EACH_VECTOR(__CORRAL_LANES)

// The vector type that two operands give: they are alike, or one is a number.
template <class A, class B, class = int> struct Combined {};
template <class A, class B> struct Combined<A, B, when<lanes_of<A> && (same<A, B> || is_number<B>)>> : Identity<A> {};
template <class A, class B> struct Combined<A, B, when<is_number<A> && lanes_of<B>>> : Identity<B> {};

template <class V, class T> constexpr V splat(T a) {
  if constexpr (same<V, T>) return a;
  else if constexpr (lanes_of<V> == 1) return {a};
  else if constexpr (lanes_of<V> == 2) return {a, a};
  else if constexpr (lanes_of<V> == 3) return {a, a, a};
  else return {a, a, a, a};
}

template <class V, class Op> constexpr V each_lane(V a, V b, Op op) {
  op(a.x, b.x);
  if constexpr (lanes_of<V> > 1) op(a.y, b.y);
  if constexpr (lanes_of<V> > 2) op(a.z, b.z);
  if constexpr (lanes_of<V> > 3) op(a.w, b.w);
  return a;
}

}  // namespace __corral

#define __CORRAL_IF_VECTORS template <class A, class B, class V = typename __corral::Combined<A, B>::type>
#define __CORRAL_VECTOR_OPERATOR(op)                                                             \
  __CORRAL_IF_VECTORS constexpr V operator op(A a, B b) {                                        \
    auto apply = [](auto& x, auto y) { x op##= y; };                                             \
    return __corral::each_lane(__corral::splat<V>(a), __corral::splat<V>(b), apply);             \
  }                                                                                              \
  __CORRAL_IF_VECTORS constexpr A& operator op##=(A& a, B b) { return a = a op b; }
__CORRAL_VECTOR_OPERATOR(+) __CORRAL_VECTOR_OPERATOR(-) __CORRAL_VECTOR_OPERATOR(*)
__CORRAL_VECTOR_OPERATOR(/) __CORRAL_VECTOR_OPERATOR(%) __CORRAL_VECTOR_OPERATOR(&)
__CORRAL_VECTOR_OPERATOR(|) __CORRAL_VECTOR_OPERATOR(^) __CORRAL_VECTOR_OPERATOR(<<)
__CORRAL_VECTOR_OPERATOR(>>)
template <class V, __corral::when<__corral::lanes_of<V> != 0> = 0> constexpr V operator-(V a) { return a * -1; }
__CORRAL_IF_VECTORS constexpr bool operator==(A a, B b) {
  bool equal = true;
  __corral::each_lane(__corral::splat<V>(a), __corral::splat<V>(b), [&](auto x, auto y) { equal &= x == y; });
  return equal;
}
__CORRAL_IF_VECTORS constexpr bool operator!=(A a, B b) { return !(a == b); }

#define __CORRAL_BIT_FIELDS(T)                                                                   \
  __CORRAL_WEAK __corral::T __bitextract_##T(__corral::T x, unsigned at, unsigned width) {       \
    return x >> at % (8 * sizeof x) & ((decltype(x)(1) << width % (8 * sizeof x)) - 1);          \
  }
__CORRAL_BIT_FIELDS(u32)
__CORRAL_BIT_FIELDS(u64)
#if __CORRAL_AMD
__CORRAL_WEAK long long wall_clock64() { return __corral::read_steady_counter(); }
#else
__CORRAL_WEAK long long wall_clock64() { return clock64(); }
#endif
__CORRAL_WEAK __corral::u64 __lanemask_lt() { return (1ull << __corral::lane()) - 1; }

// Clang has these built in for AMD's GPUs, but has deprecated them.
#if __CORRAL_AMD
#if __has_builtin(__hip_atomic_load)
#define __CORRAL_HAS_HIP_ATOMICS 1
#endif
#endif

#ifndef __CORRAL_HAS_HIP_ATOMICS
#ifndef __HIP_MEMORY_SCOPE_SYSTEM
#define __HIP_MEMORY_SCOPE_SINGLETHREAD 1
#define __HIP_MEMORY_SCOPE_WAVEFRONT 2
#define __HIP_MEMORY_SCOPE_WORKGROUP 3
#define __HIP_MEMORY_SCOPE_AGENT 4
#define __HIP_MEMORY_SCOPE_SYSTEM 5
#endif
#if __CORRAL_NVIDIA
#define __ATOMIC_RELAXED 0
#define __ATOMIC_ACQUIRE 2
#define __ATOMIC_RELEASE 3
#define __ATOMIC_ACQ_REL 4
#define __ATOMIC_SEQ_CST 5
#endif
namespace __corral {
inline void fence_if(bool is_needed, int scope) {
  if (is_needed) scope == __HIP_MEMORY_SCOPE_SYSTEM ? __threadfence_system() : __threadfence();
}
template <class T> T acquired(int order, int scope, T value) {
  return fence_if(order == __ATOMIC_ACQUIRE || order > __ATOMIC_RELEASE, scope), value;
}
}  // namespace __corral
#define __CORRAL_ORDERED(name, at, x, order, scope)                                              \
  __corral::acquired(order, scope, (__corral::fence_if((order) >= __ATOMIC_RELEASE, scope),      \
                                    (scope) == __HIP_MEMORY_SCOPE_SYSTEM ? name##_system(at, x) : name(at, x)))
#define __hip_atomic_load(at, order, scope) __corral::acquired(order, scope, __corral::atomic_load<__corral::Scope::system>(at))
#define __hip_atomic_store(at, x, order, scope) void(__CORRAL_ORDERED(atomicExch, at, x, order, scope))
#define __hip_atomic_exchange(at, x, order, scope) __CORRAL_ORDERED(atomicExch, at, x, order, scope)
#define __hip_atomic_fetch_add(at, x, order, scope) __CORRAL_ORDERED(atomicAdd, at, x, order, scope)
#define __hip_atomic_fetch_min(at, x, order, scope) __CORRAL_ORDERED(atomicMin, at, x, order, scope)
#define __hip_atomic_fetch_max(at, x, order, scope) __CORRAL_ORDERED(atomicMax, at, x, order, scope)
#endif

// Clang has the rest built in for AMD's GPUs.
#if !__CORRAL_AMD

namespace __corral {
// LLVM's system scopes are "" and "one-as".
inline void fence_at(int, const char* scope, const char* = nullptr, const char* = nullptr) {
  fence_if(true, scope[0] == 0 || scope[0] == 'o' ? __HIP_MEMORY_SCOPE_SYSTEM : __HIP_MEMORY_SCOPE_AGENT);
}

// V_PERM_B32. A selector byte from 8 to 11 spreads the sign of a 16-bit half, 12 gives 0, and more gives 0xff.
inline u32 permute_bytes(u32 high, u32 low, u32 selector) {
  u64 bytes = u64(high) << 32 | low;
  u32 result = 0;
  for (u32 shift = 0; shift < 32; shift += 8) {
    u32 index = u8(selector >> shift);
    bool is_ones = index > 12 || (index >= 8 && index < 12 && (bytes >> (16 * (index - 8) + 15) & 1));
    result |= u32(index < 8 ? u8(bytes >> 8 * index) : is_ones ? 0xff : 0) << shift;
  }
  return result;
}
}  // namespace __corral

// The compiler's built-ins that have a plain meaning.
#define __builtin_amdgcn_wavefrontsize() __CORRAL_WAVE
#define __builtin_amdgcn_s_barrier() __syncthreads()
#define __builtin_amdgcn_wave_barrier() __syncwarp(__corral::Lanes::of_wave(0))
#define __builtin_amdgcn_fence(...) __corral::fence_at(__VA_ARGS__)
#define __builtin_amdgcn_s_sleep(time) __nanosleep(time)
#define __builtin_amdgcn_s_waitcnt(counts) ((void)0)
#define __builtin_amdgcn_s_setprio(priority) ((void)0)
#define __builtin_amdgcn_sched_barrier(mask) ((void)0)
#define __builtin_amdgcn_readlane(value, lane) __corral::shfl(__corral::Lanes::of_wave(0), value, lane, 0, __LINE__)
#define __builtin_amdgcn_readfirstlane(value) __builtin_amdgcn_readlane(value, __ffsll(__corral::vote_of(0, true, __LINE__)) - 1)
#define __builtin_amdgcn_ds_bpermute(byte, value) __builtin_amdgcn_readlane(value, (byte) / 4)
#define __builtin_amdgcn_perm(high, low, selector) __corral::permute_bytes(high, low, selector)
#define __builtin_amdgcn_sdot4(a, b, sum, clamp) __dp4a(int(a), int(b), int(sum))
#define __builtin_amdgcn_rcpf(x) __frcp_rn(x)
#define __builtin_amdgcn_rsqf(x) rsqrtf(x)
#define __builtin_amdgcn_exp2f(x) exp2f(x)
#if __CORRAL_NVIDIA
#define __builtin_nontemporal_load(from) (*(from))
#define __builtin_nontemporal_store(value, to) ((void)(*(to) = (value)))
#endif

#endif
