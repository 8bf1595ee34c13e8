// Barriers, lane exchanges, fences and atomics. They all run as sequentially consistent, and the
// checks are told their scopes.
#pragma once

// Clang instruments atomics even where told not to, unless it is told twice.
#if __CORRAL_CHECKS && defined(__clang__)
#define __CORRAL_ATOMIC __attribute__((disable_sanitizer_instrumentation, noinline))
#else
#define __CORRAL_ATOMIC __CORRAL_UNCHECKED
#endif

namespace __corral {

// The threads that arrived are in the high half of the result, and those that voted in the low.
__CORRAL_UNCHECKED inline u64 barrier(bool vote, const char* file, u32 line) {
  __CORRAL_LOCATE(__CORRAL_CALLER);
  return __corral_runtime.barrier(vote, {file, line});
}

__CORRAL_UNCHECKED inline u64 exchange(WaveOp op, u64 mask, u64 value, u32 lane, u32 line) {
  __CORRAL_LOCATE(__CORRAL_CALLER);
  return __corral_runtime.wave(op, mask, value, lane, line);
}

__CORRAL_UNCHECKED inline u32 thread_rank() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}
inline u32 lane() { return thread_rank() % __CORRAL_WAVE; }

template <class W> W read_lane(LaneMask mask, W word, u32 source, u32 line) {
  return exchange(WaveOp::shuffle, mask, word, source, line);
}
inline LaneMask vote_of(LaneMask mask, bool vote, u32 line) { return exchange(WaveOp::ballot, mask, vote, 0, line); }
inline void meet(LaneMask mask, u32 line) { vote_of(mask, true, line); }

enum class Scope { block, device, system };

template <class W> __CORRAL_UNCHECKED W load_word(const volatile W* at) { return *at; }
template <class W> __CORRAL_ATOMIC void store_word(W* address, W value) { __atomic_store_n(address, value, __ATOMIC_SEQ_CST); }

// Returns what was there, which is `expected` if the swap was made.
template <Scope, class W> __CORRAL_ATOMIC W compare_swap(W* at, W expected, W desired) {
  return __sync_val_compare_and_swap(at, expected, desired);
}

__CORRAL_WEAK __CORRAL_ATOMIC void fence(Event which = Event::fence) {
  __sync_synchronize();
  event(which);
}

inline void begin_atomic(const volatile void* address, size_t bytes, Use how, Scope scope = Scope::device,
                         u32 qualifiers = 0) {
  if (size_t(address) % bytes) stop(Stop::misaligned, nullptr, 0, "an atomic", size_t(address));
  if (__CORRAL_CHECKS) access(address, bytes, how, qualifiers | (scope == Scope::block ? is_for_block : 0));
  else event(Event::poll);
}

template <Scope scope, class T> T atomic_load(const volatile T* address) {
  begin_atomic(address, sizeof(T), Use::atomic_read, scope);
  return __builtin_bit_cast(T, load_word(reinterpret_cast<const volatile Bits<T>*>(address)));
}
template <Scope scope, class T> void atomic_store(T* address, T value) {
  begin_atomic(address, sizeof(T), Use::atomic_write, scope);
  store_word(reinterpret_cast<Bits<T>*>(address), __builtin_bit_cast(Bits<T>, value));
}

}  // namespace __corral

inline void __syncthreads(__CORRAL_SITE) { __corral::barrier(false, file, line); }
__CORRAL_WEAK int __syncthreads_count(int vote, __CORRAL_SITE) { return __corral::barrier(vote, file, line); }
__CORRAL_WEAK int __syncthreads_or(int vote, __CORRAL_SITE) { return __syncthreads_count(vote, file, line) > 0; }
__CORRAL_WEAK int __syncthreads_and(int vote, __CORRAL_SITE) { return !__syncthreads_or(!vote, file, line); }

__CORRAL_WEAK void __threadfence() { __corral::fence(); }
__CORRAL_WEAK void __threadfence_block() { __corral::fence(__corral::Event::block_fence); }
__CORRAL_WEAK void __threadfence_system() { __corral::fence(); }

__CORRAL_WEAK void __nanosleep(unsigned) { __corral::event(__corral::Event::sleep); }

// Advances at each reading, so that a seeded run repeats and a timed wait ends.
__CORRAL_WEAK __CORRAL_UNCHECKED long long clock64() {
  static __thread long long now;
  return __corral::event(__corral::Event::poll), now += 1000;
}
extern "C" inline clock_t __corral_clock() noexcept { return clock64(); }
