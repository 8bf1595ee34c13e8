// The arithmetic of <complex>.
#pragma once
#include <corral/std/math.h>

namespace std {

template <class T> class alignas(2 * sizeof(T)) complex {
  T x, y;

 public:
  using value_type = T;
  constexpr complex(T real = 0, T imag = 0) : x(real), y(imag) {}
  template <class U> constexpr complex(complex<U> other) : x(other.real()), y(other.imag()) {}
  constexpr T real() const { return x; }
  constexpr T imag() const { return y; }
  constexpr void real(T value) { x = value; }
  constexpr void imag(T value) { y = value; }

  friend constexpr complex operator-(complex a) { return {-a.x, -a.y}; }
  friend constexpr complex operator+(complex a, complex b) { return {a.x + b.x, a.y + b.y}; }
  friend constexpr complex operator-(complex a, complex b) { return {a.x - b.x, a.y - b.y}; }
  friend constexpr complex operator*(complex a, complex b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }
  friend complex operator/(complex a, complex b) {
    T length = hypot(b.x, b.y);
    return complex(a.x / length, a.y / length) * complex(b.x / length, -b.y / length);
  }
  friend constexpr bool operator==(complex a, complex b) { return a.x == b.x && a.y == b.y; }
  friend constexpr bool operator!=(complex a, complex b) { return !(a == b); }
  constexpr complex& operator+=(complex other) { return *this = *this + other; }
  constexpr complex& operator-=(complex other) { return *this = *this - other; }
  constexpr complex& operator*=(complex other) { return *this = *this * other; }
  complex& operator/=(complex other) { return *this = *this / other; }
};

template <class T> constexpr T real(complex<T> a) { return a.real(); }
template <class T> constexpr T imag(complex<T> a) { return a.imag(); }
template <class T> constexpr T norm(complex<T> a) { return a.real() * a.real() + a.imag() * a.imag(); }
template <class T> constexpr complex<T> conj(complex<T> a) { return {a.real(), -a.imag()}; }
template <class T> T abs(complex<T> a) { return hypot(a.real(), a.imag()); }
template <class T> T arg(complex<T> a) { return atan2(a.imag(), a.real()); }
template <class T> complex<T> polar(T length, T angle = 0) { return {length * cos(angle), length * sin(angle)}; }
template <class T> complex<T> exp(complex<T> a) { return polar(exp(a.real()), a.imag()); }
template <class T> complex<T> log(complex<T> a) { return {log(abs(a)), arg(a)}; }
template <class T> complex<T> sqrt(complex<T> a) { return polar(sqrt(abs(a)), arg(a) / 2); }

}  // namespace std
