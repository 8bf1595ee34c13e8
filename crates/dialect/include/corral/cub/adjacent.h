// CUB's operations on adjacent items of a block, in the blocked arrangement.
#pragma once
#include <corral/cub/exchange.h>

namespace __corral {

template <class T, int thread_count> struct Adjacent {
  using TempStorage = SharedArray<T, thread_count>;
  Adjacent(TempStorage& storage) : storage(storage) {}
  Adjacent() : storage(get_private_storage<Adjacent>()) {}

 protected:
  // Calls `visit(item, own, neighbor)` for each item, where `neighbor` is `step` (1 or -1) items on. At
  // the end of the block it is `*outer`, and if `outer` is null, `visit_end(item)` is called instead.
  template <int step, int N, class Visit, class VisitEnd>
  void visit_neighbors(const T (&input)[N], const T* outer, Visit visit, VisitEnd visit_end) {
    constexpr int first = step > 0 ? 0 : N - 1;
    constexpr int last = N - 1 - first;
    int other = int(thread_rank()) + step;
    storage[thread_rank()] = input[first];
    __syncthreads();
    // In this order, an output that aliases `input` overwrites only items that are no longer needed.
    for (int item = first; item != last; item += step) visit(item, input[item], input[item + step]);
    if (other >= 0 && other < thread_count) visit(last, input[last], storage[other]);
    else if (outer) visit(last, input[last], *outer);
    else visit_end(last);
  }

 private:
  TempStorage& storage;
};

}  // namespace __corral

namespace cub {

template <class T, int X, int Y = 1, int Z = 1> struct BlockAdjacentDifference : __corral::Adjacent<T, X * Y * Z> {
  using BlockAdjacentDifference::Adjacent::Adjacent;

#define __CORRAL_SUBTRACT(name, step)                                                            \
  template <int N, class Out, class Op> void name(T (&input)[N], Out (&output)[N], Op op) {      \
    subtract<step>(input, output, op, nullptr);                                                  \
  }                                                                                              \
  template <int N, class Out, class Op> void name(T (&input)[N], Out (&output)[N], Op op, T outer) { \
    subtract<step>(input, output, op, &outer);                                                   \
  }
  __CORRAL_SUBTRACT(SubtractLeft, -1)
  __CORRAL_SUBTRACT(SubtractRight, 1)

 private:
  template <int step, int N, class Out, class Op> void subtract(T (&input)[N], Out (&output)[N], Op op, const T* outer) {
    this->template visit_neighbors<step>(input, outer, [&](int item, T own, T neighbor) { output[item] = op(own, neighbor); },
                                         [&](int item) { output[item] = input[item]; });
  }
};

template <class T, int X, int Y = 1, int Z = 1> struct BlockDiscontinuity : __corral::Adjacent<T, X * Y * Z> {
  using BlockDiscontinuity::Adjacent::Adjacent;

#define __CORRAL_FLAG(name, step)                                                                \
  template <int N, class Flag, class Op> void name(Flag (&flags)[N], T (&input)[N], Op op) {     \
    set_flags<step>(flags, input, op, nullptr);                                                  \
  }                                                                                              \
  template <int N, class Flag, class Op> void name(Flag (&flags)[N], T (&input)[N], Op op, T outer) { \
    set_flags<step>(flags, input, op, &outer);                                                   \
  }
  __CORRAL_FLAG(FlagHeads, -1)
  __CORRAL_FLAG(FlagTails, 1)

  template <int N, class Flag, class Op> void FlagHeadsAndTails(Flag (&heads)[N], Flag (&tails)[N], T (&input)[N], Op op) {
    FlagHeads(heads, input, op);
    __syncthreads();
    FlagTails(tails, input, op);
  }

 private:
  template <int step, int N, class Flag, class Op> void set_flags(Flag (&flags)[N], T (&input)[N], Op op, const T* outer) {
    auto compare = [&](int item, T own, T neighbor) { flags[item] = step < 0 ? op(neighbor, own) : op(own, neighbor); };
    this->template visit_neighbors<step>(input, outer, compare, [&](int item) { flags[item] = 1; });
  }
};

}  // namespace cub
