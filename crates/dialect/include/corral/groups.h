// Cooperative groups, up to the grid.
#pragma once

// The grid barrier's count of arrived blocks, and its generation. The core
// declares it as written by the kernels that use it, so that two launches never share it.
__device__ unsigned __corral_grid_barrier[2];

namespace __corral {

__CORRAL_WEAK __forceinline__ void sync_grid(const char* file, u32 line) {
  mark<0>();
  __threadfence();
  __CORRAL_BARRIER();
  if (thread_rank() == 0) {
    u32* arrived = __corral_grid_barrier;
    u32* generation = arrived + 1;
    u32 before = atomic_load<Scope::device>(generation);
    u32 last = gridDim.x * gridDim.y * gridDim.z - 1;
    __threadfence();
    // Not atomicInc, which is a compare-and-swap loop on some AMD GPUs.
    if (atomicAdd(arrived, 1u) == last) atomicSub(arrived, last + 1), __threadfence(), atomicAdd(generation, 1u);
    while (atomic_load<Scope::device>(generation) == before) __nanosleep(20);
    __threadfence();
  }
  __CORRAL_BARRIER();
  __threadfence();
}

}  // namespace __corral

namespace cooperative_groups {

// Some threads of a block: all of it, or lanes of one wave.
class thread_group {
 public:
  unsigned size() const { return lanes ? __popcll(lanes) : blockDim.x * blockDim.y * blockDim.z; }
  unsigned num_threads() const { return size(); }
  unsigned thread_rank() const {
    return lanes ? __popcll(lanes & ((1ull << __corral::lane()) - 1)) : __corral::thread_rank();
  }
  void sync(__CORRAL_SITE) const { lanes ? __corral::meet(lanes, line) : __CORRAL_BARRIER(); }

