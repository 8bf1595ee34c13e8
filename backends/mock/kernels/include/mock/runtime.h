// The interface to the engine. src/run/abi.rs is its other half.
#pragma once

// Marks the mock's own code, whose accesses the checks must not see.
#if __CORRAL_CHECKS
#define __CORRAL_UNCHECKED __attribute__((no_sanitize("thread", "undefined"), noinline))
#else
#define __CORRAL_UNCHECKED
#endif

// Marks a function that a sanitizer's instrumentation calls.
#define __CORRAL_HANDLER extern "C" __attribute__((used)) __CORRAL_UNCHECKED

#ifndef __CORRAL_HANDLERS_ONLY
// A block runs on one host thread, and the engine sets threadIdx whenever it switches GPU threads.
// Nothing here takes their addresses, so GCC keeps them in registers across a kernel's stores.
#ifdef __clang__
__attribute__((used))  // Or it may split the variable.
#endif
static __thread uint3 threadIdx;
static __thread uint3 blockIdx;
static __thread dim3 blockDim(0, 0, 0), gridDim(0, 0, 0);
constexpr int warpSize = __corral::warp_size;
#endif

namespace __corral {

enum class Use : u32 { read, read_struct, write, atomic_read, atomic_write, atomic_update };
// Bits that qualify a `Use`.
enum Qualifier : u32 { is_volatile = 1, is_for_block = 2, compares = 4 };
enum class WaveOp : u32 { shuffle, ballot, match };
enum class Event : u32 { poll, fence, reached_end, formatting, sleep, block_fence };
enum class Stop : u32 { assertion, trap, unreachable, division_by_zero, index, misaligned };
enum class Space : u32 { global, local, static_shared, dynamic_shared };

struct Site {
  const char* file;
  u32 line;
};

struct Place {
  uint3 block_index;
  dim3 block_size, grid_size;
};

// The threads along x that one call of a kernel's entry point runs.
struct Row {
  u32 current, end;
};

struct Runtime {
  void* (*begin_block)(const Place*);
  // The engine fills in the rest.
  void* access_of_version_1;
  u64 (*barrier)(bool vote, Site) noexcept;
  u64 (*wave)(WaveOp, u64 mask, u64 value, u32 lane, u32 line) noexcept;
  void (*event)(Event) noexcept;
  void (*stop)(Stop, const char* text, size_t value, Site) noexcept;
  void (*print)(const char*, size_t) noexcept;
  void* (*dynamic_shared)() noexcept;
  // A `caller` is a return address in the kernel, from which the engine finds the line.
  void (*access)(const volatile void*, size_t, Use, u32 qualifiers, const void* caller) noexcept;
  void (*locate)(const void* caller) noexcept;
  Space (*find_space)(const void*) noexcept;
};

}  // namespace __corral

#ifdef __CORRAL_HANDLERS_ONLY
extern __corral::Runtime __corral_runtime;
#else
// The engine finds the rest of a host thread's storage from this variable.
__thread uint3 __corral_anchor;

__CORRAL_UNCHECKED static void* __corral_begin_block(const __corral::Place* place) {
  // Read and written here, threadIdx can be neither dropped nor taken for a constant.
  __corral_anchor = threadIdx, threadIdx = {};
  blockIdx = place->block_index, blockDim = place->block_size, gridDim = place->grid_size;
  return &__corral_anchor;
}

__attribute__((used, externally_visible, visibility("default")))
__corral::Runtime __corral_runtime = {__corral_begin_block};
#endif

namespace __corral {

#define __CORRAL_CALLER __builtin_return_address(0)

__CORRAL_UNCHECKED inline void access(const volatile void* address, size_t bytes, Use how, u32 qualifiers = 0,
                                      const void* caller = nullptr) {
  __corral_runtime.access(address, bytes, how, qualifiers, caller ? caller : __CORRAL_CALLER);
}

// Tells the engine where the next barrier, wave operation or stop comes from.
#if __CORRAL_CHECKS
#define __CORRAL_LOCATE(caller) __corral_runtime.locate(caller)
#else
#define __CORRAL_LOCATE(caller) ((void)0)
#endif

__CORRAL_UNCHECKED inline void event(Event event) { __corral_runtime.event(event); }

__CORRAL_UNCHECKED inline Space find_space(const void* address) { return __corral_runtime.find_space(address); }

[[noreturn]] __CORRAL_UNCHECKED inline void stop(Stop why, const char* file, u32 line, const char* text = nullptr,
                                                 size_t value = 0, const void* caller = nullptr) {
  __CORRAL_LOCATE(caller ? caller : __CORRAL_CALLER);
  for (;;) __corral_runtime.stop(why, text, value, {file, line});
}

// Never defined, so that a kernel that calls another fails to link.
void call_kernel() noexcept;

// src/compile/kernels.rs finds which of these variables a kernel refers to. Equal ones would be merged.
template <u32 number> static const u32 marked = number;
template <u32 number> __CORRAL_UNCHECKED char mark() { return *static_cast<const volatile u32*>(&marked<number>); }
template <u32 number> [[noreturn]] void refuse() { mark<number>(), stop(Stop::trap, nullptr, 0); }

// What every `extern __shared__` array is bound to.
struct DynamicShared {
  __CORRAL_UNCHECKED static void* address() { return __corral_runtime.dynamic_shared(); }
  template <class T> operator T&() const { return *static_cast<T*>(address()); }
};

}  // namespace __corral
