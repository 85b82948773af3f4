// The passes over a channels-last map that group and batch norm need, with the ReLU that follows.
// What is computed once for each channel is left to group_norm.py.
#include "parallel.h"
#include "simd.h"

namespace {

// Some channels of one image's coefficients.
struct Lanes {
  const float* start;
  Index channels, count;

  INLINE Vec coefficient(Index number) const { return load(start + number * channels, count); }
  INLINE Vec centre(const float* x) const { return load(x, count) - coefficient(0); }
  INLINE Vec normalise(Vec centred) const { return centred * coefficient(1) + coefficient(2); }
  INLINE Vec before_relu(const float* grad, Vec centred, bool relu) const {
    return relu ? (normalise(centred) <= 0.0f ? Vec{} : load(grad, count)) : load(grad, count);
  }
};

// Call body(block, place in the map, lanes, first channel) for each vector of each pixel.
template <class Body>
bool for_each_pixel(Team team, const NormShape& shape, const float* coefficients, Index rows,
                    Body body) {
  const Index blocks = ceil_div(shape.pixels, shape.block), channels = shape.channels;
  return share_range(team, shape.images * blocks, 8, [=](Index start, Index stop) {
    for (Index block = start; block < stop; ++block) {
      const Index image = block / blocks, first = block % blocks * shape.block;
      const float* own = coefficients + image * rows * channels;
      for (Index pixel = first; pixel < min(first + shape.block, shape.pixels); ++pixel) {
        const Index place = (image * shape.pixels + pixel) * channels;
        for_each_vector(channels, [&](Index c, Index count) INLINE_LAMBDA {
          body(block, place + c, Lanes{own + c, channels, count}, c);
        });
      }
    }
  });
}

}  // namespace

bool mmswin_group_norm_sums(Team team, const NormShape& shape, const float* x,
                            const float* coefficients, bool relu, const float* grad, float* sums) {
  const auto add = [=](Index block, Index place, Lanes lanes, Index c) INLINE_LAMBDA {
    const Vec centred = lanes.centre(x + place);
    const Vec term = grad ? lanes.before_relu(grad + place, centred, relu) : centred;
    float *first = sums + 2 * block * lanes.channels + c, *second = first + lanes.channels;
    store(first, load(first, lanes.count) + term, lanes.count);
    store(second, load(second, lanes.count) + term * centred, lanes.count);
  };
  return for_each_pixel(team, shape, coefficients, grad ? 3 : 1, add);
}

bool mmswin_group_norm(Team team, const NormShape& shape, const float* x, const float* coefficients,
                       bool relu, const float* grad, float* out) {
  const Vec lowest = splat(relu ? 0 : -__builtin_inff());
  const auto write = [=](Index, Index place, Lanes lanes, Index) INLINE_LAMBDA {
    const Vec centred = lanes.centre(x + place);
    if (!grad) return store(out + place, max(lowest, lanes.normalise(centred)), lanes.count);
    const Vec direct = lanes.before_relu(grad + place, centred, relu) * lanes.coefficient(1);
    store(out + place, direct + centred * lanes.coefficient(3) + lanes.coefficient(4), lanes.count);
  };
  return for_each_pixel(team, shape, coefficients, grad ? 5 : 3, write);
}
