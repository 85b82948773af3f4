// The innermost matrix product: one tile of the result, summed in registers.
#pragma once

#include "simd.h"

// The largest tile that leaves registers for one row of the right operand and one broadcast.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr Index kTileRows = 8, kTileVectors = 3;
#else
constexpr Index kTileRows = 6, kTileVectors = 2;
#endif
constexpr Index kTileColumns = kTileVectors * kLanes;

// out = addend + row_scale * (left @ right + bias)
//
// left[row, k] is left[row * left_stride + k * DepthStride]. DepthStride is a template argument of
// the functions below, which turns it into constant offsets in their unrolled loop.
struct Product {
  Index rows, columns, depth;
  const float* left;
  Index left_stride;
  const float* right;  // its rows are readable up to a whole number of vectors
  Index right_stride;
  float* out;
  Index out_stride;
  const float* addend = nullptr;  // laid out as out, and may be out
  const float* row_scale = nullptr;
  const float* bias = nullptr;
  const float* const* upcoming = nullptr;  // cache lines to fetch meanwhile
  Index upcoming_count = 0;

  // The tile at (row, column), of at most `width` columns. The caller points it at its operands.
  INLINE Product tile_at(Index row, Index column, Index width) const {
    Product tile = *this;
    tile.rows = min(kTileRows, rows - row);
    tile.columns = min(width, columns - column);
    tile.out += row * out_stride + column;
    if (addend) tile.addend += row * out_stride + column;
    if (row_scale) tile.row_scale += row;
    if (bias) tile.bias += column;
    return tile;
  }
};

// The cache lines that one tile asks for while it computes.
class Upcoming {
 public:
  static constexpr Index kMost = 256;

  INLINE void add(const float* start, Index rows, Index stride, Index length) {
    using Four = std::uintptr_t __attribute__((vector_size(4 * sizeof(void*))));
    constexpr std::uintptr_t kBytes = kCacheLine * sizeof(float);
    const Index each = ceil_div(length, kCacheLine);
    const float** to = lines + count;
    count += max(rows, 0) * each;
    for (Index row = 0; row < rows; ++row, to += each) {
      const auto first = reinterpret_cast<std::uintptr_t>(start + row * stride);
      Four four = first + Four{0, 1, 2, 3} * kBytes;
      for (Index i = 0; i < each; i += 4, four += 4 * kBytes) {
        std::memcpy(to + i, &four, sizeof four);
      }
    }
  }

  const float* lines[kMost + 3];  // they are written four at a time
  Index count = 0;
};

namespace detail {

// The slow way out of the registers, for a tile whose last vector is not full.
inline __attribute__((noinline)) void finish_ragged(const Product& tile, const float* sums) {
  for (Index row = 0; row < tile.rows; ++row) {
    for_each_vector(tile.columns, [&](Index column, Index lanes) INLINE_LAMBDA {
      const Index place = row * tile.out_stride + column;
      Vec value = load(sums + row * kTileColumns + column);
      if (tile.bias) value += load(tile.bias + column, lanes);
      const Vec addend = tile.addend ? load(tile.addend + place, lanes) : Vec{};
      store(tile.out + place, addend + value * (tile.row_scale ? tile.row_scale[row] : 1), lanes);
    });
  }
}

template <Index DepthStride, int Rows, int Vectors>
__attribute__((noinline)) void multiply_fixed(const Product& tile) {
  // Rows past the end repeat the last one, and are not stored.
  const float* left[Rows];
  UNROLL for (int r = 0; r < Rows; ++r) {
    left[r] = tile.left + min(r, tile.rows - 1) * tile.left_stride;
  }
  Vec sums[Rows][Vectors];
  UNROLL for (int r = 0; r < Rows; ++r) {
    UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = Vec{};
  }

  const Index depth = tile.depth, right_stride = tile.right_stride;
  const float* right = tile.right;
  const auto step = [&](Index k) INLINE_LAMBDA {
    Vec across[Vectors];
    UNROLL for (int v = 0; v < Vectors; ++v) across[v] = load(right + v * kLanes);
    right += right_stride;
    UNROLL for (int r = 0; r < Rows; ++r) {
      const Vec factor = splat(left[r][k * DepthStride]);
      UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] += factor * across[v];
    }
  };
  // One prefetch a step: a burst of them would stall until the first ones had arrived.
  const Index fetching = min(tile.upcoming_count, depth);
  for (Index k = 0; k < fetching; ++k) {
    prefetch<Cache::kL2>(tile.upcoming[k], 1);
    step(k);
  }
  // Left to the compiler: GCC runs out of registers when this is unrolled by hand.
#pragma GCC unroll 4
  for (Index k = fetching; k < depth; ++k) step(k);

  if (tile.columns < Vectors * kLanes) {
    float spilled[Rows * kTileColumns];
    UNROLL for (int r = 0; r < Rows; ++r) {
      UNROLL for (int v = 0; v < Vectors; ++v) {
        store(spilled + r * kTileColumns + v * kLanes, sums[r][v]);
      }
    }
    return finish_ragged(tile, spilled);
  }
  // A copy, or the compiler must assume that each store changes the tile's fields.
  const Product to = tile;
  UNROLL for (int r = 0; r < Rows; ++r) {
    if (r >= to.rows) break;
    const float scale = to.row_scale ? to.row_scale[r] : 1;
    UNROLL for (int v = 0; v < Vectors; ++v) {
      const Index place = r * to.out_stride + v * kLanes;
      const Vec value = to.bias ? sums[r][v] + load(to.bias + v * kLanes) : sums[r][v];
      store(to.out + place, (to.addend ? load(to.addend + place) : Vec{}) + value * scale);
    }
  }
}

}  // namespace detail

// A product of at most kTileRows by kTileColumns.
template <Index DepthStride, int Vectors = kTileVectors>
INLINE void multiply_tile(const Product& tile) {
  if constexpr (Vectors > 1) {
    if (tile.columns <= (Vectors - 1) * kLanes)
      return multiply_tile<DepthStride, Vectors - 1>(tile);
  }
  if (tile.rows > kTileRows / 2)
    return detail::multiply_fixed<DepthStride, kTileRows, Vectors>(tile);
  detail::multiply_fixed<DepthStride, kTileRows / 2, Vectors>(tile);
}

// A product of any size whose operands are already in cache.
template <Index DepthStride>
void multiply_small(const Product& product) {
  // Equal tiles: four vectors run faster as two and two than as three and one.
  const Index tiles = ceil_div(product.columns, kTileColumns);
  const Index width = round_up(ceil_div(product.columns, tiles), kLanes);
  for (Index column = 0; column < product.columns; column += width) {
    for (Index row = 0; row < product.rows; row += kTileRows) {
      Product tile = product.tile_at(row, column, width);
      tile.left += row * product.left_stride;
      tile.right += column;
      multiply_tile<DepthStride>(tile);
    }
  }
}
