// Changing a map between channels-first and channels-last.
#include "parallel.h"
#include "simd.h"

bool mmswin_transpose(Team team, Index count, Index rows, Index columns, const float* x,
                      float* out) {
  // A block's rows are copied whole both ways, so that memory is never walked across its lines.
  constexpr Index kSide = 64;
  const Index down = ceil_div(rows, kSide), across = ceil_div(columns, kSide);
  return share_range(team, count * down * across, 16, [&](Index start, Index stop) {
    float staged[kSide * kSide];
    for (Index block = start; block < stop; ++block) {
      const Index matrix = block / (down * across) * rows * columns;
      const Index row = block / across % down * kSide, column = block % across * kSide;
      const Index high = min(kSide, rows - row), wide = min(kSide, columns - column);
      const float* from = x + matrix + row * columns + column;
      for (Index i = 0; i < high; ++i) prefetch<Cache::kL2>(from + i * columns + kSide, wide);
      transpose(from, columns, high, wide, staged, kSide);
      for (Index i = 0; i < wide; ++i) {
        std::memcpy(out + matrix + (column + i) * rows + row, staged + i * kSide,
                    high * sizeof(float));
      }
    }
  });
}
