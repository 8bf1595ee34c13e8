__device__ int factor = 3;
extern "C" __global__ void scale(const int* x, int* y) { y[threadIdx.x] = __ldcv(x + threadIdx.x) * factor; }
extern "C" __global__ void stop() { asm("trap;"); }
