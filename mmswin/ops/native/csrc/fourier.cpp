// Group linear layers in the Fourier domain, where they are block-diagonal.
//
// The blocks are as narrow as 12 channels, too few to fill vectors. So a tile of tokens is
// transposed to [orientation, field, token], and every step runs along the tokens, in cache.
#include "gelu.h"
#include "parallel.h"
#include "scratch.h"
#include "tile.h"

namespace {

constexpr Index kTokens = kTileColumns;

// Call body(values, field) on one vector from each orientation, and keep what it leaves there.
template <int Size, class Body>
INLINE void across_orientations(float* tile, Index fields, Body body) {
  for (Index field = 0; field < fields; ++field) {
    for (Index at = field * kTokens; at < (field + 1) * kTokens; at += kLanes) {
      Vec values[Size];
      UNROLL for (int g = 0; g < Size; ++g) values[g] = load(tile + g * fields * kTokens + at);
      body(values, field);
      UNROLL for (int g = 0; g < Size; ++g) store(tile + g * fields * kTokens + at, values[g]);
    }
  }
}

// The matrix is orthogonal, so its inverse is its transpose.
template <bool Inverse, int Size>
INLINE void transform_values(const float* matrix, Vec (&values)[Size], float bias = 0) {
  Vec sums[Size];
  UNROLL for (int a = 0; a < Size; ++a) sums[a] = splat(bias);
  UNROLL for (int b = 0; b < Size; ++b) {
    UNROLL for (int a = 0; a < Size; ++a) {
      sums[a] += values[b] * matrix[Inverse ? b * Size + a : a * Size + b];
    }
  }
  UNROLL for (int a = 0; a < Size; ++a) values[a] = sums[a];
}

// To mean 0 and variance 1, over each token's channels.
void standardise(float* tile, Index channels, float eps) {
  for (float* lanes = tile; lanes < tile + kTokens; lanes += kLanes) {
    Vec mean{}, variance{};
    for (Index c = 0; c < channels; ++c) mean += load(lanes + c * kTokens);
    mean /= static_cast<float>(channels);
    for (Index c = 0; c < channels; ++c) {
      const Vec centred = load(lanes + c * kTokens) - mean;
      variance += centred * centred;
    }
    Vec scale = variance / static_cast<float>(channels) + eps;
    UNROLL for (int i = 0; i < kLanes; ++i) scale[i] = 1 / __builtin_sqrtf(scale[i]);
    for (Index c = 0; c < channels; ++c) {
      store(lanes + c * kTokens, (load(lanes + c * kTokens) - mean) * scale);
    }
  }
}

void multiply_blocks(const FourierShape& s, const float* matrices, const float* from, Index inputs,
                     float* to, Index outputs) {
  for (Index a = 0; a < s.orientations; ++a) {
    Product product{outputs, kTokens, inputs, nullptr, inputs, nullptr, kTokens,
                    to + a * outputs * kTokens, kTokens};
    for (Index b = 0; b < s.orientations; ++b) {
      const Index entry = s.entries[a * s.orientations + b];
      if (entry < 0) continue;
      product.left = matrices + entry * outputs * inputs;
      product.right = from + b * inputs * kTokens;
      multiply_small<1>(product);
      product.addend = product.out;
    }
  }
}

// Call move(place in the array, place in [token, orientation, field], length) for a run of tokens.
template <class Move>
INLINE void for_each_run(const FourierShape& s, const FourierLayout& layout, Index fields,
                         Index first, Index count, Move move) {
  const Index channels = s.orientations * fields;
  if (!layout.framed) return move(first * channels, 0, count * channels);
  for (Index token = 0; token < count; ++token) {
    const Index line = (first + token) / s.width, column = (first + token) % s.width;
    const Index image = line / s.height, row = line % s.height;
    for (Index g = 0; g < s.orientations; ++g) {
      const FourierPlace& place = layout.places[g];
      const Index y = place.flips_rows ? s.height - 1 - row : row;
      const Index x = place.flips_columns ? s.width - 1 - column : column;
      const Index cell = ((place.position * s.batch + image) * s.height + y) * s.width + x;
      move(cell * fields, token * channels + g * fields, fields);
    }
  }
}

struct Operands {
  float eps;
  const float *x, *transform, *norm_weight, *norm_bias;
  const float *first_matrices, *first_bias, *second_matrices, *second_bias, *residual;
  float* out;
};

// `tile` and `spare` each hold kTokens tokens of the widest layer.
template <int Size>
void run_tile(const FourierShape& s, const Operands& o, Index first, Index count, float* tile,
              float* spare) {
  const Index in_channels = Size * s.inputs, out_channels = Size * s.outputs;
  for_each_run(s, s.source, s.inputs, first, count, [&](Index from, Index to, Index length) {
    std::memcpy(spare + to, o.x + from, length * sizeof(float));
  });
  std::memset(spare + count * in_channels, 0, (kTokens - count) * in_channels * sizeof(float));
  transpose(spare, in_channels, kTokens, in_channels, tile, kTokens);

  for (Index part = 0; part < s.norm_parts; ++part) {
    const Index channels = in_channels / s.norm_parts;
    standardise(tile + part * channels * kTokens, channels, o.eps);
  }
  across_orientations<Size>(tile, s.inputs, [&](Vec(&values)[Size], Index field) INLINE_LAMBDA {
    if (s.norm_parts) {
      UNROLL for (Vec& value : values) value = value * o.norm_weight[field] + o.norm_bias[field];
    }
    transform_values<false>(o.transform, values);
  });

  multiply_blocks(s, o.first_matrices, tile, s.inputs, spare, s.hidden ? s.hidden : s.outputs);
  const float* bias = o.first_bias;
  if (s.hidden) {
    across_orientations<Size>(spare, s.hidden, [&](Vec(&values)[Size], Index field) INLINE_LAMBDA {
      transform_values<true>(o.transform, values, bias ? bias[field] : 0);
    });
    apply_gelu(spare, Size * s.hidden * kTokens, spare);
    across_orientations<Size>(spare, s.hidden, [&](Vec(&values)[Size], Index) INLINE_LAMBDA {
      transform_values<false>(o.transform, values);
    });
    multiply_blocks(s, o.second_matrices, spare, s.hidden, tile, s.outputs);
    bias = o.second_bias;
    std::swap(tile, spare);
  }
  across_orientations<Size>(spare, s.outputs, [&](Vec(&values)[Size], Index field) INLINE_LAMBDA {
    transform_values<true>(o.transform, values, bias ? bias[field] : 0);
  });

  transpose(spare, kTokens, out_channels, kTokens, tile, out_channels);
  for_each_run(s, s.target, s.outputs, first, count, [&](Index to, Index from, Index length) {
    if (!o.residual) return void(std::memcpy(o.out + to, tile + from, length * sizeof(float)));
    for_each_vector(length, [&](Index i, Index lanes) INLINE_LAMBDA {
      store(o.out + to + i, load(tile + from + i, lanes) + load(o.residual + to + i, lanes), lanes);
    });
  });
}

}  // namespace

