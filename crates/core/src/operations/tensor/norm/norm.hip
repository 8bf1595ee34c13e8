// Layer, group and batch norm, or without IS_CENTERED, RMS norm; or the gradient of one.
#include "operands.h"

struct Parameters {
  float epsilon;
  float momentum;
};

// The halving is exact, and keeps the difference from overflowing.
INLINE float standardize(float x, float mean, float inverse_std) {
  return fmaf(0.5f, x, -0.5f * mean) * (2 * inverse_std);
}

#if !IS_BACKWARD
struct Operation {
  static constexpr bool may_overflow = true;
  enum { X, SCALE, BIAS, Y, MEAN, INVERSE_STD, RUNNING_MEAN, RUNNING_VARIANCE, input_count = Y };
  using Element = float[input_count];
  // Welford's method, since E[x^2] - E[x]^2 cancels. Once `squares` would overflow, the state is that
  // of the terms times `shrink`, and `squares` has its sign bit set to say so.
  struct State {
    float count;
    float mean;
    float squares;
  };
  static constexpr float shrink = 0x1p-82f;
  struct Summary {
    float mean;
    float variance;
    float inverse_std;
  };

  static INLINE void shrink_input(float* inputs) { inputs[X] *= shrink; }
  static INLINE bool is_shrunk(State state) { return __float_as_uint(state.squares) >> 31; }
  static INLINE bool has_overflowed(State state) { return !is_finite(state.squares); }
  // A shrunk state has overflowed at the terms' own scale.
  static INLINE State get_unshrunk(State state) {
    return {state.count, state.mean, is_shrunk(state) ? INFINITY : state.squares};
  }
  static INLINE State mark_shrunk(State state) { return {state.count, state.mean, -fabsf(state.squares)}; }
  static INLINE State get_shrunk(State state) {
    if (is_shrunk(state)) return {state.count, state.mean, -state.squares};
    return {state.count, state.mean * shrink, state.squares * shrink * shrink};
  }

  static INLINE State get_identity() { return {}; }
  static INLINE State merge(State a, State b) {
    if (!IS_CENTERED) return {0, 0, a.squares + b.squares};
    float count = a.count + b.count;
    float step = b.mean - a.mean;
    // Exactly one where `a` is empty, so that equal terms have exactly their value as the mean.
    float share = a.count == 0 ? 1 : b.count * fast_reciprocal(count);
    return {count, a.mean + step * share, a.squares + b.squares + (step * share) * (step * a.count)};
  }
  static INLINE State add(const Parameters&, State state, const float* inputs) {
    if (!IS_CENTERED) return {0, 0, state.squares + inputs[X] * inputs[X]};
    float count = state.count + 1;
    float step = inputs[X] - state.mean;
    float mean = state.mean + step * fast_reciprocal(count);
    return {count, mean, state.squares + step * (inputs[X] - mean)};
  }
  static INLINE Summary summarize(const Parameters& parameters, State state, u32 count) {
    float scale = is_shrunk(state) ? shrink : 1;
    float inverse_scale = is_shrunk(state) ? 1 / shrink : 1;
    float variance = fabsf(state.squares) / count;
    // A shrunk epsilon underflows, and matters only if the terms are all equal.
    if (variance == 0) scale = 1;
    return {state.mean * inverse_scale, variance * inverse_scale * inverse_scale,
            scale / sqrtf(variance + parameters.epsilon * scale * scale)};
  }
  static INLINE void record(const Operands& operands, const Offsets& offsets, const Parameters& parameters, Summary summary,
                            u32 count) {
    operands.set<MEAN>(offsets, summary.mean);
    operands.set<INVERSE_STD>(offsets, summary.inverse_std);
    float keep = 1 - parameters.momentum;
    float unbiased = summary.variance * count / (count - 1);
    operands.set<RUNNING_MEAN>(offsets, keep * operands.get<RUNNING_MEAN>(offsets) + parameters.momentum * summary.mean);
    operands.set<RUNNING_VARIANCE>(offsets, keep * operands.get<RUNNING_VARIANCE>(offsets) + parameters.momentum * unbiased);
  }
  static INLINE float apply(Summary summary, const float* inputs) {
    float y = standardize(inputs[X], summary.mean, summary.inverse_std);
    if (has_operand<SCALE>) y *= inputs[SCALE];
    return has_operand<BIAS> ? y + inputs[BIAS] : y;
  }
};
#else
// The two sums that give dx are also the gradients of a scale and a bias that are constant over the
// terms, as a batch norm's are. When those are asked for, the scale is applied after the sums.
struct Operation {
  static constexpr bool may_overflow = false;
  enum { X, DY, SCALE, MEAN, INVERSE_STD, DX, DSCALE, DBIAS, input_count = DX };
  using Element = float[input_count];
  static constexpr bool scales_first = has_operand<SCALE> && !has_operand<DSCALE>;
  static constexpr bool scales_last = has_operand<SCALE> && has_operand<DSCALE>;
  struct State {
    float total;
    float aligned;
  };
  struct Summary {
    State sums;
    State means;
  };

  static INLINE float normalized(const float* inputs) {
    return IS_CENTERED ? standardize(inputs[X], inputs[MEAN], inputs[INVERSE_STD]) : inputs[X] * inputs[INVERSE_STD];
  }
  static INLINE float gradient(const float* inputs) { return scales_first ? inputs[DY] * inputs[SCALE] : inputs[DY]; }

  static INLINE State get_identity() { return {}; }
  static INLINE State merge(State a, State b) { return {a.total + b.total, a.aligned + b.aligned}; }
  static INLINE State add(const Parameters&, State state, const float* inputs) {
    return merge(state, {gradient(inputs), gradient(inputs) * normalized(inputs)});
  }
  static INLINE Summary summarize(const Parameters&, State sums, u32 count) {
    return {sums, {IS_CENTERED ? sums.total / count : 0, sums.aligned / count}};
  }
  static INLINE void record(const Operands& operands, const Offsets& offsets, const Parameters&, Summary summary, u32) {
    operands.set<DSCALE>(offsets, summary.sums.aligned);
    operands.set<DBIAS>(offsets, summary.sums.total);
  }
  static INLINE float apply(Summary summary, const float* inputs) {
    float dx = inputs[INVERSE_STD] * (gradient(inputs) - summary.means.total - normalized(inputs) * summary.means.aligned);
    return scales_last ? dx * inputs[SCALE] : dx;
  }
};
#endif

#include "reduce.h"
