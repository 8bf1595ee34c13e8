// CUB and hipCUB: their operators, reductions and scans. The headers in cub/ have the other algorithms.
#pragma once
#include <corral/cccl.h>
#include <corral/cub/adjacent.h>
#include <corral/cub/sort.h>

#define CUB_VERSION 300001
#define CUB_MAJOR_VERSION 3
#define CUB_MINOR_VERSION 0
#define CUB_SUBMINOR_VERSION 1

namespace cub {

// CUB 3 has replaced these operators with those of `cuda` and `cuda::std`.
struct Sum {
  template <class T> T operator()(T a, T b) const { return a + b; }
};
struct Max {
  template <class T> T operator()(T a, T b) const { return a < b ? b : a; }
};
struct Min {
  template <class T> T operator()(T a, T b) const { return b < a ? b : a; }
};
using Equality = ::std::equal_to<>;
using Inequality = ::std::not_equal_to<>;
using Difference = ::std::minus<>;

template <int n> struct Log2 { static constexpr int VALUE = ::cuda::ceil_ilog2(n); };
template <int n> struct PowerOfTwo { static constexpr bool VALUE = (n & (n - 1)) == 0; };
template <int n> struct Int2Type { static constexpr int VALUE = n; };
template <class T> struct Uninitialized : __corral::SharedArray<T, 1> {
  T& Alias() { return (*this)[0]; }
};

template <class K, class V> struct KeyValuePair {
  using Key = K;
  using Value = V;
  Key key;
  Value value;
  KeyValuePair() = default;
  KeyValuePair(Key key, Value value) : key(key), value(value) {}
};
struct ArgMax {
  template <class T> T operator()(T a, T b) const {
    return a.value < b.value || (a.value == b.value && b.key < a.key) ? b : a;
  }
};
struct ArgMin {
  template <class T> T operator()(T a, T b) const {
    return b.value < a.value || (a.value == b.value && b.key < a.key) ? b : a;
  }
};

template <class T, int Width = warpSize> struct WarpScan {
  struct TempStorage {};
  WarpScan(TempStorage&) {}

  // These take no source line, since a `total` would convert to one.
  template <class Op> void InclusiveScan(T value, T& result, Op op) { result = cooperative_groups::inclusive_scan(tile, value, op); }
  template <class Op> void InclusiveScan(T value, T& result, Op op, T& total) {
    InclusiveScan(value, result, op), total = Broadcast(result, Width - 1);
  }
  template <class Op> void ExclusiveScan(T value, T& result, T initial, Op op) {
    InclusiveScan(value, value, op);
    result = shift_up(value, initial, op);
  }
  template <class Op> void ExclusiveScan(T value, T& result, T initial, Op op, T& total) {
    InclusiveScan(value, value, op, total);
    result = shift_up(value, initial, op);
  }
  void InclusiveSum(T value, T& result) { InclusiveScan(value, result, cub::Sum()); }
  void ExclusiveSum(T value, T& result) { ExclusiveScan(value, result, T{}, cub::Sum()); }
  void InclusiveSum(T value, T& result, T& total) { InclusiveScan(value, result, cub::Sum(), total); }
  void ExclusiveSum(T value, T& result, T& total) { ExclusiveScan(value, result, T{}, cub::Sum(), total); }
  T Broadcast(T value, unsigned lane, __CORRAL_LINE) { return tile.shfl(value, lane, line); }

 private:
  // Turns an inclusive scan into an exclusive one.
  template <class Op> T shift_up(T inclusive, T initial, Op op) {
    T previous = tile.shfl_up(inclusive, 1);
    return tile.thread_rank() ? op(initial, previous) : initial;
  }

  cooperative_groups::thread_block_tile<Width> tile =
      cooperative_groups::tiled_partition<Width>(cooperative_groups::this_thread_block());
};

template <class T, int Width = warpSize> struct WarpReduce {
  struct TempStorage {};
  WarpReduce(TempStorage&) {}

  template <class Op> T Reduce(T value, Op op, int count = Width, __CORRAL_LINE) {
    auto tile = cooperative_groups::tiled_partition<Width>(cooperative_groups::this_thread_block());
    for (int distance = 1; distance < Width; distance *= 2) {
      T successor = tile.shfl_down(value, distance, line);
      if (int(tile.thread_rank()) + distance < min(count, Width)) value = op(value, successor);
    }
    return tile.shfl(value, 0, line);
  }
  T Sum(T value, int count = Width, __CORRAL_LINE) { return Reduce(value, cub::Sum(), count, line); }
};

enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

// A value for each wave of a block. As in CUB, it needs a barrier before it is used again.
template <class T, int Threads> struct WaveTotals : __corral::SharedArray<T, (Threads + __CORRAL_WAVE - 1) / __CORRAL_WAVE + 1> {
  static constexpr int count = (Threads + __CORRAL_WAVE - 1) / __CORRAL_WAVE;
};

// As in CUB, only the first thread gets the result.
template <class T, int X, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Y = 1, int Z = 1>
struct BlockReduce {
  using TempStorage = WaveTotals<T, X * Y * Z>;
  BlockReduce(TempStorage& storage) : totals(storage) {}
  BlockReduce() : totals(__corral::get_private_storage<BlockReduce>()) {}

