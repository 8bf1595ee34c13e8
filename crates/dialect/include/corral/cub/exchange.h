// CUB's rearrangements of items among the threads of a block or a warp.
#pragma once
#include <corral/groups.h>

namespace __corral {

// Shared memory for `count` values, which no constructor initializes.
template <class T, int count> struct SharedArray {
  alignas(T) char bytes[count * sizeof(T)];
  T& operator[](int index) { return reinterpret_cast<T*>(bytes)[index]; }
};

// The storage of a block-wide algorithm whose constructor was given none.
template <class Algorithm> typename Algorithm::TempStorage& get_private_storage() {
  __shared__ typename Algorithm::TempStorage storage;
  return storage;
}

// The threads that run an algorithm together.
template <int thread_count> struct BlockThreads {
  static constexpr int count = thread_count;
  static int get_rank() { return thread_rank(); }
  static void sync() { __syncthreads(); }
};
template <int thread_count> struct WarpThreads {
  static constexpr int count = thread_count;
  static int get_rank() { return lane() % count; }
  static void sync() { cooperative_groups::tiled_partition<count>(cooperative_groups::this_thread_block()).sync(); }
};

// An arrangement maps `item`, one of the N items of a thread, to its index among those of all threads.
// Here each group of `width` threads has a contiguous range, in which consecutive threads have
// consecutive items. A width of 1 is CUB's blocked arrangement.
template <class Threads, int N, int width> struct Striped {
  int operator[](int item) const { return Threads::get_rank() / width * width * N + item * width + Threads::get_rank() % width; }
};
template <class Threads, int N> using Blocked = Striped<Threads, N, 1>;

// Moves items from the arrangement `from` to the arrangement `to`, through `buffer`.
template <class Threads, class T, class In, class Out, int N, class From, class To>
void rearrange(T* buffer, const In (&input)[N], Out (&output)[N], const From& from, const To& to) {
  for (int item = 0; item < N; ++item) buffer[from[item]] = input[item];
  Threads::sync();
  for (int item = 0; item < N; ++item) output[item] = buffer[to[item]];
}

template <class T, class Threads, int N> struct Exchange {
  using TempStorage = SharedArray<T, Threads::count * N>;
  Exchange(TempStorage& storage) : buffer(&storage[0]) {}

#define __CORRAL_EXCHANGE(name, from_width, to_width)                                            \
  template <class Out> void name(const T (&input)[N], Out (&output)[N]) {                        \
    rearrange<Threads>(buffer, input, output, Striped<Threads, N, from_width>(), Striped<Threads, N, to_width>()); \
  }                                                                                              \
  void name(T (&items)[N]) { name(items, items); }
#define __CORRAL_SCATTER(name, to_width)                                                         \
  template <class Out, class Rank> void name(const T (&input)[N], Out (&output)[N], Rank (&ranks)[N]) { \
    rearrange<Threads>(buffer, input, output, ranks, Striped<Threads, N, to_width>());           \
  }                                                                                              \
  template <class Rank> void name(T (&items)[N], Rank (&ranks)[N]) { name(items, items, ranks); }
  __CORRAL_EXCHANGE(BlockedToStriped, 1, Threads::count)
  __CORRAL_EXCHANGE(StripedToBlocked, Threads::count, 1)
  __CORRAL_EXCHANGE(BlockedToWarpStriped, 1, (Threads::count < warp_size ? Threads::count : warp_size))
  __CORRAL_EXCHANGE(WarpStripedToBlocked, (Threads::count < warp_size ? Threads::count : warp_size), 1)
  __CORRAL_SCATTER(ScatterToBlocked, 1)
  __CORRAL_SCATTER(ScatterToStriped, Threads::count)

 private:
  T* buffer;
};

// Loads and stores go directly to memory, in the arrangement `Arrangement`.
template <class T, class Threads, int N, class Arrangement> struct Transfer {
  struct TempStorage {};
  Transfer() = default;
  Transfer(TempStorage&) {}

  template <class Input> void Load(Input input, T (&items)[N], int count = Threads::count * N) {
    for (int item = 0; item < N; ++item) {
      if (int index = Arrangement()[item]; index < count) items[item] = input[index];
    }
  }
  template <class Input, class Fill> void Load(Input input, T (&items)[N], int count, Fill fill) {
    for (T& item : items) item = fill;
    Load(input, items, count);
  }
  template <class Output> void Store(Output output, T (&items)[N], int count = Threads::count * N) {
    for (int item = 0; item < N; ++item) {
      if (int index = Arrangement()[item]; index < count) output[index] = items[item];
    }
  }
};
template <class T, class Threads, int N, bool is_striped>
using TransferOf = Transfer<T, Threads, N, Striped<Threads, N, is_striped ? Threads::count : 1>>;

}  // namespace __corral

namespace cub {

#define __CORRAL_TRANSFER(Name, NAME)                                                            \
  enum Block##Name##Algorithm {                                                                  \
    BLOCK_##NAME##_DIRECT, BLOCK_##NAME##_STRIPED, BLOCK_##NAME##_VECTORIZE, BLOCK_##NAME##_TRANSPOSE, \
    BLOCK_##NAME##_WARP_TRANSPOSE, BLOCK_##NAME##_WARP_TRANSPOSE_TIMESLICED                      \
  };                                                                                             \
  enum Warp##Name##Algorithm { WARP_##NAME##_DIRECT, WARP_##NAME##_STRIPED, WARP_##NAME##_VECTORIZE, WARP_##NAME##_TRANSPOSE }; \
  template <class T, int X, int N, Block##Name##Algorithm algorithm = BLOCK_##NAME##_DIRECT, int Y = 1, int Z = 1> \
  using Block##Name = __corral::TransferOf<T, __corral::BlockThreads<X * Y * Z>, N, algorithm == BLOCK_##NAME##_STRIPED>; \
  template <class T, int N, Warp##Name##Algorithm algorithm = WARP_##NAME##_DIRECT, int width = warpSize> \
  using Warp##Name = __corral::TransferOf<T, __corral::WarpThreads<width>, N, algorithm == WARP_##NAME##_STRIPED>;
__CORRAL_TRANSFER(Load, LOAD)
__CORRAL_TRANSFER(Store, STORE)

template <class T, int X, int N, bool is_time_sliced = false, int Y = 1, int Z = 1>
struct BlockExchange : __corral::Exchange<T, __corral::BlockThreads<X * Y * Z>, N> {
  using BlockExchange::Exchange::Exchange;
  BlockExchange() : BlockExchange(__corral::get_private_storage<BlockExchange>()) {}
};
template <class T, int N, int width = warpSize> using WarpExchange = __corral::Exchange<T, __corral::WarpThreads<width>, N>;

}  // namespace cub
