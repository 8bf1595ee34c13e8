// Strided operands. The host defines TYPES, which lists their element types, and RANK.
#pragma once
#include "elements.h"

constexpr int THREADS = 256;

template <int i, class First, class... Rest> struct Nth : Nth<i - 1, Rest...> {};
template <class First, class... Rest> struct Nth<0, First, Rest...> { using type = First; };
template <class... T> constexpr int type_count = sizeof...(T);

constexpr int OPERANDS = type_count<TYPES>;
template <int i> using Type = typename Nth<i, TYPES>::type;
template <int i> constexpr bool has_operand = !is_same<Type<i>, Absent>;

// An element's offset in each operand. Addition wraps, since a stride may be negative.
struct Offsets {
  u32 by_operand[OPERANDS];

  INLINE Offsets operator+(Offsets other) const {
#pragma unroll
    for (int i = 0; i < OPERANDS; ++i) other.by_operand[i] += by_operand[i];
    return other;
  }
};

// Some dimensions of an operation, fastest first, with each operand's stride along them.
struct Space {
  u32 count;
  struct Dimension {
    Divisor extent;
    u32 strides[OPERANDS];
  } dimensions[RANK];

  INLINE Offsets get_offsets(u32 index) const {
    Offsets result = {};
#pragma unroll
    for (int d = 0; d < RANK; ++d) {
      u32 quotient = d < RANK - 1 ? dimensions[d].extent.divide(index) : 0;
#pragma unroll
      for (int i = 0; i < OPERANDS; ++i)
        result.by_operand[i] += (index - quotient * dimensions[d].extent.value) * dimensions[d].strides[i];
      index = quotient;
    }
    return result;
  }
};

struct Operands {
  void* addresses[OPERANDS];

  template <int i> INLINE Type<i>* get_pointer(u32 offset) const {
    return static_cast<Type<i>*>(addresses[i]) + offset;
  }
  template <int i> INLINE float get(const Offsets& offsets, float default_value = 0) const {
    if constexpr (has_operand<i>) return float(*get_pointer<i>(offsets.by_operand[i]));
    else return default_value;
  }
  template <int i, class T> INLINE void set(const Offsets& offsets, T value) const {
    if constexpr (has_operand<i>) *get_pointer<i>(offsets.by_operand[i]) = convert<Type<i>>(value);
  }
};

// A value of each of the first `count` operands, in the type that it is computed in.
template <int count> struct Inputs : Inputs<count - 1> {
  Widened<Type<count - 1>> value;
};
template <> struct Inputs<0> {};

template <int i, int count> INLINE auto get_input(const Inputs<count>& element) {
  return static_cast<const Inputs<i + 1>&>(element).value;
}
template <int i, int count, class T> INLINE void set_input(Inputs<count>& element, T value) {
  static_cast<Inputs<i + 1>&>(element).value = value;
}
template <int i> INLINE void set_input(float* element, float value) { element[i] = value; }
