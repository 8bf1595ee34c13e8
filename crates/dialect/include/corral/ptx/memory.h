// Loads, stores, atomics and fences. A vector is accessed as one word, so that the mock checks the
// alignment that PTX requires.
#pragma once
#include <corral/async_copy.h>
#include <corral/ptx/address.h>

namespace __corral::ptx {

using __corral::Scope;

template <Scope scope> __CORRAL_PTX_INLINE void fence_memory() {
  if constexpr (scope == Scope::block) __threadfence_block();
  else if constexpr (scope == Scope::device) __threadfence();
  else __threadfence_system();
}

// `cached_globally` is the cache operator .cg. `scope` applies to `relaxed` only.
enum class Access { weak, is_volatile, cached_globally, relaxed };

template <class T, Access access, Scope scope> __CORRAL_PTX_INLINE T load(const void* address) {
  using Word = typename RegisterFor<T>::type;
  auto* word = static_cast<const Word*>(address);
  if constexpr (access == Access::weak) return from_bits<T>(*word);
  else if constexpr (access == Access::is_volatile) return from_bits<T>(*const_cast<const volatile Word*>(word));
  else if constexpr (access == Access::cached_globally) return from_bits<T>(__ldcg(word));
  else return from_bits<T>(load_coherent<scope>(word));
}

template <class T, Access access, Scope scope> __CORRAL_PTX_INLINE void store(void* address, T value) {
  using Word = typename RegisterFor<T>::type;
  auto* word = static_cast<Word*>(address);
  if constexpr (access == Access::weak) *word = to_bits<Word>(value);
  else if constexpr (access == Access::is_volatile) *const_cast<volatile Word*>(word) = to_bits<Word>(value);
  else if constexpr (access == Access::cached_globally) __stcg(word, to_bits<Word>(value));
  else store_coherent<scope>(word, to_bits<Word>(value));
}

// The qualified calls bind to the dialect's functions, and not to overloads in the kernel's file.
#define __CORRAL_ATOMIC_INSTRUCTION(operation, function)                                          \
  template <Scope scope, class T, class... Values>                                                \
  __CORRAL_PTX_INLINE T atomic_##operation(T* address, Values... values) {                        \
    if constexpr (scope == Scope::block) return ::function##_block(address, values...);           \
    else if constexpr (scope == Scope::device) return ::function(address, values...);             \
    else return ::function##_system(address, values...);                                          \
  }
__CORRAL_ATOMIC_INSTRUCTION(add, atomicAdd)
__CORRAL_ATOMIC_INSTRUCTION(min, atomicMin)
__CORRAL_ATOMIC_INSTRUCTION(max, atomicMax)
__CORRAL_ATOMIC_INSTRUCTION(inc, atomicInc)
__CORRAL_ATOMIC_INSTRUCTION(dec, atomicDec)
__CORRAL_ATOMIC_INSTRUCTION(and, atomicAnd)
__CORRAL_ATOMIC_INSTRUCTION(or, atomicOr)
__CORRAL_ATOMIC_INSTRUCTION(xor, atomicXor)
__CORRAL_ATOMIC_INSTRUCTION(exch, atomicExch)
__CORRAL_ATOMIC_INSTRUCTION(compare_exchange, atomicCAS)

}  // namespace __corral::ptx
