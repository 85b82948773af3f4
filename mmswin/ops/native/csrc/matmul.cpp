// The linear layers' matrix product, with bias, GELU, stochastic depth and residual folded in.
//
// A task owns a rectangle of the result. It packs one block of the right operand at a time, sized
// for the L2 cache, and sweeps the left operand's rows over it. Threads share nothing.
#include <unistd.h>

#include "gelu.h"
#include "parallel.h"
#include "scratch.h"
#include "tile.h"

namespace {

// A packed block takes 288 KiB, or half of that where the L2 cache is known to be smaller than 512.
// Unlike its depth, its width changes no result.
constexpr Index kBlockDepth = 384, kBlockColumns = 192;
#if defined(_SC_LEVEL2_CACHE_SIZE)
const Index kCacheBytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
const Index kCacheBytes = 0;
#endif
const bool kIsCacheSmall = 0 < kCacheBytes && kCacheBytes < 512 * 1024;
// The rows of a transposed left operand that are packed at a time.
constexpr Index kBlockRows = 96;
static_assert(kBlockColumns / 2 % kTileColumns == 0 && kBlockRows % kTileRows == 0);

// The rectangle that each task owns.
struct Grid {
  Index rows, columns;
};

// Try each way to cut the result, and keep the one whose busiest thread has least to do.
Grid choose_grid(Index rows, Index columns, Index threads) {
  // Packing a column costs as much as multiplying it by about this many rows, and fetching a row
  // as much as multiplying it by this many columns.
  constexpr Index kPackingCost = 16, kFetchingCost = 8;
  Grid best{};
  Index least = INT64_MAX;
  for (Index width = kBlockColumns >> kIsCacheSmall; width > 0; width -= kTileColumns) {
    const Index across = ceil_div(columns, width);
    for (Index down = 1; down <= 8 * threads; ++down) {
      const Grid grid{part_size(rows, down, kTileRows), min(width, columns)};
      const Index rounds = ceil_div(across * ceil_div(rows, grid.rows), threads);
      // Threads never run quite abreast, so the last one finishes about a third of a task late.
      const Index thirds = 3 * rounds + (threads > 1);
      const Index cost = thirds * (grid.rows + kPackingCost) * (grid.columns + kFetchingCost);
      if (cost < least) least = cost, best = grid;
    }
  }
  return best;
}

// From [depth, length] to panels of [depth, Width], the last one filled up with zeros.
template <Index Width>
void pack(const float* from, Index stride, Index depth, Index length, float* panels) {
  constexpr Index kRowsAhead = 8;
  for (Index k = 0; k < depth; ++k, from += stride) {
    if (k + kRowsAhead < depth) prefetch(from + kRowsAhead * stride, length);
    Index start = 0;
    for (; start + Width <= length; start += Width) {
      float* to = panels + start * depth + k * Width;
      if constexpr (Width % kLanes == 0) {
        UNROLL for (Index i = 0; i < Width; i += kLanes) store(to + i, load(from + start + i));
      } else {
        std::memcpy(to, from + start, Width * sizeof(float));
      }
    }
    if (start < length) {
      float* to = panels + start * depth + k * Width;
      for (Index i = 0; i < Width; ++i) to[i] = start + i < length ? from[start + i] : 0;
    }
  }
}

// The same panels of kTileColumns, from [length, depth].
void pack_transposed(const float* from, Index stride, Index depth, Index length, float* panels) {
  for (Index start = 0; start < length; start += kTileColumns) {
    const Index width = min(kTileColumns, length - start);
    float* panel = panels + start * depth;
    if (width % kLanes) std::memset(panel, 0, depth * kTileColumns * sizeof(float));
    transpose(from + start * stride, stride, width, depth, panel, kTileColumns);
  }
}

// A tile asks for at most its result, its addend, and a strip of the left operand.
static_assert(kTileRows * (2 * ceil_div(kTileColumns, kCacheLine) + kBlockDepth / kCacheLine) <=
              Upcoming::kMost);

// A block whose right operand is packed. Successive tiles' left rows are `strip_stride` apart.
template <Index DepthStride>
void sweep(const Product& block, Index strip_stride, float* activated) {
  const Index share = ceil_div(kTileRows, ceil_div(block.columns, kTileColumns));
  for (Index row = 0; row < block.rows; row += kTileRows) {
    for (Index column = 0; column < block.columns; column += kTileColumns) {
      Product tile = block.tile_at(row, column, kTileColumns);
      tile.left += row / kTileRows * strip_stride;
      tile.right += column * block.depth;

      Upcoming upcoming;
      upcoming.add(tile.out, tile.rows, tile.out_stride, tile.columns);
      if (tile.addend && tile.addend != tile.out) {
        upcoming.add(tile.addend, tile.rows, tile.out_stride, tile.columns);
      }
      if constexpr (DepthStride == 1) {
        // Each tile fetches its share of the next strip. Past the last row this is harmless.
        const Index first = column / kTileColumns * share;
        upcoming.add(tile.left + (kTileRows + first) * tile.left_stride,
                     min(share, kTileRows - first), tile.left_stride, tile.depth);
      }
      tile.upcoming = upcoming.lines, tile.upcoming_count = upcoming.count;
      multiply_tile<DepthStride>(tile);
    }
    for (Index r = row; activated && r < min(row + kTileRows, block.rows); ++r) {
      apply_gelu(block.out + r * block.out_stride, block.columns, activated + r * block.out_stride);
    }
  }
}

}  // namespace

