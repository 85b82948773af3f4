// The gradient of a 3x3 convolution's weight, by Winograd's method.
//
// For a run of patches at a time, the threads first transform the input and the output's gradient,
// and then each sums a rectangle of the filters over those patches.
#include "parallel.h"
#include "scratch.h"
#include "winograd.h"

namespace winograd {
namespace {

constexpr Index kRunPatches = 128, kPatchesPerTask = 8;
constexpr Index kBlockInputs = 48;
static_assert(kBlockInputs % kTileRows == 0 && kBlockInputs % kLanes == 0);

// Transform sums back, and add them to `taps`, which is [input, tap, outputs].
void add_taps(const Points& sums, Index rows, Index wide, float* taps, Index outputs) {
  const Index stride = sums.stride;
  for (Index row = 0; row < rows; ++row) {
    for (Index c = 0; c < wide; c += kLanes) {
      const float* from = sums.at(row, 0) + c;
      float* to = taps + row * kTaps * outputs + c;
      transform<kToFilter>([&](int i) INLINE_LAMBDA { return load(from + i * stride); },
                           [&](int i, Vec value) INLINE_LAMBDA {
                             store(to + i * outputs, load(to + i * outputs) + value);
                           });
    }
  }
}

}  // namespace

MMSWIN_API bool mmswin_convolution_backward(Team team, const ConvolutionShape& shape,
                                            const float* x, const float* grad, float* grad_weight) {
  const Patches patches(shape);
  const Index inputs = shape.inputs, outputs = shape.outputs;
  const Index run = ceil_div(patches.count, ceil_div(patches.count, kRunPatches));
  const Index down = ceil_div(inputs, kBlockInputs);
  const Index parts = max(ceil_div(outputs, kBlockColumns), ceil_div(2 * team.threads - 1, down));
  const Index width = part_size(outputs, parts, kTileColumns), across = ceil_div(outputs, width);

  Scratch shared;
  Points pixels(run, inputs, kBlockInputs), slopes(run, outputs, kTileColumns);
  pixels.data = shared.empty(pixels.size()), slopes.data = shared.empty(slopes.size());
  const float* zeros = shared.zeros(max(inputs, outputs));
  float* taps = shared.zeros(inputs * kTaps * outputs);
  if (shared.failed()) return false;

  for (Index first = 0; first < patches.count; first += run) {
    const Index count = min(run, patches.count - first);
    share_range(team, count, kPatchesPerTask, [&](Index start, Index stop) {
      const Index patch = first + start, length = stop - start;
      transform_patches<kFromInput>(patches, patch, length, x, inputs, zeros, pixels, start);
      transform_patches<kFromOutput>(patches, patch, length, grad, outputs, zeros, slopes, start);
    });
    const bool done = share_tasks(team, down * across, [&](Tasks& tasks) {
      Scratch scratch;
      Points sums(kBlockInputs, width, width);
      sums.data = scratch.empty(sums.size());
      if (scratch.failed()) return;
      for (Index task; tasks.take(task);) {
        const Index input = task / across * kBlockInputs, output = task % across * width;
        const Index rows = min(kBlockInputs, inputs - input), wide = min(width, outputs - output);
        multiply_points<kBlockInputs>({rows, wide, count, nullptr, 1},
                                      {pixels.at(0, input), count * kBlockInputs, pixels.stride},
                                      {slopes.at(0, output), run * wide, slopes.stride}, run, sums,
                                      false);
        add_taps(sums, rows, wide, taps + input * kTaps * outputs + output, outputs);
      }
    });
    if (!done) return false;
  }
  return mmswin_transpose(team, 1, inputs * kTaps, outputs, taps, grad_weight);
}

}  // namespace winograd
