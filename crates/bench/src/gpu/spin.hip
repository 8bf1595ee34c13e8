// Runs for a number of clock cycles. PyTorch compiles it too, so it includes nothing.
extern "C" __global__ void spin(int cycles) {
  // With HIP's own header the counter has 20 bits on RDNA 3, so this sums short differences.
  for (long long last = clock64(); cycles > 0;) {
    long long now = clock64();
    cycles -= (now - last) & 0xfffff;
    last = now;
  }
}
