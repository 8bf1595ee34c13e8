// The device side of cuRAND and hipRAND. Every generator is Philox 4x32-10, in a state of the size
// that cuRAND's has, so numbers have the right distribution and need not be the vendor's.
#pragma once

namespace __corral {

inline uint4 philox(uint4 c, uint2 key) {
  for (int round = 0; round < 10; ++round, key.x += 0x9e3779b9, key.y += 0xbb67ae85) {
    u64 a = u64(0xd2511f53) * c.x, b = u64(0xcd9e8d57) * c.z;
    c = {u32(b >> 32) ^ c.y ^ key.x, u32(b), u32(a >> 32) ^ c.w ^ key.y, u32(a)};
  }
  return c;
}

struct Generator {
  u64 seed, sequence, position;

  u32 next() {
    u64 index = position++, block = index / 4;
    uint4 counter = {u32(block), u32(block >> 32), u32(sequence), u32(sequence >> 32)};
    uint4 words = philox(counter, {u32(seed), u32(seed >> 32)});
    return index % 4 == 0 ? words.x : index % 4 == 1 ? words.y : index % 4 == 2 ? words.z : words.w;
  }
  // Above zero, and up to one.
  float uniform() { return next() * 0x1p-32f + 0x1p-33f; }
  double uniform_double() {
    u64 high = next();
    return ((high << 21 ^ next()) + 0.5) * 0x1p-53;
  }
  double normal() { return normcdfinv((next() + 0.5) * 0x1p-32); }
};

template <size_t Bytes> struct RandomState : Generator { char unused[Bytes - sizeof(Generator)]; };

}  // namespace __corral

#define __CORRAL_DRAW(T, name, ...) __CORRAL_WEAK T name(__corral::Generator* g) { return __VA_ARGS__; }
#define __CORRAL_RANDOM(v)                                                                       \
  typedef __corral::RandomState<48> v##State, v##State_t, v##StateXORWOW, v##StateXORWOW_t,      \
      v##StateMRG32k3a, v##StateMRG32k3a_t;                                                      \
  typedef __corral::RandomState<64> v##StatePhilox4_32_10, v##StatePhilox4_32_10_t;              \
  template <class State>                                                                         \
  void v##_init(__corral::u64 seed, __corral::u64 sequence, __corral::u64 offset, State* state) { \
    *state = {{seed, sequence, offset}, {}};                                                     \
  }                                                                                              \
  __CORRAL_DRAW(unsigned, v, g->next())                                                          \
  __CORRAL_DRAW(uint4, v##4, {g->next(), g->next(), g->next(), g->next()})                       \
  __CORRAL_DRAW(float, v##_uniform, g->uniform())                                                \
  __CORRAL_DRAW(float4, v##_uniform4, {g->uniform(), g->uniform(), g->uniform(), g->uniform()})  \
  __CORRAL_DRAW(double, v##_uniform_double, g->uniform_double())                                 \
  __CORRAL_DRAW(float, v##_normal, g->normal())                                                  \
  __CORRAL_DRAW(float2, v##_normal2, {v##_normal(g), v##_normal(g)})                             \
  __CORRAL_DRAW(float4, v##_normal4, {v##_normal(g), v##_normal(g), v##_normal(g), v##_normal(g)}) \
  __CORRAL_DRAW(double, v##_normal_double, g->normal())
__CORRAL_RANDOM(curand)
__CORRAL_RANDOM(hiprand)
