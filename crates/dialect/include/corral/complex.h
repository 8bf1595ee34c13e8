// The complex numbers of cuComplex.h and hip_complex.h.
#pragma once

#define __CORRAL_COMPLEX(v, Kind, T, f)                                                          \
  typedef T##2 v##Kind##Complex;                                                                 \
  constexpr T##2 make_##v##Kind##Complex(T x, T y) { return {x, y}; }                            \
  constexpr T v##Creal##f(T##2 a) { return a.x; }                                                \
  constexpr T v##Cimag##f(T##2 a) { return a.y; }                                                \
  inline T v##Cabs##f(T##2 a) { return hypot(a.x, a.y); }                                        \
  constexpr T##2 v##Conj##f(T##2 a) { return {a.x, -a.y}; }                                      \
  constexpr T##2 v##Cadd##f(T##2 a, T##2 b) { return {a.x + b.x, a.y + b.y}; }                   \
  constexpr T##2 v##Csub##f(T##2 a, T##2 b) { return {a.x - b.x, a.y - b.y}; }                   \
  constexpr T##2 v##Cmul##f(T##2 a, T##2 b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; } \
  constexpr T##2 v##Cfma##f(T##2 a, T##2 b, T##2 c) { return v##Cadd##f(v##Cmul##f(a, b), c); }  \
  inline T##2 v##Cdiv##f(T##2 a, T##2 b) {                                                       \
    T length = v##Cabs##f(b);                                                                    \
    return v##Cmul##f({a.x / length, a.y / length}, {b.x / length, -b.y / length});              \
  }
#define __CORRAL_COMPLEXES(v)                                                                    \
  __CORRAL_COMPLEX(v, Float, float, f)                                                           \
  __CORRAL_COMPLEX(v, Double, double, )                                                          \
  typedef float2 v##Complex;                                                                     \
  constexpr float2 make_##v##Complex(float x, float y) { return {x, y}; }                        \
  constexpr double2 v##ComplexFloatToDouble(float2 a) { return {a.x, a.y}; }                     \
  constexpr float2 v##ComplexDoubleToFloat(double2 a) { return {float(a.x), float(a.y)}; }
__CORRAL_COMPLEXES(cu)
__CORRAL_COMPLEXES(hip)
