// Winograd's F(4x4, 3x3): a 3x3 convolution in a quarter of the multiplications.
//
// The map is cut into patches of 4x4 outputs. A patch's 6x6 inputs and each filter are transformed
// to 36 points, where the convolution is one matrix product over channels for each point. The
// products are then transformed back. Maps are channels-last, and channels lie along the lanes.
#pragma once

#include "tile.h"

namespace winograd {

constexpr Index kPatch = 4, kSpan = 6, kPoints = kSpan * kSpan, kTaps = 9;

template <int Rows, int Columns>
struct Matrix {
  static constexpr int rows = Rows, columns = Columns;
  float at[Rows][Columns];

  constexpr Matrix<Columns, Rows> transposed() const {
    Matrix<Columns, Rows> result{};
    for (int i = 0; i < Rows * Columns; ++i) {
      result.at[i % Columns][i / Columns] = at[i / Columns][i % Columns];
    }
    return result;
  }
};

// Polynomials are evaluated at 0, +-a, +-b and infinity. The usual 1 and 2 round worse.
constexpr float a = 0.625f, b = 1.5f, aa = a * a, bb = b * b;
constexpr float kAtA = 1 / (2 * aa * (aa - bb)), kAtB = 1 / (2 * bb * (bb - aa));
// clang-format off
inline constexpr Matrix<6, 6> kFromInput{{
    {aa * bb,       0, -aa - bb,        0, 1, 0},
    {      0, -a * bb,      -bb,        a, 1, 0},
    {      0,  a * bb,      -bb,       -a, 1, 0},
    {      0, -b * aa,      -aa,        b, 1, 0},
    {      0,  b * aa,      -aa,       -b, 1, 0},
    {      0, aa * bb,        0, -aa - bb, 0, 1}}};
inline constexpr Matrix<6, 3> kFromFilter{{
    {1 / (aa * bb),         0,         0},
    {         kAtA,  kAtA * a, kAtA * aa},
    {         kAtA, -kAtA * a, kAtA * aa},
    {         kAtB,  kAtB * b, kAtB * bb},
    {         kAtB, -kAtB * b, kAtB * bb},
    {            0,         0,         1}}};
inline constexpr Matrix<4, 6> kToOutput{{
    {1,      1,       1,      1,       1, 0},
    {0,      a,      -a,      b,      -b, 0},
    {0,     aa,      aa,     bb,      bb, 0},
    {0, aa * a, -aa * a, bb * b, -bb * b, 1}}};
// clang-format on
// Gradients take the same ways backwards.
inline constexpr auto kFromOutput = kToOutput.transposed();
inline constexpr auto kToFilter = kFromFilter.transposed();

// Once this is unrolled, the zeros and ones cost nothing.
template <const auto& M>
INLINE Vec dot(int row, const Vec* values) {
  Vec sum = -Vec{};
  UNROLL for (int i = M.columns - 1; i >= 0; --i) {
    if (M.at[row][i] != 0) sum += M.at[row][i] * values[i];
  }
  return sum;
}

// M @ square @ transpose(M). Both squares' entries are numbered row by row.
template <const auto& M, class Read, class Write>
INLINE void transform(Read read, Write write) {
  Vec half[M.rows][M.columns];
  UNROLL for (int j = 0; j < M.columns; ++j) {
    Vec column[M.columns];
    UNROLL for (int i = 0; i < M.columns; ++i) column[i] = read(i * M.columns + j);
    UNROLL for (int i = 0; i < M.rows; ++i) half[i][j] = dot<M>(i, column);
  }
  UNROLL for (int i = 0; i < M.rows; ++i) {
    UNROLL for (int j = 0; j < M.rows; ++j) write(i * M.rows + j, dot<M>(j, half[i]));
  }
}

// The patches of a batch, numbered row by row.
struct Patches {
  explicit Patches(const ConvolutionShape& shape)
      : height(shape.height),
        width(shape.width),
        down(ceil_div(height, kPatch)),
        across(ceil_div(width, kPatch)),
        count(shape.batch * down * across) {}

  // The pixels of a patch with a margin that makes it Side wide; -1 for those outside the map.
  template <Index Side>
  void locate(Index patch, Index (&pixels)[Side * Side]) const {
    constexpr Index kMargin = (Side - kPatch) / 2;
    const Index image = patch / across / down;
    const Index top = patch / across % down * kPatch - kMargin;
    const Index left = patch % across * kPatch - kMargin;
    for (Index y = top, i = 0; y < top + Side; ++y) {
      for (Index x = left; x < left + Side; ++x) {
        const bool inside = y >= 0 && y < height && x >= 0 && x < width;
        pixels[i++] = inside ? (image * height + y) * width + x : -1;
      }
    }
  }

