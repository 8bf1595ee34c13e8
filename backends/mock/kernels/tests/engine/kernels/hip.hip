// A file as it would be written for hipcc.
#include <hip/hip_runtime.h>
#include <hip/hip_bf16.h>
#include <hip/hip_bfloat16.h>
#include <hip/hip_fp16.h>
#include <hip/hip_fp8.h>

TEST(vectors_have_operators) {
  float4 v = make_float4(1, 2, 3, 4) * 2.0f + make_float4(1, 1, 1, 1);
  v -= 1.0f;
  assert(v == make_float4(2, 4, 6, 8) && -make_int2(1, 2) != make_int2(-1, 2));
}

TEST(waves_need_no_mask) {
  int lane = hipThreadIdx_x % warpSize, sum = lane;
  for (int by = warpSize / 2; by > 0; by /= 2) sum += __shfl_down(sum, by);
  assert(__builtin_amdgcn_readfirstlane(sum) == warpSize * (warpSize - 1) / 2);
  assert(__popcll(__ballot(1)) == __AMDGCN_WAVEFRONT_SIZE__ && __lane_id() == lane);
}

TEST(narrow_types) {
  assert(float(hip_bfloat16(1.5f) * hip_bfloat16(3.0f)) == 4.5f);
  assert(__bfloat162float(__hip_bfloat16(259.0f)) == 260 && __half2float(__half(0.5f)) == 0.5f);
  __hip_fp8_e4m3_fnuz large = 1000.0f, zero = -0.0f;
  assert(float(large) == 240 && zero.__x == 0);
}

TEST(built_ins) {
  int* count = static_cast<int*>(scratch);
  __hip_atomic_fetch_add(count, 2, __ATOMIC_ACQ_REL, __HIP_MEMORY_SCOPE_AGENT);
  while (__hip_atomic_load(count, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT) < 256) {}
  assert(*count == 256 && __bitextract_u32(0xabcd, 4, 8) == 0xbc);
}
