// Warp collectives: functions in which each of 32 lanes computes its result from the inputs of all.
#pragma once
#include <corral/ptx/base.h>

// An `ENTRY` function implements an instruction. On the mock it is not inlined, so that an unrolled
// kernel compiles quickly, and the checks attribute its accesses to its caller. All that it calls is
// `INLINE`, and therefore not instrumented.
#define __CORRAL_MATRIX_INLINE inline __attribute__((always_inline))
#if __CORRAL_MOCK
#define __CORRAL_MATRIX_OUTLINED __CORRAL_UNCHECKED __attribute__((noinline))
#define __CORRAL_MATRIX_ENTRY __CORRAL_MATRIX_OUTLINED
#else
#define __CORRAL_MATRIX_OUTLINED __attribute__((noinline))
#define __CORRAL_MATRIX_ENTRY __CORRAL_MATRIX_INLINE
#endif

namespace __corral::ptx {

// `run_collective<Collective>(input, line)` returns `Collective::compute(lane, warp)`, where `lane` is
// below 32 and `warp.read(source)` is the `input` of lane `source` of the caller's warp.
#if __CORRAL_MOCK

template <class Input> struct Warp {
  // Each lane's input, on the stack of its fiber.
  Input* const* inputs;

  __CORRAL_MATRIX_INLINE const Input& read(u32 source) const { return *inputs[source]; }
};

// Waits for the caller's warp, whose lanes must all pass the same `key`.
__CORRAL_MATRIX_INLINE void synchronize_warp(u64 key, u32 line) {
  u64 mask = u64(~0u) << (lane() & 32);
  __CORRAL_LOCATE(__CORRAL_CALLER);
  if (__corral_runtime.wave(WaveOp::match, mask, key + line, 0, line) != mask) {
    stop(Stop::assertion, nullptr, 0, "all 32 lanes of the warp execute the same matrix instruction", 0, __CORRAL_CALLER);
  }
}

// Costs one fiber switch for each lane: the first lane to resume computes the results of all 32, while
// the others are still suspended.
template <class Collective, class Input> __CORRAL_MATRIX_INLINE auto run_collective(Input input, u32 line) {
  using Output = decltype(Collective::compute(0, Warp<Input>{}));
  struct Request : Input {
    Output output;
    bool is_complete;
  };
  // Indexed by thread. A block runs on one host thread.
  static __thread Input* inputs[1024];

  Request request = {input, {}, false};
  u32 thread = thread_rank();
  inputs[thread] = &request;
  synchronize_warp(size_t(inputs), line);
  if (!request.is_complete) {
    Warp<Input> warp = {inputs + (thread & ~31)};
    for (u32 lane = 0; lane < 32; ++lane) {
      auto* other = static_cast<Request*>(warp.inputs[lane]);
      other->output = Collective::compute(lane, warp);
      other->is_complete = true;
    }
  }
  return request.output;
}

#else

template <class Input> struct Warp {
  Input input;

  // The compiler removes the exchanges of the words that the caller does not use.
  __CORRAL_MATRIX_INLINE Input read(u32 source) const {
    u32 first_lane = __CORRAL_WAVE == 64 ? lane() & 32 : 0;
    auto words = __builtin_bit_cast(Vector<u32, sizeof(Input) / 4>, input);
#pragma unroll
    for (u32& word : words.elements) word = read_lane(0, word, first_lane + source, 0);
    return __builtin_bit_cast(Input, words);
  }
};

template <class Collective, class Input> __CORRAL_MATRIX_INLINE auto run_collective(Input input, u32) {
  return Collective::compute(lane() % 32, Warp<Input>{input});
}

#endif

}  // namespace __corral::ptx
