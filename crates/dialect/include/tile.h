
// Matrix cores. A tile is a 16 x 16 matrix that the lanes of a wave hold between them, and every
// lane of the wave must make each call. This file follows corral.h, as one header.
namespace corral::tile {

// What `mma` takes a tile for, in `sum += a * b`.
enum class Role { a, b, sum };
enum Order { row_major, column_major };

// What follows in this namespace is not for kernels to use.
namespace detail {

// The register layouts of matrix instructions.
enum class Cores { none, cdna, rdna3, rdna4, nvidia };
#if defined(CORRAL_MOCK_WAVE_WIDTH)
constexpr Cores cores = Cores::none;
#elif defined(__CORRAL_GPU_MATRIX_CDNA1) || defined(__CORRAL_GPU_MATRIX_CDNA2) || defined(__CORRAL_GPU_MATRIX_CDNA3)
#define CORRAL_TILE_CDNA
constexpr Cores cores = Cores::cdna;
#elif defined(__CORRAL_GPU_MATRIX_RDNA3)
constexpr Cores cores = Cores::rdna3;
#elif defined(__CORRAL_GPU_MATRIX_RDNA4) || defined(__CORRAL_GPU_MATRIX_CDNA5)
constexpr Cores cores = Cores::rdna4;
#elif !defined(__AMDGCN__) && __CUDA_ARCH__ >= 800
#define CORRAL_TILE_NVIDIA
constexpr Cores cores = Cores::nvidia;
#else
constexpr Cores cores = Cores::none;
#endif

// Which elements of an m x n x k product each of `lanes` lanes holds. For a and b, `outer` counts
// along m or n, and `inner` along k. Each run of `run` elements is consecutive along k.
template <int m, int n, int k, int lanes, Cores kind> struct Layout {
  static constexpr int rows = m, columns = n, depth = k, width = lanes;
  static constexpr Cores cores = kind;
  static constexpr bool holds_all_of_k = kind == Cores::none || kind == Cores::rdna3;
  static constexpr int operand_size = holds_all_of_k ? k : 256 / lanes, sum_size = m * n / lanes;
  template <class Item> static constexpr int run = kind == Cores::nvidia ? 4 / sizeof(Item) : operand_size;

  static __device__ __forceinline__ int lane() { return corral_detail::lane_index() % lanes; }

  // NVIDIA's operands are four 8 x 8 matrices, or two 8 x 16 of bytes, of a word for each lane.
  template <class Item> static __device__ __forceinline__ int outer(Role role, int i) {
    if (kind != Cores::nvidia) return lane() % (role == Role::a ? m : n);
    int word = i / run<Item>;
    return lane() / 4 + 8 * (role == Role::b && sizeof(Item) == 2 ? word / 2 : word % 2);
  }
  template <class Item> static __device__ __forceinline__ int inner(Role role, int i) {
    if (kind != Cores::nvidia) return holds_all_of_k ? i : lane() / 16 * operand_size + i;
    int word = i / run<Item>, upper = sizeof(Item) == 1 ? 0 : role == Role::b ? word % 2 : word / 2;
    return lane() % 4 * run<Item> + i % run<Item> + 8 * upper;
  }
  static __device__ __forceinline__ int sum_row(int i) {
    if (kind == Cores::nvidia) return lane() / 4 + 8 * (i / 2 % 2);
    return holds_all_of_k ? i * (lanes / n) + lane() / n : lane() / 16 * sum_size + i;
  }
  static __device__ __forceinline__ int sum_column(int i) {
    return kind == Cores::nvidia ? lane() % 4 * 2 + i % 2 + 8 * (i / 4) : lane() % n;
  }
};

using WaveLayout = Layout<16, 16, 16, wave_width, cores>;

template <int count> struct __attribute__((aligned(count >= 4 ? 16 : 4 * count), may_alias)) Words {
  u32 at[count];
};

template <class One, class Other> constexpr bool same = false;
template <class One> constexpr bool same<One, One> = true;

}  // namespace detail

template <Role role, class Item, class Layout = detail::WaveLayout> struct Tile {
  // The elements that this lane holds. For a and b, other lanes may hold copies of them.
  static constexpr int size = role == Role::sum ? Layout::sum_size : Layout::operand_size;

  // Where this lane's element `i` lies in the tile.
  static __device__ __forceinline__ int row(int i) {
    return role == Role::sum ? Layout::sum_row(i) : role == Role::a ? outer(i) : inner(i);
  }
  static __device__ __forceinline__ int column(int i) {
    return role == Role::sum ? Layout::sum_column(i) : role == Role::a ? inner(i) : outer(i);
  }

  __device__ __forceinline__ Item get(int i) const {
    if constexpr (sizeof(Item) >= 4) return words[i];
    else if constexpr (sizeof(Item) == 2) return __builtin_bit_cast(Item, u16(words[i / 2] >> i % 2 * 16));
    else return Item(words[i / 4] >> i % 4 * 8);
  }
  __device__ __forceinline__ void set(int i, Item value) {
    if constexpr (sizeof(Item) >= 4) {
      words[i] = value;
    } else {
      u32 bits, all = (1u << 8 * sizeof(Item)) - 1, shift = i % per_word * 8 * sizeof(Item);
      if constexpr (sizeof(Item) == 2) bits = __builtin_bit_cast(u16, value);
      else bits = u8(value);
      words[i / per_word] = (words[i / per_word] & ~(all << shift)) | bits << shift;
    }
  }
  __device__ __forceinline__ void fill(Item value) {
#pragma unroll
    for (int i = 0; i < size; ++i) set(i, value);
  }

  // `stride` counts the elements from one row to the next, or from one column to the next. For a and
  // b, each of those starts at a multiple of 16 bytes.
  __device__ __forceinline__ void load(const Item* from, size_t stride, Order order = row_major) {
    bool is_along_k = (role == Role::a) == (order == row_major);
#ifdef CORRAL_TILE_NVIDIA
    if constexpr (role != Role::sum && sizeof(Item) == 2 && Layout::cores == detail::Cores::nvidia) {
      if (__isShared(from)) return load_matrices(from, stride, is_along_k);
    }
#endif
    if constexpr (role != Role::sum && sizeof(Item) < 4) {
      if (is_along_k) return load_runs(from, stride);
    }
#pragma unroll
    for (int i = 0; i < size; ++i) set(i, from[offset(i, stride, order)]);
  }

  // Stores a sum, converted to the type that `to` points at.
  template <class Out> __device__ __forceinline__ void store(Out* to, size_t stride, Order order = row_major) const {
    static_assert(role == Role::sum, "only a sum can be stored");
#pragma unroll
    for (int i = 0; i < size; ++i) to[offset(i, stride, order)] = Out(get(i));
  }

  // The registers, as the instructions take them.
  static constexpr int per_word = sizeof(Item) < 4 ? 4 / sizeof(Item) : 1;
  template <class Small, bool> struct Register { using type = u32; };
  template <class Large> struct Register<Large, true> { using type = Large; };
  typename Register<Item, sizeof(Item) >= 4>::type words[size / per_word] = {};

 private:
  static __device__ __forceinline__ int outer(int i) { return Layout::template outer<Item>(role, i); }
  static __device__ __forceinline__ int inner(int i) { return Layout::template inner<Item>(role, i); }
  static __device__ __forceinline__ size_t offset(int i, size_t stride, Order order) {
    return order == row_major ? row(i) * stride + column(i) : column(i) * stride + row(i);
  }

  __device__ __forceinline__ void load_runs(const Item* from, size_t stride) {
    constexpr int run = Layout::template run<Item>;
#pragma unroll
    for (int i = 0; i < size; i += run) {
      auto loaded = *reinterpret_cast<const detail::Words<run / per_word>*>(from + outer(i) * stride + inner(i));
#pragma unroll
      for (int word = 0; word < run / per_word; ++word) words[i / per_word + word] = loaded.at[word];
    }
  }

#ifdef CORRAL_TILE_NVIDIA
  // Each lane names one row of one of the four 8 x 8 matrices.
  __device__ __forceinline__ void load_matrices(const Item* from, u32 stride, bool is_along_k) {
    u32 lane = Layout::lane(), low = lane & 8, high = lane / 16 * 8;
    u32 first_outer = role == Role::a ? low : high, first_inner = role == Role::a ? high : low;
    u32 at = is_along_k ? (first_outer + lane % 8) * stride + first_inner : (first_inner + lane % 8) * stride + first_outer;
    u32 address = u32(__cvta_generic_to_shared(from)) + 2 * at;
    if (is_along_k) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address) : "memory");
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address) : "memory");
    }
  }
