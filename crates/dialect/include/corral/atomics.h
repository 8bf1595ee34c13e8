// Atomics. They are templates, so that overload resolution prefers NVRTC's and a kernel file's own.
#pragma once

namespace __corral {

// Replaces the value with `change` of it, and returns the old one. `stores` says that `change`
// ignores the old value, so that the mock allows it to be uninitialized.
template <Scope scope, bool stores = false, class T, class Change> T atomic(T* address, Change change) {
  auto* word = reinterpret_cast<Bits<T>*>(address);
#if __CORRAL_MOCK
  begin_atomic(address, sizeof(T), stores ? Use::atomic_write : Use::atomic_update, scope);
  Bits<T> expected = load_word(word);
#else
  Bits<T> expected = atomic_load<scope>(word);
#endif
  for (;;) {
    T old = __builtin_bit_cast(T, expected);
    Bits<T> found = compare_swap<scope>(word, expected, __builtin_bit_cast(Bits<T>, T(change(old))));
    if (found == expected) return old;
    expected = found;
  }
}

template <Scope scope, class T> T atomic_cas(T* address, T expected, T value) {
#if __CORRAL_MOCK
  begin_atomic(address, sizeof(T), Use::atomic_update, scope, compares);
#endif
  auto bits = [](T x) { return __builtin_bit_cast(Bits<T>, x); };
  return __builtin_bit_cast(T, compare_swap<scope>(reinterpret_cast<Bits<T>*>(address), bits(expected), bits(value)));
}

// A 16-bit type specialises this where the GPU can add it atomically.
template <class T> struct AtomicAdder {
  static constexpr bool exists = false;
};

template <class T> constexpr bool is_float_vector = same<T, float2> || same<T, float4>;

// As in CUDA, the addition of a vector is atomic only for each element. `add` adds one element.
template <class Vector, class Add> Vector add_elements(Vector* address, Vector value, Add add) {
  if constexpr (same<Vector, float2>) return {add(&address->x, value.x), add(&address->y, value.y)};
  else return {add(&address->x, value.x), add(&address->y, value.y), add(&address->z, value.z), add(&address->w, value.w)};
}

// hipcc's -munsafe-fp-atomics promises that float additions below system scope are on device memory.
#ifdef __AMDGCN_UNSAFE_FP_ATOMICS__
template <Scope scope> constexpr bool assumes_device_memory = scope != Scope::system;
#else
template <Scope> constexpr bool assumes_device_memory = false;
#endif

template <class T> struct Unqualified : Identity<T> {};
template <class T> struct Unqualified<volatile T> : Identity<T> {};
template <class T> using Plain = typename Unqualified<T>::type;

}  // namespace __corral

// Each of these starts a statement that uses the GPU's instruction where that is known to work. What
// follows the macro is the compare-and-swap loop for the other cases.
#if __CORRAL_AMD
#define __CORRAL_SCOPED(name, operand) __scoped_atomic_##name(target, operand, __ATOMIC_RELAXED, int(scope))
#define __CORRAL_NATIVE(name)                                                                    \
  if constexpr (__corral::is_number<V>) {                                                        \
    if (__corral::has_all_atomics<scope>(target)) return __CORRAL_SCOPED(name, value);               \
  }
#define __CORRAL_NATIVE_ADD(operand)                                                             \
  if constexpr (__corral::is_number<V>) {                                                        \
    if (!__corral::is_real<V> || __corral::assumes_device_memory<scope> || __corral::has_all_atomics<scope>(target)) \
      return __CORRAL_SCOPED(fetch_add, operand);                                                \
  }
#define __CORRAL_NATIVE_EXCHANGE                                                                 \
  if constexpr (__corral::is_number<V>) return __CORRAL_SCOPED(exchange_n, value);
#define __CORRAL_NATIVE_STEP(name)                                                               \
  if constexpr (__corral::same<V, unsigned>) {                                                   \
    if (__corral::has_all_atomics<scope>(target)) return __builtin_amdgcn_atomic_##name##32(target, value, __ATOMIC_RELAXED, "agent"); \
  }
#else
#define __CORRAL_NATIVE(name)
#define __CORRAL_NATIVE_ADD(operand)
#define __CORRAL_NATIVE_EXCHANGE
#define __CORRAL_NATIVE_STEP(name)
#endif

#define __CORRAL_UPDATE(name, level, native, formula, ...)                                       \
  template <class T, class V = __corral::Plain<T>> V name(T* address, __corral::As<V> value) {   \
    constexpr auto scope = __corral::Scope::level;                                               \
    V* target = const_cast<V*>(address);                                                             \
    native return __corral::atomic<scope, ##__VA_ARGS__>(target, [=](V old) { return formula; });    \
  }
#define __CORRAL_ADDER(suffix)                                                                   \
  if constexpr (__corral::AtomicAdder<V>::exists && scope != __corral::Scope::system)            \
    return __corral::AtomicAdder<V>::add(target, value);                                             \
  __CORRAL_NATIVE_ADD(value)                                                                     \
  if constexpr (__corral::is_float_vector<V>)                                                    \
    return __corral::add_elements(target, value, [](auto* element, float addend) { return atomicAdd##suffix(element, addend); }); \
  else
#define __CORRAL_ATOMICS(suffix, level)                                                          \
  __CORRAL_UPDATE(atomicAdd##suffix, level, __CORRAL_ADDER(suffix), old + value)                 \
  __CORRAL_UPDATE(atomicSub##suffix, level, __CORRAL_NATIVE_ADD(V(-value)), old - value)         \
  __CORRAL_UPDATE(atomicMin##suffix, level, __CORRAL_NATIVE(fetch_min), value < old ? value : old) \
  __CORRAL_UPDATE(atomicMax##suffix, level, __CORRAL_NATIVE(fetch_max), value > old ? value : old) \
  __CORRAL_UPDATE(atomicAnd##suffix, level, __CORRAL_NATIVE(fetch_and), old & value)             \
  __CORRAL_UPDATE(atomicOr##suffix, level, __CORRAL_NATIVE(fetch_or), old | value)               \
  __CORRAL_UPDATE(atomicXor##suffix, level, __CORRAL_NATIVE(fetch_xor), old ^ value)             \
  __CORRAL_UPDATE(atomicInc##suffix, level, __CORRAL_NATIVE_STEP(inc), old >= value ? 0 : old + 1) \
  __CORRAL_UPDATE(atomicDec##suffix, level, __CORRAL_NATIVE_STEP(dec), old == 0 || old > value ? value : old - 1) \
  __CORRAL_UPDATE(atomicExch##suffix, level, __CORRAL_NATIVE_EXCHANGE, value, true)              \
  template <class T, class V = __corral::Plain<T>>                                               \
  V atomicCAS##suffix(T* address, __corral::As<V> expected, __corral::As<V> value) {             \
    return __corral::atomic_cas<__corral::Scope::level>(const_cast<V*>(address), expected, value); \
  }

__CORRAL_ATOMICS(, device)
__CORRAL_ATOMICS(_block, block)
__CORRAL_ATOMICS(_system, system)
// As in HIP, this is for device memory only.
template <class T> T unsafeAtomicAdd(T* address, __corral::As<T> value) {
#if __CORRAL_AMD
  if constexpr (__corral::is_real<T>) return __scoped_atomic_fetch_add(address, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
#endif
  return atomicAdd(address, value);
}
template <class T> T safeAtomicAdd(T* address, __corral::As<T> value) { return atomicAdd(address, value); }
