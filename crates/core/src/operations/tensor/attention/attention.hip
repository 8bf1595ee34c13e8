// Attention's forward pass, as in FlashAttention-2 (Dao, 2023). A block takes ROWS rows through the
// keys, KEYS at a time, and keeps a running softmax, so the scores never reach memory.
#include "attention.h"

// The values of OUTPUT. With few rows, each grid row processes one split of the keys, and writes a
// partial result for attention_merge.hip. For the backward pass, `y` is the gradient of the result.
enum { result, partial_result, statistics };

constexpr int ROWS = WAVES * FRAGMENTS_M * 16;

struct Shared {
  Tile<ROWS, KEY_WIDTH> q;
  Tile<KEYS, KEY_WIDTH> k;
  Tile<KEYS, VALUE_WIDTH> v;
};
static_assert(sizeof(Shared) == SHARED_BYTES);

// The accumulators are rescaled only when a score exceeds `row_max` by this much in the base-2
// exponent. That is rare, and the weights stay well within the range of f16.
constexpr float RESCALE_THRESHOLD = 8;

// ROCm 6 leaves a large lambda out of line, which moves the arrays that it captures to scratch memory.
#if AMD
#define INLINE_LAMBDA __attribute__((always_inline))
#else
#define INLINE_LAMBDA
#endif

