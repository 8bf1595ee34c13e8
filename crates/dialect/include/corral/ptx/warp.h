// Warp instructions and special registers. A warp has 32 lanes, also in a wave of 64.
#pragma once
#include <corral/ptx/base.h>

namespace __corral::ptx {

__CORRAL_PTX_INLINE u32 get_lane() { return lane() % 32; }

// In nanoseconds. An AMD GPU's steady counter runs at 100 MHz.
__CORRAL_PTX_INLINE u64 read_global_timer() {
#if __CORRAL_AMD
  return 10 * read_steady_counter();
#else
  return clock64();
#endif
}

// The results `d|p`.
using ValueAndFlag = Pair<u32>;

enum class Shuffle { up, down, bfly, idx };

// `control` has the segment mask in bits 8 to 12, and the lane that bounds a segment in bits 0 to 4.
template <Shuffle mode> __CORRAL_PTX_INLINE ValueAndFlag shuffle(u32 value, u32 operand, u32 control, u32 mask, __CORRAL_LINE) {
  int self = get_lane(), distance = operand & 31, segment_mask = control >> 8 & 31;
  int first = self & segment_mask, bound = first | (control & 31 & ~segment_mask);
  int source = mode == Shuffle::up     ? self - distance
               : mode == Shuffle::down ? self + distance
               : mode == Shuffle::bfly ? self ^ distance
                                       : first | (distance & ~segment_mask);
  bool is_in_range = mode == Shuffle::up ? source >= bound : source <= bound;
  Lanes lanes(mask);
  return {{lanes.read(value, lanes.first + (is_in_range ? source : self), line), is_in_range}};
}

__CORRAL_PTX_INLINE u32 vote_ballot(bool vote, u32 mask, __CORRAL_LINE) { return Lanes(mask).ballot(vote, line); }
__CORRAL_PTX_INLINE bool vote_any(bool vote, u32 mask, __CORRAL_LINE) { return vote_ballot(vote, mask, line); }
__CORRAL_PTX_INLINE bool vote_all(bool vote, u32 mask, __CORRAL_LINE) { return !vote_ballot(!vote, mask, line); }
__CORRAL_PTX_INLINE bool vote_uni(bool vote, u32 mask, __CORRAL_LINE) {
  u32 votes = vote_ballot(vote, mask, line);
  return (votes == vote_ballot(true, mask, line)) | !votes;
}

template <class T> __CORRAL_PTX_INLINE ValueAndFlag match_any(T value, u32 mask, __CORRAL_LINE) {
  return {{u32(Lanes(mask).match(value, line))}};
}
template <class T> __CORRAL_PTX_INLINE ValueAndFlag match_all(T value, u32 mask, __CORRAL_LINE) {
  u32 members = vote_ballot(true, mask, line);
  bool are_equal = Lanes(mask).match(value, line) == members;
  return {{are_equal ? members : 0, are_equal}};
}

// The leader is the lowest lane of `mask`.
__CORRAL_PTX_INLINE ValueAndFlag elect_leader(u32 mask, __CORRAL_LINE) {
  u32 leader = __ffs(vote_ballot(true, mask, line)) - 1;
  return {{leader, leader == get_lane()}};
}

__CORRAL_PTX_INLINE u32 get_active_mask(__CORRAL_LINE) { return vote_of(0, true, line) >> (lane() & 32); }

}  // namespace __corral::ptx
