// The exact GELU, x * P(X <= x) for a standard normal X.
#pragma once

#include "simd.h"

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

inline void apply_gelu(const float* x, Index count, float* out) {
  for_each_vector(count, [=](Index i, Index lanes) INLINE_LAMBDA {
    const Vec value = load(x + i, lanes);
    store(out + i, value * standard_normal(value).below, lanes);
  });
}
