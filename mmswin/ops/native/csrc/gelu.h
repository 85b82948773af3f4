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

// Where no slope is wanted, this takes half as long. The tail is (1 + series)^-16 / 2, as in their
// formula 26.2.19, with the series fitted anew to keep GELU's own error below 3e-7.
INLINE Vec gelu(Vec x) {
  const Vec size = abs(x);
  Vec series = size * 6.33242353e-6f + 4.13880761e-5f;
  series = series * size + 5.97061059e-5f;
  series = series * size + 3.24933068e-3f;
  series = series * size + 2.11572888e-2f;
  series = (series * size + 4.98641392e-2f) * size;
  // The first two squares leave out the 1, which would round the series' last bits away.
  series *= series + 2.0f;
  Vec power = series * (series + 2.0f) + 1.0f;
  power *= power;
  power *= power;
  // Far out the tail is zero, so that later products never become denormal.
  return max(Vec{}, x) - 0.5f * (size > 8.0f ? Vec{} : size / power);
}

inline void apply_gelu(const float* x, Index count, float* out) {
  // Each result is a long chain of steps, so several are started before any is stored.
  constexpr Index kAtOnce = 4;
  Index start = 0;
  for (; start + kAtOnce * kLanes <= count; start += kAtOnce * kLanes) {
    Vec values[kAtOnce];
    UNROLL for (Index v = 0; v < kAtOnce; ++v) values[v] = gelu(load(x + start + v * kLanes));
    UNROLL for (Index v = 0; v < kAtOnce; ++v) store(out + start + v * kLanes, values[v]);
  }
  for_each_vector(count - start, [=](Index i, Index lanes) INLINE_LAMBDA {
    store(out + start + i, gelu(load(x + start + i, lanes)), lanes);
  });
}
