// The loop for windows that do not mix channels: pools and depthwise convolutions. An item is 16 bytes of one
// output pixel. A GPU's thread takes one, and a CPU's core as many neighbours as fill a `Vec`.
#include "image_output.cl"

typedef Launch Arguments;
typedef char Scratch;

#define ITEM_CHANNELS (16 / ELEMENT_BYTES)

INLINE int counted_taps(ConvAxis axis, int first_place) {
  int count = 0;
  for (int tap = 0, place = first_place; tap < (int)axis.taps.value; tap++, place += axis.dilation.value) {
    count += axis.counted_from <= place && place < axis.counted_to;
  }
  return count;
}

// Computes `count` of one pixel's channels, or as many as fill a vector.
INLINE void reduce(Block block, __global const ProblemDesc* desc, __global const Window* window, uint pixel,
                   uint channel, int count) {
  const ConvAxis down = window->down, across = window->across;
  const uint kind = window->kind, pixel_stride = window->pixel_bytes / ELEMENT_BYTES;
  __global const void *const input = pointer_to(block, desc->a.start), *const weights =
                                                                           pointer_to(block, desc->b.start);
  uint image = pixel;
  const int first_x = divmod(&image, across.outputs) * across.stride - across.padding;
  const int first_y = divmod(&image, down.outputs) * down.stride - down.padding;
  const Vec outside = kind == WINDOW_MAX ? -INFINITY : 0;
  Vec result = outside;
  for (uint i = 0, tap = 0; i < down.taps.value; i++) {
    UNROLL_BY_4
    for (uint j = 0; j < across.taps.value; j++, tap++) {
      const uint y = first_y + i * down.dilation.value, x = first_x + j * across.dilation.value;
      const uint offset = ((image * down.inputs + y) * across.inputs + x) * pixel_stride + channel;
      const Vec values =
          y < down.inputs && x < across.inputs ? load_vec(dense(input, offset, count, true)) : outside;
      if (kind == WINDOW_MAX) {
        result = values > result || values != values ? values : result;
      } else if (kind == WINDOW_UNFOLD) {
        const ulong column = tap * window->channels.value * ITEM_CHANNELS + channel;
        store_vec(
            dense(pointer_to(block, desc->c.start), (ulong)pixel * desc->c.row_stride + column, count, true),
            values);
      } else {
        result += kind == WINDOW_MEAN
                      ? values
                      : values * load_vec(dense(weights, tap * desc->b.k_stride + channel, count, false));
      }
    }
  }
  if (kind == WINDOW_MEAN)
    result /= (float)max(counted_taps(down, first_y) * counted_taps(across, first_x), 1);
  const ImageOutput output = image_output(block, desc, window, 0);
  if (kind != WINDOW_UNFOLD) write_channels(&output, pixel, channel, count, result);
}

INLINE void run_block(Block block, const Arguments* launch, SHARED Scratch* unused) {
  const uint index = find_problem(block, launch);
  __global const ProblemDesc* const desc =
      (__global const ProblemDesc*)pointer_to(block, launch->descriptors) + index;
  __global const Window* const window = (__global const Window*)pointer_to(block, launch->windows) + index;
  const uint first = (block.index - desc->first_block) * THREADS, pixel_items = window->channels.value;
  for (uint item = thread_index(), taken; item < THREADS; item += GROUP * taken) {
    uint pixel = first + item;
    const uint pixel_item = divmod(&pixel, window->channels);
    if (pixel >= desc->m) return;
    taken = IS_SERIAL ? min(pixel_items - pixel_item, THREADS - item) : 1;
    KEEP_ROLLED
    for (uint channel = 0; channel < taken * ITEM_CHANNELS; channel += WIDTH) {
      reduce(block, desc, window, pixel, pixel_item * ITEM_CHANNELS + channel,
             taken * ITEM_CHANNELS - channel);
    }
  }
}

#include "entry.cl"
