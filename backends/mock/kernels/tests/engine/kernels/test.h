#define TEST(name) extern "C" __global__ void name(void* scratch)
#define NEAR(a, b) assert(fabs(double(a) - double(b)) <= 1e-6 * fabs(double(b)))