  // Zero for the whole block.
  __corral::LaneMask lanes = 0;
};

struct thread_block : thread_group {
  static void sync(__CORRAL_SITE) { __CORRAL_BARRIER(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return blockDim; }
};

struct grid_group {
  using u64 = __corral::u64;
  static bool is_valid() { return true; }
  static dim3 block_index() { return blockIdx; }
  static dim3 dim_blocks() { return gridDim; }
  static dim3 group_dim() { return gridDim; }
  static u64 num_blocks() { return u64(gridDim.x) * gridDim.y * gridDim.z; }
  static u64 block_rank() { return (u64(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
  static u64 num_threads() { return num_blocks() * thread_block().size(); }
  static u64 size() { return num_threads(); }
  static u64 thread_rank() { return block_rank() * thread_block().size() + __corral::thread_rank(); }
  static __forceinline__ void sync(__CORRAL_SITE) { __corral::sync_grid(file, line); }
};

struct coalesced_group : thread_group {
  unsigned meta_group_rank() const { return meta_rank; }
  unsigned meta_group_size() const { return meta_size; }

  template <class T> T shfl(T value, unsigned rank, __CORRAL_LINE) const {
    __corral::u64 remaining = lanes;
    for (rank %= size(); rank > 0; --rank) remaining &= remaining - 1;
    return members().read(value, __ffsll(remaining) - 1, line);
  }
  template <class T> T shfl_up(T value, unsigned delta, __CORRAL_LINE) const {
    return shfl_within(value, thread_rank() - delta, line);
  }
  template <class T> T shfl_down(T value, unsigned delta, __CORRAL_LINE) const {
    return shfl_within(value, thread_rank() + delta, line);
  }
  template <class T> T shfl_xor(T value, unsigned bits, __CORRAL_LINE) const {
    return shfl_within(value, thread_rank() ^ bits, line);
  }
  int any(int vote, __CORRAL_LINE) const { return members().ballot(vote, line) != 0; }
  int all(int vote, __CORRAL_LINE) const { return !members().ballot(!vote, line); }
  __corral::LaneMask ballot(int vote, __CORRAL_LINE) const { return compact_to_ranks(members().ballot(vote, line)); }
  template <class T> __corral::LaneMask match_any(T value, __CORRAL_LINE) const {
    return compact_to_ranks(members().match(value, line));
  }
  template <class T> __corral::LaneMask match_all(T value, int& are_equal, __CORRAL_LINE) const {
    are_equal = members().match(value, line) == members().ballot(true, line);
    return are_equal ? ~0ull >> (64 - size()) : 0;
  }

  __corral::Lanes members() const { return __corral::Lanes::of_wave(lanes); }

  unsigned meta_rank = 0, meta_size = 1;

 private:
  template <class T> T shfl_within(T value, unsigned rank, unsigned line) const {
    return shfl(value, rank < size() ? rank : thread_rank(), line);
  }
  __corral::u64 compact_to_ranks(__corral::u64 lane_mask) const {
    __corral::u64 result = 0;
    __corral::u64 rank = 1;
    for (__corral::u64 remaining = lanes; remaining; remaining &= remaining - 1, rank <<= 1) result |= lane_mask & remaining & -remaining ? rank : 0;
    return result;
  }
};

template <unsigned Size, class Parent = void> struct thread_block_tile : thread_block_tile<Size> {};
template <unsigned Size> struct thread_block_tile<Size, void> : coalesced_group {
  static_assert(Size <= __CORRAL_WAVE, "a tile can't be wider than a wave");
  static constexpr unsigned size() { return Size; }
  static constexpr unsigned num_threads() { return Size; }
  static unsigned thread_rank() { return __corral::lane() % Size; }

#define __CORRAL_TILE_SHUFFLE(name)                                             \
  template <class T> T name(T value, unsigned operand, __CORRAL_LINE) const {   \
    return __corral::name(members(), value, operand, Size, line);               \
  }
  __CORRAL_TILE_SHUFFLE(shfl) __CORRAL_TILE_SHUFFLE(shfl_up)
  __CORRAL_TILE_SHUFFLE(shfl_down) __CORRAL_TILE_SHUFFLE(shfl_xor)
  typename __corral::Word<(Size > 32 ? 8 : 4)>::type ballot(int vote, __CORRAL_LINE) const {
    return members().ballot(vote, line) >> (__corral::lane() & -Size);
  }
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
inline coalesced_group coalesced_threads(__CORRAL_LINE) {
  __corral::u64 warp = (~0ull >> (64 - warpSize)) << (__corral::lane() & -warpSize);
  return {{__corral::LaneMask(__corral::vote_of(0, true, line) & warp)}};
}

inline coalesced_group tiled_partition(const thread_group& parent, unsigned size) {
  __corral::LaneMask lanes = (~0ull >> (64 - size)) << (__corral::lane() & -size);
  return {{lanes}, parent.thread_rank() / size, (parent.size() + size - 1) / size};
}
template <unsigned Size, class Parent> thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  return {{tiled_partition(parent, Size)}};
}
inline thread_block_tile<1> this_thread() { return tiled_partition<1>(this_thread_block()); }
template <class T> coalesced_group labeled_partition(const coalesced_group& parent, T label, __CORRAL_LINE) {
  return {{parent.members().match(label, line)}};
}
inline coalesced_group binary_partition(const coalesced_group& parent, bool label, __CORRAL_LINE) {
  return labeled_partition(parent, label, line);
}

template <class Group> void sync(const Group& group, __CORRAL_SITE) { group.sync(file, line); }

// The group's first thread calls `function`.
template <class Group, class F, class... Args> void invoke_one(const Group& group, F&& function, Args&&... args) {
  if (group.thread_rank() == 0) function(static_cast<Args&&>(args)...);
}
template <class Group, class F, class... Args> auto invoke_one_broadcast(const Group& group, F&& function, Args&&... args) {
  using Result = decltype(function(static_cast<Args&&>(args)...));
  return group.shfl(group.thread_rank() == 0 ? function(static_cast<Args&&>(args)...) : Result(), 0);
}

#define __CORRAL_FUNCTOR(name, formula) \
  template <class T> struct name { T operator()(T a, T b) const { return formula; } };
__CORRAL_FUNCTOR(plus, a + b)
__CORRAL_FUNCTOR(less, b < a ? b : a)
__CORRAL_FUNCTOR(greater, a < b ? b : a)
__CORRAL_FUNCTOR(bit_and, a & b)
__CORRAL_FUNCTOR(bit_or, a | b)
__CORRAL_FUNCTOR(bit_xor, a ^ b)

template <class Group, class T, class Op = plus<T>>
T inclusive_scan(const Group& group, T value, Op op = {}, __CORRAL_LINE) {
  for (unsigned delta = 1; delta < group.size(); delta *= 2) {
    T predecessor = group.shfl_up(value, delta, line);
    if (group.thread_rank() >= delta) value = op(predecessor, value);
  }
  return value;
}
template <class Group, class T, class Op = plus<T>>
T exclusive_scan(const Group& group, T value, Op op = {}, __CORRAL_LINE) {
  value = group.shfl_up(inclusive_scan(group, value, op, line), 1, line);
  return group.thread_rank() ? value : T{};
}
template <class Group, class T, class Op> T reduce(const Group& group, T value, Op op, __CORRAL_LINE) {
  return group.shfl(inclusive_scan(group, value, op, line), group.size() - 1, line);
}

// The copy is made at once, and `wait` is the barrier that publishes it.
inline void memcpy_async(const thread_group& group, void* destination, const void* source, size_t bytes) {
  for (size_t offset = group.thread_rank(); offset < bytes; offset += group.size()) {
    static_cast<char*>(destination)[offset] = static_cast<const char*>(source)[offset];
  }
}
template <class Group> void wait(const Group& group, __CORRAL_SITE) { group.sync(file, line); }
template <unsigned pending, class Group> void wait_prior(const Group& group, __CORRAL_SITE) { group.sync(file, line); }

}  // namespace cooperative_groups
