// Philox 4x32-10, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011).
//
// Every backend must give the same bits. So the normal distribution uses only operations that are
// rounded correctly, and each product that is added to anything is an explicit fma.
#include <corral.h>

using corral::u32;
using corral::u64;

struct State {
  u64 seed;
  u64 low;
  u64 high;
};

struct Words {
  u32 at[4];
};

__device__ Words philox(State state, u64 step) {
  u64 low = state.low + step;
  u64 high = state.high + (low < step);
  Words c = {{u32(low), u32(low >> 32), u32(high), u32(high >> 32)}};
  u32 first = state.seed;
  u32 second = state.seed >> 32;
  for (int round = 0; round < 10; ++round, first += 0x9e3779b9, second += 0xbb67ae85) {
    u64 a = u64(0xd2511f53) * c.at[0];
    u64 b = u64(0xcd9e8d57) * c.at[2];
    c = {{u32(b >> 32) ^ c.at[1] ^ first, u32(b), u32(a >> 32) ^ c.at[3] ^ second, u32(a)}};
  }
  return c;
}

extern "C" __global__ void advance(State* state, u64 steps) {
  state->low += steps;
  state->high += state->low < steps;
}

extern "C" __global__ void bits(const State* state, corral::u8* to, u64 count) {
  for (u64 step = corral::thread_index(); step * 16 < count; step += corral::thread_count()) {
    Words words = philox(*state, step);
    for (u64 i = 0; i < 16 && step * 16 + i < count; ++i) to[step * 16 + i] = words.at[i / 4] >> i % 4 * 8;
  }
}

#ifdef T0

template <class T> struct Format { using Real = float; static constexpr int digits = 24; };
template <> struct Format<double> { using Real = double; static constexpr int digits = 53; };
template <> struct Format<corral::f16> { using Real = float; static constexpr int digits = 11; };
template <> struct Format<corral::bf16> { using Real = float; static constexpr int digits = 8; };

using Real = Format<T0>::Real;
constexpr int PER_STEP = 16 / sizeof(Real);
constexpr int DIGITS = Format<Real>::digits;
// Each series is cut off where its terms fall below the last digit.
constexpr int TERMS = sizeof(Real) == 8 ? 11 : 5;

// The leading `digits` bits of a step's `i`th number.
__device__ u64 leading(const Words& words, int i, int digits) {
  u64 all = sizeof(Real) == 8 ? u64(words.at[2 * i % 4]) << 32 | words.at[(2 * i + 1) % 4] : u64(words.at[i]) << 32;
  return all >> (64 - digits);
}

extern "C" __global__ void uniform(const State* state, T0* to, u64 count) {
  constexpr int digits = Format<T0>::digits;
  for (u64 step = corral::thread_index(); step * PER_STEP < count; step += corral::thread_count()) {
    Words words = philox(*state, step);
    for (int i = 0; i < PER_STEP && step * PER_STEP + i < count; ++i) {
      to[step * PER_STEP + i] = T0(Real(leading(words, i, digits)) / Real(1ull << digits));
    }
  }
}

// The logarithm of n / 2^DIGITS, as e ln 2 + 2 atanh((m - 1) / (m + 1)) with m near 1.
__device__ Real logarithm(u64 n) {
  int top = 63 - __clzll(n);
  top += Real(n) > Real(1.4142135623730951) * Real(1ull << top);
  Real m = ldexp(Real(n), -top);
  Real s = (m - 1) / (m + 1);
  Real square = s * s;
  Real sum = 0;
  for (int term = TERMS; term >= 0; --term) sum = fma(sum, square, Real(2) / (2 * term + 1));
  return fma(Real(top - DIGITS), Real(0.6931471805599453), s * sum);
}

// The cosine of an angle up to an eighth of a turn if `first` is 0, and its sine over the angle if it is 1.
__device__ Real series(Real angle, int first) {
  Real square = angle * angle;
  Real sum = 1;
  for (int n = 2 * TERMS + first; n > 1; n -= 2) sum = fma(-square / (n * (n - 1)), sum, Real(1));
  return sum;
}

// Box and Muller's method. Two bits choose the quarter of the turn, and the rest the angle within it.
extern "C" __global__ void normal(const State* state, T0* to, u64 count, double mean, double deviation) {
  for (u64 step = corral::thread_index(); step * PER_STEP < count; step += corral::thread_count()) {
    Words words = philox(*state, step);
    for (int i = 0; i < PER_STEP && step * PER_STEP + i < count; i += 2) {
      Real radius = sqrt(-2 * logarithm(leading(words, i, DIGITS) + 1));
      u64 turn = leading(words, i + 1, DIGITS);
      u64 quarter = 1ull << (DIGITS - 2);
      Real angle = Real(corral::i64(turn % quarter) - corral::i64(quarter / 2)) * Real(1.5707963267948966 / quarter);
      Real x = series(angle, 0);
      Real y = angle * series(angle, 1);
      Real scale = radius * Real(deviation);
      if (turn & quarter) scale = -scale;
      Real first = turn & 2 * quarter ? -y : x;
      Real second = turn & 2 * quarter ? x : y;
      to[step * PER_STEP + i] = T0(fma(scale, first, Real(mean)));
      if (step * PER_STEP + i + 1 < count) to[step * PER_STEP + i + 1] = T0(fma(scale, second, Real(mean)));
    }
  }
}

#endif
