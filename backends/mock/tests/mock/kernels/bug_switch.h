// Each kernel has its bug when `bug` is 1, and is correct when it is 0. Each buffer has 1024
// elements: `x` counts up from zero, `y` is zeroed, and `z` is uninitialized.
#pragma once

#define KERNEL(name) extern "C" __global__ void name(int* x, int* y, int* z, int bug)
#define T int(threadIdx.x)
#define B int(blockIdx.x)
#define I int(blockIdx.x * blockDim.x + threadIdx.x)
#define BLOCKS int(gridDim.x)
#define VOLATILE(lvalue) (*(volatile int*)&(lvalue))
