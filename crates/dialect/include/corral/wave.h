// Shuffles and votes. In CUDA they work on a warp of 32 lanes, also in a wave of 64. In HIP they do so
// with a 32-bit mask, and work on the whole wave with a 64-bit mask or with none.
#pragma once

namespace __corral {

// The lanes that an operation names.
struct Lanes {
  LaneMask mask = 0;  // Zero stands for whichever lanes come to the same line.
  u32 first = 0;
  u32 count = __CORRAL_WAVE;

  Lanes() {
    if (warp_size < __CORRAL_WAVE) select_warp();
  }
  template <class Mask, when<is_number<Mask>> = 0> Lanes(Mask bits) : mask(bits) {
    if (__CORRAL_WAVE == 64 && (sizeof(Mask) <= 4 || warp_size == 32)) select_warp(), mask = u64(u32(bits)) << first;
  }
  void select_warp() { first = lane() & 32, count = 32; }

  // Lanes of the whole wave, whatever warpSize is.
  static Lanes of_wave(LaneMask mask) {
    Lanes lanes;
    lanes.mask = mask;
    lanes.first = 0;
    lanes.count = __CORRAL_WAVE;
    return lanes;
  }

  // The bits of these lanes in a mask of the whole wave, starting at bit 0.
  LaneMask extract(LaneMask bits) const { return count < __CORRAL_WAVE ? u32(bits >> first) : bits; }

  // Where warpSize is 64, code that steps by half of it under a 32-bit mask means the whole wave.
  Lanes reaching(u32 distance) const {
    return !__CORRAL_WARP_32 && distance >= count && count < __CORRAL_WAVE ? of_wave(u64(mask >> first) * 0x100000001) : *this;
  }

  u32 segment(int width) const { return width > 0 && u32(width) < count ? width : count; }
  LaneMask ballot(bool vote, u32 line) const { return extract(vote_of(mask, vote, line)); }

  template <class T> T read(T value, u32 source, u32 line) const {
    using W = typename Word<sizeof(T) % 8 == 0 ? 8 : sizeof(T) % 4 == 0 ? 4 : sizeof(T) % 2 == 0 ? 2 : 1>::type;
    struct Words { W words[sizeof(T) / sizeof(W)]; } all;
    if constexpr (__is_trivially_copyable(T)) all = __builtin_bit_cast(Words, value);
    else memcpy(&all, &value, sizeof all);
    for (W& word : all.words) word = read_lane(mask, word, source, line);
    if constexpr (__is_trivially_copyable(T)) return __builtin_bit_cast(T, all);
    else return memcpy((void*)&value, &all, sizeof all), value;
  }

  // The lanes whose value has the same bits as the caller's.
  template <class T> LaneMask match(T value, u32 line) const {
    auto bits = __builtin_bit_cast(Bits<T>, value);
#if __CORRAL_MOCK
    return extract(exchange(WaveOp::match, mask, bits, 0, line));
#else
    LaneMask result = 0;
    for (LaneMask rest = vote_of(mask, true, line); rest;) {
      bool is_same = read(bits, __ffsll(rest) - 1, line) == bits;
      LaneMask group = vote_of(mask, is_same, line);
      result = is_same ? group : result, rest &= ~group;
    }
    return extract(result);
#endif
  }

  // Combines the values of all the lanes that take part.
  template <class T, class Op> T reduce(T value, Op op, u32 line) const {
    u64 rest = ballot(true, line);
    if (rest == ~0ull >> (64 - count)) {
      for (u32 bits = 1; bits < count; bits *= 2) value = op(value, read(value, lane() ^ bits, line));
      return value;
    }
    T result = read(value, first + __ffsll(rest) - 1, line);
    while (rest &= rest - 1) result = op(result, read(value, first + __ffsll(rest) - 1, line));
    return result;
  }
};

// The wave is cut into segments of `width`. A lane whose source is out of reach keeps its value.
template <class T> T shfl(Lanes lanes, T value, u32 source, int width, u32 line) {
  u32 size = lanes.segment(width);
  return lanes.read(value, (lane() & -size) | (source & (size - 1)), line);
}
template <class T> T shfl_up(Lanes lanes, T value, u32 by, int width, u32 line) {
  lanes = lanes.reaching(by);
  u32 self = lane();
  return lanes.read(value, by <= (self & (lanes.segment(width) - 1)) ? self - by : self, line);
}
template <class T> T shfl_down(Lanes lanes, T value, u32 by, int width, u32 line) {
  lanes = lanes.reaching(by);
  u32 self = lane(), size = lanes.segment(width);
  return lanes.read(value, by < size - (self & (size - 1)) ? self + by : self, line);
}
template <class T> T shfl_xor(Lanes lanes, T value, u32 bits, int width, u32 line) {
  lanes = lanes.reaching(bits);
  u32 self = lane(), size = lanes.segment(width);
  return lanes.read(value, bits < size || (self ^ bits) < (self & -size) + size ? self ^ bits : self, line);
}

// A vote's result is as wide as the mask that asked for it.
template <class Mask> using Votes = typename Word<(!is_number<Mask> ? sizeof(LaneMask) : sizeof(Mask) > 4 ? warp_size / 8 : 4)>::type;

}  // namespace __corral

