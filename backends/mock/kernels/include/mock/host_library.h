// Puts the host's standard library in place of the dialect's, for a file that needs more of it.
#pragma once
#define __CORRAL_HOST_LIBRARY

// These come before layer.h, whose macros would rename their functions.
#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <limits>
#include <tuple>

#undef assert
#include <corral/prelude.h>

namespace std {
using ::memcpy, ::memmove, ::memset, ::printf, ::abort;
using ::frexp, ::frexpf, ::modf, ::modff, ::remquo, ::remquof;
}  // namespace std
namespace cuda::std { using namespace ::std; }
