// Asynchronous copies to shared memory. Only NVIDIA's GPUs from sm_80 on make them in the background.
#pragma once

#if __CORRAL_NVIDIA && __CUDA_ARCH__ >= 800

__forceinline__ void __pipeline_memcpy_async(void* to, const void* from, size_t bytes, size_t zeros = 0) {
  unsigned shared = __cvta_generic_to_shared(to), read = bytes - zeros;
  if (bytes == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(from), "r"(read) : "memory");
  if (bytes == 8) asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(shared), "l"(from), "r"(read) : "memory");
  if (bytes == 4) asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared), "l"(from), "r"(read) : "memory");
}
__forceinline__ void __pipeline_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waiting for more groups than asked is always right.
__forceinline__ void __pipeline_wait_prior(size_t pending) {
  if (pending >= 2) asm volatile("cp.async.wait_group 2;" ::: "memory");
  else if (pending == 1) asm volatile("cp.async.wait_group 1;" ::: "memory");
  else asm volatile("cp.async.wait_group 0;" ::: "memory");
}

#else
#include <corral/async_copy.h>

__CORRAL_WEAK __forceinline__ void __pipeline_memcpy_async(void* to, const void* from, size_t bytes, size_t zeros = 0) {
  __corral::copy_async(to, from, bytes, bytes - zeros);
}
inline void __pipeline_commit() { __corral::commit_copies(); }
inline void __pipeline_wait_prior(size_t pending) { __corral::wait_for_copies(pending); }

#endif
