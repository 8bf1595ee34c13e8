// The sanitizers' handlers. They are compiled once for each process, and linked into every image.
// No handler depends on the wave's width.
#define __CORRAL_HANDLERS_ONLY
#include "../corral/base.h"
#include "../corral/vectors.h"
#include "runtime.h"
#include "checks.h"