  const Index height, width, down, across, count;
};

// A [rows, channels] matrix for each point, stored as [point, channels / width, rows, width].
struct Points {
  Points(Index rows, Index channels, Index width)
      : rows(rows),
        width(width),
        // An odd number of cache lines, or the points would compete for one set of the cache.
        stride(round_up(rows * round_up(channels, width), 2 * kCacheLine) + kCacheLine) {}

  Index size() const { return kPoints * stride; }
  // `channel` starts a block.
  float* at(Index row, Index channel) const { return data + channel * rows + row * width; }

  const Index rows, width, stride;
  float* data = nullptr;
};

// Transform `count` patches of a map, from the patch numbered `first`, to rows from `row` on.
template <const auto& M>
void transform_patches(const Patches& patches, Index first, Index count, const float* map,
                       Index channels, const float* zeros, const Points& points, Index row) {
  constexpr Index kPixels = M.columns * M.columns;
  const auto find = [&](Index patch, const float** starts) {
    Index pixels[kPixels];
    patches.locate<M.columns>(min(patch, patches.count - 1), pixels);
    for (Index i = 0; i < kPixels; ++i) {
      starts[i] = pixels[i] < 0 ? zeros : map + pixels[i] * channels;
    }
  };
  const float* starts[2][kPixels];
  find(first, starts[0]);
  const Index stride = points.stride;
  for (Index patch = 0; patch < count; ++patch) {
    const float **from = starts[patch % 2], **next = starts[1 - patch % 2];
    find(first + patch + 1, next);
    for (Index block = 0; block < channels; block += points.width) {
      float* to = points.at(row + patch, block);
      for (Index c = block; c < min(block + points.width, channels); c += kLanes, to += kLanes) {
        if (c % kCacheLine == 0) {
          for (Index i = 0; i < kPixels; ++i) prefetch<Cache::kL2>(next[i] + c, 1);
        }
        transform<M>([&](int i) INLINE_LAMBDA { return load(from[i] + c); },
                     [&](int i, Vec value) INLINE_LAMBDA { store(to + i * stride, value); });
      }
    }
  }
}

// One operand of the first point's product, and how far on each next point's lies.
struct Operand {
  const float* start;
  Index size, stride;
};

// For each point, sums = left @ right, or with `adding` sums += left @ right. The right operand is
// in panels of kTileColumns, `panel_rows` deep. `product` gives the sizes and the left's stride.
template <Index DepthStride>
void multiply_points(Product product, Operand left, Operand right, Index panel_rows,
                     const Points& sums, bool adding) {
  // Operands come from beyond the L2 cache, so each tile fetches its share of the next point's.
  const Index tiles = ceil_div(product.rows, kTileRows) * ceil_div(product.columns, kTileColumns);
  const auto share = [&](Operand operand) {
    return min(ceil_div(operand.size, tiles * kCacheLine), Upcoming::kMost / 3) * kCacheLine;
  };
  const Index left_share = share(left), right_share = share(right);
  product.right_stride = kTileColumns, product.out_stride = sums.width;
  for (Index point = 0; point < kPoints; ++point) {
    product.left = left.start + point * left.stride;
    product.right = right.start + point * right.stride;
    product.out = sums.data + point * sums.stride;
    product.addend = adding ? product.out : nullptr;
    Index number = 0;
    for (Index column = 0; column < product.columns; column += kTileColumns) {
      for (Index row = 0; row < product.rows; row += kTileRows, ++number) {
        Product tile = product.tile_at(row, column, kTileColumns);
        tile.left += row * product.left_stride;
        tile.right += column * panel_rows;
        Upcoming upcoming;
        upcoming.add(tile.out, tile.rows, tile.out_stride, tile.columns);
        upcoming.add(product.left + left.stride + number * left_share, 1, 0, left_share);
        upcoming.add(product.right + right.stride + number * right_share, 1, 0, right_share);
        tile.upcoming = upcoming.lines, tile.upcoming_count = upcoming.count;
        multiply_tile<DepthStride>(tile);
      }
    }
  }
}

// The output channels whose sums are kept at a time.
constexpr Index kBlockColumns = round_up(64, kTileColumns);

}  // namespace winograd
