// From sums to an image: the bias, the residual and the clamp.
#pragma once

#include "strips.cl"

typedef struct {
  Bytes start, bias, residual;
  uint pixel_stride, residual_stride;
  float least, most;
  bool has_residual;
} ImageOutput;

// Of one of a convolution's groups.
INLINE ImageOutput image_output(Block block, __global const ProblemDesc* run, __global const Window* window,
                                uint group) {
  const ulong apart = group * run->c.batch_stride_bytes;
  const ImageOutput own = {pointer_to(block, run->c.start + apart),
                           pointer_to(block, run->c.bias + group * run->c.bias_stride_bytes),
                           pointer_to(block, window->residual + apart),
                           run->c.row_stride,
                           window->residual_stride,
                           window->least,
                           window->most,
                           window->residual != 0};
  return own;
}

INLINE void write_channels(const ImageOutput* image, uint pixel, uint first, int count, Strip x) {
  x += load_strip(dense(image->bias, first, count, false));
  if (image->has_residual)
    x += load_strip(dense(image->residual, pixel * image->residual_stride + first, count, true));
  store_strip(dense(image->start, pixel * image->pixel_stride + first, count, true),
              CLAMPED(x, (Strip)image->least, (Strip)image->most));
}
