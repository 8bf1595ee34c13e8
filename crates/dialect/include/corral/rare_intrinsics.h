// The rarely used intrinsics for bits, votes, barriers and debugging.
#pragma once

// NVRTC has the byte swaps built in from release 12.8 on.
__CORRAL_WEAK unsigned short __nv_bswap16(unsigned short x) { return x << 8 | x >> 8; }
__CORRAL_WEAK unsigned __nv_bswap32(unsigned x) { return __byte_perm(x, 0, 0x0123); }
__CORRAL_WEAK __corral::u64 __nv_bswap64(__corral::u64 x) {
  return __corral::u64(__nv_bswap32(x)) << 32 | __nv_bswap32(x >> 32);
}

// NVRTC has the rest built in.
#if !__CORRAL_NVIDIA

// The index of the `offset`th set bit of `mask`, counting from bit `base`: upwards if `offset` is
// positive, and downwards if it is negative. An offset of 0 tests bit `base`. All ones if there is none.
__CORRAL_WEAK unsigned __fns(unsigned mask, unsigned base, int offset) {
  if (offset == 0) return base < 32 && mask >> base & 1 ? base : ~0u;
  int step = offset > 0 ? 1 : -1;
  for (unsigned index = base; index < 32; index += step) {
    if (mask >> index & 1 && (offset -= step) == 0) return index;
  }
  return ~0u;
}

__CORRAL_WEAK int __uni_sync(__corral::Lanes lanes, int vote, __CORRAL_LINE) {
  return __all_sync(lanes, vote, line) | !__any_sync(lanes, vote, line);
}

// The whole block takes part, so one barrier serves for every `id`.
#define __barrier_sync(id) ((void)(id), __syncthreads())
__CORRAL_WEAK int syncthreads_count(bool vote) { return __syncthreads_count(vote); }
__CORRAL_WEAK bool syncthreads_and(bool vote) { return __syncthreads_and(vote); }
__CORRAL_WEAK bool syncthreads_or(bool vote) { return __syncthreads_or(vote); }

// With no debugger attached, a breakpoint aborts the kernel.
#define __brkpt(...) __trap()
// It increments a counter that only NVIDIA's profiler reads.
#define __prof_trigger(counter) ((void)0)

#endif
