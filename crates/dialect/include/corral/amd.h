// The layer for hipRTC. It replaces hipRTC's built-in header, which differs between releases.
#pragma once

#define __host__
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __managed__ __device__
#define __grid_constant__
#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define __maxnreg__(...)
// The second argument counts blocks for CUDA and waves for HIP, and is only a hint.
#define __launch_bounds__(...) __attribute__((amdgpu_flat_work_group_size(1, __corral::first_of(__VA_ARGS__))))

#include <corral/vectors.h>

extern "C" {
int printf(const char*, ...);
__attribute__((const)) size_t __ockl_get_local_size(unsigned), __ockl_get_num_groups(unsigned);
__corral::u64 __ockl_dm_alloc(__corral::u64), __ockl_steadyctr_u64();
void __ockl_dm_dealloc(__corral::u64);
}

namespace __corral {

constexpr u32 first_of(u32 threads, u32 = 0, u32 = 0) { return threads > 0 && threads < 1024 ? threads : 1024; }

// Leaves `number` in the kernel's code, where src/marks.rs finds it.
template <u32 number> __forceinline__ void mark() {
  u32 unused;
  asm volatile("s_mov_b32 %0, %1\n s_mov_b32 %0, %2" : "=s"(unused) : "n"(0x636f7272), "n"(0x6d000000 + number));
}
template <u32 number> [[noreturn]] __forceinline__ void refuse() { mark<number>(), __builtin_trap(); }

#define __CORRAL_COORDINATES(name, X, Y, Z)                                                      \
  struct name##_t {                                                                              \
    __declspec(property(get = get_x)) unsigned x;                                                \
    __declspec(property(get = get_y)) unsigned y;                                                \
    __declspec(property(get = get_z)) unsigned z;                                                \
    static __forceinline__ unsigned get_x() { return X; }                                        \
    static __forceinline__ unsigned get_y() { return Y; }                                        \
    static __forceinline__ unsigned get_z() { return Z; }                                        \
    __forceinline__ operator uint3() const { return {x, y, z}; }                                 \
    __forceinline__ operator dim3() const { return {x, y, z}; }                                  \
  };
__CORRAL_COORDINATES(threadIdx, __builtin_amdgcn_workitem_id_x(), __builtin_amdgcn_workitem_id_y(),
                     __builtin_amdgcn_workitem_id_z())
__CORRAL_COORDINATES(blockIdx, __builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workgroup_id_y(),
                     __builtin_amdgcn_workgroup_id_z())
__CORRAL_COORDINATES(blockDim, __ockl_get_local_size(0), __ockl_get_local_size(1), __ockl_get_local_size(2))
__CORRAL_COORDINATES(gridDim, __ockl_get_num_groups(0), __ockl_get_num_groups(1), __ockl_get_num_groups(2))

}  // namespace __corral

constexpr __corral::threadIdx_t threadIdx;
constexpr __corral::blockIdx_t blockIdx;
constexpr __corral::blockDim_t blockDim;
constexpr __corral::gridDim_t gridDim;
constexpr int warpSize = __corral::warp_size;

__forceinline__ void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
inline int __syncthreads_count(int vote) {
  __shared__ int count;
  if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0) count = 0;
  __syncthreads();
  if (vote) __scoped_atomic_fetch_add(&count, 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_WRKGRP);
  __syncthreads();
  int result = count;
  return __syncthreads(), result;
}
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) > 0; }
inline int __syncthreads_and(int vote) { return !__syncthreads_or(!vote); }
inline void __threadfence_block() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"); }
inline void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
inline void __threadfence_system() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }

namespace __corral {
// A 64-bit counter at a constant frequency, which is 100 MHz on RDNA 3.
inline long long read_steady_counter() {
#if __has_builtin(__builtin_readsteadycounter)
  return __builtin_readsteadycounter();
#else
  return __ockl_steadyctr_u64();
#endif
}
}  // namespace __corral

