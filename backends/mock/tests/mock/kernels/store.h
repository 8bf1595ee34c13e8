__device__ void store(int* to) { *to = 1; }
