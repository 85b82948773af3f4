// Vectors as wide as the target's registers. The compiler's vector extension lowers them to
// AVX-512, AVX2, NEON or whatever else it has, so each kernel is written once.
#pragma once

#include <cstring>
#include <utility>

#include "kernels.h"

#define INLINE inline __attribute__((always_inline))
#define INLINE_LAMBDA __attribute__((always_inline))
// Full unrolling is what keeps a small array of vectors in registers.
#define UNROLL _Pragma("GCC unroll 16")

#if defined(__AVX512F__)
constexpr Index kLanes = 16;
#elif defined(__AVX2__)
constexpr Index kLanes = 8;
#else
constexpr Index kLanes = 4;
#endif
constexpr Index kCacheLine = 16;  // in floats

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Mask = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));

constexpr Index min(Index a, Index b) { return a < b ? a : b; }
constexpr Index max(Index a, Index b) { return a > b ? a : b; }
constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// The size of each part when `length` is cut into about `parts`, in multiples of `unit`.
constexpr Index part_size(Index length, Index parts, Index unit) {
  return round_up(ceil_div(length, parts), unit);
}

INLINE Vec splat(float value) { return value - Vec{}; }
INLINE Vec max(Vec a, Vec b) { return a > b ? a : b; }
INLINE Vec abs(Vec a) { return (Vec)((Bits)a & 0x7fffffffu); }

INLINE Vec load(const float* from) {
  Vec value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

INLINE void store(float* to, Vec value) { std::memcpy(to, &value, sizeof value); }

// The first `count` lanes only; the others load as zero.
INLINE Vec load(const float* from, Index count) {
  if (count == kLanes) return load(from);
  float lanes[kLanes] = {};
  std::memcpy(lanes, from, count * sizeof(float));
  return load(lanes);
}

INLINE void store(float* to, Vec value, Index count) {
  if (count == kLanes) return store(to, value);
  float lanes[kLanes];
  store(lanes, value);
  std::memcpy(to, lanes, count * sizeof(float));
}

INLINE Vec keep_first(Vec value, Index count) {
  if (count >= kLanes) return value;
  Mask lane;
  UNROLL for (int i = 0; i < kLanes; ++i) lane[i] = i;
  return lane < static_cast<int>(count) ? value : Vec{};
}

// Call body(offset, lanes) along an array; only the last call may have fewer than kLanes.
template <class Body>
INLINE void for_each_vector(Index length, Body body) {
  Index offset = 0;
  for (; offset + kLanes <= length; offset += kLanes) body(offset, kLanes);
  if (offset < length) body(offset, length - offset);
}

inline void add_to(float* total, const float* term, Index length) {
  for (Index i = 0; i < length; ++i) total[i] += term[i];
}

enum class Cache { kL2 = 2, kL1 = 3 };

template <Cache Into = Cache::kL1>
INLINE void prefetch(const float* start, Index length) {
  constexpr int kLocality = static_cast<int>(Into);
  for (Index i = 0; i < length; i += kCacheLine) __builtin_prefetch(start + i, 0, kLocality);
}

// The even (or odd) blocks of Size lanes, taken from a and b in turn.
template <int Size, int Odd, int... Lane>
INLINE Vec interleave(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (Lane + Odd * Size + (Lane & Size ? kLanes - Size : 0))...);
#else
  return __builtin_shuffle(a, b, Mask{(Lane + Odd * Size + (Lane & Size ? kLanes - Size : 0))...});
#endif
}

template <int Size, int Odd>
INLINE Vec interleave(Vec a, Vec b) {
  return interleave<Size, Odd>(a, b, std::make_integer_sequence<int, kLanes>{});
}

template <int Size = kLanes / 2>
INLINE float sum_lanes(Vec value) {
  value += interleave<Size, 1>(value, value);
  if constexpr (Size > 1) return sum_lanes<Size / 2>(value);
  return value[0];
}

template <int Size = kLanes / 2>
INLINE void transpose_square(Vec (&rows)[kLanes]) {
  UNROLL for (int i = 0; i < kLanes; ++i) {
    if (i & Size) continue;
    const Vec upper = rows[i], lower = rows[i | Size];
    rows[i] = interleave<Size, 0>(upper, lower);
    rows[i | Size] = interleave<Size, 1>(upper, lower);
  }
  if constexpr (Size > 1) transpose_square<Size / 2>(rows);
}

// to[column, row] = from[row, column]
inline void transpose(const float* from, Index from_stride, Index rows, Index columns, float* to,
                      Index to_stride) {
  for (Index row = 0; row < rows; row += kLanes) {
    for (Index column = 0; column < columns; column += kLanes) {
      const float* source = from + row * from_stride + column;
      float* target = to + column * to_stride + row;
      if (row + kLanes <= rows && column + kLanes <= columns) {
        Vec square[kLanes];
        UNROLL for (int i = 0; i < kLanes; ++i) square[i] = load(source + i * from_stride);
        transpose_square(square);
        UNROLL for (int i = 0; i < kLanes; ++i) store(target + i * to_stride, square[i]);
        continue;
      }
      for (Index i = 0; i < min(kLanes, rows - row); ++i) {
        for (Index j = 0; j < min(kLanes, columns - column); ++j) {
          target[j * to_stride + i] = source[i * from_stride + j];
        }
      }
    }
  }
}

// e^x for x <= 0, to a few units in the last place. NaN stays NaN. Below e^-64 the result is zero,
// so that later products never become denormal, which is very slow on some processors.
INLINE Vec exp_nonpositive(Vec x) {
  // Adding 1.5 * 2^23 rounds to an integer, held in the low bits with the exponent's bias of 127.
  constexpr float kRounder = 12582912.0f + 127.0f;
  constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
  const Vec biased = x * 1.44269504f + kRounder;
  const Vec power = biased - kRounder;
  const Vec r = x - power * kLn2High - power * kLn2Low;
  Vec series = r * (1.0f / 720) + 1.0f / 120;
  series = series * r + 1.0f / 24;
  series = series * r + 1.0f / 6;
  series = series * r + 0.5f;
  series = series * r + 1.0f;
  series = series * r + 1.0f;
  return x < -64.0f ? Vec{} : series * (Vec)((Bits)biased << 23);
}
