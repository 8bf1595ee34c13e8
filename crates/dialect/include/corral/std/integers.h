// <stdint.h> and <limits.h>, with the types that they have on 64-bit Linux.
#pragma once

// A GPU's compiler gives `long` its host's size, which on Windows is 32 bits. The second macro is
// the translator's: see src/target.rs.
#if defined(_WIN64) || defined(__CORRAL_LLP64)
#define __CORRAL_INT64 long long
#define LONG_MAX 2147483647l
#define ULONG_MAX 4294967295ul
#define INT64_C(value) value##ll
#define UINT64_C(value) value##ull
#define PRId64 "lld"
#define PRIu64 "llu"
#define PRIx64 "llx"
#else
#define __CORRAL_INT64 long
#define LONG_MAX 9223372036854775807l
#define ULONG_MAX 18446744073709551615ul
#define INT64_C(value) value##l
#define UINT64_C(value) value##ul
#define PRId64 "ld"
#define PRIu64 "lu"
#define PRIx64 "lx"
#endif

#define __CORRAL_INTEGERS(bits, T, Fast)                                                         \
  typedef signed T int##bits##_t, int_least##bits##_t;                                           \
  typedef unsigned T uint##bits##_t, uint_least##bits##_t;                                       \
  typedef signed Fast int_fast##bits##_t;                                                        \
  typedef unsigned Fast uint_fast##bits##_t;                                                     \
  namespace std {                                                                                \
  using ::int##bits##_t, ::int_least##bits##_t, ::int_fast##bits##_t;                            \
  using ::uint##bits##_t, ::uint_least##bits##_t, ::uint_fast##bits##_t;                         \
  }
__CORRAL_INTEGERS(8, char, char)
__CORRAL_INTEGERS(16, short, __CORRAL_INT64)
__CORRAL_INTEGERS(32, int, __CORRAL_INT64)
__CORRAL_INTEGERS(64, __CORRAL_INT64, __CORRAL_INT64)
typedef __CORRAL_INT64 intptr_t, intmax_t;
typedef unsigned __CORRAL_INT64 uintptr_t, uintmax_t;
static_assert(sizeof(int64_t) == 8, "Corral does not know this compiler's 64-bit type");

namespace std {
using ::intptr_t, ::intmax_t, ::uintptr_t, ::uintmax_t, ::size_t, ::ptrdiff_t;
}
namespace cuda::std { using namespace ::std; }

#define CHAR_BIT 8
#define SCHAR_MAX 127
#define SCHAR_MIN (-SCHAR_MAX - 1)
#define CHAR_MAX 127
#define CHAR_MIN (-CHAR_MAX - 1)
#define INT8_MAX 127
#define INT8_MIN (-INT8_MAX - 1)
#define UCHAR_MAX 255
#define UINT8_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-SHRT_MAX - 1)
#define INT16_MAX 32767
#define INT16_MIN (-INT16_MAX - 1)
#define USHRT_MAX 65535
#define UINT16_MAX 65535
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define INT32_MAX 2147483647
#define INT32_MIN (-INT32_MAX - 1)
#define UINT_MAX 4294967295u
#define UINT32_MAX 4294967295u
#define LONG_MIN (-LONG_MAX - 1)
#define INT64_MAX 9223372036854775807l
#define INT64_MIN (-INT64_MAX - 1)
#define INTPTR_MAX 9223372036854775807l
#define INTPTR_MIN (-INTPTR_MAX - 1)
#define INTMAX_MAX 9223372036854775807l
#define INTMAX_MIN (-INTMAX_MAX - 1)
#define PTRDIFF_MAX 9223372036854775807l
#define PTRDIFF_MIN (-PTRDIFF_MAX - 1)
#define UINT64_MAX 18446744073709551615ul
#define UINTPTR_MAX 18446744073709551615ul
#define UINTMAX_MAX 18446744073709551615ul
#define SIZE_MAX 18446744073709551615ul
#define LLONG_MAX 9223372036854775807ll
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX 18446744073709551615ull

#define INT8_C(value) value
#define INT16_C(value) value
#define INT32_C(value) value
#define UINT8_C(value) value
#define UINT16_C(value) value
#define UINT32_C(value) value##u

#define PRId32 "d"
#define PRIu32 "u"
#define PRIx32 "x"
