// What the dialect's other headers share. They mark nothing __device__: each compiler is told to
// take every function as one.
#pragma once
#ifdef __AMDGCN__
#include <corral/gpu.h>
#endif

#ifndef __CORRAL_WAVE
#if defined(CORRAL_MOCK_WAVE_WIDTH)
#define __CORRAL_MOCK 1
#define __CORRAL_WAVE CORRAL_MOCK_WAVE_WIDTH
#elif defined(__CORRAL_GPU_WAVE_64)
#define __CORRAL_AMD 1
#define __CORRAL_WAVE 64
#elif defined(__AMDGCN__)
#define __CORRAL_AMD 1
#define __CORRAL_WAVE 32
#else
#define __CORRAL_NVIDIA 1
#define __CORRAL_WAVE 32
#endif
#endif

#if __CORRAL_AMD
#pragma clang force_cuda_host_device begin
#endif

// 1 for CUDA, whose warps have 32 lanes on every GPU.
#ifndef __CORRAL_WARP_32
#define __CORRAL_WARP_32 0
#endif

// The caller's place in the source, which the mock needs for its findings.
#if __CORRAL_MOCK
#define __CORRAL_LINE unsigned line = __builtin_LINE()
#define __CORRAL_SITE const char* file = __builtin_FILE(), __CORRAL_LINE
#define __CORRAL_BARRIER() __syncthreads(file, line)
#else
#define __CORRAL_LINE unsigned line = 0
#define __CORRAL_SITE const char* file = nullptr, __CORRAL_LINE
#define __CORRAL_BARRIER() __syncthreads()
#endif

// A plain function that gives way to one of the same name in the source or the system's headers.
#define __CORRAL_WEAK template <class = void>

#define INFINITY (__builtin_bit_cast(float, 0x7f800000))
#define NAN (__builtin_bit_cast(float, 0x7fc00000))
#define HUGE_VALF INFINITY
#define HUGE_VAL (double(INFINITY))

#if !__CORRAL_NVIDIA
typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
typedef long clock_t;
#ifndef NULL
#define NULL __null
#endif
#endif

namespace __corral {

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

template <class A, class B> constexpr bool same = false;
template <class T> constexpr bool same<T, T> = true;
template <class T> constexpr bool is_pointer = false;
template <class T> constexpr bool is_pointer<T*> = true;
template <class T> constexpr bool is_real = same<T, float> || same<T, double>;
template <class T> constexpr bool is_number = !__is_class(T) && !__is_union(T) && !is_pointer<T>;

template <bool> struct Require {};
template <> struct Require<true> { using type = int; };
// As a template parameter, `when<condition> = 0` enables an overload.
template <bool condition> using when = typename Require<condition>::type;
template <class T> struct Identity { using type = T; };
// A parameter that converts to T, and plays no part in deducing it.
template <class T> using As = typename Identity<T>::type;

template <bool first, class A, class B> struct Pick : Identity<A> {};
template <class A, class B> struct Pick<false, A, B> : Identity<B> {};

template <size_t> struct Word;
template <> struct Word<1> { using type = u8; };
template <> struct Word<2> { using type = u16; };
template <> struct Word<4> { using type = u32; };
template <> struct Word<8> { using type = u64; };
template <class T> using Bits = typename Word<sizeof(T)>::type;

using LaneMask = Word<__CORRAL_WAVE / 8>::type;
constexpr int warp_size = __CORRAL_WARP_32 ? 32 : __CORRAL_WAVE;
constexpr double pi = 3.14159265358979323846, root_two = 1.41421356237309504880;

// Stands for a value of host code whose type can't be known, such as an argument of a launch.
struct Any {
  Any() = default;
  template <class T> Any(const T&) {}
  template <class T> operator T() const { for (;;); }
};

template <class... T> constexpr bool are_known = (!same<T, Any> && ...);

// Converts as NVIDIA's instructions do: towards zero, and saturating. NaN gives 0, or only the top
// bit if either type has 64 bits.
template <class To, class From> To saturate(From x) {
  constexpr To top = To(u64(1) << (8 * sizeof(To) - 1)), lowest = To(-1) < 0 ? top : 0, highest = To(~lowest);
  if (x != x) return sizeof(To) == 8 || sizeof(From) == 8 ? top : 0;
  return x <= From(lowest) ? lowest : x >= From(highest) ? highest : To(x);
}

}  // namespace __corral

#define __CORRAL_EACH_VECTOR(apply)                                                              \
  apply(char, signed char) apply(uchar, unsigned char) apply(short, short)                       \
  apply(ushort, unsigned short) apply(int, int) apply(uint, unsigned) apply(long, long)          \
  apply(ulong, unsigned long) apply(longlong, long long) apply(ulonglong, unsigned long long)    \
  apply(float, float) apply(double, double)

// Names a kernel, which instantiates it. ROCm 6's Clang lets device code do so only in a constant.
#if defined(__AMDGCN__) && __clang_major__ < 22
namespace __corral {
template <class Pointer, Pointer kernel> struct Instance {};
}  // namespace __corral
#define __CORRAL_INSTANTIATE(params, ...) ::__corral::Instance<void(*) params, __VA_ARGS__> __corral_kernel
#else
#define __CORRAL_INSTANTIATE(params, ...) void(*__corral_kernel) params = __VA_ARGS__
#endif
