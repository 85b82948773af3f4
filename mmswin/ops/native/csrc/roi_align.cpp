// RoIAlign with average pooling, on channels-last maps.
//
// A bin's samples lie on a grid, so a pixel's weight is its row's times its column's. Each pixel of
// a bin is thus read once, however many samples touch it.
#include "mixing.h"
#include "parallel.h"
#include "scratch.h"

namespace {

// A box with more samples along a bin's side than this is not finite, or as good as.
constexpr float kMostSamples = 1 << 20;

// For each bin along one axis of a box: the pixels that it averages, with their weights.
class Axis {
 public:
  Axis(Index bins, Index pixels, Scratch& scratch)
      : bins_(bins),
        pixels_(pixels),
        terms_(scratch.empty<Term>(bins * pixels)),
        counts_(scratch.empty<Index>(bins)) {}

  void place(float low, float high, float scale, const RoiShape& shape) {
    const float shift = shape.aligned ? 0.5f : 0, start = low * scale - shift;
    float length = (high * scale - shift) - start;
    if (!shape.aligned && length < 1) length = 1;
    const float size = length / bins_;
    const float wanted = shape.samples > 0 ? shape.samples : __builtin_ceilf(size);
    const Index samples = wanted > 0 && wanted < kMostSamples ? static_cast<Index>(wanted) : 0;
    for (Index bin = 0; bin < bins_; ++bin) {
      counts_[bin] = 0;
      for (Index i = 0; i < samples; ++i) {
        const float at = start + bin * size + (i + 0.5f) * size / samples;
        if (!(at >= -1 && at <= pixels_)) continue;
        const Index before = at > 0 ? min(static_cast<Index>(at), pixels_ - 1) : 0;
        const float beyond = at > 0 && before + 1 < pixels_ ? at - before : 0;
        add(bin, before, (1 - beyond) / samples);
        if (beyond > 0) add(bin, before + 1, beyond / samples);
      }
    }
  }

  const Term* begin(Index bin) const { return terms_ + bin * pixels_; }
  const Term* end(Index bin) const { return begin(bin) + counts_[bin]; }

 private:
  void add(Index bin, Index pixel, float weight) {
    Term* terms = terms_ + bin * pixels_;
    Index i = counts_[bin] - 1;
    while (i >= 0 && terms[i].offset != pixel) --i;
    if (i < 0) terms[i = counts_[bin]++] = {pixel, 0};
    terms[i].weight += weight;
  }

  const Index bins_, pixels_;
  Term* const terms_;
  Index* const counts_;
};

class Bins {
 public:
  Bins(const RoiShape& shape, float scale, Scratch& scratch)
      : shape_(shape),
        scale_(scale),
        rows_(shape.rows, shape.height, scratch),
        columns_(shape.columns, shape.width, scratch),
        terms_(scratch.empty<Term>(shape.height * shape.width)) {}

  // Call visit(place in the output, terms in the map, their count) for each bin of a box.
  template <class Visit>
  void for_each(const float* rois, Index roi, Visit visit) {
    const float* box = rois + 5 * roi;
    const Index image = static_cast<Index>(box[0]), channels = shape_.channels;
    columns_.place(box[1], box[3], scale_, shape_);
    rows_.place(box[2], box[4], scale_, shape_);
    for (Index row = 0; row < shape_.rows; ++row) {
      for (Index column = 0; column < shape_.columns; ++column) {
        Index count = 0;
        for (const Term* y = rows_.begin(row); y < rows_.end(row); ++y) {
          const Index line = (image * shape_.height + y->offset) * shape_.width;
          for (const Term* x = columns_.begin(column); x < columns_.end(column); ++x) {
            terms_[count++] = {(line + x->offset) * channels, y->weight * x->weight};
          }
        }
        visit(((roi * shape_.rows + row) * shape_.columns + column) * channels, terms_, count);
      }
    }
  }

 private:
  const RoiShape& shape_;
  const float scale_;
  Axis rows_, columns_;
  Term* const terms_;
};

}  // namespace

bool mmswin_roi_align(Team team, const RoiShape& shape, float scale, const float* x,
                      const float* rois, const Index* chosen, Index count, float* out) {
  return share_tasks(team, count, [&](Tasks& tasks) {
    Scratch scratch;
    Bins bins(shape, scale, scratch);
    if (scratch.failed()) return;
    for (Index task; tasks.take(task);) {
      bins.for_each(rois, chosen[task], [&](Index place, const Term* terms, Index length) {
        mix(terms, length, x, shape.channels, nullptr, out + place);
      });
    }
  });
}

bool mmswin_roi_align_backward(Team team, const RoiShape& shape, float scale, float* grad_x,
                               const float* rois, const Index* chosen, Index count,
                               const float* grad) {
  // Boxes overlap, so a task takes all of one image's, for some of the channels.
  const Index width = part_size(shape.channels, ceil_div(team.threads, shape.batch), kCacheLine);
  const Index parts = ceil_div(shape.channels, width);
  return share_tasks(team, shape.batch * parts, [&](Tasks& tasks) {
    Scratch scratch;
    Bins bins(shape, scale, scratch);
    if (scratch.failed()) return;
    for (Index task; tasks.take(task);) {
      const Index first = task % parts * width, wide = min(width, shape.channels - first);
      for (const Index* roi = chosen; roi < chosen + count; ++roi) {
        if (static_cast<Index>(rois[5 * *roi]) != task / parts) continue;
        bins.for_each(rois, *roi, [&](Index place, const Term* terms, Index length) {
          const float* from = grad + place + first;
          for (const Term* term = terms; term < terms + length; ++term) {
            float* to = grad_x + term->offset + first;
            const float weight = term->weight;
            for_each_vector(wide, [=](Index i, Index lanes) INLINE_LAMBDA {
              store(to + i, load(to + i, lanes) + weight * load(from + i, lanes), lanes);
            });
          }
        });
      }
    }
  });
}
