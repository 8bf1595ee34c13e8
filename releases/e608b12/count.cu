extern "C" __global__ void count(int* x) { __syncthreads(); __threadfence(); atomicAdd(x, 1); x[1 + threadIdx.x] = threadIdx.x; }