#if __CORRAL_GPU_SHORT_CYCLE_COUNTER
// The cycle counter wraps after 20 bits, so a timed wait on it may never end. This counts at 2.5 GHz.
inline long long clock64() { return 25 * __corral::read_steady_counter(); }
#else
inline long long clock64() { return __builtin_readcyclecounter(); }
#endif
inline clock_t clock() { return clock64(); }
inline void __nanosleep(unsigned) { __builtin_amdgcn_s_sleep(1); }
[[noreturn]] inline void __trap() { __builtin_trap(); }
[[noreturn]] inline void abort() { __builtin_trap(); }
inline void* memcpy(void* to, const void* from, size_t bytes) { return __builtin_memcpy(to, from, bytes); }
inline void* memmove(void* to, const void* from, size_t bytes) { return __builtin_memmove(to, from, bytes); }
inline void* memset(void* to, int byte, size_t bytes) { return __builtin_memset(to, byte, bytes); }
inline void* malloc(size_t bytes) { return reinterpret_cast<void*>(__ockl_dm_alloc(bytes)); }
inline void free(void* at) { __ockl_dm_dealloc(reinterpret_cast<__corral::u64>(at)); }
// The host's are declared implicitly, so these must be for the device alone.
#pragma clang force_cuda_host_device end
__device__ inline void* operator new(size_t bytes) { return malloc(bytes); }
__device__ inline void* operator new[](size_t bytes) { return malloc(bytes); }
__device__ inline void operator delete(void* at) noexcept { free(at); }
__device__ inline void operator delete[](void* at) noexcept { free(at); }
__device__ inline void operator delete(void* at, size_t) noexcept { free(at); }
__device__ inline void operator delete[](void* at, size_t) noexcept { free(at); }
#pragma clang force_cuda_host_device begin
// What a virtual table holds for a function that has no body.
extern "C" __attribute__((weak)) void __cxa_pure_virtual() { __builtin_trap(); }

// Printing a message would link in the host call service, which needs PCIe atomics.
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) ((__VA_ARGS__) ? (void)0 : __builtin_trap())
#endif

namespace __corral {

__forceinline__ u32 thread_rank() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
__forceinline__ u32 lane() { return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0)); }

// A wave runs in lockstep, so its lanes need no mask to meet.
template <class W> __forceinline__ W read_lane(LaneMask, W word, u32 source, u32) {
  u64 result = u32(__builtin_amdgcn_ds_bpermute(source * 4, u32(word)));
  if (sizeof(W) == 8) result |= u64(__builtin_amdgcn_ds_bpermute(source * 4, u64(word) >> 32)) << 32;
  return result;
}
__forceinline__ LaneMask vote_of(LaneMask mask, bool vote, u32) {
#if __CORRAL_WAVE == 64
  return __builtin_amdgcn_ballot_w64(vote) & (mask ? mask : ~mask);
#else
  return __builtin_amdgcn_ballot_w32(vote) & (mask ? mask : ~mask);
#endif
}
__forceinline__ void meet(LaneMask, u32) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

enum class Scope { block = __MEMORY_SCOPE_WRKGRP, device = __MEMORY_SCOPE_DEVICE, system = __MEMORY_SCOPE_SYSTEM };

template <Scope scope, class T> T atomic_load(const volatile T* address) {
  return __builtin_bit_cast(T, __scoped_atomic_load_n((Bits<T>*)address, __ATOMIC_RELAXED, int(scope)));
}
template <Scope scope, class T> void atomic_store(T* address, T value) {
  __scoped_atomic_store_n((Bits<T>*)address, __builtin_bit_cast(Bits<T>, value), __ATOMIC_RELAXED, int(scope));
}
template <Scope scope, class W> W compare_swap(W* address, W expected, W desired) {
  __scoped_atomic_compare_exchange_n(address, &expected, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED, int(scope));
  return expected;
}

// Whether every atomic instruction works at `address`, which may be in host or peer memory. PCIe has
// only integer add, exchange and compare-and-swap, and any other instruction may silently do nothing.
template <Scope scope> __forceinline__ bool has_all_atomics(const void* address) {
#if __CORRAL_GPU_REMOTE_ATOMICS
  if (scope != Scope::system) return true;
#endif
  return __builtin_amdgcn_is_shared(address);
}

}  // namespace __corral

// In assembly, since Clang gives the built-ins for these a result of the wrong type.
#define __CORRAL_PACKED_ADDER(T, suffix)                                                         \
  template <> struct __corral::AtomicAdder<T> {                                                  \
    static constexpr bool exists = true;                                                         \
    static T add(T* at, T value) {                                                               \
      u32 old;                                                                                   \
      asm volatile("flat_atomic_pk_add_" suffix " %0, %1, %2 sc0\n s_waitcnt vmcnt(0) lgkmcnt(0)" \
                   : "=&v"(old) : "v"(at), "v"(__builtin_bit_cast(u32, value)) : "memory");      \
      return __builtin_bit_cast(T, old);                                                         \
    }                                                                                            \
  };

// The C library's maths, from ROCm's device library.
#define __CORRAL_OCML(R, name, symbol, params, args)                                             \
  extern "C" __attribute__((const)) R __ocml_##symbol params;                                    \
  __forceinline__ R name params { return __ocml_##symbol args; }
#define __CORRAL_C_FUNCTION(R, RF, name, params, args)                                           \
  __CORRAL_OCML(R, name, name##_f64, params(double), args)                                       \
  __CORRAL_OCML(RF, name##f, name##_f32, params(float), args)
