// Reduces an expression. The operands are its inputs, one that is absent, and the result.
#include "expression.h"

enum Function { sum, product, minimum, maximum, average };

template <class T> INLINE T get_highest() {
  if constexpr (!is_integer<T>) return T(INFINITY);
  else return T(~u64(0) >> (64 - 8 * sizeof(T) + is_signed<T>));
}
template <class T> INLINE T get_lowest() {
  if constexpr (!is_integer<T>) return T(-INFINITY);
  else return T(~get_highest<T>());
}

using Parameters = Constants;

struct Operation {
  enum { input_count = OPERANDS - 2, RESULT = OPERANDS - 1 };
  static constexpr bool may_overflow = false;
  using Element = Inputs<input_count>;
  using State = ACCUMULATOR;

  static INLINE State get_identity() {
    if (FUNCTION == minimum) return State(get_highest<VALUE_TYPE>());
    return FUNCTION == maximum ? State(get_lowest<VALUE_TYPE>()) : State(FUNCTION == product);
  }
  static INLINE State merge(State a, State b) {
    if (FUNCTION == minimum) return minimum_of(a, b);
    if (FUNCTION == maximum) return maximum_of(a, b);
    return FUNCTION == product ? multiply_values(a, b) : add_values(a, b);
  }
  static INLINE State add(const Constants& constants, State state, const Element& element) {
    return merge(state, State(evaluate(constants, element)));
  }
  static INLINE State summarize(const Constants&, State state, u32 count) {
    if constexpr (FUNCTION == average) return divide_values(state, State(count));
    else return state;
  }
  static INLINE void record(const Operands& operands, const Offsets& offsets, const Constants&, State result, u32) {
    operands.set<RESULT>(offsets, result);
  }
};

#include "reduce.h"
