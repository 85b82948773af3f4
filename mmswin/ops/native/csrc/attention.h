// What the forward and backward passes of window attention share: one head of one window, gathered
// from the map, and its attention weights.
//
// Weights exist only for one block of queries, as [key, query]. With queries along the lanes,
// softmax needs no sum or maximum across a vector.
#pragma once

#include "parallel.h"
#include "scratch.h"
#include "tile.h"
#include "windows.h"

constexpr Index kQueryBlock = 64;

struct Attention {
  Attention(const AttentionShape& shape, float scale, const float* qkv, const float* pad_value)
      : windows(shape),
        bias_layout(shape),
        heads(shape.heads),
        dims(shape.head_dims),
        channels(heads * dims),
        slots(shape.rows * shape.columns),
        stride(round_up(dims, kLanes)),
        // From the shape alone, so that sums over windows have one order at any thread count.
        group_size(max(min(16, windows.count() * heads / 32), ceil_div(windows.count(), 256))),
        groups(ceil_div(windows.count(), group_size)),
        scale(scale),
        qkv(qkv),
        pad_value(pad_value) {}

  // A task is one head of one group of windows. Successive tasks differ in their windows, so that
  // threads do not write to neighbouring cache lines at the same time.
  Index tasks() const { return groups * heads; }

  const Windows windows;
  const BiasLayout bias_layout;
  const Index heads, dims, channels, slots;
  const Index stride;  // between the rows of a gathered [slots, dims] array
  const Index group_size, groups;
  const float scale;
  const float *const qkv, *const pad_value;
};

class HeadWindow {
 public:
  // The arrays after `scratch` are only prefetched, and may be null.
  HeadWindow(const Attention& attention, Scratch& scratch, const float* out,
             const float* grad = nullptr, const float* grad_qkv = nullptr)
      : a(attention),
        tokens(scratch.empty<Index>(a.slots)),
        query(rows(scratch)),
        key(rows(scratch)),
        value(rows(scratch)),
        weights(scratch.empty(a.slots * kQueryBlock)),
        normaliser(scratch.empty(kQueryBlock)),
        bias_starts(scratch.empty<Index>(a.slots)),
        maps_{{a.qkv, 3}, {out, 1}, {grad, 1}, {grad_qkv, 3}},
        next_tokens_(scratch.empty<Index>(a.slots)),
        regions_(scratch.zeros(round_up(a.slots, kLanes))),
        bias_(scratch.zeros(a.bias_layout.size())),
        transposed_(scratch.empty(a.stride * kQueryBlock)),
        attended_(scratch.empty(kQueryBlock * a.stride)) {
    if (scratch.failed()) return;
    for (Index slot = 0; slot < a.slots; ++slot) bias_starts[slot] = a.bias_layout.start_of(slot);
  }

  // A [slots, dims] array, with zeros up to whole vectors both ways.
  float* rows(Scratch& scratch) const {
    return scratch.zeros(round_up(a.slots, kLanes) * a.stride);
  }

  // Call visit() with each window of a task gathered in turn.
  template <class Visit>
  void for_each_window(Index task, const float* table, Visit visit) {
    const Index head = task / a.groups, first = task % a.groups * a.group_size;
    channel = head * a.dims;
    a.bias_layout.for_each(
        [&](Index place, Index row) { bias_[place] = table[row * a.heads + head]; });
    const Index stop = min(first + a.group_size, a.windows.count());
    for (Index window = first; window < stop; ++window) {
      fetched_ = window + 1 < stop ? 0 : a.slots;
      if (window + 1 < stop) a.windows.locate(window + 1, next_tokens_, regions_);
      masked_ = a.windows.locate(window, tokens, regions_);
      gather_qkv();
      visit();
    }
  }

  // out[key, query] = by_key[key] . by_query[query], for a block of queries.
  void dot_pairs(const float* by_key, const float* by_query, Index first, Index count, float* out) {
    const Index lanes = round_up(count, kLanes);
    transpose(by_query + first * a.stride, a.stride, lanes, a.stride, transposed_, kQueryBlock);
    multiply_small<1>(
        {a.slots, lanes, a.dims, by_key, a.stride, transposed_, kQueryBlock, out, kQueryBlock});
  }

