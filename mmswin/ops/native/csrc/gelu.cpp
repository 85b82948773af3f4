// The exact GELU, x * P(X <= x) for a standard normal X, and its slope.
#include "parallel.h"
#include "simd.h"

namespace {

constexpr Index kTaskSize = 1 << 15;

struct Normal {
  Vec density, below;
};

// Abramowitz and Stegun's formula 26.2.17, whose error is below 7.5e-8. It needs the density,
// which the slope needs too.
INLINE Normal standard_normal(Vec x) {
  const Vec density = exp_nonpositive(x * x * -0.5f) * 0.398942280f;
  const Vec t = 1.0f / (1.0f + abs(x) * 0.2316419f);
  Vec series = t * 1.330274429f - 1.821255978f;
  series = series * t + 1.781477937f;
  series = series * t - 0.356563782f;
  series = series * t + 0.319381530f;
  const Vec tail = density * (series * t);
  return {density, x < 0.0f ? tail : 1.0f - tail};
}

}  // namespace

bool mmswin_gelu(Team team, Index count, const float* x, float* out) {
  return share_range(team, count, kTaskSize, [=](Index start, Index stop) {
    for_each_vector(stop - start, [=](Index i, Index lanes) INLINE_LAMBDA {
      const Vec value = load(x + start + i, lanes);
      store(out + start + i, value * standard_normal(value).below, lanes);
    });
  });
}

bool mmswin_gelu_backward(Team team, Index count, const float* x, float* grad, float* out) {
  return share_range(team, count, kTaskSize, [=](Index start, Index stop) {
    for_each_vector(stop - start, [=](Index i, Index lanes) INLINE_LAMBDA {
      const Vec value = load(x + start + i, lanes);
      const Normal normal = standard_normal(value);
      const Vec slope = normal.below + value * normal.density;
      store(grad + start + i, load(grad + start + i, lanes) * slope, lanes);
      store(out + start + i, value * normal.below, lanes);
    });
  });
}
