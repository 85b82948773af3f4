// Mixing a map's rows by one sparse matrix and its columns by another, as resizing does.
#include "mixing.h"
#include "parallel.h"
#include "scratch.h"

namespace {

// A matrix's entries that are not zero, row by row, each with the offset of its column.
class SparseMatrix {
 public:
  template <class Offset>
  SparseMatrix(const float* dense, Index rows, Index columns, Offset offset, Scratch& scratch) {
    Index count = 0;
    for (Index i = 0; i < rows * columns; ++i) count += dense[i] != 0;
    terms_ = scratch.empty<Term>(count + 1), starts_ = scratch.empty<Index>(rows + 1);
    if (scratch.failed()) return;
    starts_[0] = count = 0;
    for (Index row = 0; row < rows; starts_[++row] = count) {
      for (Index i = 0; i < columns; ++i, ++dense) {
        if (*dense != 0) terms_[count++] = {offset(i), *dense};
      }
    }
  }

  void mix_row(Index row, const float* from, Index length, const float* addend, float* out) const {
    mix(terms_ + starts_[row], starts_[row + 1] - starts_[row], from, length, addend, out);
  }

 private:
  Term* terms_;
  Index* starts_;
};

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

  Scratch shared;
  const auto row_offset = [&](Index i) { return from.row(i); };
  const auto column_offset = [&](Index i) { return i * channels; };
  const SparseMatrix down(by_row, to.rows, from.rows, row_offset, shared);
  const SparseMatrix across(by_column, to.columns, from.columns, column_offset, shared);
  if (shared.failed()) return false;

  // Neighbouring rows read the same ones, so a task takes several.
  constexpr Index kRun = 8;
  const Index rows = shape.batch * to.rows, length = from.taps * channels;
  return share_tasks(team, ceil_div(rows, kRun), [&](Tasks& tasks) {
    Scratch scratch;
    float* mixed = scratch.empty(from.columns * channels);
    if (scratch.failed()) return;
    for (Index task; tasks.take(task);) {
      for (Index number = task * kRun; number < min((task + 1) * kRun, rows); ++number) {
        const Index image = number / to.rows, row = number % to.rows;
        for (Index column = 0; column < shape.source.width; ++column) {
          const float* top = x + image * from.image + column * from.pixel;
          down.mix_row(row, top, length, nullptr, mixed + column * length);
        }
        const Index start = image * to.image + to.row(row);
        for (Index column = 0, j = 0; column < shape.target.width; ++column) {
          for (Index tap = 0; tap < to.taps; ++tap, ++j) {
            const Index place = start + column * to.pixel + tap * channels;
            across.mix_row(j, mixed, channels, addend ? addend + place : nullptr, out + place);
          }
        }
      }
    }
  });
}
