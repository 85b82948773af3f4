// The gradients of window attention, from weights that are computed again.
//
// Each token is in one window, so its gradient is written once. The bias table and the padding are
// shared by all windows: each task sums its own share, and the shares are added in task order.
#include "attention.h"

namespace {

class HeadWindowGradients {
 public:
  HeadWindowGradients(const Attention& attention, Scratch& scratch, const float* grad, float* out,
                      float* grad_qkv)
      : a(attention),
        grad_(grad),
        out_(out),
        grad_qkv_(grad_qkv),
        window_(attention, scratch, out, grad, grad_qkv),
        grad_out_(window_.rows(scratch)),
        grad_query_(window_.rows(scratch)),
        grad_key_(window_.rows(scratch)),
        grad_value_(window_.rows(scratch)),
        grad_scores_(scratch.empty(a.slots * kQueryBlock)),
        grad_bias_(scratch.empty(a.bias_layout.size())) {}

  // `share` is zero on entry: [offsets] for the table, then [dims] each for a padded key and value.
  // A padded query has no gradient, because its output is discarded.
  void run(Index task, const float* table, float* share) {
    std::memset(grad_bias_, 0, a.bias_layout.size() * sizeof(float));
    window_.for_each_window(task, table, [&] {
      gather(grad_ + window_.channel);
      for (Index first = 0; first < a.slots; first += kQueryBlock) {
        const Index count = min(kQueryBlock, a.slots - first);
        window_.weigh(first, count);
        if (out_) window_.attend(first, count, out_);
        through_softmax(first, count);
        through_products(first, count);
      }
      scatter(grad_qkv_ + window_.channel, share + a.bias_layout.offsets());
    });
    a.bias_layout.for_each([&](Index place, Index row) { share[row] += grad_bias_[place]; });
  }

 private:
  void gather(const float* grad) {
    for (Index slot = 0; slot < a.slots; ++slot) {
      const Index token = window_.tokens[slot];
      if (token == kPadding) {
        std::memset(grad_out_ + slot * a.stride, 0, a.dims * sizeof(float));
      } else {
        window_.copy_row(grad + token * a.channels, grad_out_ + slot * a.stride);
      }
    }
  }

  // Fills grad_scores_, and leaves the window's weights normalised.
  void through_softmax(Index first, Index count) {
    window_.dot_pairs(window_.value, grad_out_, first, count, grad_scores_);
    const Index slots = a.slots;
    for (Index lane = 0; lane < count; lane += kLanes) {
      float *weights = window_.weights + lane, *grads = grad_scores_ + lane;
      const Vec normaliser = load(window_.normaliser + lane);
      Vec mean{};
      for (Index slot = 0; slot < slots; ++slot) {
        const Vec weight = load(weights + slot * kQueryBlock) * normaliser;
        store(weights + slot * kQueryBlock, weight);
        mean += weight * load(grads + slot * kQueryBlock);
      }
      for (Index slot = 0; slot < slots; ++slot) {
        const Index place = slot * kQueryBlock;
        const Vec grad = load(weights + place) * (load(grads + place) - mean);
        store(grads + place, grad);
        float* bias = grad_bias_ + window_.bias_starts[slot] + first + lane;
        store(bias, load(bias) + keep_first(grad, count - lane));
      }
    }
  }

  void through_products(Index first, Index count) {
    const Index start = first * a.stride;
    const auto sum_over_queries = [&](const float* pairs, const float* by_query, float* by_key) {
      multiply_small<1>({a.slots, a.stride, count, pairs, kQueryBlock, by_query + start, a.stride,
                         by_key, a.stride, first > 0 ? by_key : nullptr});
    };
    sum_over_queries(window_.weights, grad_out_, grad_value_);
    sum_over_queries(grad_scores_, window_.query, grad_key_);
    multiply_small<kQueryBlock>({count, a.stride, a.slots, grad_scores_, 1, window_.key, a.stride,
                                 grad_query_ + start, a.stride});
  }

  void scatter(float* grad_qkv, float* grad_padding) {
    window_.scatter(grad_query_, 0, a.slots, grad_qkv, 3 * a.channels, a.scale);
    window_.scatter(grad_key_, 0, a.slots, grad_qkv + a.channels, 3 * a.channels);
    window_.scatter(grad_value_, 0, a.slots, grad_qkv + 2 * a.channels, 3 * a.channels);
    for (Index slot = 0; slot < a.slots; ++slot) {
      if (window_.tokens[slot] != kPadding) continue;
      add_to(grad_padding, grad_key_ + slot * a.stride, a.dims);
      add_to(grad_padding + a.dims, grad_value_ + slot * a.stride, a.dims);
    }
  }

  const Attention& a;
  const float* const grad_;
  float *const out_, *const grad_qkv_;
  HeadWindow window_;
  float *const grad_out_, *const grad_query_, *const grad_key_, *const grad_value_;
  float *const grad_scores_, *const grad_bias_;
};

}  // namespace

bool mmswin_attention_backward(Team team, const AttentionShape& shape, float scale,
                               const float* qkv, const float* table, const float* pad_value,
                               const float* grad, float* out, float* grad_qkv, float* grad_table,
                               float* grad_pad_value) {
  const Attention a(shape, scale, qkv, pad_value);
  const Index offsets = a.bias_layout.offsets(), share_size = offsets + 2 * a.dims;
  Scratch shared;
  float* shares = shared.zeros(a.tasks() * share_size);
  if (shared.failed()) return false;

  const bool done = share_tasks(team, a.tasks(), [&](Tasks& tasks) {
    Scratch scratch;
    HeadWindowGradients gradients(a, scratch, grad, out, grad_qkv);
    if (scratch.failed()) return;
    for (Index task; tasks.take(task);) {
      gradients.run(task, table, shares + task * share_size);
    }
  });

  for (Index task = 0; task < a.tasks(); ++task) {
    const Index head = task / a.groups;
    const float* share = shares + task * share_size;
    if (grad_table) {
      for (Index row = 0; row < offsets; ++row) grad_table[row * a.heads + head] += share[row];
    }
    if (grad_pad_value) {
      add_to(grad_pad_value + a.channels + head * a.dims, share + offsets, a.dims);
      add_to(grad_pad_value + 2 * a.channels + head * a.dims, share + offsets + a.dims, a.dims);
    }
  }
  return done;
}
