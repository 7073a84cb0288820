// A convolution's epilogue: the bias, the residual, the activation and the clamp. A slice of a concatenation
// is just an image with a larger pixel stride.
#pragma once

#include "pointwise.h"
#include "schedule.h"

template <class In>
struct ImageOutput {
  static constexpr int BYTES = In::BYTES;
  char* start;
  const char *bias, *residual;
  unsigned pixel_stride, residual_stride;
  float clamp_min, clamp_max;
  Unary activation;
  bool has_residual;
  ElementType dtype;

  // The output of one of a convolution's groups.
  DEVICE ImageOutput(const ProblemDesc& desc, const Window& window, unsigned group, ElementType dtype)
      : start(desc.c.start + group * desc.c.batch_stride_bytes),
        bias(desc.c.bias + group * desc.c.bias_stride_bytes),
        residual(window.residual + group * desc.c.batch_stride_bytes),
        pixel_stride(desc.c.row_stride),
        residual_stride(window.residual_stride),
        clamp_min(window.clamp_min),
        clamp_max(window.clamp_max),
        activation(window.activation),
        has_residual(window.residual != nullptr),
        dtype(dtype) {}

  // Stores four channels, from a multiple of four. An image is under 4 GiB, so offsets take 32 bits.
  DEVICE void store_quad(float (&x)[4], unsigned pixel, unsigned channel) const {
    const Vec16 of_bias = load<16>(bias + 4 * channel);
    Words<4 * BYTES> words = {};
    if (has_residual) words = load<4 * BYTES>(residual + (pixel * residual_stride + channel) * BYTES);
    UNROLL
    for (int e = 0; e < 4; e++)
      x[e] = x[e] + float_of(of_bias.at[e]) + element_of<typename In::Element>(words.at, e, dtype);
    if (activation.function)
      map_rolled(x, [&](float sum, int) INLINED { return activated(sum, activation); });
    UNROLL
    for (float& sum : x) sum = clamped(sum, clamp_min, clamp_max);
    UNROLL
    for (int w = 0; w < BYTES; w++) {
      words.at[w] = BYTES == 4 ? bits_of(x[w]) : to_halves(x[w % 2 * 2], x[w % 2 * 2 + 1], dtype);
    }
    store<4 * BYTES>(start + (pixel * pixel_stride + channel) * BYTES, words);
  }
};
