// Attention's operands: where a sequence's tokens lie, and which keys each query sees.
//
// The query heads that share a key head are folded into the rows, so that they share its loads:
// row r is query r / group of head r % group.
#pragma once
#include "elements.h"

using T = ELEMENT;

// A tensor of [batch, heads, tokens, channels]. A paged cache has pages in place of the batch.
template <class Element> struct View {
  Element* data;
  u32 batch;
  u32 head;
  u32 token;
  u32 channel;
};

// The parameters that all sequences share.
struct Attention {
  // Each may be null.
  const u32* query_lengths;
  const u32* key_lengths;
  const u32* pages;
  u32 page_table_stride;
  u32 page_count;
  Divisor page_size;
  Divisor group;
  u32 batch;
  u32 key_heads;
  u32 queries;
  u32 keys;
  u32 key_width;
  u32 value_width;
  // A query at position p sees the keys from p - window_before to p + window_after. An offset of -1
  // puts the last query at the last key.
  int window_before;
  int window_after;
  int offset;
  float scale;
  float cap;
};

// One key head of one sequence. Lengths come from the device, so they are clamped to the tensors.
struct Sequence {
  const Attention& params;
  u32 batch;
  u32 head;
  int queries;
  int keys;
  int offset;

  INLINE Sequence(const Attention& params, u32 batch, u32 head) : params(params), batch(batch), head(head) {
    queries = params.query_lengths ? min(params.query_lengths[batch], params.queries) : params.queries;
    keys = params.key_lengths ? min(params.key_lengths[batch], params.keys) : params.keys;
    offset = params.offset < 0 ? keys - queries : params.offset;
  }

  INLINE int get_row_count() const { return queries * params.group.value; }
  INLINE int get_query(int row) const { return params.group.divide(row); }
  INLINE int get_first_key(int row) const { return max(get_query(row) + offset - params.window_before, 0); }
  INLINE int get_end_key(int row) const { return min(get_query(row) + offset + params.window_after + 1, keys); }
  INLINE bool is_in_range(int row, int key) const {
    return row < get_row_count() && key >= get_first_key(row) && key < get_end_key(row);
  }
  INLINE int get_first_row(int key) const {
    return min(max(key - offset - params.window_after, 0), queries) * params.group.value;
  }
  INLINE int get_end_row(int key) const {
    return min(max(key - offset + params.window_before + 1, 0), queries) * params.group.value;
  }

  // The row's number among those of all sequences and heads.
  INLINE u32 get_row_index(int row) const {
    return (batch * params.key_heads + head) * params.queries * params.group.value + row;
  }

  template <class Element> INLINE u32 get_row_offset(const View<Element>& view, int row) const {
    u32 query = get_query(row);
    u32 query_head = (head - query) * params.group.value + row;
    return batch * view.batch + query_head * view.head + query * view.token;
  }

  // The key's page, which is page_count or more if it does not exist.
  INLINE u32 get_page(int key) const {
    return params.pages[batch * params.page_table_stride + params.page_size.divide(key)];
  }
  INLINE u32 get_position_in_page(int key) const { return key - params.page_size.divide(key) * params.page_size.value; }

  // -1 if the key's page does not exist.
  INLINE int get_key_offset(const View<T>& view, int key) const {
    if (!PAGED) return batch * view.batch + head * view.head + key * view.token;
    u32 page = get_page(key);
    u32 offset = page * view.batch + head * view.head + get_position_in_page(key) * view.token;
    return int(offset | -u32(page >= params.page_count));
  }
};
