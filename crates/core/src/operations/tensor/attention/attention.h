// What attention's forward and backward kernels share.
//
// Heads are padded with zeros to KEY_WIDTH and VALUE_WIDTH. With ALIGNED, every token is contiguous
// and made of whole, aligned packs of 16 bytes.
#pragma once
#include <cuda_pipeline.h>

#include "fragments.h"
#include "sequences.h"

using F = Fragments<T>;

constexpr int THREADS = WAVES * wave_width;

// Tokens in shared memory. The padding puts those that a wave reads together in different banks.
template <int tokens, int width> struct alignas(16) Tile {
  static constexpr int stride = width + PADDING / sizeof(T);
  T data[tokens][stride];

  // A thread moves one pack of elements in each step.
  static constexpr u32 pack_width = ALIGNED ? 16 / sizeof(T) : 1;
  static constexpr u32 packs_per_token = width / pack_width;
  static constexpr u32 pack_count = tokens * packs_per_token;
  static constexpr u32 steps = (pack_count + THREADS - 1) / THREADS;
  static constexpr u32 batch = !ALIGNED ? 1 : steps < 8 ? steps : 8;
  static INLINE u32 get_token(u32 step) { return (step * THREADS + threadIdx.x) / packs_per_token; }
  static INLINE u32 get_channel(u32 step) { return (step * THREADS + threadIdx.x) % packs_per_token * pack_width; }
  static INLINE bool is_valid_step(u32 step) { return pack_count % (batch * THREADS) == 0 || get_token(step) < tokens; }

  // Starts to copy the tokens from `first` on. Those outside `begin` to `end` become zeros, and so do
  // those that `get_token_offset` gives -1 for. Returns whether this thread met one of the latter.
  template <class GetTokenOffset>
  INLINE bool fetch(const View<T>& view, u32 channels, int first, int begin, int end, GetTokenOffset get_token_offset) {
    bool is_missing = false;
#pragma unroll(ALIGNED ? steps : 1)
    for (u32 start = 0; start < steps; start += batch) {
      // The pages are looked up first, so that no copy waits for another's.
      int offsets[batch];
#pragma unroll
      for (u32 i = 0, step = start; i < batch; ++i, ++step) {
        int index = first + int(get_token(step));
        bool is_in_bounds =
            is_valid_step(step) && (begin <= first || index >= begin) && index < end && get_channel(step) < channels;
        // The lookup is unconditional, since a branch would serialize the loads from the page table.
        int token_offset = get_token_offset(PAGED ? min(index, end - 1) : index);
        is_missing |= PAGED & is_in_bounds & (token_offset < 0);
        is_in_bounds &= !PAGED || token_offset >= 0;
        offsets[i] = is_in_bounds ? token_offset + get_channel(step) * (ALIGNED ? 1 : view.channel) : -1;
      }
      if constexpr (ALIGNED && NVIDIA >= 800) {
#pragma unroll
        for (u32 i = 0, step = start; i < batch; ++i, ++step) {
          if (is_valid_step(step))
            __pipeline_memcpy_async(&data[get_token(step)][get_channel(step)], view.data + max(offsets[i], 0), 16,
                                    offsets[i] < 0 ? 16 : 0);
        }
      } else {
        Pack<T, pack_width> packs[batch];
#pragma unroll
        for (u32 i = 0; i < batch; ++i)
          packs[i] = offsets[i] < 0 ? Pack<T, pack_width>{} : Pack<T, pack_width>::load(view.data + offsets[i]);
#pragma unroll
        for (u32 i = 0, step = start; i < batch; ++i, ++step) {
          if (is_valid_step(step)) packs[i].store(&data[get_token(step)][get_channel(step)]);
        }
      }
    }
    __pipeline_commit();
    return is_missing;
  }

  INLINE void fetch_rows(const Sequence& sequence, const View<T>& view, u32 channels, int first) {
    fetch(view, channels, first, first, sequence.get_row_count(),
          [&](int row) { return sequence.get_row_offset(view, row); });
  }
  INLINE bool fetch_keys(const Sequence& sequence, const View<T>& view, u32 channels, int first, int begin, int end) {
    return fetch(view, channels, first, begin, end, [&](int key) { return sequence.get_key_offset(view, key); });
  }

  // Whether this thread has fetched an infinity or a NaN. It needs no barrier.
  INLINE bool has_non_finite() const {
    u32 carries = 0;
    // Unrolled, its addresses would be hoisted into registers for the whole kernel.
#pragma unroll 1
    for (u32 step = 0; step < steps; ++step) {
      if (!is_valid_step(step)) continue;
      if constexpr (ALIGNED) {
        // Adding one to an exponent of all ones carries into the sign bit.
        constexpr u32 exponents = sizeof(T) == 4 ? 0x7f800000 : is_same<T, f16> ? 0x7c007c00 : 0x7f807f80;
        constexpr u32 ones = exponents & ~(exponents << 1);
        auto words = Pack<u32, 4>::load(reinterpret_cast<const u32*>(&data[get_token(step)][get_channel(step)]));
#pragma unroll
        for (u32 word : words.data) carries |= (word & exponents) + ones;
      } else {
        carries |= is_finite(float(data[get_token(step)][get_channel(step)])) ? 0 : ~0u;
      }
    }
    return carries & (sizeof(T) == 4 ? 0x80000000 : 0x80008000);
  }
};

