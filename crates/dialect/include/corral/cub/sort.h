// CUB's sorts for a block and a warp. All are one stable merge sort.
#pragma once
#include <corral/cub/exchange.h>

namespace cub {
struct NullType {};
}  // namespace cub

namespace __corral {

// `Compared` is the type that is sorted by: the key, or its bits.
template <class Compared, class Key, class Value, class Threads, int N> struct Sorter {
  static constexpr int capacity = Threads::count * N;
  union TempStorage {
    SharedArray<Compared, capacity> compared;
    SharedArray<Key, capacity> keys;
    SharedArray<Value, same<Value, cub::NullType> ? 1 : capacity> values;
  };
  Sorter(TempStorage& storage) : storage(storage) {}

 protected:
  // Sorts the first `count` items, and leaves them in stripes of `width` threads. An item stays in its
  // register until the end, and each pass finds its rank in the merger of two runs by binary search.
  template <int width, class Less, class... Values>
  void sort(const Compared (&compared)[N], Less less, int count, Key (&keys)[N], Values&... values) {
    int ranks[N];
    for (int item = 0; item < N; ++item) ranks[item] = Blocked<Threads, N>()[item];
    for (int run_length = 1; run_length < count; run_length *= 2) {
      for (int item = 0; item < N; ++item) {
        if (ranks[item] < count) storage.compared[ranks[item]] = compared[item];
      }
      Threads::sync();
      for (int item = 0; item < N; ++item) {
        if (ranks[item] < count) ranks[item] = get_merged_rank(compared[item], ranks[item], run_length, count, less);
      }
      Threads::sync();
    }
    rearrange<Threads>(&storage.keys[0], keys, keys, ranks, Striped<Threads, N, width>());
    ((Threads::sync(), rearrange<Threads>(&storage.values[0], values, values, ranks, Striped<Threads, N, width>())), ...);
  }

 private:
  template <class Less> int get_merged_rank(const Compared& own, int rank, int run_length, int count, Less& less) {
    bool is_in_right_run = rank & run_length;
    int other_start = (rank & -run_length) ^ run_length;
    int low = other_start;
    for (int high = min(other_start + run_length, count); low < high;) {
      int middle = (low + high) / 2;
      // Of two equal items, that of the left run comes first.
      if (is_in_right_run ? !less(own, storage.compared[middle]) : less(storage.compared[middle], own)) low = middle + 1;
      else high = middle;
    }
    return (rank & ~run_length) + low - other_start;
  }

  TempStorage& storage;
};

template <class Key, class Value, class Threads, int N> struct MergeSort : Sorter<Key, Key, Value, Threads, N> {
  using MergeSort::Sorter::Sorter;

  // Items from index `count` on keep their positions, so no padding key is needed.
#define __CORRAL_MERGE_SORT(name)                                                                \
  template <class Less> void name(Key (&keys)[N], Less less) { this->template sort<1>(keys, less, this->capacity, keys); } \
  template <class Less> void name(Key (&keys)[N], Less less, int count, Key) {                   \
    this->template sort<1>(keys, less, min(count, int(this->capacity)), keys);                   \
  }                                                                                              \
  template <class Less> void name(Key (&keys)[N], Value (&values)[N], Less less) {               \
    this->template sort<1>(keys, less, this->capacity, keys, values);                            \
  }                                                                                              \
  template <class Less> void name(Key (&keys)[N], Value (&values)[N], Less less, int count, Key) { \
    this->template sort<1>(keys, less, min(count, int(this->capacity)), keys, values);           \
  }
  __CORRAL_MERGE_SORT(Sort)
  __CORRAL_MERGE_SORT(StableSort)
};

// Bits whose unsigned order is that of `key`, which is a number or a 16-bit float. As in CUB, -0 equals +0.
template <class Key> Bits<Key> get_radix_bits(Key key) {
  static_assert(is_number<Key> || sizeof(Key) == 2, "a radix sort's key must be a number");
  constexpr Bits<Key> sign = Bits<Key>(1) << (8 * sizeof(Key) - 1);
  auto bits = __builtin_bit_cast(Bits<Key>, key);
  if constexpr (is_real<Key> || !is_number<Key>) return bits > sign ? ~bits : bits | sign;
  else return Key(-1) < Key(0) ? bits ^ sign : bits;
}

}  // namespace __corral

namespace cub {

template <class Key, int X, int N, class Value = NullType, int Y = 1, int Z = 1>
struct BlockMergeSort : __corral::MergeSort<Key, Value, __corral::BlockThreads<X * Y * Z>, N> {
  using BlockMergeSort::MergeSort::MergeSort;
  BlockMergeSort() : BlockMergeSort(__corral::get_private_storage<BlockMergeSort>()) {}
};
template <class Key, int N, int width = warpSize, class Value = NullType>
using WarpMergeSort = __corral::MergeSort<Key, Value, __corral::WarpThreads<width>, N>;

// The unnamed parameters only tune CUB's implementation.
template <class Key, int X, int N, class Value = NullType, int = 4, bool = true, int = 0, int = 0, int Y = 1, int Z = 1>
struct BlockRadixSort : __corral::Sorter<__corral::Bits<Key>, Key, Value, __corral::BlockThreads<X * Y * Z>, N> {
  using BlockRadixSort::Sorter::Sorter;
  BlockRadixSort() : BlockRadixSort(__corral::get_private_storage<BlockRadixSort>()) {}

#define __CORRAL_RADIX_SORT(name, is_descending, width)                                          \
  void name(Key (&keys)[N], int begin_bit = 0, int end_bit = 8 * sizeof(Key)) {                  \
    sort_by_bits<is_descending, width>(begin_bit, end_bit, keys);                                \
  }                                                                                              \
  void name(Key (&keys)[N], Value (&values)[N], int begin_bit = 0, int end_bit = 8 * sizeof(Key)) { \
    sort_by_bits<is_descending, width>(begin_bit, end_bit, keys, values);                        \
  }
  __CORRAL_RADIX_SORT(Sort, false, 1)
  __CORRAL_RADIX_SORT(SortDescending, true, 1)
  __CORRAL_RADIX_SORT(SortBlockedToStriped, false, X * Y * Z)
  __CORRAL_RADIX_SORT(SortDescendingBlockedToStriped, true, X * Y * Z)

 private:
  template <bool is_descending, int width, class... Values>
  void sort_by_bits(int begin_bit, int end_bit, Key (&keys)[N], Values&... values) {
    using Bits = __corral::Bits<Key>;
    Bits mask = begin_bit < end_bit ? ~0ull >> (64 - (end_bit - begin_bit)) << begin_bit : 0;
    Bits digits[N];
    for (int item = 0; item < N; ++item) digits[item] = __corral::get_radix_bits(keys[item]) & mask;
    this->template sort<width>(digits, [](Bits a, Bits b) { return is_descending ? b < a : a < b; }, this->capacity, keys, values...);
  }
};

}  // namespace cub
