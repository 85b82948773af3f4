// The library's C interface, which kernels.py calls after checking every tensor.
//
// Arrays are dense, row-major float32 unless strides are given. A function that returns bool
// returns false if it could not allocate its working memory. No result depends on the thread count.
#pragma once

#include <cstdint>

#define MMSWIN_API extern "C" __attribute__((visibility("default")))

using Index = std::int64_t;

// GOMP_parallel of an OpenMP runtime that the process has already loaded.
using OpenMpParallel = void (*)(void (*work)(void*), void* data, unsigned threads, unsigned flags);

struct Team {
  Index threads;
  OpenMpParallel openmp;  // if null, threads are started for the call
};

struct AttentionShape {
  Index batch, height, width, heads, head_dims;
  Index rows, columns, row_shift, column_shift, pad_after_shift;
};

// A [batch, height, width, channels] map with any strides, cut into patches that do not overlap.
struct PatchShape {
  Index height, width, channels;
  Index image_stride, row_stride, column_stride, channel_stride;
  Index rows, columns;
};

// Both numbers of channels are multiples of 16.
struct ConvolutionShape {
  Index batch, height, width, inputs, outputs;
};

// [batch, height, width, taps, taps, channels]: each row and each column comes in `taps` versions.
struct TappedMap {
  Index height, width, taps;
};
struct ResampleShape {
  Index batch, channels;
  TappedMap source, target;
};

struct NormShape {
  Index images, pixels, channels;
  Index block;  // the pixels that are summed together
};

struct RoiShape {
  Index batch, height, width, channels;
  Index rows, columns;  // of bins
  Index samples;        // along a bin's side; 0 for one in each pixel
  Index aligned;
};

// Unless it is framed, an array is [batch, height, width, orientations, fields]. Else it is
// [orientations, batch, height, width, fields], with each orientation at its place.
struct FourierPlace {
  Index position, flips_rows, flips_columns;
};
struct FourierLayout {
  Index framed;
  FourierPlace places[8];
};
struct FourierShape {
  Index batch, height, width, orientations;  // 2, 4 or 8 of them
  Index inputs, hidden, outputs;             // in fields; hidden is 0 for one layer
  Index norm_parts;                          // with statistics of their own; 0 for no norm
  FourierLayout source, target;
  Index entries[64];  // [orientations, orientations]: the number of a matrix, or -1
};

// The digest of the sources that this library was built from.
MMSWIN_API const char* mmswin_source_digest();

// Ask the system to back memory that has not been touched yet with huge pages.
MMSWIN_API void mmswin_advise_huge_pages(void* start, Index bytes);

// qkv is [batch, height, width, 3C], table [offsets, heads], pad_value [3C], and out [..., C].
MMSWIN_API bool mmswin_attention(Team team, const AttentionShape& shape, float scale,
                                 const float* qkv, const float* table, const float* pad_value,
                                 float* out);

// Writes grad_qkv, and the forward result to out if given. Adds to grad_table and grad_pad_value,
// either of which may be null.
MMSWIN_API bool mmswin_attention_backward(Team team, const AttentionShape& shape, float scale,
                                          const float* qkv, const float* table,
                                          const float* pad_value, const float* grad, float* out,
                                          float* grad_qkv, float* grad_table,
                                          float* grad_pad_value);

// out = addend + row_scale * (left @ right + bias), where the three extras may be null and addend
// may be out. A transposed operand is stored as [depth, rows] or [columns, depth].
// Unless it is null, `activated` gets GELU(out), and may be out.
MMSWIN_API bool mmswin_matmul(Team team, Index rows, Index columns, Index depth, const float* left,
                              bool left_transposed, const float* right, bool right_transposed,
                              const float* bias, const float* row_scale, const float* addend,
                              float* out, float* activated);

// x is [images, tokens, channels]. So is out, or [images, channels, tokens] if channels_first.
// Otherwise out may be x, and in the backward pass grad_x may be grad.
MMSWIN_API bool mmswin_layer_norm(Team team, Index images, Index tokens, Index channels,
                                  bool channels_first, float eps, const float* x,
                                  const float* weight, const float* bias, float* out);

// grad is laid out as out was. Writes addend plus the input's gradient to grad_x, and adds to
// grad_weight and grad_bias. Any of these four may be null.
MMSWIN_API bool mmswin_layer_norm_backward(Team team, Index images, Index tokens, Index channels,
                                           bool channels_first, float eps, const float* x,
                                           const float* weight, const float* grad,
                                           const float* addend, float* grad_x, float* grad_weight,
                                           float* grad_bias);

