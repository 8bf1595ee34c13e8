// The vector types, with the sizes and alignments that CUDA and HIP give them.
#pragma once

// Of four 64-bit elements. It is 32 under HIP's header.
#ifndef __CORRAL_VECTOR_ALIGNMENT
#define __CORRAL_VECTOR_ALIGNMENT 16
#endif

#define __CORRAL_VECTORS(name, T)                                                              \
  struct name##1 { T x; };                                                                     \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                           \
  struct name##3 { T x, y, z; };                                                               \
  struct alignas(sizeof(T) > 4 ? __CORRAL_VECTOR_ALIGNMENT : 4 * sizeof(T)) name##4 { T x, y, z, w; }; \
  constexpr name##1 make_##name##1(T x) { return {x}; }                                        \
  constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                                \
  constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                        \
  constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

__CORRAL_EACH_VECTOR(__CORRAL_VECTORS)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};
