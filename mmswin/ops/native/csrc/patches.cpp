// Between a map and its patches, for the patch embedding and for patch merging.
#include "parallel.h"
#include "simd.h"

namespace {

// Call real(place in the map, place in the patches) for each element, or overhang(place in the
// patches) where it lies outside the map.
template <class Real, class Overhang>
bool for_each_element(Team team, PatchShape s, Index first, Index count, Real real,
                      Overhang overhang) {
  const Index down = ceil_div(s.height, s.rows), across = ceil_div(s.width, s.columns);
  const Index area = s.rows * s.columns;
  const Index per_task = ceil_div(1 << 15, area * s.channels);
  return share_range(team, count, per_task, [=](Index start, Index stop) {
    for (Index patch = start; patch < stop; ++patch) {
      const Index number = first + patch, image = number / across / down;
      const Index top = number / across % down * s.rows, left = number % across * s.columns;
      Index to = patch * area * s.channels;
      for (Index row = top; row < top + s.rows; ++row) {
        for (Index column = left; column < left + s.columns; ++column, ++to) {
          const Index from = image * s.image_stride + row * s.row_stride + column * s.column_stride;
          if (row < s.height && column < s.width) {
            for (Index c = 0; c < s.channels; ++c) real(from + c * s.channel_stride, to + c * area);
          } else {
            for (Index c = 0; c < s.channels; ++c) overhang(to + c * area);
          }
        }
      }
    }
  });
}

}  // namespace

bool mmswin_gather_patches(Team team, const PatchShape& shape, Index first, Index count,
                           const float* map, float* patches) {
  return for_each_element(
      team, shape, first, count, [=](Index from, Index to) { patches[to] = map[from]; },
      [=](Index to) { patches[to] = 0; });
}

bool mmswin_scatter_patches(Team team, const PatchShape& shape, Index first, Index count,
                            float* map, const float* patches) {
  return for_each_element(
      team, shape, first, count, [=](Index from, Index to) { map[from] = patches[to]; },
      [](Index) {});
}
