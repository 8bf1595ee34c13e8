// Addresses in state spaces. A shared address has 32 bits, and any other is the generic pointer.
#pragma once

#if !__CORRAL_NVIDIA
#include <corral/ptx/base.h>

namespace __corral::ptx {

__CORRAL_PTX_INLINE void* generic_to_pointer(u64 address) { return reinterpret_cast<void*>(address); }

#if __CORRAL_AMD

// The casts tell the compiler the address space, so that it emits global and LDS instructions.
__CORRAL_PTX_INLINE void* global_to_pointer(u64 address) { return (void*)(__attribute__((address_space(1))) void*)address; }
__CORRAL_PTX_INLINE void* shared_to_pointer(u64 address) {
  return (void*)(__attribute__((address_space(3))) void*)size_t(u32(address));
}
__CORRAL_PTX_INLINE u32 pointer_to_shared(const void* pointer) {
  return u32(size_t((__attribute__((address_space(3))) const void*)pointer));
}

__CORRAL_PTX_INLINE bool is_shared(const void* pointer) { return __builtin_amdgcn_is_shared(pointer); }
__CORRAL_PTX_INLINE bool is_local(const void* pointer) { return __builtin_amdgcn_is_private(pointer); }

#else

// Static shared memory is thread-local storage around the anchor, and dynamic shared memory is a
// separate allocation. Each maps to the middle of its own window of shared addresses, so that an
// address out of bounds stays out of bounds. The mapping keeps a pointer's alignment.
constexpr u64 shared_window = 1 << 23, shared_alignment = 1 << 12;

__CORRAL_UNCHECKED inline u64 get_window_start(bool is_dynamic) {
  u64 middle = reinterpret_cast<u64>(is_dynamic ? DynamicShared::address() : &__corral_anchor);
  return (middle & -shared_alignment) - shared_window / 2;
}

inline void* global_to_pointer(u64 address) { return generic_to_pointer(address); }
// A generic pointer is accepted too, as on the GPUs, which ignore its high bits.
inline void* shared_to_pointer(u64 address) {
  if (address >> 32) return generic_to_pointer(address);
  bool is_dynamic = address >= shared_window;
  return generic_to_pointer(get_window_start(is_dynamic) + address - is_dynamic * shared_window);
}
inline u32 pointer_to_shared(const void* pointer) {
  u64 address = reinterpret_cast<u64>(pointer);
  bool is_dynamic = find_space(pointer) == Space::dynamic_shared;
  u64 offset = address - get_window_start(is_dynamic);
  // A pointer to other memory gets an address whose access faults.
  return offset < shared_window ? is_dynamic * shared_window + offset : 0;
}

inline bool is_shared(const void* pointer) { return find_space(pointer) >= Space::static_shared; }
inline bool is_local(const void* pointer) { return find_space(pointer) == Space::local; }

#endif

__CORRAL_PTX_INLINE bool is_global(const void* pointer) { return !is_shared(pointer) && !is_local(pointer); }

}  // namespace __corral::ptx

#define __CORRAL_CVTA(space)                                                                             \
  __CORRAL_WEAK size_t __cvta_generic_to_##space(const void* pointer) { return reinterpret_cast<size_t>(pointer); } \
  __CORRAL_WEAK void* __cvta_##space##_to_generic(size_t address) { return __ptx::generic_to_pointer(address); }
__CORRAL_CVTA(global)
__CORRAL_CVTA(local)
__CORRAL_CVTA(constant)
__CORRAL_WEAK size_t __cvta_generic_to_shared(const void* pointer) { return __ptx::pointer_to_shared(pointer); }
__CORRAL_WEAK void* __cvta_shared_to_generic(size_t address) { return __ptx::shared_to_pointer(address); }
// CUTLASS declares this function of NVIDIA's compilers for itself.
extern "C" inline unsigned __nvvm_get_smem_pointer(void* pointer) { return __ptx::pointer_to_shared(pointer); }

__CORRAL_WEAK unsigned __isShared(const void* pointer) { return __ptx::is_shared(pointer); }
__CORRAL_WEAK unsigned __isGlobal(const void* pointer) { return __ptx::is_global(pointer); }
__CORRAL_WEAK unsigned __isLocal(const void* pointer) { return __ptx::is_local(pointer); }

#endif
