// Atomics on 16-bit floats and their pairs.
#pragma once
#include <corral/ptx/float.h>
#include <corral/ptx/memory.h>

namespace __corral::ptx {

template <class T, class Operation> __CORRAL_PTX_INLINE T apply_to_halves(T a, T b, Operation operation) {
  if constexpr (sizeof(T) == 2) return operation(a, b);
  else return {{operation(a[0], b[0]), operation(a[1], b[1])}};
}

#define __CORRAL_ATOMIC16(operation, ...)                                                          \
  template <Scope scope, class T> __CORRAL_PTX_INLINE T atomic16_##operation(T* address, T value) { \
    auto combine = [](auto a, auto b) { return __VA_ARGS__(a, b); };                               \
    return atomic<scope>(address, [=](T old) { return apply_to_halves(old, value, combine); });    \
  }
__CORRAL_ATOMIC16(add, float_add)
__CORRAL_ATOMIC16(min, select_extremum<false, false, false>)
__CORRAL_ATOMIC16(max, select_extremum<true, false, false>)

}  // namespace __corral::ptx
