// The carry flag, and registers that are shared between functions: one value per thread and key.
#pragma once
#include <corral/ptx/base.h>

namespace __corral::ptx {

constexpr u32 max_block_threads = 1024;

#if __CORRAL_AMD

// An AMD GPU has no thread-local variables, so the values are in LDS. After inlining, the compiler
// forwards each store to its loads, and then removes an array that is never loaded. That needs the
// internal linkage of an unnamed namespace.
namespace {
template <u32 key, class Register> struct State {
  static __CORRAL_PTX_INLINE Register& get_value() {
    __shared__ Register values[max_block_threads];
    return values[thread_rank()];
  }
  static __CORRAL_PTX_INLINE Register load() { return get_value(); }
  static __CORRAL_PTX_INLINE void store(Register value) { get_value() = value; }
};
}  // namespace

#else

// A block's fibers share a host thread. The alignment is below that of `__shared__` variables.
template <u32 key, class Register> struct State {
  alignas(16) static inline __thread Register values[max_block_threads];
  __CORRAL_UNCHECKED static Register load() { return values[thread_rank()]; }
  __CORRAL_UNCHECKED static void store(Register value) { values[thread_rank()] = value; }
};

#endif

}  // namespace __corral::ptx
