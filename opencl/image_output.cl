// A convolution's epilogue: the bias, the residual, the activation and the clamp.
#pragma once

#include "pointwise.cl"
#include "vectors.cl"

typedef struct {
  Bytes start, bias, residual;
  uint pixel_stride, residual_stride;
  float clamp_min, clamp_max;
  Unary activation;
  bool has_residual;
} ImageOutput;

// The output of one of a convolution's groups.
INLINE ImageOutput image_output(Block block, __global const ProblemDesc* desc, __global const Window* window,
                                uint group) {
  const ulong group_offset = group * desc->c.batch_stride_bytes;
  const ImageOutput output = {pointer_to(block, desc->c.start + group_offset),
                              pointer_to(block, desc->c.bias + group * desc->c.bias_stride_bytes),
                              pointer_to(block, window->residual + group_offset),
                              desc->c.row_stride,
                              window->residual_stride,
                              window->clamp_min,
                              window->clamp_max,
                              window->activation,
                              window->residual != 0};
  return output;
}

INLINE void write_channels(const ImageOutput* image, uint pixel, uint first, int count, Vec x) {
  x += load_vec(dense(image->bias, first, count, false));
  if (image->has_residual)
    x += load_vec(dense(image->residual, pixel * image->residual_stride + first, count, true));
  if (image->activation.function) {
    BY_LANE(Vec, Sum) lanes = {x};
    KEEP_ROLLED
    for (int lane = 0; lane < WIDTH; lane++) lanes.at[lane] = activated(lanes.at[lane], image->activation);
    x = lanes.all;
  }
  store_vec(dense(image->start, pixel * image->pixel_stride + first, count, true),
            CLAMPED(x, (Vec)image->clamp_min, (Vec)image->clamp_max));
}
