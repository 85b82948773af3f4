// Each pixel's best class. torch walks through the classes a pixel at a time, a cache line each.
#include "parallel.h"
#include "simd.h"

bool mmswin_argmax(Team team, Index classes, Index pixels, const float* x, Index* out) {
  constexpr Index kRun = 2048;
  return share_range(team, pixels, kRun, [=](Index start, Index stop) {
    Vec highest[kRun / kLanes];
    Mask best[kRun / kLanes];
    for (int label = 0; label < classes; ++label) {
      const float* from = x + label * pixels + start;
      for_each_vector(stop - start, [&](Index i, Index lanes) INLINE_LAMBDA {
        const Vec value = load(from + i, lanes), before = label ? highest[i / kLanes] : value;
        // As in torch, the first of equals wins, and so does the first NaN.
        const Mask wins = ~(value <= before) & (before == before);
        highest[i / kLanes] = wins ? value : before;
        best[i / kLanes] = label ? (wins ? Mask{} + label : best[i / kLanes]) : Mask{};
      });
    }
    for (Index i = 0; i < stop - start; ++i) out[start + i] = best[i / kLanes][i % kLanes];
  });
}
