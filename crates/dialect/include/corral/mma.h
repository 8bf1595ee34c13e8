// nvcuda::wmma, on the tiles of <corral.h>.
#pragma once
#include <corral.h>
#include <corral/bf16.h>

namespace nvcuda::wmma {

struct matrix_a; struct matrix_b; struct accumulator; struct row_major; struct col_major;
namespace precision { struct tf32; }
enum layout_t { mem_row_major, mem_col_major };

namespace detail {

using namespace corral::tile;
using corral::tile::detail::Cores;

// A fragment belongs to 32 lanes, so the 16 x 16 instructions of a wave of 64 don't apply to it.
template <int m, int n, int k>
using WarpLayout = corral::tile::detail::Layout<m, n, k, 32,
    m == 16 && n == 16 && k == 16 && corral::wave_width == 32 ? corral::tile::detail::cores : Cores::none>;

template <int m, int n, int k> struct SelectLayout { using type = WarpLayout<m, n, k>; };
template <int m, int n, int k> using Layout = typename SelectLayout<m, n, k>::type;

#ifdef CORRAL_TILE_CDNA

// The layout for MFMA's 4 x 4 form, which multiplies 16 independent blocks of four lanes, and so keeps
// the two warps of a wave apart. Each group of n lanes computes 8 rows of the sum, one column in each
// lane. The group's first two blocks hold those rows of a, and MFMA broadcasts them to the group.
template <int m, int n, int k> struct BlockLayout : WarpLayout<m, n, k> {
  using WarpLayout<m, n, k>::lane;
  template <class Item> static __forceinline__ int outer(Role role, int) { return role == Role::a ? sum_row(lane() % 8) : lane() % n; }
  static __forceinline__ int sum_row(int i) { return lane() / n * 8 + i; }
};
template <int n, int k> struct SelectLayout<16, n, k> { using type = BlockLayout<16, n, k>; };
template <int k> struct SelectLayout<32, 8, k> { using type = BlockLayout<32, 8, k>; };
template <int k> struct SelectLayout<8, 32, k> { using type = BlockLayout<8, 32, k>; };

using corral::tile::detail::as;
using corral::tile::detail::Vector;

// sums + a * b, for the four rows of a in block `block` of each group of `n` lanes.
template <class Item, int n, int block, class Words, class Sums> __forceinline__ Sums multiply_block(Words a, Words b, Sums sums) {
  constexpr int broadcast_log2 = __builtin_ctz(n / 4);
  if constexpr (__corral::same<Item, unsigned char>) {
    // MFMA's bytes are signed. An unsigned x is (x ^ 0x80) - (-128).
    Words bias = 0x80808080;
    Sums correction = multiply_block<signed char, n, block>(a ^ bias, bias, Sums(-128 * 128 * int(sizeof a)));
    correction = multiply_block<signed char, n, block>(bias, b ^ bias, correction);
    return multiply_block<signed char, n, block>(a ^ bias, b ^ bias, sums) - correction;
  } else {
#pragma unroll
    for (int word = 0; word < sizeof a / 4; word += sizeof(Item) == 2 ? 2 : 1) {
      if constexpr (sizeof(Item) == 1) {
        sums = __builtin_amdgcn_mfma_i32_4x4x4i8(a[word], b[word], sums, broadcast_log2, block, 0);
      } else if constexpr (sizeof(Item) == 4) {
        sums = __builtin_amdgcn_mfma_f32_4x4x1f32(__uint_as_float(a[word]), __uint_as_float(b[word]), sums, broadcast_log2, block, 0);
      } else {
        Vector<unsigned, 2> a_words = {a[word], a[word + 1]};
        Vector<unsigned, 2> b_words = {b[word], b[word + 1]};
        if constexpr (__corral::same<Item, corral::f16>) {
          sums = __builtin_amdgcn_mfma_f32_4x4x4f16(as<_Float16>(a_words), as<_Float16>(b_words), sums, broadcast_log2, block, 0);
        } else {
#ifdef __CORRAL_GPU_MATRIX_CDNA1
          for (int part = 0; part < 2; ++part) {
            sums = __builtin_amdgcn_mfma_f32_4x4x2bf16(as<short>(+a_words[part]), as<short>(+b_words[part]), sums, broadcast_log2, block, 0);
          }
#else
          sums = __builtin_amdgcn_mfma_f32_4x4x4bf16_1k(as<short>(a_words), as<short>(b_words), sums, broadcast_log2, block, 0);
#endif
        }
      }
    }
    return sums;
  }
}

// The same for all rows, without matrix cores. The operands are vectors, which are passed in registers.
template <class Item, class Layout, class Words, class Total>
__attribute__((noinline)) Vector<Total, 8> multiply_without_matrix_cores(Words a, Words b, Vector<Total, 8> sums) {
  // `mma` expects row r of a in lane r.
  int row = Layout::lane() % Layout::rows;
  int source = (__corral::lane() & 32) + row / 8 * Layout::columns + row % 8;
#pragma unroll
  for (int word = 0; word < sizeof a / 4; ++word) a[word] = __corral::read_lane(0, +a[word], source, 0);
  auto sum = __builtin_bit_cast(Tile<Role::sum, Total, Layout>, sums);
  mma(sum, __builtin_bit_cast(Tile<Role::a, Item, Layout>, a), __builtin_bit_cast(Tile<Role::b, Item, Layout>, b));
  return as<Total>(sum);
}

// MFMA ignores EXEC and writes all 64 lanes, and the compiler may keep an inactive warp's live values in
// any register. It is safe if the wave's other warp is active too, or lies beyond the end of the block.
__forceinline__ bool can_overwrite_wave() {
  bool is_only_warp = (__corral::thread_rank() | 63) - 31 >= corral::corral_detail::block_size();
  return (__corral::vote_of(0, true, 0) == ~0ull) | (__corral::vote_of(0, is_only_warp, 0) != 0);
}

// sum += a * b. Overload resolution prefers this to the general form below.
template <class Total, class Item, int m, int n, int k>
__forceinline__ void multiply_tiles(Tile<Role::sum, Total, BlockLayout<m, n, k>>& sum, const Tile<Role::a, Item, BlockLayout<m, n, k>>& a,
                                    const Tile<Role::b, Item, BlockLayout<m, n, k>>& b) {
  auto sums = as<Total>(sum);
  if (__builtin_expect(can_overwrite_wave(), true)) {
    sums.lo = multiply_block<Item, n, 0>(as<unsigned>(a), as<unsigned>(b), sums.lo);
    sums.hi = multiply_block<Item, n, 1>(as<unsigned>(a), as<unsigned>(b), sums.hi);
  } else {
    sums = multiply_without_matrix_cores<Item, BlockLayout<m, n, k>>(as<unsigned>(a), as<unsigned>(b), sums);
  }
  sum = __builtin_bit_cast(Tile<Role::sum, Total, BlockLayout<m, n, k>>, sums);
}

#endif

template <class Sum, class First, class Second> __forceinline__ void multiply_tiles(Sum& sum, const First& a, const Second& b) {
  corral::tile::mma(sum, a, b);
}

template <class T> struct Types { using Stored = T; using Operand = T; using Total = T; };
template <> struct Types<__half> { using Stored = __half; using Operand = corral::f16; using Total = float; };
template <> struct Types<__nv_bfloat16> { using Stored = __nv_bfloat16; using Operand = corral::bf16; using Total = float; };
template <> struct Types<char> : Types<signed char> {};
template <> struct Types<precision::tf32> : Types<float> {};

}  // namespace detail

template <class Use, int m, int n, int k, class T, class Order = void> struct fragment {
  static constexpr bool is_sum = __corral::same<Use, accumulator>;
  using element_type = T;
  using storage_element_type = typename detail::Types<T>::Stored;
  using Item = typename __corral::Pick<is_sum, typename detail::Types<T>::Total, typename detail::Types<T>::Operand>::type;
  using Tile = detail::Tile<is_sum ? detail::Role::sum : __corral::same<Use, matrix_a> ? detail::Role::a : detail::Role::b,
                            Item, detail::Layout<m, n, k>>;
  static constexpr int num_elements = Tile::size, num_storage_elements = Tile::size;
  static constexpr auto order = __corral::same<Order, col_major> ? detail::column_major : detail::row_major;

  storage_element_type x[num_elements];

  static __forceinline__ size_t offset(int i, size_t stride, layout_t layout) {
    return layout == mem_row_major ? Tile::row(i) * stride + Tile::column(i) : Tile::column(i) * stride + Tile::row(i);
  }

  // Only a sum of f16 differs from its tile, which holds floats.
  __forceinline__ Tile tile() const {
    if constexpr (sizeof(Tile) == sizeof x) {
      return __builtin_bit_cast(Tile, *this);
    } else {
      Tile wide;
      for (int i = 0; i < num_elements; ++i) wide.set(i, x[i]);
      return wide;
    }
  }
  __forceinline__ void take(const Tile& tile) {
    if constexpr (sizeof(Tile) == sizeof x) *this = __builtin_bit_cast(fragment, tile);
    else for (int i = 0; i < num_elements; ++i) x[i] = tile.get(i);
  }
};

template <class F> __forceinline__ void fill_fragment(F& to, typename F::storage_element_type value) {
  for (auto& x : to.x) x = value;
}

template <class F, class T> __forceinline__ void load_matrix_sync(F& to, const T* from, unsigned stride, __CORRAL_LINE) {
  static_assert(sizeof(T) == sizeof to.x[0] && !F::is_sum, "the pointer must be to the fragment's type, and a sum needs a layout");
  typename F::Tile tile;
  __corral::meet(__corral::Lanes(~0u).mask, line);
  tile.load(reinterpret_cast<const typename F::Item*>(from), stride, F::order);
  to.take(tile);
}

template <class F, class T> __forceinline__ void load_matrix_sync(F& to, const T* from, unsigned stride, layout_t layout, __CORRAL_LINE) {
  __corral::meet(__corral::Lanes(~0u).mask, line);
  for (int i = 0; i < to.num_elements; ++i) to.x[i] = from[F::offset(i, stride, layout)];
}

template <class F, class T> __forceinline__ void store_matrix_sync(T* to, const F& from, unsigned stride, layout_t layout, __CORRAL_LINE) {
  __corral::meet(__corral::Lanes(~0u).mask, line);
  for (int i = 0; i < from.num_elements; ++i) to[F::offset(i, stride, layout)] = from.x[i];
  __corral::meet(__corral::Lanes(~0u).mask, line);
}

template <class D, class A, class B, class C>
__forceinline__ void mma_sync(D& d, const A& a, const B& b, const C& c, bool saturate = false) {
  auto sum = c.tile();
  detail::multiply_tiles(sum, a.tile(), b.tile());
  if constexpr (__corral::same<typename C::Item, int>) {
    // The products alone can't overflow, so they say which way the sum did.
    for (int i = 0; saturate && i < sum.size; ++i) {
      long long exact = c.x[i] + (long long)int(unsigned(sum.get(i)) - c.x[i]);
      sum.set(i, exact > 0x7fffffff ? 0x7fffffff : exact < -0x80000000ll ? -0x80000000ll : exact);
    }
  }
  d.take(sum);
}

// Rounds to 10 bits of mantissa, with ties away from zero.
inline float __float_to_tf32(float x) { return x != x ? x : __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1fffu); }

}  // namespace nvcuda::wmma
