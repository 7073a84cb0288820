// The transforms before and after the batched GEMM of a convolution by Winograd's algorithm. An item is one
// channel of one tile. hip/loops/winograd.h is the same kernel.
#include "pointwise.cl"

#define DEVICE INLINE
#include "../hip/transforms.h"

typedef Launch Arguments;
typedef char Scratch;

typedef struct {
  Block block;
  __global const ProblemDesc* desc;
  __global const Window* window;
  uint item, channel, image, first_y, first_x;
} Tile;

INLINE __global float* floats_at(const Tile* tile, ulong address) { return pointer_to(tile->block, address); }

// The input at an offset from the first tap of the tile's first output.
INLINE float input_at(const Tile* tile, uint down, uint across, uint channel) {
  __global const Window* const window = tile->window;
  const uint y = tile->first_y + down - window->down.padding,
             x = tile->first_x + across - window->across.padding;
  const uint pixel = (tile->image * window->down.inputs + y) * window->across.inputs + x;
  return y < window->down.inputs && x < window->across.inputs
             ? floats_at(tile, tile->desc->a.start)[pixel * (window->pixel_bytes / 4) + channel]
             : 0;
}

INLINE __global float* in_gemm(const Tile* tile, uint gemm) {
  return floats_at(tile, tile->desc->partials) + (gemm * tile->desc->m + tile->item);
}

INLINE void transform_input(const Tile* tile, int m) {
  const int n = m + 2;
  float values[36];
  for (int i = 0; i < n * n; i++) values[i] = input_at(tile, i / n, i % n, tile->channel);
  for (int i = 0; i < n; i++) transform_inputs(m, values + i * n, 1);
  for (int i = 0; i < n; i++) transform_inputs(m, values + i, n);
  for (int i = 0; i < n * n; i++) *in_gemm(tile, i) = values[i];
}

// The transforms spread an Inf or a NaN over the whole tile, so such an output is summed again directly. If
// nothing in the tile explains it, a kernel is at fault, and it becomes NaN for verification to see.
INLINE float directly(const Tile* tile, uint down, uint across) {
  const uint channels = tile->window->used_channels, side = tile->window->winograd + 2;
  __global const float* const filter =
      floats_at(tile, tile->desc->b.start) + (ulong)tile->channel * tile->desc->b.line_stride;
  float sum = 0, max_input = 0, weights = 1;
  for (uint place = 0; place < side * side && sum == sum; place++) {
    const uint y = place / side, x = place % side;
    for (uint c = 0; c < channels; c++) {
      const float value = input_at(tile, y, x, c);
      max_input = max_or_nan(max_input, fabs(value));
      if (y - down >= 3 || x - across >= 3) continue;
      const float weight = filter[((y - down) * 3 + x - across) * channels + c];
      sum += value * weight, weights += fabs(weight);
    }
  }
  return max_input * weights < WINOGRAD_SAFE_MAGNITUDE ? NAN : sum;
}

INLINE void transform_output(const Tile* tile, int m) {
  __global const Window* const window = tile->window;
  const Output c = tile->desc->c;
  const uint n = m + 2, height = window->down.outputs.value, width = window->across.outputs.value;
  float values[36];
  for (int i = 0; i < n * n; i++) values[i] = *in_gemm(tile, i);
  for (int i = 0; i < n; i++) transform_sums(m, values + i, n);
  for (int i = 0; i < m; i++) transform_sums(m, values + i * n, 1);
  KEEP_ROLLED
  for (uint i = 0; i < m * m; i++) {
    const uint y = tile->first_y + i / m, x = tile->first_x + i % m,
               pixel = (tile->image * height + y) * width + x;
    if (y >= height || x >= width) continue;
    float sum = values[i / m * n + i % m];
    if (!isfinite(sum)) sum = directly(tile, i / m, i % m);
    sum += floats_at(tile, c.bias)[tile->channel];
    if (window->residual)
      sum += floats_at(tile, window->residual)[pixel * window->residual_stride + tile->channel];
    floats_at(tile, c.start)[pixel * c.row_stride + tile->channel] =
        clamped(activated(sum, window->activation), window->clamp_min, window->clamp_max);
  }
}

INLINE void run_block(Block block, const Arguments* launch, SHARED Scratch* unused) {
  const uint index = find_problem(block, launch);
  Tile tile = {block, (__global const ProblemDesc*)pointer_to(block, launch->descriptors) + index,
               (__global const Window*)pointer_to(block, launch->windows) + index};
  const uint first = (block.index - tile.desc->first_block) * THREADS, m = tile.window->winograd;
  for (tile.item = first + thread_index(); tile.item < min(first + THREADS, tile.desc->m);
       tile.item += GROUP) {
    tile.image = tile.item;
    tile.channel = divmod(&tile.image, tile.window->channels);
    tile.first_x = divmod(&tile.image, tile.desc->col_tiles) * m;
    tile.first_y = divmod(&tile.image, tile.desc->row_tiles) * m;
    if (tile.window->kind == WINDOW_WINOGRAD_INPUT) {
      m == 2 ? transform_input(&tile, 2) : transform_input(&tile, 4);
    } else {
      m == 2 ? transform_output(&tile, 2) : transform_output(&tile, 4);
    }
  }
}

#include "entry.cl"
