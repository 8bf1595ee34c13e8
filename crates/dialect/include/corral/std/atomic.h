// <atomic> and <cuda/atomic>. Every scope is the device, except `thread_scope_system`.
#pragma once
#include <corral/std/library.h>

namespace std {
#if __cplusplus >= 202002L
enum class memory_order { relaxed, consume, acquire, release, acq_rel, seq_cst };
#define __CORRAL_MEMORY_ORDER(name) constexpr memory_order memory_order_##name = memory_order::name;
__CORRAL_MEMORY_ORDER(relaxed) __CORRAL_MEMORY_ORDER(consume) __CORRAL_MEMORY_ORDER(acquire)
__CORRAL_MEMORY_ORDER(release) __CORRAL_MEMORY_ORDER(acq_rel) __CORRAL_MEMORY_ORDER(seq_cst)
#else
enum memory_order {
  memory_order_relaxed, memory_order_consume, memory_order_acquire, memory_order_release, memory_order_acq_rel,
  memory_order_seq_cst
};
#endif
inline void atomic_thread_fence(memory_order order) {
  if (order != memory_order_relaxed) __threadfence_system();
}
}  // namespace std

namespace cuda {

using ::std::memory_order, ::std::memory_order_relaxed, ::std::memory_order_consume, ::std::memory_order_acquire,
    ::std::memory_order_release, ::std::memory_order_acq_rel, ::std::memory_order_seq_cst;
enum thread_scope { thread_scope_system, thread_scope_device, thread_scope_block, thread_scope_thread };

inline void atomic_thread_fence(memory_order order, thread_scope scope) {
  if (order != memory_order_relaxed) scope == thread_scope_system ? __threadfence_system() : __threadfence();
}
using ::std::atomic_thread_fence;

// `Storage` is T itself, or a reference to one.
template <class T, thread_scope requested_scope, class Storage> class __Atomic {
  static constexpr auto scope = requested_scope == thread_scope_system ? __corral::Scope::system : __corral::Scope::device;
  Storage value;

  T* get_address() const { return const_cast<T*>(&value); }
  template <class Access> static T run_ordered(memory_order order, Access access) {
    auto fence = [] { requested_scope == thread_scope_system ? __threadfence_system() : __threadfence(); };
    if (order >= memory_order_release) fence();
    T result = access();
    if (order != memory_order_relaxed && order != memory_order_release) fence();
    return result;
  }

 public:
  __Atomic() = default;
  constexpr __Atomic(Storage value) : value(value) {}

  T load(memory_order order = memory_order_seq_cst) const { return run_ordered(order, [&] { return __corral::atomic_load<scope>(get_address()); }); }
  operator T() const { return load(); }
  void store(T x, memory_order order = memory_order_seq_cst) const {
    run_ordered(order, [&] { return __corral::atomic_store<scope>(get_address(), x), x; });
  }
  T operator=(T x) const { return store(x), x; }
  bool compare_exchange_strong(T& expected, T x, memory_order order = memory_order_seq_cst,
                               memory_order failure_order = memory_order_relaxed) const {
    // One access serves both outcomes, so it has the stronger of the two orders.
    if (failure_order != memory_order_relaxed && order < memory_order_acq_rel) {
      order = order == memory_order_release ? memory_order_acq_rel : memory_order_acquire;
    }
    auto expected_bits = __builtin_bit_cast(__corral::Bits<T>, expected);
    expected = run_ordered(order, [&] { return __corral::atomic_cas<scope>(get_address(), expected, x); });
    return __builtin_bit_cast(__corral::Bits<T>, expected) == expected_bits;
  }
  template <class... Orders> bool compare_exchange_weak(T& expected, T x, Orders... orders) const {
    return compare_exchange_strong(expected, x, orders...);
  }

#define __CORRAL_FETCH(name, stores, formula)                                                    \
  T name(T x, memory_order order = memory_order_seq_cst) const {                                 \
    return run_ordered(order, [&] { return __corral::atomic<scope, stores>(get_address(), [&](T old) { return formula; }); }); \
  }
  __CORRAL_FETCH(exchange, true, x)
  __CORRAL_FETCH(fetch_add, false, old + x) __CORRAL_FETCH(fetch_sub, false, old - x)
  __CORRAL_FETCH(fetch_and, false, old & x) __CORRAL_FETCH(fetch_or, false, old | x) __CORRAL_FETCH(fetch_xor, false, old ^ x)
  __CORRAL_FETCH(fetch_min, false, x < old ? x : old) __CORRAL_FETCH(fetch_max, false, old < x ? x : old)
  T operator+=(T x) const { return fetch_add(x) + x; }
  T operator-=(T x) const { return fetch_sub(x) - x; }
  T operator&=(T x) const { return fetch_and(x) & x; }
  T operator|=(T x) const { return fetch_or(x) | x; }
  T operator^=(T x) const { return fetch_xor(x) ^ x; }
  T operator++() const { return *this += 1; }
  T operator--() const { return *this -= 1; }
  T operator++(int) const { return fetch_add(1); }
  T operator--(int) const { return fetch_sub(1); }
};

template <class T, thread_scope requested_scope = thread_scope_system> using atomic = __Atomic<T, requested_scope, T>;
template <class T, thread_scope requested_scope = thread_scope_system> using atomic_ref = __Atomic<T, requested_scope, T&>;

}  // namespace cuda

namespace std {
template <class T> using atomic = cuda::atomic<T>;
template <class T> using atomic_ref = cuda::atomic_ref<T>;
}  // namespace std
