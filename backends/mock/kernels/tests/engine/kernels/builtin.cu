// What NVRTC and hipRTC have built in.

TEST(vector_types) {
  static_assert(sizeof(float3) == 12 && alignof(float3) == 4 && alignof(float4) == 16);
  static_assert(alignof(char2) == 2 && alignof(short4) == 8 && alignof(double2) == 16);
  int2* pairs = static_cast<int2*>(scratch);
  pairs[threadIdx.x] = make_int2(threadIdx.x, -1);
  __syncthreads();
  int4 two = __ldg(static_cast<int4*>(scratch) + 3);
  assert(two.x == 6 && two.y == -1 && two.z == 7 && two.w == -1);
  dim3 size = blockDim;
  assert(size.x == 128 && size.y == 1 && dim3(2).z == 1);
}

TEST(maths) {
  NEAR(expf(1), 2.718281828459045);
  NEAR(__logf(10), 2.302585092994046);
  NEAR(tanhf(0.5f), 0.46211715726000974);
  NEAR(erff(0.5f), 0.5204998778130465);
  NEAR(rsqrtf(2), 0.7071067811865476);
  NEAR(erfinv(0.9), 1.1630871536766743);
  NEAR(erfinvf(-0.25f), -0.2253120550121781);
  NEAR(erfcinv(1e-10), 4.572824967389486);
  NEAR(erfcx(30.0), 0.01879588886141675);
  NEAR(normcdff(1), 0.8413447460685429);
  NEAR(normcdfinv(0.975), 1.959963984540054);
  NEAR(norm3df(2, 3, 6), 7);
  assert(sinpif(3) == 0 && cospi(0.5) == 0 && cospif(1) == -1);
  static_assert(sizeof(sqrt(1.0f)) == 4 && sizeof(pow(1.0f, 2.0f)) == 4 && sizeof(abs(1.0)) == 8);

  float sine, cosine;
  int exponent;
  __sincosf(1, &sine, &cosine);
  NEAR(sine / cosine, 1.5574077246549023);
  assert(frexpf(48, &exponent) == 0.75f && exponent == 6);
}

TEST(extremes_and_nans) {
  assert(max(NAN, 1.0f) == 1 && min(2.0, double(NAN)) == 2 && fmaxf(1, NAN) == 1);
  assert(min(-1, 1u) == 1u && max(1, 2.5) == 2.5);
  assert(isnan(NAN) && isinf(-INFINITY) && !isfinite(INFINITY) && signbit(-0.0f));
  assert(__saturatef(NAN) == 0 && __saturatef(1.5f) == 1);
}

TEST(conversions_round_and_saturate) {
  assert(__float2int_rn(2.5f) == 2 && __float2int_rn(3.5f) == 4 && __float2int_rz(-2.7f) == -2);
  assert(__float2int_rd(-2.1f) == -3 && __float2int_ru(2.1f) == 3);
  assert(__float2int_rn(1e20f) == 2147483647 && __float2uint_rz(-1) == 0 && __float2int_rn(NAN) == 0);
  assert(__int2float_ru(16777217) == 16777218 && __int2float_rz(-16777219) == -16777218);
  assert(__float_as_uint(-2) == 0xc0000000 && __hiloint2double(0x3ff80000, 0) == 1.5);
}

TEST(bits) {
  assert(__popc(0xf0f0) == 8 && __clz(0) == 32 && __clzll(1) == 63 && __ffs(8) == 4 && __ffs(0) == 0);
  assert(__brev(3) == 0xc0000000 && __umulhi(1u << 31, 6) == 3 && __mul64hi(-1, 1) == -1);
  assert(__byte_perm(0x03020100, 0x07060504, 0x7140) == 0x07010400);
  assert(__funnelshift_l(0x80000000, 1, 33) == 3 && __funnelshift_rc(0, 7, 40) == 7);
  assert(__dp4a(0x01ff0203, 0x01010101, 10) == 15 && __vsubss4(0x807f, 0x01ff) == 0x807f);
}

TEST(atomics) {
  struct Cells {
    int sum, least, most, swapped;
    unsigned any, wrapped;
    unsigned long long wide;
    double real;
  }* cells = static_cast<Cells*>(scratch);
  int i = threadIdx.x;
  atomicSub(&cells->sum, i);
  atomicMin(&cells->least, -i);
  atomicMax_block(&cells->most, i);
  atomicOr(&cells->any, 1u << i % 8);
  atomicInc(&cells->wrapped, 9);
  atomicAdd(&cells->wide, 1ull << 32);
  atomicAdd_system(&cells->real, 0.25);
  assert(__syncthreads_count(atomicCAS(&cells->swapped, 0, i + 1) == 0) == 1);
  assert(cells->sum == -8128 && cells->least == -127 && cells->most == 127 && cells->any == 255);
  assert(cells->wrapped == 8 && cells->wide == 1ull << 39 && cells->real == 32);
}

TEST(barriers_that_vote) {
  assert(__syncthreads_and(1) && !__syncthreads_and(threadIdx.x != 70));
  assert(__syncthreads_or(threadIdx.x == 70) && !__syncthreads_or(0));
}

template <class T, int N> struct Tile {
  __device__ T& operator[](int i) {
    __shared__ T cells[N];
    return cells[i];
  }
};

struct Shape {
  __device__ virtual ~Shape() {}
  __device__ virtual int sides() const = 0;
};
struct Square : Shape {
  __device__ int sides() const override { return 4; }
};

__device__ __noinline__ int factorial(int n) { return n ? n * factorial(n - 1) : 1; }
__device__ int (*chosen)(int) = factorial;
__device__ __noinline__ int sides(const Shape& shape) { return shape.sides(); }

TEST(cpp) {
  Tile<short, 128> narrow;
  Tile<double, 128> wide;
  narrow[threadIdx.x] = threadIdx.x, wide[threadIdx.x] = 0.5;
  __syncthreads();
  auto next = [&](int by) { return narrow[(threadIdx.x + by) % 128] + wide[0]; };
  assert(next(1) == (threadIdx.x + 1) % 128 + 0.5);
  assert(chosen(5) == 120 && sides(Square()) == 4 && __func__[0] == 'c');
  clock_t start = clock();
  assert(clock() > start);
}