  template <class Op> T Reduce(T value, Op op, int count = X * Y * Z, __CORRAL_SITE) {
    int rank = __corral::thread_rank();
    int first = rank & -__CORRAL_WAVE;
    typename WarpReduce<T, __CORRAL_WAVE>::TempStorage unused;
    count = min(count, X * Y * Z);
    value = WarpReduce<T, __CORRAL_WAVE>(unused).Reduce(value, op, count - first, line);
    if (rank == first) totals[rank / __CORRAL_WAVE] = value;
    __CORRAL_BARRIER();
    for (int wave = 1; rank == 0 && wave * __CORRAL_WAVE < count; ++wave) value = op(value, totals[wave]);
    return value;
  }
  template <int N, class Op> T Reduce(T (&values)[N], Op op, __CORRAL_SITE) {
    T value = values[0];
    for (int i = 1; i < N; ++i) value = op(value, values[i]);
    return Reduce(value, op, X * Y * Z, file, line);
  }
  T Sum(T value, int count = X * Y * Z, __CORRAL_SITE) { return Reduce(value, cub::Sum(), count, file, line); }
  template <int N> T Sum(T (&values)[N], __CORRAL_SITE) { return Reduce(values, cub::Sum(), file, line); }

 private:
  TempStorage& totals;
};

// Each scan takes one value or an array for each thread. Its last argument, if any, either receives
// the block's total, or is called with that total and returns a prefix for the whole block.
template <class T, int X, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int Y = 1, int Z = 1> struct BlockScan {
  using TempStorage = WaveTotals<T, X * Y * Z>;
  BlockScan(TempStorage& storage) : totals(storage) {}
  BlockScan() : totals(__corral::get_private_storage<BlockScan>()) {}

  template <class In, class Out, class... Last> void InclusiveSum(In&& in, Out& out, Last&... last) {
    scan<true>(in, out, cub::Sum(), nullptr, last...);
  }
  template <class In, class Out, class... Last> void ExclusiveSum(In&& in, Out& out, Last&... last) {
    T zero{};
    scan<false>(in, out, cub::Sum(), &zero, last...);
  }
  template <class In, class Out, class Op, class... Last> void InclusiveScan(In&& in, Out& out, Op op, Last&... last) {
    scan<true>(in, out, op, nullptr, last...);
  }
  template <class In, class Out, class Op, class... Last>
  void ExclusiveScan(In&& in, Out& out, T initial, Op op, Last&... last) {
    scan<false>(in, out, op, &initial, last...);
  }
  // With no initial value, the first output is unspecified unless a callback returns a prefix.
  template <class In, class Out, class Op, class... Last, __corral::when<::std::is_invocable_v<Op, T, T>> = 0>
  void ExclusiveScan(In&& in, Out& out, Op op, Last&... last) {
    scan<false>(in, out, op, nullptr, last...);
  }

 private:
  template <bool inclusive, class Op, class... Last> void scan(T in, T& out, Op op, const T* initial, Last&... last) {
    T values[] = {in};
    scan<inclusive>(values, values, op, initial, last...);
    out = values[0];
  }

  template <bool inclusive, int N, class Op, class... Last>
  void scan(const T (&in)[N], T (&out)[N], Op op, const T* initial, Last&... last) {
    namespace groups = cooperative_groups;
    int rank = __corral::thread_rank();
    int lane = rank % __CORRAL_WAVE;
    int wave = rank / __CORRAL_WAVE;
    auto tile = groups::tiled_partition<__CORRAL_WAVE>(groups::this_thread_block());
    T partial = in[0];
    for (int i = 1; i < N; ++i) partial = op(partial, in[i]);
    partial = groups::inclusive_scan(tile, partial, op);
    if (lane == __CORRAL_WAVE - 1 || rank == X * Y * Z - 1) totals[wave] = partial;
    partial = tile.shfl_up(partial, 1);
    __syncthreads();

    T prefix = initial ? *initial : partial;
    T total = totals[0];
    bool has_prefix = initial;
    auto append = [&](const T& next) { prefix = has_prefix ? op(prefix, next) : next, has_prefix = true; };
    for (int other = 1; other < totals.count; ++other) total = op(total, totals[other]);
    (deliver_total(total, last, append), ...);
    for (int other = 0; other < wave; ++other) append(totals[other]);
    if (lane) append(partial);
    for (int i = 0; i < N; ++i) {
      T before = prefix;
      append(in[i]);
      out[i] = inclusive ? prefix : before;
    }
  }

  template <class Append> void deliver_total(T total, T& output, Append) { output = total; }
  template <class Callback, class Append> void deliver_total(T total, Callback& callback, Append append) {
    if (__corral::thread_rank() < warpSize) total = callback(total);
    if (__corral::thread_rank() == 0) totals[totals.count] = total;
    __syncthreads();
    append(totals[totals.count]);
  }

  TempStorage& totals;
};

}  // namespace cub

namespace hipcub = cub;
