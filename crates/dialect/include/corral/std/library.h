// What kernels use of <stddef.h>, <stdlib.h>, <stdio.h>, <string.h> and <assert.h>.
#pragma once

typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef unsigned int u_int32_t;
typedef ptrdiff_t ssize_t;
typedef ptrdiff_t off_t;
typedef struct _IO_FILE FILE;

#define RAND_MAX 2147483647
#define CLOCKS_PER_SEC 1000000L
#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#if __CORRAL_NVIDIA
#undef offsetof
#define offsetof(T, member) (size_t(__INTADDR__(&static_cast<T*>(nullptr)->member)))
#else
#define offsetof(T, member) __builtin_offsetof(T, member)
#endif

__CORRAL_WEAK size_t strlen(const char* text) {
  size_t length = 0;
  while (text[length]) ++length;
  return length;
}
__CORRAL_WEAK int strcmp(const char* a, const char* b) {
  while (*a && *a == *b) ++a, ++b;
  return __corral::u8(*a) - __corral::u8(*b);
}
__CORRAL_WEAK int memcmp(const void* a, const void* b, size_t bytes) {
  auto *x = static_cast<const __corral::u8*>(a), *y = static_cast<const __corral::u8*>(b);
  for (size_t offset = 0; offset < bytes; ++offset) {
    if (x[offset] != y[offset]) return x[offset] - y[offset];
  }
  return 0;
}

namespace std {
using nullptr_t = decltype(nullptr);
enum class byte : unsigned char {};
using ::size_t, ::ptrdiff_t, ::abs, ::labs, ::llabs, ::strlen, ::strcmp, ::memcmp;
using ::abort;
using ::printf;
using ::memcpy;
using ::memmove;
using ::memset;
}  // namespace std
namespace cuda::std { using namespace ::std; }
