// Copies each sequence's newest keys or values to the end of its cache.
//
// A slot is a token's position in the cache. Of the tokens that a page table sends to one slot, the
// last is written.
#include "sequences.h"

// How a token learns whether a later one has its slot: it compares itself with each, or it looks in
// `owners`, which an earlier launch has filled.
enum { scan_tokens, find_owners, read_owners };

struct Slot {
  bool exists;
  u32 page;
  u32 position;

  INLINE u32 get_index(const Attention& params) const { return page * params.page_size.value + position; }
};

// `index` counts the tokens of all sequences.
INLINE Slot locate_slot(const Attention& params, u32 index) {
  Sequence sequence(params, index / params.queries, 0);
  int token = index % params.queries;
  // The length is not clamped here: that would move tokens past the cache onto its last slots.
  i64 length = params.key_lengths ? params.key_lengths[sequence.batch] : params.keys;
  i64 key = token + (params.offset < 0 ? length - sequence.queries : params.offset);
  if (token >= sequence.queries || key < 0 || key >= sequence.keys) return {false, 0, 0};
  if (!PAGED) return {true, sequence.batch, u32(key)};
  u32 page = sequence.get_page(int(key));
  return {page < params.page_count, page, sequence.get_position_in_page(int(key))};
}

// To find owners, one thread takes each token of x. Otherwise one block does.
extern "C" __global__ void NAME(Attention params, View<T> x, View<T> cache, u32* owners) {
  const u32 token_count = params.batch * params.queries;
  const u32 index = MODE == find_owners ? blockIdx.x * blockDim.x + threadIdx.x : blockIdx.x;
  if (index >= token_count) return;
  const Slot slot = locate_slot(params, index);
  if (!slot.exists) return;
  if (MODE == find_owners) {
    atomicMax(owners + slot.get_index(params), index);
    return;
  }
  if (MODE == read_owners && owners[slot.get_index(params)] != index) return;
  if (MODE == scan_tokens && PAGED && index + 1 < token_count) {
    bool is_overwritten = false;
    for (u32 later = index + 1 + threadIdx.x; later < token_count; later += blockDim.x) {
      Slot other = locate_slot(params, later);
      is_overwritten |= other.exists && other.get_index(params) == slot.get_index(params);
    }
    if (__syncthreads_or(is_overwritten)) return;
  }
  const T* __restrict__ source = x.data + index / params.queries * x.batch + index % params.queries * x.token;
  T* __restrict__ destination = cache.data + slot.page * cache.batch + slot.position * cache.token;
#pragma unroll 4
  for (u32 element = threadIdx.x; element < params.key_heads * params.key_width; element += blockDim.x) {
    u32 head = element / params.key_width;
    u32 channel = element % params.key_width;
    destination[head * cache.head + channel * cache.channel] = source[head * x.head + channel * x.channel];
  }
}
