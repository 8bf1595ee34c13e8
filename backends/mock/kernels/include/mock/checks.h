// Receives the calls that the compiler's sanitizers insert, in place of their own libraries.
#pragma once

namespace __corral {

// How UBSan describes a check: every record starts with a place, and most go on with types.
struct CheckedType {
  u16 kind, info;
  char name[1];
};
struct Check {
  const char* file;
  u32 line, column;
  const CheckedType *type, *index_type;
};

}  // namespace __corral

#define __CORRAL_STOP(why, text, value)                             \
  auto* check = static_cast<const __corral::Check*>(data);        \
  __corral::stop(__corral::Stop::why, check->file, check->line, text, value, __CORRAL_CALLER)

__CORRAL_HANDLER void __ubsan_handle_divrem_overflow_abort(void* data, void*, void*) {
  __CORRAL_STOP(division_by_zero, nullptr, 0);
}

#if __CORRAL_CHECKS

__CORRAL_HANDLER void __ubsan_handle_out_of_bounds_abort(void* data, void* index) {
  // The low bit of `info` says that the index is signed, and the rest is the log of its width.
  unsigned info = static_cast<const __corral::Check*>(data)->index_type->info;
  unsigned unused = info & 1 ? 64 - (1 << (info >> 1)) : 0;
  __CORRAL_STOP(index, check->type->name, ptrdiff_t(size_t(index) << unused) >> unused);
}
__CORRAL_HANDLER void __ubsan_handle_type_mismatch_v1_abort(void* data, void* address) {
  __CORRAL_STOP(misaligned, check->type->name, size_t(address));
}
__CORRAL_HANDLER void __ubsan_handle_builtin_unreachable(void* data) { __CORRAL_STOP(unreachable, nullptr, 0); }
__CORRAL_HANDLER void __ubsan_handle_missing_return(void* data) { __CORRAL_STOP(unreachable, nullptr, 0); }

#define __CORRAL_ACCESS(name, bytes, how, qualifiers, ...)                                     \
  __CORRAL_HANDLER void __tsan_##name(void* address, ##__VA_ARGS__) {                          \
    __corral_runtime.access(address, bytes, __corral::Use::how, qualifiers, __CORRAL_CALLER);  \
  }
#define __CORRAL_ACCESSES(prefix, bytes)                                                       \
  __CORRAL_ACCESS(prefix##read##bytes, bytes, read, 0)                                         \
  __CORRAL_ACCESS(prefix##write##bytes, bytes, write, 0)                                       \
  __CORRAL_ACCESS(prefix##volatile_read##bytes, bytes, read, __corral::is_volatile)            \
  __CORRAL_ACCESS(prefix##volatile_write##bytes, bytes, write, __corral::is_volatile)

__CORRAL_ACCESSES(, 1)
__CORRAL_ACCESSES(, 2)
__CORRAL_ACCESSES(, 4)
__CORRAL_ACCESSES(, 8)
__CORRAL_ACCESSES(, 16)
__CORRAL_ACCESS(read_range, bytes, read_struct, 0, long bytes)
__CORRAL_ACCESS(write_range, bytes, write, 0, long bytes)
__CORRAL_ACCESS(vptr_update, sizeof(void*), write, 0, void*)

#ifdef __clang__
__CORRAL_HANDLER void __tsan_init() {}
__CORRAL_ACCESSES(unaligned_, 2)
__CORRAL_ACCESSES(unaligned_, 4)
__CORRAL_ACCESSES(unaligned_, 8)
__CORRAL_ACCESSES(unaligned_, 16)
__CORRAL_ACCESS(vptr_read, sizeof(void*), read, 0)
#endif

#endif
