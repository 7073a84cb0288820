// From sums to an image: the bias, the residual and the clamp.
#pragma once

#include "strips.cl"

typedef struct {
  Bytes start, bias, residual;
  uint pixel_step, residual_step;
  float least, most;
  bool has_residual;
} ImageOutput;

// Of one of a convolution's groups.
INLINE ImageOutput image_output(Block block, __global const Run* run, __global const Window* window,
                                uint group) {
  const ulong apart = group * run->c.bytes_apart;
  const ImageOutput own = {pointer_to(block, run->c.start + apart),
                           pointer_to(block, run->c.bias + group * run->c.bias_bytes_apart),
                           pointer_to(block, window->residual + apart),
                           run->c.row_step,
                           window->residual_step,
                           window->least,
                           window->most,
                           window->residual != 0};
  return own;
}

INLINE void write_channels(const ImageOutput* image, uint pixel, uint first, int count, Strip x) {
  x += load_strip(dense(image->bias, first, count, false));
  if (image->has_residual)
    x += load_strip(dense(image->residual, pixel * image->residual_step + first, count, true));
  store_strip(dense(image->start, pixel * image->pixel_step + first, count, true),
              CLAMPED(x, (Strip)image->least, (Strip)image->most));
}