  // Softmax for a block of queries, as `weights` times each query's `normaliser`.
  void weigh(Index first, Index count) {
    dot_pairs(key, query, first, count, weights);
    const Index slots = a.slots;
    for (Index lane = 0; lane < count; lane += kLanes) {
      fetch_ahead();
      float* scores = weights + lane;
      const float* bias = bias_ + first + lane;
      const Vec region = load(regions_ + first + lane);
      Vec highest = splat(-__builtin_inff());
      for (Index slot = 0; slot < slots; ++slot) {
        Vec score = load(scores + slot * kQueryBlock) + load(bias + bias_starts[slot]);
        if (masked_) score = region != regions_[slot] ? score + kShiftMask : score;
        store(scores + slot * kQueryBlock, score);
        highest = max(highest, score);
      }
      Vec total{};
      fetch_ahead();
      for (Index slot = 0; slot < slots; ++slot) {
        const Vec weight = exp_nonpositive(load(scores + slot * kQueryBlock) - highest);
        store(scores + slot * kQueryBlock, weight);
        total += weight;
      }
      store(normaliser + lane, 1.0f / total);
    }
  }

  // Write the output of the queries that weigh() was last given to their tokens in `out`.
  void attend(Index first, Index count, float* out) {
    multiply_small<kQueryBlock>({count, a.stride, a.slots, weights, 1, value, a.stride, attended_,
                                 a.stride, nullptr, normaliser});
    scatter(attended_, first, count, out + channel, a.channels);
  }

  // Copy the rows of `count` slots to their tokens in a map, leaving out padding.
  void scatter(const float* from, Index first, Index count, float* map, Index token_stride,
               float factor = 1) const {
    for (Index i = 0; i < count; ++i) {
      const Index token = tokens[first + i];
      if (token != kPadding) copy_row(from + i * a.stride, map + token * token_stride, factor);
    }
  }

  INLINE void copy_row(const float* from, float* to, float factor = 1) const {
    for_each_vector(a.dims, [&](Index i, Index lanes) INLINE_LAMBDA {
      store(to + i, load(from + i, lanes) * factor, lanes);
    });
  }

  const Attention& a;
  Index channel = 0;  // the head's first
  Index* const tokens;
  float *const query, *const key, *const value;  // the query is already scaled
  float *const weights, *const normaliser;
  Index* const bias_starts;

 private:
  // Start loading a few more tokens of the next window. A head's rows are too short and too far
  // apart for the processor to foresee, and fetching them all at once would stall it.
  void fetch_ahead() {
    for (const Index stop = min(fetched_ + kLanes / 2, a.slots); fetched_ < stop; ++fetched_) {
      const Index token = next_tokens_[fetched_];
      if (token == kPadding) continue;
      for (const TokenMap& map : maps_) {
        for (Index part = 0; map.start && part < map.parts; ++part) {
          prefetch<Cache::kL2>(map.start + (map.parts * token + part) * a.channels + channel,
                               a.dims);
        }
      }
    }
  }

  void gather_qkv() {
    for (Index slot = 0; slot < a.slots; ++slot) {
      const Index token = tokens[slot];
      const float* from =
          (token == kPadding ? a.pad_value : a.qkv + token * 3 * a.channels) + channel;
      copy_row(from, query + slot * a.stride, a.scale);
      copy_row(from + a.channels, key + slot * a.stride);
      copy_row(from + 2 * a.channels, value + slot * a.stride);
    }
  }

  struct TokenMap {
    const float* start;
    Index parts;  // of a.channels, in each token
  };

  const TokenMap maps_[4];
  Index* const next_tokens_;
  Index fetched_ = 0;  // slots of the next window
  float *const regions_, *const bias_, *const transposed_, *const attended_;
  bool masked_ = false;
};
