// The transforms before and after the batched GEMM of a convolution by Winograd's algorithm. A thread has one
// channel of one tile, so that neighbouring lanes move neighbouring floats.
#pragma once

#include "../transforms.h"
#include "pointwise.h"
#include "windows.h"

template <class In, int THREADS>
struct Winograd {
  static DEVICE constexpr int lds_bytes() { return 0; }

  const ProblemDesc& desc;
  const Window& window;
  // `item` is also the thread's offset in each of the GEMMs' matrices, which have a row for each tile.
  unsigned item, channel, image, first_y, first_x;

  DEVICE Winograd(const ProblemDesc& desc, const Window& window, unsigned item)
      : desc(desc), window(window), item(item), image(item) {
    channel = divmod(image, window.channels);
    first_x = divmod(image, desc.col_tiles) * window.winograd;
    first_y = divmod(image, desc.row_tiles) * window.winograd;
  }

  // The input at an offset from the first tap of the tile's first output.
  DEVICE float input(unsigned down, unsigned across, unsigned of_channel) const {
    const unsigned y = first_y + down - window.down.padding, x = first_x + across - window.across.padding;
    const unsigned byte = ((image * window.down.inputs + y) * window.across.inputs + x) * window.pixel_bytes;
    const bool is_inside = (y < window.down.inputs) & (x < window.across.inputs);
    return is_inside ? load_element<float>(desc.a.start + (byte + 4 * of_channel)) : 0;
  }

  DEVICE char* in_gemm(unsigned gemm) const { return desc.partials + 4 * (gemm * desc.m + item); }

  template <int M>
  DEVICE void transform_input() const {
    constexpr int N = M + 2;
    float tile[N * N];
    UNROLL
    for (int i = 0; i < N * N; i++) tile[i] = input(i / N, i % N, channel);
    UNROLL
    for (int i = 0; i < N; i++) transform_inputs(M, tile + i * N, 1);
    UNROLL
    for (int i = 0; i < N; i++) transform_inputs(M, tile + i, N);
    UNROLL
    for (int i = 0; i < N * N; i++) store_number(in_gemm(i), tile[i]);
  }

  // The transforms spread an Inf or a NaN over the whole tile, so such an output is summed again directly. If
  // nothing in the tile explains it, a kernel is at fault, and it becomes NaN for verification to see.
  DEVICE float directly(unsigned down, unsigned across) const {
    const unsigned channels = window.used_channels, side = window.winograd + 2;
    const char* const filter = desc.b.start + mul_wide(channel, 4 * desc.b.line_stride);
    float sum = 0, max_input = 0, weights = 1;
    KEEP_ROLLED
    for (unsigned y = 0; y < side && sum == sum; y++) {
      KEEP_ROLLED
      for (unsigned x = 0; x < side; x++) {
        const bool is_tap = (y - down < 3) & (x - across < 3);
        KEEP_ROLLED
        for (unsigned c = 0; c < channels; c++) {
          const float value = input(y, x, c);
          max_input = max_or_nan(max_input, __builtin_fabsf(value));
          if (!is_tap) continue;
          const float weight =
              load_element<float>(filter + 4 * (((y - down) * 3 + x - across) * channels + c));
          sum += value * weight, weights += __builtin_fabsf(weight);
        }
      }
    }
    return max_input * weights < WINOGRAD_SAFE_MAGNITUDE ? float_of(0x7fc00000) : sum;
  }

  DEVICE void finish(float x, unsigned down, unsigned across) const {
    const unsigned height = window.down.outputs.value, width = window.across.outputs.value;
    if (first_y + down >= height || first_x + across >= width) return;
    const unsigned pixel = (image * height + first_y + down) * width + first_x + across;
    if (!is_finite(x)) x = directly(down, across);
    x += load_element<float>(desc.c.bias + 4 * channel);
    if (window.residual)
      x += load_element<float>(window.residual + 4 * (pixel * window.residual_stride + channel));
    store_number(desc.c.start + 4 * (pixel * desc.c.row_stride + channel),
                 clamped(activated(x, window.activation), window.clamp_min, window.clamp_max));
  }

  // Leaves the tile's outputs in the first M x M of `outputs`, row by row.
  template <int M>
  DEVICE void transform_output(float (&outputs)[16]) const {
    constexpr int N = M + 2;
    float tile[N * N];
    UNROLL
    for (int i = 0; i < N * N; i++) tile[i] = load_element<float>(in_gemm(i));
    UNROLL
    for (int i = 0; i < N; i++) transform_sums(M, tile + i, N);
    UNROLL
    for (int i = 0; i < M; i++) transform_sums(M, tile + i * N, 1);
    UNROLL
    for (int i = 0; i < M * M; i++) outputs[i] = tile[i / M * N + i % M];
  }

  static DEVICE void run(const Launch& launch) {
    const ProblemDesc* const at = find_problem(launch, block_index());
    const ProblemDesc desc = read_table(at);
    const Window window = read_table(launch.windows + (at - launch.descriptors));
    const unsigned item = (block_index() - desc.first_block) * THREADS + thread_index(), m = window.winograd;
    const Winograd thread(desc, window, item);
    wait_for_previous_launch();
    if (item >= desc.m) return;
    if (window.kind == WINDOW_WINOGRAD_INPUT)
      return m == 2 ? thread.transform_input<2>() : thread.transform_input<4>();
    float outputs[16] = {};
    m == 2 ? thread.transform_output<2>(outputs) : thread.transform_output<4>(outputs);
    // Shifting the outputs down keeps them in registers, with one copy of the epilogue.
    KEEP_ROLLED
    for (unsigned i = 0; i < m * m; i++) {
      thread.finish(outputs[0], i >> m / 2, i & (m - 1));
      UNROLL
      for (int e = 0; e < 15; e++) outputs[e] = outputs[e + 1];
    }
  }
};
