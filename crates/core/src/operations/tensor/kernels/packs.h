// Iterates over a space in packs (vectors) of WIDTH elements. Operands whose bit is set in
// CONTIGUOUS have stride 1 within a pack, and the rest are broadcast over it. A thread has UNROLL
// packs in flight.
#pragma once
#include "operands.h"

template <int i> constexpr bool is_contiguous = CONTIGUOUS >> i & 1;

// One pack of each input. An Element holds a value of each: it is an array of floats, or Inputs.
template <class Element, int input_count> struct Values {
  Element elements[WIDTH];

  template <int i = 0> INLINE void load(const Operands& operands, const Offsets& offsets) {
    if constexpr (i < input_count) {
      if constexpr (has_operand<i>) {
        auto pack = Pack<Type<i>, is_contiguous<i> ? WIDTH : 1>::load(operands.get_pointer<i>(offsets.by_operand[i]));
#pragma unroll
        for (int k = 0; k < WIDTH; ++k) set_input<i>(elements[k], pack.get(is_contiguous<i> ? k : 0));
      }
      load<i + 1>(operands, offsets);
    }
  }
};

// Stores get_value(0), get_value(1) and so on as a pack of operand i.
template <int i, class GetValue>
INLINE void store_pack(const Operands& operands, const Offsets& offsets, GetValue get_value) {
  Pack<Type<i>, WIDTH>::generate(get_value).store(operands.get_pointer<i>(offsets.by_operand[i]));
}

// Calls use(values, offsets) for the pack indices first, first + step and so on, below `end`.
// `unroll` loads are issued before any use, since a store could otherwise delay the next load.
template <class Loaded, u32 unroll = UNROLL, class GetOffsets, class Use>
INLINE void for_each_pack(const Operands& operands, u32 first, u32 step, u32 end, GetOffsets get_offsets, Use use) {
#pragma unroll 1
  for (; unroll > 1 && first + (unroll - 1) * step < end; first += unroll * step) {
    Offsets offsets[unroll];
    Loaded values[unroll];
#pragma unroll
    for (u32 k = 0; k < unroll; ++k) values[k].load(operands, offsets[k] = get_offsets(first + k * step));
#pragma unroll
    for (u32 k = 0; k < unroll; ++k) use(values[k], offsets[k]);
  }
#pragma unroll 1
  for (; first < end; first += step) {
    Offsets offsets = get_offsets(first);
    Loaded values;
    values.load(operands, offsets);
    use(values, offsets);
  }
}