bool mmswin_fourier_layers(Team team, const FourierShape& shape, float eps, const float* x,
                           const float* transform, const float* norm_weight,
                           const float* norm_bias, const float* first_matrices,
                           const float* first_bias, const float* second_matrices,
                           const float* second_bias, const float* residual, float* out) {
  const Operands operands{
      eps, x, transform, norm_weight, norm_bias, first_matrices, first_bias, second_matrices,
      second_bias, residual, out};
  const Index tokens = shape.batch * shape.height * shape.width, size = shape.orientations;
  const Index widest = size * max(shape.hidden, max(shape.inputs, shape.outputs));
  const auto run = size == 8 ? run_tile<8> : size == 4 ? run_tile<4> : run_tile<2>;
  // Neighbouring tiles go to one thread, so that it reads and writes long runs.
  const Index per_task = kTokens * max(1, min(16, tokens / (32 * kTokens)));
  return share_tasks(team, ceil_div(tokens, per_task), [&](Tasks& tasks) {
    Scratch scratch;
    float *tile = scratch.empty(widest * kTokens), *spare = scratch.empty(widest * kTokens);
    if (scratch.failed()) return;
    for (Index task; tasks.take(task);) {
      const Index stop = min((task + 1) * per_task, tokens);
      for (Index first = task * per_task; first < stop; first += kTokens) {
        run(shape, operands, first, min(kTokens, stop - first), tile, spare);
      }
    }
  });
}
