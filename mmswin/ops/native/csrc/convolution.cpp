// A 3x3 convolution, and the gradient of its input, by Winograd's method.
//
// Filters are transformed anew in every call. That is a few percent of its time, and a copy that
// was kept would take four times the weights' memory and could go stale.
#include "parallel.h"
#include "scratch.h"
#include "winograd.h"

namespace winograd {
namespace {

constexpr Index kBlockDepth = 256;
// A task's patches: enough to pay for reading every filter from memory.
constexpr Index kBlockPatches = 48;
// Up to this many patches are one block, which transforms each filter just before its only use.
constexpr Index kFewPatches = 96;

struct Convolution {
  ConvolutionShape shape;
  bool transposed;
  const float *weight, *addend, *scale, *bias;
  bool relu;
  float* out;

  // The filters from `deep` inputs to `wide` outputs, as [input, output] for each point.
  void transform_filters(Index input, Index deep, Index output, Index wide,
                         const Points& points) const {
    constexpr Index kRun = 16;
    float taps[kRun * kTaps * kTileColumns];  // [input, tap, output]
    const Index stride = points.stride, flip = transposed ? kTaps - 1 : 0;
    for (Index panel = 0; panel < wide; panel += kTileColumns) {
      const Index columns = min(kTileColumns, wide - panel);
      for (Index run = 0; run < deep; run += kRun) {
        gather_taps(input + run, kRun, output + panel, columns, taps);
        for (Index k = 0; k < kRun; ++k) {
          for (Index c = 0; c < columns; c += kLanes) {
            const float* from = taps + (k * kTaps + flip) * kTileColumns + c;
            const Index step = transposed ? -kTileColumns : kTileColumns;
            float* to = points.at(run + k, panel) + c;
            transform<kFromFilter>(
                [&](int i) INLINE_LAMBDA { return load(from + i * step); },
                [&](int i, Vec value) INLINE_LAMBDA { store(to + i * stride, value); });
          }
        }
      }
    }
  }

  void gather_taps(Index input, Index deep, Index output, Index wide, float* taps) const {
    if (!transposed) {
      const float* from = weight + (output * shape.inputs + input) * kTaps;
      return transpose(from, shape.inputs * kTaps, wide, deep * kTaps, taps, kTileColumns);
    }
    for (Index k = 0; k < deep; ++k) {
      const float* from = weight + ((input + k) * shape.outputs + output) * kTaps;
      transpose(from, kTaps, wide, kTaps, taps + k * kTaps * kTileColumns, kTileColumns);
    }
  }

  // Transform one patch's sums back, and write `wide` channels of its pixels.
  void finish(const Patches& patches, Index patch, const float* sums, Index stride, Index output,
              Index wide) const {
    Index pixels[kPatch * kPatch];
    patches.locate<kPatch>(patch, pixels);
    const Convolution to = *this;  // or the compiler must assume that each store changes it
    const Vec lowest = splat(relu ? 0 : -__builtin_inff());
    for (Index c = output; c < output + wide; c += kLanes, sums += kLanes) {
      const Vec factor = to.scale ? load(to.scale + c) : splat(1);
      const Vec shift = to.bias ? load(to.bias + c) : Vec{};
      transform<kToOutput>([&](int i) INLINE_LAMBDA { return load(sums + i * stride); },
                           [&](int i, Vec value) INLINE_LAMBDA {
                             if (pixels[i] < 0) return;
                             const Index place = pixels[i] * to.shape.outputs + c;
                             if (to.addend) value += load(to.addend + place);
                             // In this order, max passes a NaN on.
                             store(to.out + place, max(lowest, value * factor + shift));
                           });
    }
  }
};

}  // namespace

MMSWIN_API bool mmswin_convolution(Team team, const ConvolutionShape& shape, const float* x,
                                   const float* weight, bool transposed, const float* addend,
                                   const float* scale, const float* bias, bool relu, float* out) {
  const Convolution convolution{shape, transposed, weight, addend, scale, bias, relu, out};
  const Patches patches(shape);
  const Index inputs = shape.inputs, outputs = shape.outputs;
  const Index depth = part_size(inputs, ceil_div(inputs, kBlockDepth), kCacheLine);
  const Index layers = ceil_div(inputs, depth), column_blocks = ceil_div(outputs, kBlockColumns);

  Index blocks = patches.count <= kFewPatches ? 1 : ceil_div(patches.count, kBlockPatches);
  if (blocks > team.threads) blocks = round_up(blocks, team.threads);
  const Index block_rows = part_size(patches.count, blocks, kTileRows);
  blocks = ceil_div(patches.count, block_rows);
  // Where threads outnumber the blocks, they divide each block's outputs.
  const Index parts = min(column_blocks, ceil_div(team.threads, blocks));

  const Points filter_layout(depth, kBlockColumns, kTileColumns);
  const auto transform_filters = [&](Index number, float* to) {
    const Index input = number % layers * depth, output = number / layers * kBlockColumns;
    Points points = filter_layout;
    points.data = to;
    convolution.transform_filters(input, min(depth, inputs - input), output,
                                  min(kBlockColumns, outputs - output), points);
  };
  Scratch shared;
  const float* zeros = shared.zeros(inputs);
  const Index filter_size = filter_layout.size();
  float* all_filters = blocks > 1 ? shared.empty(column_blocks * layers * filter_size) : nullptr;
  if (shared.failed()) return false;
  if (all_filters) {
    share_range(team, column_blocks * layers, 1, [&](Index number, Index) {
      transform_filters(number, all_filters + number * filter_size);
    });
  }

  return share_tasks(team, blocks * parts, [&](Tasks& tasks) {
    Scratch scratch;
    Points pixels(block_rows, inputs, depth), sums(block_rows, kBlockColumns, kBlockColumns);
    pixels.data = scratch.empty(pixels.size()), sums.data = scratch.empty(sums.size());
    float* own_filters = all_filters ? nullptr : scratch.empty(filter_size);
    if (scratch.failed()) return;

    for (Index task; tasks.take(task);) {
      const Index first = task / parts * block_rows, rows = min(block_rows, patches.count - first);
      transform_patches<kFromInput>(patches, first, rows, x, inputs, zeros, pixels, 0);
      for (Index block = task % parts; block < column_blocks; block += parts) {
        const Index output = block * kBlockColumns, wide = min(kBlockColumns, outputs - output);
        for (Index layer = 0; layer < layers; ++layer) {
          const Index number = block * layers + layer, input = layer * depth;
          float* filters = all_filters ? all_filters + number * filter_size : own_filters;
          if (!all_filters) transform_filters(number, filters);
          multiply_points<1>({rows, wide, min(depth, inputs - input), nullptr, depth},
                             {pixels.at(0, input), rows * depth, pixels.stride},
                             {filters, depth * wide, filter_layout.stride}, depth, sums, layer > 0);
        }
        for (Index row = 0; row < rows; ++row) {
          convolution.finish(patches, first + row, sums.at(row, 0), sums.stride, output, wide);
        }
      }
    }
  });
}

}  // namespace winograd