// The fast path assumes that every page exists and every value is finite. If that is false, it writes
// nothing and returns false. The slow path hides missing keys and zeroes non-finite values.
template <bool is_slow_path>
INLINE bool compute_tile(const Attention& params, View<T> q, View<T> k, View<T> v, View<MASK> mask, View<T> y,
                         float* scratch) {
  extern __shared__ Shared dynamic[];
  Shared& shared = dynamic[0];
  // Under a causal mask the last rows take longest, so they start first.
  const int row_count = params.queries * params.group.value;
  const int tile_count = (row_count + ROWS - 1) / ROWS;
  const int tile_start = (tile_count - 1 - blockIdx.x / params.key_heads % tile_count) * ROWS;
  const int wave_start = threadIdx.x / wave_width * FRAGMENTS_M * 16;
  const Sequence sequence(params, blockIdx.x / params.key_heads / tile_count, blockIdx.x % params.key_heads);
  const int tile_last = min(tile_start + ROWS, sequence.get_row_count()) - 1;
  auto get_row = [&](int i, int slot) { return tile_start + wave_start + 16 * i + F::get_row(slot); };

  int first = sequence.get_first_key(tile_start);
  int end = tile_last < tile_start ? 0 : sequence.get_end_key(tile_last);
  if (OUTPUT == partial_result) {
    int keys_per_split = (max(end - first, 0) + KEYS * gridDim.y - 1) / (KEYS * gridDim.y) * KEYS;
    first += blockIdx.y * keys_per_split;
    end = min(end, first + keys_per_split);
  }

  const float factor = get_exponent_factor(params);
  F::Accumulator accumulators[FRAGMENTS_M][VALUE_WIDTH / 16];
  float row_max[FRAGMENTS_M][F::slots];
  float row_sums[FRAGMENTS_M][F::slots] = {};
#pragma unroll
  for (int n = 0; n < FRAGMENTS_M * F::slots; ++n) row_max[n / F::slots][n % F::slots] = lowest_float;
  // The keys that every row of the tile sees.
  const int common_first = sequence.get_first_key(tile_last);
  const int common_end = min(sequence.get_end_key(tile_start), end);
  if (first < end) shared.q.fetch_rows(sequence, q, params.key_width, tile_start);
  if (first < end) shared.k.fetch_keys(sequence, k, params.key_width, first, first, end);

  bool has_missing_page = false;
  for (int key = first; key < end; key += KEYS) {
    wait_for_tiles();
    has_missing_page |= shared.v.fetch_keys(sequence, v, params.value_width, key, key, end);
    F::Accumulator scores[FRAGMENTS_M][KEYS / 16];
    multiply_tokens(scores, shared.q, wave_start, shared.k);
    wait_for_tiles();
    if (key + KEYS < end) shared.k.fetch_keys(sequence, k, params.key_width, key + KEYS, key + KEYS, end);

    // A bit for each key whose page does not exist.
    u64 missing_keys = 0;
    if (is_slow_path) {
#pragma unroll 1
      for (int base = 0; PAGED && base < KEYS; base += wave_width) {
        int index = key + base + threadIdx.x % wave_width;
        missing_keys |= u64(corral::wave_ballot(index < end && sequence.get_page(index) >= params.page_count)) << base;
      }
      zero_non_finite(shared.v);
    }

    // Calls body(score, key) for this lane's part of a row.
    auto for_each_score = [&](int i, int slot, auto body) INLINE_LAMBDA {
#pragma unroll
      for (int n = 0; n < KEYS / 16 * F::size; ++n) {
        int j = n / F::size;
        int e = n % F::size;
        if (F::get_slot(e) == slot) body(scores[i][j].words[e], key + 16 * j + F::get_column(e));
      }
    };
    if (!is_raw_score || key < common_first || key + KEYS > common_end || missing_keys) {
#pragma unroll
      for (int n = 0; n < FRAGMENTS_M * F::slots; ++n) {
        int i = n / F::slots;
        int slot = n % F::slots;
        int row = get_row(i, slot);
        int low = sequence.get_first_key(row);
        int high = row <= tile_last ? sequence.get_end_key(row) : 0;
        for_each_score(i, slot, [&](float& score, int key_index) {
          bool is_key_visible = key_index >= low && key_index < high && !(missing_keys >> (key_index - key) & 1);
          score = is_key_visible ? compute_score(sequence, mask, row, key_index, score).value : -INFINITY;
        });
      }
    }

    float new_maxima[FRAGMENTS_M][F::slots];
    bool needs_rescale = false;
#pragma unroll
    for (int n = 0; n < FRAGMENTS_M * F::slots; ++n) {
      int i = n / F::slots;
      int slot = n % F::slots;
      float new_max = row_max[i][slot];
      for_each_score(i, slot, [&](float score, int) { new_max = fmaxf(new_max, score); });
      new_maxima[i][slot] = new_max;
      needs_rescale |= (new_max - row_max[i][slot]) * factor > RESCALE_THRESHOLD;
    }
    if (corral::wave_ballot(needs_rescale)) {
#pragma unroll
      for (int n = 0; n < FRAGMENTS_M * F::slots; ++n) {
        int i = n / F::slots;
        int slot = n % F::slots;
        float new_max = reduce_row<F>(new_maxima[i][slot], corral::Max());
        // A row's rounding must not depend on keys that only other rows see.
        if (!((new_max - row_max[i][slot]) * factor > RESCALE_THRESHOLD)) new_max = row_max[i][slot];
        float rescale_factor = fast_exp2((row_max[i][slot] - new_max) * factor);
        row_max[i][slot] = new_max;
        row_sums[i][slot] *= rescale_factor;
#pragma unroll
        for (int m = 0; m < VALUE_WIDTH / 16 * F::size; ++m) {
          if (F::get_slot(m % F::size) == slot) accumulators[i][m / F::size].words[m % F::size] *= rescale_factor;
        }
      }
    }
#pragma unroll
    for (int n = 0; n < FRAGMENTS_M * F::slots; ++n) {
      int i = n / F::slots;
      int slot = n % F::slots;
      for_each_score(i, slot, [&](float& score, int) {
        row_sums[i][slot] += score = fast_exp2((score - row_max[i][slot]) * factor);
      });
    }
    add_weighted(accumulators, scores, shared.v);
  }

  if constexpr (!is_slow_path) {
    float checksum = 0;
#pragma unroll
    for (int n = 0; n < FRAGMENTS_M * VALUE_WIDTH / 16; ++n) {
#pragma unroll
      for (int e = 0; e < F::size; ++e) checksum += accumulators[n % FRAGMENTS_M][n / FRAGMENTS_M].words[e];
    }
    if (wait_for_tiles(true, [&] { return has_missing_page || !is_finite(checksum); })) return false;
  }

  // The values that were zeroed are added to the rows that see them.
#pragma unroll 1
  for (int key = first; is_slow_path && key < end; key += KEYS) {
    __syncthreads();
    shared.v.fetch_keys(sequence, v, params.value_width, key, key, end);
    wait_for_tiles();
    extract_non_finite(accumulators, shared.v, 1, [&](int i, int slot, int token) {
      return is_visible(sequence, mask, get_row(i, slot), key + token);
    });
  }

#pragma unroll
  for (int n = 0; n < FRAGMENTS_M * F::slots; ++n) {
    int i = n / F::slots;
    int slot = n % F::slots;
    int row = get_row(i, slot);
    // A row that sees no key, or is past its sequence's end, gives zeros.
    bool is_active = row <= tile_last;
    float row_sum = reduce_row<F>(is_active ? row_sums[i][slot] : 0.0f, corral::Sum());
    float inverse_sum = row_sum == 0 ? 0.0f : 1 / row_sum;
    auto for_each_accumulator = [&](auto body) INLINE_LAMBDA {
#pragma unroll
      for (int m = 0; m < VALUE_WIDTH / 16 * F::size; ++m) {
        u32 j = m / F::size;
        u32 e = m % F::size;
        u32 channel = 16 * j + F::get_column(e);
        if (F::get_slot(e) == slot && channel < params.value_width) body(accumulators[i][j].words[e], channel);
      }
    };
    if (row_sum == 0) for_each_accumulator([](float& accumulator, u32) { accumulator = 0; });
    T* token = y.data + sequence.get_row_offset(y, row);
    if (OUTPUT == statistics) {
      float delta = 0;
      if (is_active)
        for_each_accumulator(
            [&](float accumulator, u32 channel) { delta += accumulator * float(token[channel * y.channel]); });
      delta = reduce_row<F>(delta, corral::Sum()) * inverse_sum;
      if (is_active && F::get_column(0) == 0)
        reinterpret_cast<Statistics*>(scratch)[sequence.get_row_index(row)] = {row_max[i][slot], inverse_sum, delta};
    } else if (row >= row_count) {
      continue;
    } else if (OUTPUT == partial_result) {
      float* partial = scratch + (sequence.get_row_index(row) * gridDim.y + blockIdx.y) * (params.value_width + 2);
      for_each_accumulator([&](float accumulator, u32 channel) { partial[2 + channel] = accumulator; });
      if (F::get_column(0) == 0) partial[0] = row_max[i][slot], partial[1] = row_sum;
    } else {
      store_row(token, y.channel, params.value_width, accumulators[i], slot, inverse_sum);
    }
  }
  return true;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    NAME(Attention params, View<T> q, View<T> k, View<T> v, View<MASK> mask, View<T> y, float* scratch) {
  // Two copies of the code, since a shared loop spills registers and is a tenth slower.
  if (!compute_tile<false>(params, q, k, v, mask, y, scratch)) compute_tile<true>(params, q, k, v, mask, y, scratch);
}
