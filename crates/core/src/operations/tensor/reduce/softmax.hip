// Softmax or its logarithm, or the gradient of either.
#include "operands.h"

struct Parameters {
  u32 unused;
};

#if !IS_BACKWARD
struct Operation {
  enum { X, Y, input_count = Y };
  static constexpr bool may_overflow = false;
  using Element = float[input_count];
  // `rest` sums exp(x - largest) over all terms but the largest, whose 1 would round it away.
  struct State {
    float largest;
    float rest;
  };
  struct Summary {
    float largest;
    float norm;
  };

  static INLINE State get_identity() { return {lowest_float, -1}; }
  static INLINE State merge(State a, State b) {
    float ratio = fast_exp(-fabsf(a.largest - b.largest));
    return a.largest >= b.largest ? State{a.largest, a.rest + (b.rest + 1) * ratio}
                                  : State{b.largest, b.rest + (a.rest + 1) * ratio};
  }
  static INLINE State add(const Parameters&, State state, const float* inputs) {
    return merge(state, {inputs[X], 0});
  }
  static INLINE Summary summarize(const Parameters&, State state, u32) {
    if (state.largest == INFINITY) state.rest = NAN;
    return {state.largest, IS_LOG ? log1pf(state.rest) : 1 / (1 + state.rest)};
  }
  static INLINE void record(const Operands&, const Offsets&, const Parameters&, Summary, u32) {}
  static INLINE float apply(Summary summary, const float* inputs) {
    float shifted = inputs[X] - summary.largest;
    return IS_LOG ? shifted - summary.norm : fast_exp(shifted) * summary.norm;
  }
};
#else
struct Operation {
  enum { Y, DY, DX, input_count = DX };
  static constexpr bool may_overflow = false;
  using Element = float[input_count];
  using State = float;

  static INLINE State get_identity() { return 0; }
  static INLINE State merge(State a, State b) { return a + b; }
  static INLINE State add(const Parameters&, State state, const float* inputs) {
    return state + (IS_LOG ? inputs[DY] : inputs[DY] * inputs[Y]);
  }
  static INLINE float summarize(const Parameters&, State state, u32) { return state; }
  static INLINE void record(const Operands&, const Offsets&, const Parameters&, float, u32) {}
  static INLINE float apply(float total, const float* inputs) {
    return IS_LOG ? inputs[DY] - fast_exp(inputs[Y]) * total : inputs[Y] * (inputs[DY] - total);
  }
};
#endif

#include "reduce.h"