INLINE void wait_for_tiles() {
  __pipeline_wait_prior(0);
  __syncthreads();
}

// As above, and returns whether `vote()` is true in any thread of the block. `needs_vote` is uniform,
// and without it the result is false. Another barrier must come before the next call.
template <class Vote> INLINE bool wait_for_tiles(bool needs_vote, Vote vote) {
  __pipeline_wait_prior(0);
  bool result = needs_vote && corral::wave_ballot(vote());
  if constexpr (WAVES == 1) {
    __syncthreads();
  } else {
    // Not __syncthreads_or, which takes three barriers on AMD GPUs.
    __shared__ u32 votes[WAVES];
    if (needs_vote && threadIdx.x % wave_width == 0) votes[threadIdx.x / wave_width] = result;
    __syncthreads();
#pragma unroll
    for (int wave = 0; wave < WAVES && needs_vote; ++wave) result |= votes[wave];
  }
  return result;
}

// An operand takes 8 registers on RDNA 3. With unrolling, the compiler hoists all loads and spills.
constexpr bool has_register_pressure = tile::detail::cores == tile::detail::Cores::rdna3;

// accumulators += the wave's tokens of `left`, from `tile_start` on, times all tokens of `right`,
// over the channels.
template <int fragments_m, int fragments_n, int left_tokens, int width>
INLINE void multiply_tokens(F::Accumulator (&accumulators)[fragments_m][fragments_n],
                            const Tile<left_tokens, width>& left, int tile_start,
                            const Tile<16 * fragments_n, width>& right) {
#pragma unroll(uses_matrix_cores<T> && !has_register_pressure ? width / 16 : 1)
  for (int channel = 0; channel < width; channel += 16) {
    F::Left rows[fragments_m];
#pragma unroll
    for (int i = 0; i < fragments_m; ++i)
      rows[i] = F::load_left(&left.data[tile_start + 16 * i][channel], left.stride, true);
#pragma unroll
    for (int j = 0; j < fragments_n; ++j) {
      F::Right columns = F::load_right(&right.data[16 * j][channel], right.stride, true);
#pragma unroll
      for (int i = 0; i < fragments_m; ++i) F::multiply(accumulators[i][j], rows[i], columns);
    }
  }
}

// accumulators += weights times the tokens of `right`.
template <int fragments_m, int fragments_n, int fragments_k>
INLINE void add_weighted(F::Accumulator (&accumulators)[fragments_m][fragments_n],
                         const F::Accumulator (&weights)[fragments_m][fragments_k],
                         const Tile<16 * fragments_k, 16 * fragments_n>& right) {
#pragma unroll
  for (int k = 0; k < fragments_k; ++k)
    F::multiply_accumulators(accumulators, weights, k, right.data[16 * k], right.stride);
}

// A hidden token's weight is zero, but zero times an infinity or a NaN is a NaN. So before
// `add_weighted`, such elements are replaced with zeros in the tile.
template <int tokens, int width> INLINE void zero_non_finite(Tile<tokens, width>& tile) {
#pragma unroll 1
  for (int index = threadIdx.x; index < tokens * width; index += THREADS) {
    T& element = tile.data[index / width][index % width];
    if (!is_finite(float(element))) element = T(0.0f);
  }
  __syncthreads();
}

