// Weighted sums of pixels, which is all that resizing and RoIAlign compute.
#pragma once

#include "simd.h"

struct Term {
  Index offset;
  float weight;
};

template <int Vectors>
INLINE void mix_vectors(const Term* terms, Index count, const float* from, const float* addend,
                        float* out) {
  Vec sums[Vectors];
  UNROLL for (int v = 0; v < Vectors; ++v) sums[v] = addend ? load(addend + v * kLanes) : Vec{};
  for (const Term* term = terms; term < terms + count; ++term) {
    UNROLL for (int v = 0; v < Vectors; ++v) {
      sums[v] += term->weight * load(from + term->offset + v * kLanes);
    }
  }
  UNROLL for (int v = 0; v < Vectors; ++v) store(out + v * kLanes, sums[v]);
}

// out = addend + the sum of each term's weight times the `length` values at its offset in `from`.
// The addend may be null, but not out.
inline void mix(const Term* terms, Index count, const float* from, Index length,
                const float* addend, float* out) {
  const auto added = [&](Index i) { return addend ? addend + i : nullptr; };
  Index i = 0;
  for (; i + 8 * kLanes <= length; i += 8 * kLanes) {
    mix_vectors<8>(terms, count, from + i, added(i), out + i);
  }
  for (; i < length && length >= kLanes; i += kLanes) {
    i = min(i, length - kLanes);  // the last vector overlaps the one before
    mix_vectors<1>(terms, count, from + i, added(i), out + i);
  }
  for (; i < length; ++i) {
    float sum = addend ? addend[i] : 0;
    for (Index t = 0; t < count; ++t) sum += terms[t].weight * from[terms[t].offset + i];
    out[i] = sum;
  }
}
