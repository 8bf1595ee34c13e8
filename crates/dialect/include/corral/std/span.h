// <span>. As in CCCL, it is also available in C++17.
#pragma once
#include <corral/std/tuple.h>

namespace std {

constexpr size_t dynamic_extent = ~size_t();

namespace __detail {
// A span of static extent stores no length.
template <class T, size_t extent> struct SpanStorage {
  T* __first = nullptr;
  constexpr SpanStorage() = default;
  constexpr SpanStorage(T* first, size_t) : __first(first) {}
  static constexpr size_t size() { return extent; }
};
template <class T> struct SpanStorage<T, dynamic_extent> {
  T* __first = nullptr;
  size_t __length = 0;
  constexpr SpanStorage() = default;
  constexpr SpanStorage(T* first, size_t length) : __first(first), __length(length) {}
  constexpr size_t size() const { return __length; }
};
}  // namespace __detail

template <class T, size_t length = dynamic_extent> class span : public __detail::SpanStorage<T, length> {
  using Storage = __detail::SpanStorage<T, length>;

 public:
  using element_type = T;
  using value_type = remove_cv_t<T>;
  using size_type = size_t;
  using difference_type = ptrdiff_t;
  using pointer = T*;
  using reference = T&;
  using iterator = T*;
  static constexpr size_t extent = length;

  constexpr span() = default;
  constexpr span(T* first, size_t count) : Storage(first, count) {}
  template <class End, __corral::when<is_pointer_v<End>> = 0> constexpr span(T* first, End end) : Storage(first, end - first) {}
  template <size_t count> constexpr span(__corral::As<T> (&items)[count]) : Storage(items, count) {
    static_assert(length == dynamic_extent || length == count, "the array's length differs from the span's extent");
  }
  // From an array, another span, or any other contiguous container.
  template <class Range, class Item = remove_pointer_t<decltype(declval<Range&>().data())>,
            __corral::when<is_convertible_v<Item (*)[1], T (*)[1]>> = 0>
  constexpr span(Range&& range) : Storage(range.data(), range.size()) {}

  constexpr T* data() const { return this->__first; }
  constexpr T* begin() const { return data(); }
  constexpr T* end() const { return data() + this->size(); }
  constexpr T& operator[](size_t index) const { return data()[index]; }
  constexpr T& front() const { return *data(); }
  constexpr T& back() const { return end()[-1]; }
  constexpr bool empty() const { return !this->size(); }
  constexpr size_t size_bytes() const { return this->size() * sizeof(T); }

  constexpr span<T> first(size_t count) const { return {data(), count}; }
  constexpr span<T> last(size_t count) const { return {end() - count, count}; }
  constexpr span<T> subspan(size_t offset, size_t count = dynamic_extent) const {
    return {data() + offset, count == dynamic_extent ? this->size() - offset : count};
  }
  template <size_t count> constexpr span<T, count> first() const { return {data(), count}; }
  template <size_t count> constexpr span<T, count> last() const { return {end() - count, count}; }
  template <size_t offset, size_t count = dynamic_extent> constexpr auto subspan() const {
    return span<T, count == dynamic_extent && length != dynamic_extent ? length - offset : count>(subspan(offset, count));
  }
};
template <class T, class End> span(T*, End) -> span<T>;
template <class T, size_t length> span(T (&)[length]) -> span<T, length>;
template <class T, size_t length> span(array<T, length>&) -> span<T, length>;
template <class T, size_t length> span(const array<T, length>&) -> span<const T, length>;

#define __CORRAL_AS_BYTES(name, Byte)                                                            \
  template <class T, size_t length> span<Byte, length == dynamic_extent ? length : length * sizeof(T)> name(span<T, length> items) { \
    return {reinterpret_cast<Byte*>(items.data()), items.size_bytes()};                          \
  }
__CORRAL_AS_BYTES(as_bytes, const byte)
__CORRAL_AS_BYTES(as_writable_bytes, byte)

}  // namespace std