// Adds `factor` times each infinity and NaN to the rows for which `is_visible_to(fragment, slot, token)`
// holds, and then zeroes it in the tile.
template <int fragments_m, int fragments_n, int tokens, class IsVisible>
INLINE void extract_non_finite(F::Accumulator (&accumulators)[fragments_m][fragments_n],
                               Tile<tokens, 16 * fragments_n>& right, float factor, IsVisible is_visible_to) {
  constexpr int width = 16 * fragments_n;
#pragma unroll 1
  for (int token = 0; token < tokens; ++token) {
    bool is_found = false;
#pragma unroll 1
    for (int channel = threadIdx.x % wave_width; channel < width; channel += wave_width)
      is_found |= !is_finite(float(right.data[token][channel]));
    if (!corral::wave_ballot(is_found)) continue;
#pragma unroll
    for (int n = 0; n < fragments_m * F::slots; ++n) {
      int i = n / F::slots;
      int slot = n % F::slots;
      if (!is_visible_to(i, slot, token)) continue;
#pragma unroll
      for (int m = 0; m < fragments_n * F::size; ++m) {
        int j = m / F::size;
        int e = m % F::size;
        if (F::get_slot(e) != slot) continue;
        float value = float(right.data[token][16 * j + F::get_column(e)]);
        accumulators[i][j].words[e] += is_finite(value) ? 0.0f : factor * value;
      }
    }
  }
  __syncthreads();
  zero_non_finite(right);
}

// Writes this lane's part of one row of `accumulators`, times `factor`, to a token that starts at
// `destination`.
template <int fragments_n>
INLINE void store_row(T* destination, u32 stride, u32 channels, const F::Accumulator (&accumulators)[fragments_n],
                      int slot, float factor) {
  constexpr int pack_width = ALIGNED && F::is_paired ? 2 : 1;
#pragma unroll
  for (int n = 0; n < fragments_n * F::size; n += pack_width) {
    u32 j = n / F::size;
    u32 i = n % F::size;
    u32 channel = 16 * j + F::get_column(i);
    if (F::get_slot(i) != slot || channel >= channels) continue;
    Pack<T, pack_width>::generate([&](int k) {
      return accumulators[j].words[i + k] * factor;
    }).store(destination + channel * (ALIGNED ? 1 : stride));
  }
}

// With neither a mask nor a cap, a score is the raw dot product, and the scale is folded into the
// exponent's factor.
constexpr bool is_raw_score = is_same<MASK, Absent> && !CAPPED;
INLINE float get_exponent_factor(const Attention& params) { return is_raw_score ? params.scale * log2_e : log2_e; }

struct Score {
  float value;
  // The derivative of the softmax's argument with respect to the dot product.
  float derivative;
  bool is_masked;
};

// The score of a key within the row's range. A key that the mask hides gets -inf, whatever the dot product.
template <class Mask>
INLINE Score compute_score(const Sequence& sequence, const View<Mask>& mask, int row, int key, float dot_product) {
  const Attention& params = sequence.params;
  Score score = {is_raw_score ? dot_product : dot_product * params.scale, params.scale, false};
  if (CAPPED) {
    float tanh_value = tanhf(score.value / params.cap);
    score = {params.cap * tanh_value, params.scale * (1 - tanh_value) * (1 + tanh_value), false};
  }
  if constexpr (!is_same<Mask, Absent>) {
    Mask mask_value = mask.data[sequence.get_row_offset(mask, row) + key * mask.channel];
    score.is_masked = float(mask_value) == (is_same<Mask, u8> ? 0.0f : -INFINITY);
    if constexpr (!is_same<Mask, u8>) score.value += float(mask_value);
    if (score.is_masked) score.value = -INFINITY;
  }
  return score;
}

template <class Mask> INLINE bool is_visible(const Sequence& sequence, const View<Mask>& mask, int row, int key) {
  return sequence.is_in_range(row, key) && !compute_score(sequence, mask, row, key, 0).is_masked;
}

// What the backward pass needs of a row: the softmax's maximum score and reciprocal sum, and y . dy.
struct Statistics {
  float row_max;
  float inverse_sum;
  float delta;
};
