
// Appended to a program to learn its kernels' parameter types. The mangled name of
// probe<decltype(kinds(KERNEL))> holds one letter for each parameter.
namespace corral_probe {
template <class Item> struct Kind { static constexpr char letter = __is_class(Item) || __is_union(Item) ? 'v' : 'i'; };
template <class Item> struct Kind<Item*> { static constexpr char letter = 'p'; };
template <class Item> struct Kind<Item* __restrict__> { static constexpr char letter = 'p'; };
template <class Item> struct Kind<Item&> { static constexpr char letter = 'p'; };
template <> struct Kind<float> { static constexpr char letter = 'f'; };
template <> struct Kind<double> { static constexpr char letter = 'f'; };
template <int...> struct Letters {};
template <class... Item> __device__ Letters<Kind<Item>::letter...> kinds(void (*)(Item...));
template <class> __global__ void probe() {}
}
