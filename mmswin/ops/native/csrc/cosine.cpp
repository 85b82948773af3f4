// Swin V2's normalisation of each head's query and key.
#include "parallel.h"
#include "scratch.h"
#include "simd.h"

namespace {

// Shorter vectors are divided by this instead of by their length, as in torch's normalize.
constexpr float kMinLength = 1e-12f;

INLINE float dot(const float* a, const float* b, Index dims) {
  Vec sum{};
  for_each_vector(dims, [&](Index i, Index lanes)
                            INLINE_LAMBDA { sum += load(a + i, lanes) * load(b + i, lanes); });
  return sum_lanes(sum);
}

INLINE float divisor(const float* x, Index dims) {
  const float length = __builtin_sqrtf(dot(x, x, dims));
  return length < kMinLength ? kMinLength : length;
}

INLINE void normalise(const float* x, Index dims, float scale, float* out) {
  const float factor = scale / divisor(x, dims);
  for_each_vector(dims, [&](Index i, Index lanes)
                            INLINE_LAMBDA { store(out + i, load(x + i, lanes) * factor, lanes); });
}

// Returns the gradient of the scale.
INLINE float differentiate(const float* x, const float* grad, Index dims, float scale, float* out) {
  const float length = divisor(x, dims), inverse = 1 / length;
  const float along = dot(x, grad, dims) * inverse;
  const float radial = length > kMinLength ? along * inverse : 0;
  for_each_vector(dims, [&](Index i, Index lanes) INLINE_LAMBDA {
    store(out + i, (load(grad + i, lanes) - load(x + i, lanes) * radial) * (scale * inverse),
          lanes);
  });
  return along;
}

}  // namespace

bool mmswin_cosine(Team team, Index tokens, Index heads, Index dims, const float* qkv,
                   const float* scale, float* out) {
  const Index channels = heads * dims;
  return share_range(team, tokens, ceil_div(1 << 14, channels), [=](Index start, Index stop) {
    for (Index token = start * 3 * channels; token < stop * 3 * channels; token += 3 * channels) {
      for (Index head = 0; head < heads; ++head) {
        const Index query = token + head * dims, key = query + channels;
        normalise(qkv + query, dims, scale[head], out + query);
        normalise(qkv + key, dims, 1, out + key);
      }
      std::memcpy(out + token + 2 * channels, qkv + token + 2 * channels, channels * sizeof(float));
    }
  });
}

bool mmswin_cosine_backward(Team team, Index tokens, Index heads, Index dims, const float* qkv,
                            const float* scale, const float* grad, float* grad_qkv,
                            float* grad_scale) {
  // From the shape alone, so that the shares are the same at any thread count.
  const Index channels = heads * dims, per_task = ceil_div(tokens, 256);
  const Index task_count = ceil_div(tokens, per_task), share_size = round_up(heads, kCacheLine);
  Scratch shared;
  float* shares = shared.zeros(task_count * share_size);
  if (shared.failed()) return false;

  const bool done = share_range(team, tokens, per_task, [=](Index start, Index stop) {
    float* share = shares + start / per_task * share_size;
    for (Index token = start * 3 * channels; token < stop * 3 * channels; token += 3 * channels) {
      for (Index head = 0; head < heads; ++head) {
        const Index query = token + head * dims, key = query + channels;
        share[head] +=
            differentiate(qkv + query, grad + query, dims, scale[head], grad_qkv + query);
        differentiate(qkv + key, grad + key, dims, 1, grad_qkv + key);
      }
      const Index value = token + 2 * channels;
      std::memcpy(grad_qkv + value, grad + value, channels * sizeof(float));
    }
  });
  for (Index task = 0; grad_scale && task < task_count; ++task) {
    add_to(grad_scale, shares + task * share_size, heads);
  }
  return done;
}
