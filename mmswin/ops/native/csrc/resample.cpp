// Mixing a map's rows by one sparse matrix and its columns by another, as resizing does.
#include "mixing.h"
#include "parallel.h"
#include "scratch.h"

namespace {

// The entries of one row of a matrix that are not zero. Returns their number.
template <class Offset>
Index find_terms(const float* weights, Index length, Offset offset, Term* terms) {
  Index count = 0;
  for (Index i = 0; i < length; ++i) {
    if (weights[i] != 0) terms[count++] = {offset(i), weights[i]};
  }
  return count;
}

// Where a row or a column starts, counting each of its taps as one.
struct Places {
  Places(const TappedMap& map, Index channels)
      : taps(map.taps),
        rows(map.height * taps),
        columns(map.width * taps),
        channels(channels),
        pixel(taps * taps * channels),
        line(map.width * pixel),
        image(map.height * line) {}

  Index row(Index i) const { return i / taps * line + i % taps * taps * channels; }

  const Index taps, rows, columns, channels, pixel, line, image;
};

}  // namespace

bool mmswin_resample(Team team, const ResampleShape& shape, const float* x, const float* by_row,
                     const float* by_column, const float* addend, float* out) {
  const Index channels = shape.channels;
  const Places from(shape.source, channels), to(shape.target, channels);

  Index entries = 0;
  for (Index i = 0; i < to.columns * from.columns; ++i) entries += by_column[i] != 0;
  Scratch shared;
  Term* column_terms = shared.empty<Term>(entries + 1);
  Index* starts = shared.empty<Index>(to.columns + 1);
  if (shared.failed()) return false;
  starts[0] = 0;
  for (Index j = 0; j < to.columns; ++j) {
    starts[j + 1] = starts[j] + find_terms(
                                    by_column + j * from.columns, from.columns,
                                    [&](Index i) { return i * channels; }, column_terms + starts[j]);
  }

  // Neighbouring rows read the same ones, so a task takes several.
  constexpr Index kRun = 8;
  const Index rows = shape.batch * to.rows;
  return share_tasks(team, ceil_div(rows, kRun), [&](Tasks& tasks) {
    Scratch scratch;
    Term* terms = scratch.empty<Term>(from.rows);
    float* mixed = scratch.empty(from.columns * channels);
    if (scratch.failed()) return;
    for (Index task; tasks.take(task);) {
      for (Index number = task * kRun; number < min((task + 1) * kRun, rows); ++number) {
        const Index image = number / to.rows, row = number % to.rows;
        const Index count = find_terms(
            by_row + row * from.rows, from.rows, [&](Index i) { return from.row(i); }, terms);
        const Index length = from.taps * channels;
        for (Index column = 0; column < shape.source.width; ++column) {
          mix(terms, count, x + image * from.image + column * from.pixel, length, nullptr,
              mixed + column * length);
        }
        for (Index column = 0, j = 0; column < shape.target.width; ++column) {
          Index place = image * to.image + to.row(row) + column * to.pixel;
          for (Index tap = 0; tap < to.taps; ++tap, ++j, place += channels) {
            mix(column_terms + starts[j], starts[j + 1] - starts[j], mixed, channels,
                addend ? addend + place : nullptr, out + place);
          }
        }
      }
    }
  });
}
