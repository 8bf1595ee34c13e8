// The kernel of operations that reduce some dimensions, the `terms`, for each index of the others,
// the `items`. The including file first defines `Parameters` and `Operation`.
//
// The operation accumulates an item's terms in a State, and turns that into a summary. It may
// `record` the summary in operands with one element for each item, and may `apply` it to every term.
// The operands are its inputs, the output of `apply`, and then those of `record`.
//
// A pack, and adjacent threads, lie along whichever of the two is contiguous: the items if
// PACKS_ITEMS is set. Operands whose bit is clear in VARYING are the same for all of an item's terms.
//
// With too few items to fill the GPU, each row of the grid takes a part of the terms and writes its
// states to memory. A later launch reads those instead of the terms.
#pragma once
#include "packs.h"

using State = Operation::State;
using Loaded = Values<Operation::Element, Operation::input_count>;

// Items that a thread works on.
constexpr int SLOTS = PACKS_ITEMS ? WIDTH : 1;

struct Schedule {
  // The threads that share an item are 2 to this power.
  u32 lane_bits;
  // Packs of terms for each row of the grid, and states to read for each item.
  u32 packs_per_split;
  u32 states;
};

// The scale at which terms and states are accumulated. If an operation `may_overflow`, the items that
// do are accumulated again with `is_shrunk`.
template <class Op, bool is_shrunk> struct Scale {
  static constexpr u32 unroll = is_shrunk ? 1 : UNROLL;
  static INLINE void convert_input(typename Op::Element& inputs) {
    if constexpr (is_shrunk) Op::shrink_input(inputs);
  }
  static INLINE State convert_state(State state) {
    if constexpr (is_shrunk) return Op::get_shrunk(state);
    else if constexpr (Op::may_overflow) return Op::get_unshrunk(state);
    else return state;
  }
};

template <class Op>
INLINE void reduce(const Operands& operands, const Space& items, const Space& terms, const Parameters& parameters,
                   Schedule schedule, const State* read_states, State* written_states) {
  u32 lanes = 1 << schedule.lane_bits;
  u32 per_block = THREADS >> schedule.lane_bits;
  u32 lane = PACKS_ITEMS ? threadIdx.x / per_block : threadIdx.x & (lanes - 1);
  u32 item = blockIdx.x * per_block + (PACKS_ITEMS ? threadIdx.x & (per_block - 1) : threadIdx.x >> schedule.lane_bits);
  bool is_active = item < items.count;
  u32 first = blockIdx.y * schedule.packs_per_split;
  u32 end = is_active ? min(first + schedule.packs_per_split, terms.count) : 0;
  Offsets base = items.get_offsets(item);
  auto get_term_offsets = [&](u32 term) {
    Offsets offsets = terms.get_offsets(term);
#pragma unroll
    for (int i = 0; i < OPERANDS; ++i)
      offsets.by_operand[i] = base.by_operand[i] + (VARYING >> i & 1 ? offsets.by_operand[i] : 0);
    return offsets;
  };

  // Merges an item's terms, or its states in memory, over all its lanes.
  auto accumulate = [&](State(&states)[SLOTS], auto scale) {
#pragma unroll
    for (State& state : states) state = Op::get_identity();
    if (schedule.states == 0) {
      for_each_pack<Loaded, decltype(scale)::unroll>(
          operands, first + lane, lanes, end, get_term_offsets, [&](Loaded& values, const Offsets&) {
#pragma unroll
            for (int k = 0; k < WIDTH; ++k) {
              scale.convert_input(values.elements[k]);
              states[k % SLOTS] = Op::add(parameters, states[k % SLOTS], values.elements[k]);
            }
          });
    } else if (is_active) {
      for (u32 row = lane; row < schedule.states; row += lanes) {
#pragma unroll
        for (int k = 0; k < SLOTS; ++k)
          states[k] = Op::merge(states[k], scale.convert_state(read_states[(row * items.count + item) * SLOTS + k]));
      }
    }
#pragma unroll
    for (State& state : states) {
      state = merge_threads<THREADS>(state, PACKS_ITEMS ? per_block : 1, PACKS_ITEMS ? THREADS : lanes,
                                     [](State a, State b) { return Op::merge(a, b); });
    }
  };

  State states[SLOTS];
  if (schedule.states == 1) {
    // A single state is final, and every lane reads it.
    if (!is_active) return;
#pragma unroll
    for (int k = 0; k < SLOTS; ++k) states[k] = read_states[item * SLOTS + k];
  } else {
    accumulate(states, Scale<Op, false>());
    if constexpr (Op::may_overflow) {
      bool has_overflowed = false;
#pragma unroll
      for (State state : states) has_overflowed |= Op::has_overflowed(state);
      // The whole block takes this rare path, since it has barriers.
      if (__syncthreads_or(has_overflowed)) {
        State shrunk[SLOTS];
        accumulate(shrunk, Scale<Op, true>());
#pragma unroll
        for (int k = 0; k < SLOTS; ++k) states[k] = Op::has_overflowed(states[k]) ? Op::mark_shrunk(shrunk[k]) : states[k];
      }
    }
  }
  if (!is_active) return;
  if (written_states) {
#pragma unroll
    for (int k = 0; k < SLOTS && lane == 0; ++k)
      written_states[(blockIdx.y * items.count + item) * SLOTS + k] = states[k];
    return;
  }

  u32 count = terms.count * (WIDTH / SLOTS);
  decltype(Op::summarize(parameters, states[0], count)) summaries[SLOTS];
#pragma unroll
  for (int k = 0; k < SLOTS; ++k) {
    summaries[k] = Op::summarize(parameters, states[k], count);
    Offsets offsets = base;
#pragma unroll
    for (u32& offset : offsets.by_operand) offset += k;
    if (lane == 0 && blockIdx.y == 0) Op::record(operands, offsets, parameters, summaries[k], count);
  }
  if constexpr (has_operand<Op::input_count>) {
    for_each_pack<Loaded>(
        operands, first + lane, lanes, end, get_term_offsets, [&](Loaded& values, const Offsets& offsets) {
          store_pack<Op::input_count>(operands, offsets,
                                      [&](int k) { return Op::apply(summaries[k % SLOTS], values.elements[k]); });
        });
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    NAME(Operands operands, Space items, Space terms, Parameters parameters, Schedule schedule, const State* read_states,
         State* written_states) {
  reduce<Operation>(operands, items, terms, parameters, schedule, read_states, written_states);
}
