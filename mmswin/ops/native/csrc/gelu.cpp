// GELU and its slope, as passes of their own.
#include "gelu.h"

#include "parallel.h"

constexpr Index kTaskSize = 1 << 15;

bool mmswin_gelu(Team team, Index count, const float* x, float* out) {
  return share_range(team, count, kTaskSize, [=](Index start, Index stop) {
    apply_gelu(x + start, stop - start, out + start);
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
