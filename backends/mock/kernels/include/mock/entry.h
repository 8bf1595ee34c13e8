// Derives a kernel's signature and entry point from its type, at compile time.
#pragma once

namespace corral {
struct f16;
struct bf16;
}  // namespace corral

namespace __corral {

// The order is that of PARAM_KINDS in src/image.rs.
enum Kind : u32 { value, pointer, integer, floating };

template <class T>
constexpr Kind kind = __is_class(T) || __is_union(T) ? value : integer;
template <class T> constexpr Kind kind<T*> = pointer;
template <> constexpr Kind kind<float> = floating;
template <> constexpr Kind kind<double> = floating;
template <> constexpr Kind kind<corral::f16> = floating;
template <> constexpr Kind kind<corral::bf16> = floating;
#ifdef __FLT16_MAX__
template <> constexpr Kind kind<_Float16> = floating;
#endif

constexpr bool mentions(const char* text, const char* word) {
  for (u32 at = 0; *text && word[at];) text[at] == word[at] ? ++at : (++text, at = 0);
  return *text;
}

// What a pointer's target holds. It goes by the type's name, since the type may be incomplete and a
// file may bring its own __half. The numbers are those of ELEMENTS in src/image.rs.
template <class T> constexpr unsigned element_of() {
  const char* name = __PRETTY_FUNCTION__;
  if (mentions(name, "*")) return 1;
  if (mentions(name, "bfloat16") || mentions(name, "::bf16")) return 3;
  if (mentions(name, "__half") || mentions(name, "::f16") || mentions(name, "_Float16")) return 2;
  if (mentions(name, " float")) return 4;
  if (mentions(name, " double")) return 5;
  return __is_class(T) || __is_union(T) || mentions(name, "void") ? 0 : 1;
}
template <class T> constexpr u32 element = 0;
template <class T> constexpr u32 element<T*> = element_of<T>();

template <class T> constexpr bool is_reference = false;
template <class T> constexpr bool is_reference<T&> = true;
template <class T> constexpr bool is_reference<T&&> = true;

struct Param {
  u32 offset, size;
  Kind kind;
  u32 element;
};

// Read from the object file by src/compile/kernels.rs.
template <u32 N> struct Descriptor {
  void (*entry)(const char* args, volatile Row*);
  u32 max_threads, count;
  Param params[N + 1];
};

template <class... P> constexpr Descriptor<sizeof...(P)> lay_out() {
  Descriptor<sizeof...(P)> result{nullptr, 0, sizeof...(P), {{0, sizeof(P), kind<P>, element<P>}...}};
  u32 alignments[] = {alignof(P)..., 1}, end = 0;
  for (u32 i = 0; i < sizeof...(P); ++i) {
    result.params[i].offset = (end + alignments[i] - 1) / alignments[i] * alignments[i];
    end = result.params[i].offset + result.params[i].size;
  }
  return result;
}

template <u32... I> struct Indices {};
template <u32 N, u32... I> struct Count : Count<N - 1, N - 1, I...> {};
template <u32... I> struct Count<0, I...> { using type = Indices<I...>; };

template <class T> struct Bytes { char bytes[sizeof(T)]; };

// An argument, copied from wherever it lies. T need have no default constructor.
template <class T> union Argument {
  Bytes<T> bytes;
  T value;
};
template <u32 I, class T> struct Slot { Argument<T> argument; };
template <class... Slots> struct Arguments : Slots... {};

template <class Body, class Function, class Order> struct Entry;
template <class Body, class... P, u32... I> struct Entry<Body, void (*)(P...), Indices<I...>> {
  static_assert(!(is_reference<P> || ...), "a kernel's parameter can't be a reference");
  static constexpr auto layout = lay_out<P...>();

#if !__CORRAL_CHECKS
  __attribute__((flatten))  // The kernel is inlined here, and a row of threads is a plain loop.
#endif
  __CORRAL_UNCHECKED static void run(const char* packed, volatile Row* row) {
    Arguments<Slot<I, P>...> args{
        {{*reinterpret_cast<const Bytes<P>*>(packed + layout.params[I].offset)}}...};
    u32 x = row->current;
    do {
      row->current = x;
      threadIdx.x = x;
      Body::thread(static_cast<Slot<I, P>&>(args).argument.value...);
    } while (++x < row->end);
  }
};

template <class... P> constexpr u32 arity(void (*)(P...)) { return sizeof...(P); }

// The arguments are those of __launch_bounds__.
template <class Body> constexpr auto describe(u32 max_threads = 1024, u32 = 0, u32 = 0) {
  using Function = decltype(&Body::thread);
  using Kernel = Entry<Body, Function, typename Count<arity(Function())>::type>;
  auto result = Kernel::layout;
  result.entry = Kernel::run;
  result.max_threads = max_threads > 0 && max_threads < 1024 ? max_threads : 1024;
  return result;
}

// Called at a kernel's closing brace. A barrier excuses only threads that left by `return`.
inline void reach_end() {
  if (__CORRAL_CHECKS) event(Event::reached_end);
}

}  // namespace __corral