// NVRTC has the masked forms for numbers built in.
#if __CORRAL_NVIDIA
#define __CORRAL_IF_SHUFFLED template <class T, __corral::when<!__corral::is_number<T>> = 0>
#define __CORRAL_MASK unsigned
#else
#define __CORRAL_IF_SHUFFLED template <class T>
#define __CORRAL_MASK __corral::Lanes
#endif
#define __CORRAL_SHUFFLE(name)                                                                   \
  template <class T> T __##name(T value, int operand, int width = __CORRAL_WAVE, __CORRAL_LINE) { \
    return __corral::name({}, value, operand, width, line);                                      \
  }                                                                                              \
  __CORRAL_IF_SHUFFLED                                                                           \
  T __##name##_sync(__CORRAL_MASK lanes, T value, int operand, int width = __CORRAL_WAVE, __CORRAL_LINE) { \
    return __corral::name(lanes, value, operand, width, line);                                   \
  }
__CORRAL_SHUFFLE(shfl)
__CORRAL_SHUFFLE(shfl_up)
__CORRAL_SHUFFLE(shfl_down)
__CORRAL_SHUFFLE(shfl_xor)

// NVRTC declares these names too, as CUDA's obsolete forms.
#if __CORRAL_NVIDIA
#define __ballot __corral_ballot
#define __any __corral_any
#define __all __corral_all
#endif
__CORRAL_WEAK __corral::Word<__CORRAL_WARP_32 ? 4 : 8>::type __ballot(int vote, __CORRAL_LINE) { return __corral::Lanes().ballot(vote, line); }
__CORRAL_WEAK int __any(int vote, __CORRAL_LINE) { return __ballot(vote, line) != 0; }
__CORRAL_WEAK int __all(int vote, __CORRAL_LINE) { return !__ballot(!vote, line); }
template <class T> __corral::u64 __match_any(T value, __CORRAL_LINE) { return __corral::Lanes().match(value, line); }
__CORRAL_WEAK unsigned __lane_id() { return __corral::lane(); }

#if !__CORRAL_NVIDIA

__CORRAL_WEAK void __syncwarp(__corral::Lanes lanes = __CORRAL_WARP_32 ? __corral::Lanes(~0u) : __corral::Lanes(), __CORRAL_LINE) {
  __corral::meet(lanes.mask, line);
}
__CORRAL_WEAK int __any_sync(__corral::Lanes lanes, int vote, __CORRAL_LINE) { return lanes.ballot(vote, line) != 0; }
__CORRAL_WEAK int __all_sync(__corral::Lanes lanes, int vote, __CORRAL_LINE) { return !lanes.ballot(!vote, line); }
template <class Mask> __corral::Votes<Mask> __ballot_sync(Mask mask, int vote, __CORRAL_LINE) {
  return __corral::Lanes(mask).ballot(vote, line);
}
template <class Mask, class T> __corral::Votes<Mask> __match_any_sync(Mask mask, T value, __CORRAL_LINE) {
  return __corral::Lanes(mask).match(value, line);
}
template <class Mask, class T> __corral::Votes<Mask> __match_all_sync(Mask mask, T value, int* all, __CORRAL_LINE) {
  *all = __match_any_sync(mask, value, line) == __ballot_sync(mask, 1, line);
  return *all ? mask : 0;
}
__CORRAL_WEAK __corral::Word<__corral::warp_size / 8>::type __activemask(__CORRAL_LINE) {
  return __ballot(1, line);
}

#define __CORRAL_REDUCE(name, formula)                                                           \
  template <class T> T __reduce_##name##_sync(__corral::Lanes lanes, T value, __CORRAL_LINE) {   \
    return lanes.reduce(value, [](T a, T b) { return formula; }, line);                          \
  }
__CORRAL_REDUCE(add, a + b)
__CORRAL_REDUCE(min, min(a, b))
__CORRAL_REDUCE(max, max(a, b))
__CORRAL_REDUCE(and, a & b)
__CORRAL_REDUCE(or, a | b)
__CORRAL_REDUCE(xor, a ^ b)

#endif
