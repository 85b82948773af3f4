// Layer normalisation over channels, optionally written as (or differentiated from) NCHW.
// The backward pass computes the statistics again, so only the input has to be kept.
#include "parallel.h"
#include "scratch.h"
#include "simd.h"

namespace {

// Tokens that are transposed together: four cache lines of each channel.
constexpr Index kBlock = 64;

// How far ahead the input is prefetched. Past its end this is harmless.
constexpr Index kFloatsAhead = 1024;

struct Statistics {
  float mean, inverse_deviation;

  INLINE Vec normalise(Vec x) const { return (x - mean) * inverse_deviation; }
};

// In two passes: the mean of squares would cancel badly on tokens with a large mean.
INLINE Statistics measure(const float* x, Index channels, float eps) {
  Vec sum{}, squares{};
  for_each_vector(channels, [&](Index i, Index lanes) INLINE_LAMBDA { sum += load(x + i, lanes); });
  const float mean = sum_lanes(sum) / channels;
  for_each_vector(channels, [&](Index i, Index lanes) INLINE_LAMBDA {
    const Vec centred = keep_first(load(x + i, lanes) - mean, lanes);
    squares += centred * centred;
  });
  return {mean, 1 / __builtin_sqrtf(sum_lanes(squares) / channels + eps)};
}

// Up to kBlock tokens of one image.
struct Block {
  Index count;
  Index start, planar_start;  // in [images, tokens, channels] and [images, channels, tokens]

  Block(Index number, Index tokens, Index channels) {
    const Index blocks = ceil_div(tokens, kBlock), token = number % blocks * kBlock;
    const Index image_start = number / blocks * tokens * channels;
    count = min(kBlock, tokens - token);
    start = image_start + token * channels;
    planar_start = image_start + token;
  }
};

void normalise_token(Index channels, float eps, const float* x, const float* weight,
                     const float* bias, float* out) {
  const Statistics statistics = measure(x, channels, eps);
  for_each_vector(channels, [&](Index i, Index lanes) INLINE_LAMBDA {
    const Vec normal = statistics.normalise(load(x + i, lanes));
    store(out + i, normal * load(weight + i, lanes) + load(bias + i, lanes), lanes);
  });
}

// `share` sums the gradients of the weight and the bias, as [2, channels].
void differentiate_token(Index channels, float eps, const float* x, const float* weight,
                         const float* grad, const float* addend, float* grad_x, float* share) {
  const Statistics statistics = measure(x, channels, eps);
  Vec sum{}, moment{};
  for_each_vector(channels, [&](Index i, Index lanes) INLINE_LAMBDA {
    const Vec normal = keep_first(statistics.normalise(load(x + i, lanes)), lanes);
    const Vec incoming = load(grad + i, lanes), scaled = incoming * load(weight + i, lanes);
    sum += scaled;
    moment += scaled * normal;
    store(share + i, load(share + i, lanes) + incoming * normal, lanes);
    store(share + channels + i, load(share + channels + i, lanes) + incoming, lanes);
  });
  if (!grad_x) return;
  const float mean = sum_lanes(sum) / channels, slope = sum_lanes(moment) / channels;
  for_each_vector(channels, [&](Index i, Index lanes) INLINE_LAMBDA {
    const Vec normal = statistics.normalise(load(x + i, lanes));
    const Vec scaled = load(grad + i, lanes) * load(weight + i, lanes);
    const Vec result = (scaled - mean - normal * slope) * statistics.inverse_deviation;
    store(grad_x + i, addend ? result + load(addend + i, lanes) : result, lanes);
  });
}

}  // namespace

bool mmswin_layer_norm(Team team, Index images, Index tokens, Index channels, bool channels_first,
                       float eps, const float* x, const float* weight, const float* bias,
                       float* out) {
  const Index blocks = images * ceil_div(tokens, kBlock);
  const Index per_task = ceil_div(blocks, 4 * team.threads);
  return share_tasks(team, ceil_div(blocks, per_task), [&](Tasks& tasks) {
    Scratch scratch;
    float* staged = channels_first ? scratch.empty(kBlock * channels) : nullptr;
    if (scratch.failed()) return;
    for (Index task; tasks.take(task);) {
      for (Index number = task * per_task; number < min((task + 1) * per_task, blocks); ++number) {
        const Block block(number, tokens, channels);
        float* to = staged ? staged : out + block.start;
        for (Index i = 0; i < block.count * channels; i += channels) {
          prefetch(x + block.start + i + kFloatsAhead, channels);
          normalise_token(channels, eps, x + block.start + i, weight, bias, to + i);
        }
        if (staged) {
          transpose(staged, channels, block.count, channels, out + block.planar_start, tokens);
        }
      }
    }
  });
}

bool mmswin_layer_norm_backward(Team team, Index images, Index tokens, Index channels,
                                bool channels_first, float eps, const float* x, const float* weight,
                                const float* grad, const float* addend, float* grad_x,
                                float* grad_weight, float* grad_bias) {
  // From the shape alone, so that the shares are the same at any thread count.
  const Index blocks = images * ceil_div(tokens, kBlock), per_task = ceil_div(blocks, 64);
  const Index task_count = ceil_div(blocks, per_task);
  const Index share_size = round_up(2 * channels, kCacheLine);
  Scratch shared;
  float* shares = shared.zeros(task_count * share_size);
  if (shared.failed()) return false;

  const bool done = share_tasks(team, task_count, [&](Tasks& tasks) {
    Scratch scratch;
    float* staged = channels_first ? scratch.empty(kBlock * channels) : nullptr;
    if (scratch.failed()) return;
    for (Index task; tasks.take(task);) {
      for (Index number = task * per_task; number < min((task + 1) * per_task, blocks); ++number) {
        const Block block(number, tokens, channels);
        if (staged) {
          transpose(grad + block.planar_start, tokens, channels, block.count, staged, channels);
        }
        const float* from = staged ? staged : grad + block.start;
        for (Index i = 0; i < block.count * channels; i += channels) {
          const Index place = block.start + i;
          differentiate_token(channels, eps, x + place, weight, from + i,
                              addend ? addend + place : nullptr, grad_x ? grad_x + place : nullptr,
                              shares + task * share_size);
        }
      }
    }
  });

  for (Index task = 0; task < task_count; ++task) {
    if (grad_weight) add_to(grad_weight, shares + task * share_size, channels);
    if (grad_bias) add_to(grad_bias, shares + task * share_size + channels, channels);
  }
  return done;
}
