// The rarely used intrinsics for packed integers, and the DPX intrinsics for dynamic programming.
#pragma once

// NVRTC has these built in.
#if !__CORRAL_NVIDIA

namespace __corral {

// The sum of the unsigned `Element`s that are packed in `word`.
template <class Element> u32 sum_elements(u32 word) {
  u32 sum = 0;
  for (u32 offset = 0; offset < 32; offset += 8 * sizeof(Element)) sum += Element(word >> offset);
  return sum;
}

inline namespace intrinsics {

#define __CORRAL_SET(name, n, ones) \
  __CORRAL_WEAK u32 __vset##name##n(u32 a, u32 b) { return __vcmp##name##n(a, b) & ones; }
#define __CORRAL_RARE_SIMD(n, S, U, ones)                                                        \
  __CORRAL_SET(eq, n, ones) __CORRAL_SET(ne, n, ones)                                            \
  __CORRAL_SET(gts, n, ones) __CORRAL_SET(gtu, n, ones) __CORRAL_SET(ges, n, ones) __CORRAL_SET(geu, n, ones) \
  __CORRAL_SET(lts, n, ones) __CORRAL_SET(ltu, n, ones) __CORRAL_SET(les, n, ones) __CORRAL_SET(leu, n, ones) \
  __CORRAL_PACKED(__vavgs##n, S, (a + b + (a + b >= 0)) >> 1)                                    \
  __CORRAL_WEAK u32 __vnegss##n(u32 a) { return __vsubss##n(0, a); }                             \
  __CORRAL_WEAK u32 __vabsss##n(u32 a) { return __vmaxs##n(a, __vnegss##n(a)); }                 \
  __CORRAL_WEAK u32 __vsads##n(u32 a, u32 b) { return sum_elements<U>(__vabsdiffs##n(a, b)); }   \
  __CORRAL_WEAK u32 __vsadu##n(u32 a, u32 b) { return sum_elements<U>(__vabsdiffu##n(a, b)); }
__CORRAL_RARE_SIMD(4, i8, u8, 0x01010101)
__CORRAL_RARE_SIMD(2, short, u16, 0x00010001)

// `select` is the minimum or maximum of the type that `type` names, and `sum` is its wrapping a + b.
#define __CORRAL_DPX(name, type, T, select, sum)                                                 \
  __CORRAL_WEAK T __vi##name##3_##type(T a, T b, T c) { return select(select(a, b), c); }        \
  __CORRAL_WEAK T __viadd##name##_##type(T a, T b, T c) { return select(sum, c); }
#define __CORRAL_DPX_RELU(name, type, T, select, maximum)                                        \
  __CORRAL_WEAK T __vi##name##_##type##_relu(T a, T b) { return maximum(select(a, b), 0); }      \
  __CORRAL_WEAK T __vi##name##3_##type##_relu(T a, T b, T c) { return maximum(__vi##name##3_##type(a, b, c), 0); } \
  __CORRAL_WEAK T __viadd##name##_##type##_relu(T a, T b, T c) { return maximum(__viadd##name##_##type(a, b, c), 0); }
// Each predicate says whether the result came from `a`.
#define __CORRAL_DPX_PREDICATES(name, sign, T)                                                   \
  __CORRAL_WEAK T __vib##name##_##sign##32(T a, T b, bool* predicate) {                          \
    *predicate = name(a, b) == a;                                                                \
    return name(a, b);                                                                           \
  }                                                                                              \
  __CORRAL_WEAK u32 __vib##name##_##sign##16x2(u32 a, u32 b, bool* high, bool* low) {            \
    u32 result = __v##name##sign##2(a, b);                                                       \
    *high = result >> 16 == a >> 16, *low = u16(result) == u16(a);                               \
    return result;                                                                               \
  }
#define __CORRAL_DPX_FAMILY(name)                                                                \
  __CORRAL_DPX(name, s32, int, name, int(u32(a) + u32(b))) __CORRAL_DPX(name, u32, u32, name, a + b) \
  __CORRAL_DPX(name, s16x2, u32, __v##name##s2, __vadd2(a, b))                                   \
  __CORRAL_DPX(name, u16x2, u32, __v##name##u2, __vadd2(a, b))                                   \
  __CORRAL_DPX_RELU(name, s32, int, name, max) __CORRAL_DPX_RELU(name, s16x2, u32, __v##name##s2, __vmaxs2) \
  __CORRAL_DPX_PREDICATES(name, s, int) __CORRAL_DPX_PREDICATES(name, u, u32)
__CORRAL_DPX_FAMILY(min)
__CORRAL_DPX_FAMILY(max)

}  // namespace intrinsics
}  // namespace __corral

#endif
