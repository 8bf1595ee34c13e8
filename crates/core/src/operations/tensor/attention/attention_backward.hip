// One of dq, dk and dv. A block writes the gradient of OUTER_TOKENS queries or keys, and loops over
// the keys or queries, INNER_TOKENS at a time, recomputing the scores. It uses no atomics, so the
// results are deterministic.
#include "attention.h"

enum { query_gradient, key_gradient, value_gradient };

constexpr bool is_key_outer = GRADIENT != query_gradient;
constexpr int OUTER_TOKENS = WAVES * 16;
constexpr int WIDTH = GRADIENT == value_gradient ? VALUE_WIDTH : KEY_WIDTH;

// The queries and dy, or the keys and the values.
template <int tokens, bool are_keys> struct TilePair {
  Tile<tokens, KEY_WIDTH> score_operand;
  Tile<tokens, VALUE_WIDTH> value_operand;

  INLINE void fetch(const Sequence& sequence, const View<T>& first, const View<T>& second, int start) {
    if (are_keys) {
      // Keys that no row sees may be uninitialized.
      int begin = sequence.get_first_key(0);
      int end = sequence.get_end_key(sequence.get_row_count() - 1);
      score_operand.fetch_keys(sequence, first, sequence.params.key_width, start, begin, end);
      value_operand.fetch_keys(sequence, second, sequence.params.value_width, start, begin, end);
    } else {
      score_operand.fetch_rows(sequence, first, sequence.params.key_width, start);
      value_operand.fetch_rows(sequence, second, sequence.params.value_width, start);
    }
  }

  INLINE Tile<tokens, WIDTH>& get_multiplicand() {
    if constexpr (GRADIENT == value_gradient && tokens > 0) return value_operand;
    else return score_operand;
  }
};

struct Shared {
  TilePair<OUTER_TOKENS, is_key_outer> outer;
  TilePair<INNER_TOKENS, !is_key_outer> inner;
};
static_assert(sizeof(Shared) == SHARED_BYTES);

extern "C" __global__ void __launch_bounds__(THREADS)
    NAME(Attention params, View<T> q, View<T> k, View<T> v, View<MASK> mask, View<T> dy, const Statistics* statistics,
         View<T> gradient) {
  extern __shared__ Shared dynamic[];
  Shared& shared = dynamic[0];
  const int tokens = is_key_outer ? params.keys : params.queries * params.group.value;
  const int tile_count = (tokens + OUTER_TOKENS - 1) / OUTER_TOKENS;
  const int tile_start = blockIdx.x % tile_count * OUTER_TOKENS;
  const int wave_start = threadIdx.x / wave_width * 16;
  const Sequence sequence(params, blockIdx.x / tile_count / params.key_heads,
                          blockIdx.x / tile_count % params.key_heads);
  const int tile_last = min(tile_start + OUTER_TOKENS, is_key_outer ? sequence.keys : sequence.get_row_count()) - 1;
  const int first = is_key_outer ? sequence.get_first_row(tile_start) : sequence.get_first_key(tile_start);
  const int end = tile_last < tile_start ? 0
                  : is_key_outer         ? sequence.get_end_row(tile_last)
                                         : sequence.get_end_key(tile_last);

  F::Accumulator accumulators[1][WIDTH / 16];
  if (first < end) shared.outer.fetch(sequence, is_key_outer ? k : q, is_key_outer ? v : dy, tile_start);
  for (int inner_start = first; inner_start < end; inner_start += INNER_TOKENS) {
    __syncthreads();
    shared.inner.fetch(sequence, is_key_outer ? q : k, is_key_outer ? dy : v, inner_start);
    // The inclusive ranges of the tile's rows and keys. The inner tile is zeros past its end.
    const int inner_last = min(inner_start + INNER_TOKENS, is_key_outer ? sequence.get_row_count() : sequence.keys) - 1;
    const int first_row = is_key_outer ? inner_start : tile_start;
    const int last_row = is_key_outer ? inner_last : tile_start + OUTER_TOKENS - 1;
    const int first_key = is_key_outer ? tile_start : inner_start;
    const int last_key = is_key_outer ? tile_start + OUTER_TOKENS - 1 : inner_last;
    const bool has_hidden = !is_same<MASK, Absent> || !sequence.is_in_range(first_row, last_key) ||
                            !sequence.is_in_range(last_row, first_key);
    const bool has_non_finite =
        wait_for_tiles(has_hidden, [&] { return shared.inner.get_multiplicand().has_non_finite(); });
    F::Accumulator scores[1][INNER_TOKENS / 16];
    F::Accumulator dweights[1][INNER_TOKENS / 16];
    multiply_tokens(scores, shared.outer.score_operand, wave_start, shared.inner.score_operand);
    if (GRADIENT != value_gradient)
      multiply_tokens(dweights, shared.outer.value_operand, wave_start, shared.inner.value_operand);
#pragma unroll
    for (int n = 0; n < INNER_TOKENS / 16 * F::size; ++n) {
      int j = n / F::size;
      int e = n % F::size;
      int outer_token = tile_start + wave_start + F::get_row(F::get_slot(e));
      int inner_token = inner_start + 16 * j + F::get_column(e);
      int row = is_key_outer ? inner_token : outer_token;
      int key = is_key_outer ? outer_token : inner_token;
      float term = 0;
      if (sequence.is_in_range(row, key)) {
        Statistics row_statistics = statistics[sequence.get_row_index(row)];
        Score score = compute_score(sequence, mask, row, key, scores[0][j].words[e]);
        term = fast_exp2((score.value - row_statistics.row_max) * get_exponent_factor(params)) *
               row_statistics.inverse_sum;
        if (GRADIENT != value_gradient) term *= (dweights[0][j].words[e] - row_statistics.delta) * score.derivative;
        if (score.is_masked) term = 0;
      }
      scores[0][j].words[e] = term;
    }
    if (has_non_finite) {
      // A non-finite query or key makes the score's gradient zero or a NaN.
      extract_non_finite(accumulators, shared.inner.get_multiplicand(), GRADIENT == value_gradient,
                         [&](int, int slot, int token) {
                           int outer_token = tile_start + wave_start + F::get_row(slot);
                           return is_visible(sequence, mask, is_key_outer ? inner_start + token : outer_token,
                                             is_key_outer ? outer_token : inner_start + token);
                         });
    }
    add_weighted(accumulators, scores, shared.inner.get_multiplicand());
  }

#pragma unroll
  for (int slot = 0; slot < F::slots; ++slot) {
    int token = tile_start + wave_start + F::get_row(slot);
    if (token >= tokens) continue;
    T* destination = gradient.data + (is_key_outer ? sequence.get_key_offset(gradient, token)
                                                   : sequence.get_row_offset(gradient, token));
    store_row(destination, gradient.channel, GRADIENT == value_gradient ? params.value_width : params.key_width,
              accumulators[0], slot, 1);
  }
}
