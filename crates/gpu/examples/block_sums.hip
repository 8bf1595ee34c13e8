// Each block of 256 threads sums 256 numbers. Two bugs are planted here for docs/tutorial.md.
extern "C" __global__ void block_sums(const float* x, float* sums) {
    __shared__ float partial[8];
    float sum = x[blockIdx.x * 256 + threadIdx.x];
    for (int step = warpSize / 2; step > 0; step /= 2) sum += __shfl_down(sum, step);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
    if (threadIdx.x == 0) {
        for (int warp = 1; warp < 8; warp++) sum += partial[warp];
        sums[blockIdx.x] = sum;
    }
}
