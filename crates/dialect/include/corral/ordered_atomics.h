// The `__nv_atomic_*` functions, which take a memory order and a thread scope.
#pragma once

// NVRTC has these built in from release 12.8 on.
#if !(__CORRAL_NVIDIA && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208)
#include <corral/std/atomic.h>

enum {
  __NV_ATOMIC_RELAXED, __NV_ATOMIC_CONSUME, __NV_ATOMIC_ACQUIRE, __NV_ATOMIC_RELEASE, __NV_ATOMIC_ACQ_REL,
  __NV_ATOMIC_SEQ_CST
};
enum {
  __NV_THREAD_SCOPE_THREAD, __NV_THREAD_SCOPE_BLOCK, __NV_THREAD_SCOPE_CLUSTER, __NV_THREAD_SCOPE_DEVICE,
  __NV_THREAD_SCOPE_SYSTEM
};

// Calls `method` of an atomic reference to `*address`. Every scope below the system is the device.
#define __CORRAL_IN_SCOPE(method, ...)                                                           \
  (scope == __NV_THREAD_SCOPE_SYSTEM                                                             \
       ? cuda::atomic_ref<V, cuda::thread_scope_system>(*const_cast<V*>(address)).method(__VA_ARGS__) \
       : cuda::atomic_ref<V, cuda::thread_scope_device>(*const_cast<V*>(address)).method(__VA_ARGS__))
#define __CORRAL_FOR_VALUE template <class T, class V = __corral::Plain<T>>
#define __CORRAL_ORDER_AND_SCOPE int order, int scope = __NV_THREAD_SCOPE_SYSTEM

__CORRAL_FOR_VALUE V __nv_atomic_load_n(const T* address, __CORRAL_ORDER_AND_SCOPE) {
  return __CORRAL_IN_SCOPE(load, std::memory_order(order));
}
__CORRAL_FOR_VALUE void __nv_atomic_store_n(T* address, __corral::As<V> value, __CORRAL_ORDER_AND_SCOPE) {
  __CORRAL_IN_SCOPE(store, value, std::memory_order(order));
}
__CORRAL_FOR_VALUE V __nv_atomic_exchange_n(T* address, __corral::As<V> value, __CORRAL_ORDER_AND_SCOPE) {
  return __CORRAL_IN_SCOPE(exchange, value, std::memory_order(order));
}
__CORRAL_FOR_VALUE bool __nv_atomic_compare_exchange_n(T* address, __corral::As<V>* expected, __corral::As<V> desired,
                                                       bool, int success_order, __CORRAL_ORDER_AND_SCOPE) {
  return __CORRAL_IN_SCOPE(compare_exchange_strong, *expected, desired, std::memory_order(success_order),
                           std::memory_order(order));
}

// The same, with values passed through pointers.
template <class T, class V> void __nv_atomic_load(const T* address, V* result, __CORRAL_ORDER_AND_SCOPE) {
  *result = __nv_atomic_load_n(address, order, scope);
}
template <class T, class V> void __nv_atomic_store(T* address, V* value, __CORRAL_ORDER_AND_SCOPE) {
  __nv_atomic_store_n(address, *value, order, scope);
}
template <class T, class V> void __nv_atomic_exchange(T* address, const V* value, V* result, __CORRAL_ORDER_AND_SCOPE) {
  *result = __nv_atomic_exchange_n(address, *value, order, scope);
}
template <class T, class V> bool __nv_atomic_compare_exchange(T* address, V* expected, const V* desired, bool is_weak,
                                                              int success_order, __CORRAL_ORDER_AND_SCOPE) {
  return __nv_atomic_compare_exchange_n(address, expected, *desired, is_weak, success_order, order, scope);
}

#define __CORRAL_ORDERED_UPDATE(name)                                                            \
  __CORRAL_FOR_VALUE V __nv_atomic_fetch_##name(T* address, __corral::As<V> value, __CORRAL_ORDER_AND_SCOPE) { \
    return __CORRAL_IN_SCOPE(fetch_##name, value, std::memory_order(order));                     \
  }                                                                                              \
  __CORRAL_FOR_VALUE void __nv_atomic_##name(T* address, __corral::As<V> value, __CORRAL_ORDER_AND_SCOPE) { \
    __nv_atomic_fetch_##name(address, value, order, scope);                                      \
  }
__CORRAL_ORDERED_UPDATE(add) __CORRAL_ORDERED_UPDATE(sub) __CORRAL_ORDERED_UPDATE(min) __CORRAL_ORDERED_UPDATE(max)
__CORRAL_ORDERED_UPDATE(and) __CORRAL_ORDERED_UPDATE(or) __CORRAL_ORDERED_UPDATE(xor)

__CORRAL_WEAK void __nv_atomic_thread_fence(__CORRAL_ORDER_AND_SCOPE) {
  cuda::atomic_thread_fence(std::memory_order(order),
                            scope == __NV_THREAD_SCOPE_SYSTEM ? cuda::thread_scope_system : cuda::thread_scope_device);
}

#endif
