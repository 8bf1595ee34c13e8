// Stores an expression. The operands are its inputs, and then the output.
#include "expression.h"
#include "packs.h"

constexpr int OUTPUT = OPERANDS - 1;

extern "C" __global__ void __launch_bounds__(THREADS) NAME(Operands operands, Space space, Constants constants) {
  using Loaded = Values<Inputs<OUTPUT>, OUTPUT>;
  u32 first = blockIdx.x * THREADS * UNROLL;
  u32 end = min(first + THREADS * UNROLL, space.count);
  auto locate = [&](u32 index) { return space.get_offsets(index); };
  auto store = [&](Loaded& values, const Offsets& offsets) {
    store_pack<OUTPUT>(operands, offsets, [&](int k) { return evaluate(constants, values.elements[k]); });
  };
  for_each_pack<Loaded>(operands, first + threadIdx.x, THREADS, end, locate, store);
}