#endif
};

// `Item` is f16 or bf16 with a sum of float, or i8 with a sum of int.
template <class Item> using A = Tile<Role::a, Item>;
template <class Item> using B = Tile<Role::b, Item>;
template <class Item> using Accumulator = Tile<Role::sum, Item>;

namespace detail {

template <int lanes> __device__ __forceinline__ u64 shuffle_within(u64 bits, int lane) {
#if defined(__AMDGCN__) && !defined(__CORRAL_WAVE)
  return __shfl(bits, lane, lanes);
#else
  if constexpr (lanes == 32) return __shfl_sync(~0u, bits, lane);
  else return shuffle(bits, lane);
#endif
}

template <class Total, class Item, class Layout>
__device__ __forceinline__ void plain_mma(Tile<Role::sum, Total, Layout>& sum, const Tile<Role::a, Item, Layout>& a,
                                          const Tile<Role::b, Item, Layout>& b) {
#pragma unroll
  for (int i = 0; i < sum.size; ++i) {
    // Lane r holds row r of a.
    struct Halves { u64 at[sizeof a / 8]; } row = __builtin_bit_cast(Halves, a);
#pragma unroll
    for (u64& bits : row.at) bits = shuffle_within<Layout::width>(bits, sum.row(i));
    auto theirs = __builtin_bit_cast(Tile<Role::a, Item, Layout>, row);
    Total total = sum.get(i);
#pragma unroll
    for (int k = 0; k < a.size; ++k) {
      if constexpr (sizeof(Item) == 1) total = u32(total) + theirs.get(k) * b.get(k);
      else total += Total(theirs.get(k)) * Total(b.get(k));
    }
    sum.set(i, total);
  }
}

#ifdef __AMDGCN__
template <class Element, int count> using Vector = Element __attribute__((ext_vector_type(count)));

// A tile's registers, as a vector of `Element`.
template <class Element, class From> __device__ __forceinline__ auto as(const From& from) {
  return __builtin_bit_cast(Vector<Element, sizeof from / sizeof(Element)>, from);
}

template <class Item, class Sum, class First, class Second>
__device__ __forceinline__ void native_mma(Sum& sum, const First& a, const Second& b) {
  constexpr bool is_f16 = same<Item, f16>, is_bf16 = same<Item, bf16>, is_signed = same<Item, i8>;
  auto keep = [&](auto result) { sum = __builtin_bit_cast(Sum, result); };
#if defined(CORRAL_TILE_CDNA)
  static_assert(is_f16 || is_bf16 || is_signed, "tiles hold f16, bf16 or i8");
  if constexpr (is_f16) keep(__builtin_amdgcn_mfma_f32_16x16x16f16(as<_Float16>(a), as<_Float16>(b), as<float>(sum), 0, 0, 0));
#ifdef __CORRAL_GPU_MATRIX_CDNA1
  // The longest k for bf16 is 8, so each word of the operands takes one instruction.
  else if constexpr (is_bf16) {
    for (int word = 0; word < 2; ++word)
      keep(__builtin_amdgcn_mfma_f32_16x16x8bf16(as<short>(a.words[word]), as<short>(b.words[word]), as<float>(sum), 0, 0, 0));
  }
#else
  else if constexpr (is_bf16) keep(__builtin_amdgcn_mfma_f32_16x16x16bf16_1k(as<short>(a), as<short>(b), as<float>(sum), 0, 0, 0));
#endif
#ifndef __CORRAL_GPU_MATRIX_CDNA3
  else keep(__builtin_amdgcn_mfma_i32_16x16x16i8(a.words[0], b.words[0], as<int>(sum), 0, 0, 0));
#else
  // Its shortest k is 32, so half of each operand is zeros.
  else keep(__builtin_amdgcn_mfma_i32_16x16x32_i8(a.words[0], b.words[0], as<int>(sum), 0, 0, 0));
#endif
#elif defined(__CORRAL_GPU_MATRIX_RDNA3)
  if constexpr (is_f16) keep(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32(as<_Float16>(a), as<_Float16>(b), as<float>(sum)));
  else if constexpr (is_bf16) keep(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(as<short>(a), as<short>(b), as<float>(sum)));
  else keep(__builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(is_signed, as<int>(a), is_signed, as<int>(b), as<int>(sum), false));
#elif defined(__CORRAL_GPU_MATRIX_RDNA4)
  if constexpr (is_f16) keep(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(as<_Float16>(a), as<_Float16>(b), as<float>(sum)));
  else if constexpr (is_bf16) keep(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(as<short>(a), as<short>(b), as<float>(sum)));
  else keep(__builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(is_signed, as<int>(a), is_signed, as<int>(b), as<int>(sum), false));
#elif defined(__CORRAL_GPU_MATRIX_CDNA5)
  // The shortest k is 32, or 64 for i8. Both operands are padded with zeros in the same registers,
  // so the order of k among the registers does not matter.
  Vector<u32, 8> padded_a = {}, padded_b = {};
  for (int word = 0; word < sizeof a / 4; ++word) padded_a[word] = a.words[word], padded_b[word] = b.words[word];
  if constexpr (is_f16) keep(__builtin_amdgcn_wmma_f32_16x16x32_f16(false, as<_Float16>(padded_a), false, as<_Float16>(padded_b), 0, as<float>(sum), false, false));
  else if constexpr (is_bf16) keep(__builtin_amdgcn_wmma_f32_16x16x32_bf16(false, as<__bf16>(padded_a), false, as<__bf16>(padded_b), 0, as<float>(sum), false, false));
  else keep(__builtin_amdgcn_wmma_i32_16x16x64_iu8(is_signed, as<int>(padded_a), is_signed, as<int>(padded_b), as<int>(sum), false, false));
#endif
}
#else
// NVIDIA's instruction makes 8 columns of the sum.
template <class Item, class Sum, class First, class Second>
__device__ __forceinline__ void native_mma(Sum& sum, const First& a, const Second& b) {
#ifdef CORRAL_TILE_NVIDIA
#define CORRAL_TILE_MMA(types, constraint, operands, ...)                                        \
  asm volatile("mma.sync.aligned.m16n8k16.row.col." types " {%0, %1, %2, %3}, " operands ", {%0, %1, %2, %3};" \
      : constraint(out[0]), constraint(out[1]), constraint(out[2]), constraint(out[3]) : __VA_ARGS__)
#define CORRAL_TILE_MMA_16(types)                                                                \
  CORRAL_TILE_MMA(types, "+f", "{%4, %5, %6, %7}, {%8, %9}", "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), \
                  "r"(a.words[3]), "r"(b.words[2 * part]), "r"(b.words[2 * part + 1]))
#define CORRAL_TILE_MMA_8(types) CORRAL_TILE_MMA(types, "+r", "{%4, %5}, {%6}", "r"(a.words[0]), "r"(a.words[1]), "r"(b.words[part]))
#pragma unroll
  for (int part = 0; part < 2; ++part) {
    auto* out = sum.words + 4 * part;
    if constexpr (same<Item, f16>) CORRAL_TILE_MMA_16("f32.f16.f16.f32");
    else if constexpr (same<Item, bf16>) CORRAL_TILE_MMA_16("f32.bf16.bf16.f32");
    else if constexpr (same<Item, i8>) CORRAL_TILE_MMA_8("s32.s8.s8.s32");
    else CORRAL_TILE_MMA_8("s32.u8.u8.s32");
  }
#endif
}
#endif

}  // namespace detail

// sum += a * b.
template <class Total, class Item, class Layout>
__device__ __forceinline__ void mma(Tile<Role::sum, Total, Layout>& sum, const Tile<Role::a, Item, Layout>& a,
                                    const Tile<Role::b, Item, Layout>& b) {
  static_assert(sizeof(Item) == 1 ? detail::same<Total, int> : sizeof(Item) == 8 || detail::same<Total, float>,
                "the sum is of int for i8, and of float for f16 and bf16");
  if constexpr (Layout::cores == detail::Cores::none) detail::plain_mma(sum, a, b);
  else detail::native_mma<Item>(sum, a, b);
}

}  // namespace corral::tile
