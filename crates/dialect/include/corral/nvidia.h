// The layer for NVRTC, which has CUDA's keywords, vectors, maths and intrinsics built in.
#pragma once

// CUDA's own is not a constant.
constexpr int __corral_warp_size = 32;
#define warpSize __corral_warp_size

// nvcc has this spelling, and NVRTC lacks it.
#define __asm__ asm

[[noreturn]] inline void abort() {
  for (;;) __trap();
}
inline void* memmove(void* to, const void* from, size_t bytes) {
  for (size_t step = 0; step < bytes; ++step) {
    size_t at = to < from ? step : bytes - 1 - step;
    static_cast<char*>(to)[at] = static_cast<const char*>(from)[at];
  }
  return to;
}

// <cmath> promotes integers and mixed operands to double. NVRTC has only the other overloads.
namespace __corral {
template <class T> constexpr bool is_promoted = is_number<T> && !is_real<T>;
}
#define __CORRAL_PROMOTE_UNARY(name) \
  template <class T, __corral::when<__corral::is_promoted<T>> = 0> double name(T x) { return name(double(x)); }
#define __CORRAL_PROMOTE_BINARY(name)                                                            \
  template <class A, class B, __corral::when<__corral::is_number<A> && __corral::is_number<B> && \
                                             (__corral::is_promoted<A> || !__corral::same<A, B>)> = 0> \
  double name(A x, B y) { return name(double(x), double(y)); }
__CORRAL_PROMOTE_UNARY(sqrt)
__CORRAL_PROMOTE_UNARY(cbrt)
__CORRAL_PROMOTE_UNARY(exp)
__CORRAL_PROMOTE_UNARY(exp2)
__CORRAL_PROMOTE_UNARY(log)
__CORRAL_PROMOTE_UNARY(log2)
__CORRAL_PROMOTE_UNARY(log10)
__CORRAL_PROMOTE_UNARY(sin)
__CORRAL_PROMOTE_UNARY(cos)
__CORRAL_PROMOTE_UNARY(tan)
__CORRAL_PROMOTE_UNARY(atan)
__CORRAL_PROMOTE_UNARY(floor)
__CORRAL_PROMOTE_UNARY(ceil)
__CORRAL_PROMOTE_UNARY(round)
__CORRAL_PROMOTE_UNARY(fabs)
__CORRAL_PROMOTE_BINARY(pow)
__CORRAL_PROMOTE_BINARY(atan2)
__CORRAL_PROMOTE_BINARY(fmod)
__CORRAL_PROMOTE_BINARY(fmin)
__CORRAL_PROMOTE_BINARY(fmax)
__CORRAL_PROMOTE_BINARY(hypot)
__CORRAL_PROMOTE_BINARY(copysign)

// The result of one instruction.
#define __CORRAL_PTX(T, constraint, code, ...) [=] { T out; asm(code : constraint(out) : __VA_ARGS__); return out; }()

#define __CORRAL_PTX_ADDER(T, W, constraint, suffix)                                             \
  template <> struct __corral::AtomicAdder<T> {                                                  \
    static constexpr bool exists = true;                                                         \
    static T add(T* at, T value) {                                                               \
      W old, bits = __builtin_bit_cast(W, value);                                                \
      asm volatile("atom.add.noftz." suffix " %0, [%1], %2;" : "=" constraint(old) : "l"(at), constraint(bits) : "memory"); \
      return __builtin_bit_cast(T, old);                                                         \
    }                                                                                            \
  };

namespace __corral {

// Leaves `number` in the kernel's PTX, where src/marks.rs finds it.
template <u32 number> __forceinline__ void mark() { asm volatile("// corral mark %0" ::"n"(number)); }
template <u32 number> [[noreturn]] __forceinline__ void refuse() { mark<number>(), abort(); }

__forceinline__ u32 thread_rank() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
__forceinline__ u32 lane() {
  u32 lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

template <class W> __forceinline__ W read_lane(LaneMask mask, W word, u32 source, u32) {
  return __shfl_sync(mask ? mask : __activemask(), word + 0u, source);
}
__forceinline__ LaneMask vote_of(LaneMask mask, bool vote, u32) { return __ballot_sync(mask ? mask : __activemask(), vote); }
__forceinline__ void meet(LaneMask mask, u32) { __syncwarp(mask ? mask : __activemask()); }

enum class Scope { block, device, system };

// A volatile access is relaxed, at system scope.
template <Scope, class T> T atomic_load(const volatile T* address) {
  return __builtin_bit_cast(T, Bits<T>(*reinterpret_cast<const volatile Bits<T>*>(address)));
}
template <Scope, class T> void atomic_store(T* address, T value) {
  *reinterpret_cast<volatile Bits<T>*>(address) = __builtin_bit_cast(Bits<T>, value);
}
template <Scope scope, class W> W compare_swap(W* at, W expected, W desired) {
  if constexpr (sizeof(W) >= 4) {
    return scope == Scope::system ? atomicCAS_system(at, expected, desired) : atomicCAS(at, expected, desired);
  } else {
    u32* word = reinterpret_cast<u32*>(size_t(at) & ~size_t(3));
    u32 shift = size_t(at) % 4 * 8;
    u32 seen = atomic_load<scope>(word);
    while (W(seen >> shift) == expected) {
      u32 found = compare_swap<scope>(word, seen, seen ^ u32(expected ^ desired) << shift);
      if (found == seen) break;
      seen = found;
    }
    return seen >> shift;
  }
}

}  // namespace __corral
