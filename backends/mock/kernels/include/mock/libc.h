// The parts of the C library that kernels have. layer.h renames `memcpy` and the like to these.
#pragma once

namespace __corral {
__CORRAL_UNCHECKED inline void* move(void* to, const void* from, size_t bytes) {
  return __builtin_memmove(to, from, bytes);
}
__CORRAL_UNCHECKED inline void* fill(void* to, int byte, size_t bytes) {
  return __builtin_memset(to, byte, bytes);
}

inline void* checked_move(void* to, const void* from, size_t bytes, Use read, const void* caller = nullptr) {
  if (__CORRAL_CHECKS) access(from, bytes, read, 0, caller), access(to, bytes, Use::write, 0, caller);
  return move(to, from, bytes);
}
}  // namespace __corral

extern "C" {

inline void* __corral_memmove(void* to, const void* from, size_t bytes) noexcept {
  return __corral::checked_move(to, from, bytes, __corral::Use::read);
}
inline void* __corral_memcpy(void* to, const void* from, size_t bytes) noexcept {
  return __corral_memmove(to, from, bytes);
}
inline void* __corral_memset(void* to, int byte, size_t bytes) noexcept {
  if (__CORRAL_CHECKS) __corral::access(to, bytes, __corral::Use::write);
  return __corral::fill(to, byte, bytes);
}

__CORRAL_UNCHECKED inline int __corral_printf(const char* format, ...) {
  char text[4096];
  __builtin_va_list args;
  __builtin_va_start(args, format);
  __corral::event(__corral::Event::formatting);
  int length = __builtin_vsnprintf(text, sizeof text, format, args);
  __builtin_va_end(args);
  __corral_runtime.print(text, length < 0 ? 0 : length < int(sizeof text) ? length : sizeof text - 1);
  return length;
}

__attribute__((noreturn)) inline void __corral_abort() noexcept {
  __corral::stop(__corral::Stop::trap, nullptr, 0);
}
__attribute__((noreturn)) inline void __corral___assert_fail(const char* condition, const char* file,
                                                             unsigned line, const char*) noexcept {
  __corral::stop(__corral::Stop::assertion, file, line, condition);
}

}  // extern "C"

#if __CORRAL_CHECKS && defined(__clang__)
// Clang copies and clears structs through these.
__CORRAL_HANDLER void* __tsan_memmove(void* to, const void* from, size_t bytes) {
  return __corral::checked_move(to, from, bytes, __corral::Use::read_struct, __CORRAL_CALLER);
}
__CORRAL_HANDLER void* __tsan_memcpy(void* to, const void* from, size_t bytes) {
  return __corral::checked_move(to, from, bytes, __corral::Use::read_struct, __CORRAL_CALLER);
}
__CORRAL_HANDLER void* __tsan_memset(void* to, int byte, size_t bytes) {
  __corral::access(to, bytes, __corral::Use::write, 0, __CORRAL_CALLER);
  return __corral::fill(to, byte, bytes);
}
#endif

[[noreturn]] inline void __trap(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  __corral::stop(__corral::Stop::trap, file, line);
}

#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) \
  ((__VA_ARGS__) ? (void)0 : __corral___assert_fail(#__VA_ARGS__, __FILE__, __LINE__, ""))
#endif
