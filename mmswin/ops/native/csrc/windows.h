// Where each window's tokens lie in the map, and the position bias between them.
// geometry.py defines both; this is the same arithmetic, one window at a time.
#pragma once

#include "simd.h"

constexpr Index kPadding = -1;
constexpr float kShiftMask = -100.0f;

struct Axis {
  Index length, window, shift, windows, period;

  Axis(Index length, Index window, Index shift, bool pad_after_shift)
      : length(length),
        window(window),
        shift(shift),
        windows(ceil_div(length, window)),
        period(pad_after_shift ? length : windows * window) {}

  // The position that a slot shows, or kPadding.
  Index source(Index slot) const {
    if (slot >= period) return kPadding;
    const Index position = slot + shift < period ? slot + shift : (slot + shift) % period;
    return position < length ? position : kPadding;
  }

  bool wrapped(Index slot) const { return slot >= windows * window - shift; }
};

class Windows {
 public:
  explicit Windows(const AttentionShape& shape)
      : rows_(shape.height, shape.rows, shape.row_shift, shape.pad_after_shift),
        columns_(shape.width, shape.columns, shape.column_shift, shape.pad_after_shift),
        batch_(shape.batch) {}

  Index count() const { return batch_ * rows_.windows * columns_.windows; }

  // For each slot of a window, its token in the batch (or kPadding) and its region: the shift mask
  // separates different regions. Returns whether there is more than one.
  bool locate(Index window, Index* tokens, float* regions) const {
    const Index left = window % columns_.windows * columns_.window;
    const Index top = window / columns_.windows % rows_.windows * rows_.window;
    const Index image = window / columns_.windows / rows_.windows;
    for (Index down = top; down < top + rows_.window; ++down) {
      const Index row = rows_.source(down);
      for (Index across = left; across < left + columns_.window; ++across) {
        const Index column = columns_.source(across);
        const bool real = row != kPadding && column != kPadding;
        *tokens++ = real ? (image * rows_.length + row) * columns_.length + column : kPadding;
        *regions++ = 2 * rows_.wrapped(down) + columns_.wrapped(across);
      }
    }
    return regions[-1] != 0;
  }

 private:
  Axis rows_, columns_;
  Index batch_;
};

// One head's position bias as [key column, row offset, query column]. In this layout the biases of
// one key towards all queries are contiguous, without expanding the table to [N, N].
class BiasLayout {
 public:
  explicit BiasLayout(const AttentionShape& shape) : rows_(shape.rows), columns_(shape.columns) {}

  Index offsets() const { return (2 * rows_ - 1) * (2 * columns_ - 1); }
  // With room for a whole vector at the last query.
  Index size() const { return round_up(columns_ * (2 * rows_ - 1) * columns_ + kLanes, kLanes); }

  Index start_of(Index key) const {
    return (key % columns_ * (2 * rows_ - 1) + rows_ - 1 - key / columns_) * columns_;
  }

  // Call visit(place in this layout, row of the table) for every place.
  template <class Visit>
  void for_each(Visit visit) const {
    Index place = 0;
    for (Index key = 0; key < columns_; ++key) {
      for (Index down = 0; down < 2 * rows_ - 1; ++down) {
        for (Index query = 0; query < columns_; ++query) {
          visit(place++, down * (2 * columns_ - 1) + query - key + columns_ - 1);
        }
      }
    }
  }

 private:
  Index rows_, columns_;
};
