// <cuda.h>, which nvcc does not include implicitly.
#pragma once
#include <corral/cuda.h>

#define CUDA_VERSION 13000