bool mmswin_matmul(Team team, Index rows, Index columns, Index depth, const float* left,
                   bool left_transposed, const float* right, bool right_transposed,
                   const float* bias, const float* row_scale, const float* addend, float* out,
                   float* activated) {
  const Grid grid = choose_grid(rows, columns, team.threads);
  const Index across = ceil_div(columns, grid.columns), down = ceil_div(rows, grid.rows);
  const Index block_depth = part_size(depth, ceil_div(depth, kBlockDepth), kLanes);
  const Product whole{rows,         columns, depth,   left,   depth,     right,
                      kTileColumns, out,     columns, addend, row_scale, bias};

  return share_tasks(team, across * down, [&](Tasks& tasks) {
    Scratch scratch;
    float* panels = scratch.empty(block_depth * round_up(grid.columns, kTileColumns));
    float* strips = left_transposed ? scratch.empty(block_depth * kBlockRows) : nullptr;
    if (scratch.failed()) return;

    const float* packed = nullptr;  // where the block that is in `panels` starts
    for (Index task; tasks.take(task);) {
      const Index top = task % down * grid.rows, bottom = min(top + grid.rows, rows);
      const Index column = task / down * grid.columns, width = min(grid.columns, columns - column);
      for (Index k = 0; k < depth; k += block_depth) {
        const Index deep = min(block_depth, depth - k);
        const float* wanted =
            right + (right_transposed ? column * depth + k : k * columns + column);
        if (wanted != packed) {
          if (right_transposed) {
            pack_transposed(wanted, depth, deep, width, panels);
          } else {
            pack<kTileColumns>(wanted, columns, deep, width, panels);
          }
          packed = wanted;
        }
        for (Index row = top; row < bottom; row += kBlockRows) {
          Product block = whole.tile_at(row, column, width);
          block.rows = min(kBlockRows, bottom - row);
          block.depth = deep;
          block.right = panels;
          if (k > 0) block.addend = block.out, block.bias = nullptr;
          float* finished =
              activated && k + deep == depth ? activated + (block.out - out) : nullptr;
          if (left_transposed) {
            pack<kTileRows>(left + k * rows + row, rows, deep, block.rows, strips);
            block.left = strips, block.left_stride = 1;
            sweep<kTileRows>(block, kTileRows * deep, finished);
          } else {
            block.left = left + row * depth + k;
            sweep<1>(block, kTileRows * depth, finished);
          }
        }
      }
    }
  });
}