// Scales each head's key in qkv, [tokens, 3, heads, dims], to length 1 and its query to
// scale[head].
MMSWIN_API bool mmswin_cosine(Team team, Index tokens, Index heads, Index dims, const float* qkv,
                              const float* scale, float* out);

// Writes grad_qkv, and adds to grad_scale unless that is null.
MMSWIN_API bool mmswin_cosine_backward(Team team, Index tokens, Index heads, Index dims,
                                       const float* qkv, const float* scale, const float* grad,
                                       float* grad_qkv, float* grad_scale);

// out may be x.
MMSWIN_API bool mmswin_gelu(Team team, Index count, const float* x, float* out);

// Multiplies grad by GELU's slope at x, and writes GELU(x) to out.
MMSWIN_API bool mmswin_gelu_backward(Team team, Index count, const float* x, float* grad,
                                     float* out);

// Copy `count` patches, from the patch numbered `first`, between a map and the rows of `patches`.
// A row is ordered (channel, row, column), with zeros where the patch overhangs the map.
MMSWIN_API bool mmswin_gather_patches(Team team, const PatchShape& shape, Index first, Index count,
                                      const float* map, float* patches);
MMSWIN_API bool mmswin_scatter_patches(Team team, const PatchShape& shape, Index first, Index count,
                                       float* map, const float* patches);

// out = residual + layers(norm(x)), as fourier.py describes. The biases and residual may be null.
MMSWIN_API bool mmswin_fourier_layers(Team team, const FourierShape& shape, float eps,
                                      const float* x, const float* transform,
                                      const float* norm_weight, const float* norm_bias,
                                      const float* first_matrices, const float* first_bias,
                                      const float* second_matrices, const float* second_bias,
                                      const float* residual, float* out);

// out = relu(scale * (convolution + addend) + bias) on channels-last maps, where the three extras
// may be null. The filters are 3x3, and the map is padded by 1. weight is [outputs, inputs, 3, 3],
// or if `transposed` the [inputs, outputs, 3, 3] of the convolution whose gradient this is.
MMSWIN_API bool mmswin_convolution(Team team, const ConvolutionShape& shape, const float* x,
                                   const float* weight, bool transposed, const float* addend,
                                   const float* scale, const float* bias, bool relu, float* out);

// Writes grad_weight.
MMSWIN_API bool mmswin_convolution_backward(Team team, const ConvolutionShape& shape,
                                            const float* x, const float* grad, float* grad_weight);

// x is [images, pixels, channels], and coefficients [images, count, channels] are the first few of
// mean, scale, bias, slope and offset. With d = x - mean, this writes y = relu(d * scale + bias).
// Given y's gradient, it writes g * scale + d * slope + offset, where g is that before the ReLU.
MMSWIN_API bool mmswin_group_norm(Team team, const NormShape& shape, const float* x,
                                  const float* coefficients, bool relu, const float* grad,
                                  float* out);

// Adds each block's sums of d and d * d, or given grad of g and g * d, to [blocks, 2, channels].
MMSWIN_API bool mmswin_group_norm_sums(Team team, const NormShape& shape, const float* x,
                                       const float* coefficients, bool relu, const float* grad,
                                       float* sums);

// x is [classes, pixels].
MMSWIN_API bool mmswin_argmax(Team team, Index classes, Index pixels, const float* x, Index* out);

// out = addend + by_row @ x @ transpose(by_column) for each channel, where addend may be null.
// by_row is [target height * taps, source height * taps] and mostly zeros; by_column likewise.
MMSWIN_API bool mmswin_resample(Team team, const ResampleShape& shape, const float* x,
                                const float* by_row, const float* by_column, const float* addend,
                                float* out);

// rois is [boxes, 5], each an image's number and two corners, and out [boxes, rows, columns,
// channels]. Only the `count` boxes whose numbers are in `chosen` are read and written.
MMSWIN_API bool mmswin_roi_align(Team team, const RoiShape& shape, float scale, const float* x,
                                 const float* rois, const Index* chosen, Index count, float* out);

// Adds to grad_x.
MMSWIN_API bool mmswin_roi_align_backward(Team team, const RoiShape& shape, float scale,
                                          float* grad_x, const float* rois, const Index* chosen,
                                          Index count, const float* grad);

// From [count, rows, columns] to [count, columns, rows].
MMSWIN_API bool mmswin_transpose(Team team, Index count, Index rows, Index columns, const float* x,
                                 float* out);
