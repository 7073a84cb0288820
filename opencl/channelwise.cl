// The loop for windows that keep their channels apart: pools, and depthwise convolutions. An item is one
// piece of one pixel of the output. A thread takes one, and a CPU's core as many neighbours as fill a strip.
#include "image_output.cl"

typedef Launch Arguments;
typedef char Scratch;

#define PIECE (16 / ELEMENT_BYTES)

INLINE int counted_taps(ConvAxis slide, int first_place) {
  int count = 0;
  for (int tap = 0, place = first_place; tap < (int)slide.taps.value; tap++, place += slide.dilation.value) {
    count += slide.counted_from <= place && place < slide.counted_to;
  }
  return count;
}

// Up to a strip of one pixel's channels.
INLINE void reduce(Block block, __global const ProblemDesc* run, __global const Window* window, uint pixel,
                   uint channel, int count) {
  const ConvAxis down = window->down, across = window->across;
  const uint kind = window->kind, pixel_stride = window->pixel_bytes / ELEMENT_BYTES;
  __global const void *const input = pointer_to(block, run->a.start), *const weights =
                                                                          pointer_to(block, run->b.start);
  uint image = pixel;
  const int first_x = take_digit(&image, across.outputs) * across.stride - across.padding;
  const int first_y = take_digit(&image, down.outputs) * down.stride - down.padding;
  const Strip outside = kind == WINDOW_MAX ? -INFINITY : 0;
  Strip all = outside;
  for (uint i = 0, tap = 0; i < down.taps.value; i++) {
    UNROLL_BY_4
    for (uint j = 0; j < across.taps.value; j++, tap++) {
      const uint y = first_y + i * down.dilation.value, x = first_x + j * across.dilation.value;
      const uint offset = ((image * down.inputs + y) * across.inputs + x) * pixel_stride + channel;
      const Strip own =
          y < down.inputs && x < across.inputs ? load_strip(dense(input, offset, count, true)) : outside;
      if (kind == WINDOW_MAX) {
        all = own > all || own != own ? own : all;
      } else if (kind == WINDOW_UNFOLD) {
        const ulong column = tap * window->channels.value * PIECE + channel;
        store_strip(
            dense(pointer_to(block, run->c.start), (ulong)pixel * run->c.row_stride + column, count, true),
            own);
      } else {
        all += kind == WINDOW_MEAN
                   ? own
                   : own * load_strip(dense(weights, tap * run->b.k_stride + channel, count, false));
      }
    }
  }
  if (kind == WINDOW_MEAN) all /= (float)max(counted_taps(down, first_y) * counted_taps(across, first_x), 1);
  const ImageOutput output = image_output(block, run, window, 0);
  if (kind != WINDOW_UNFOLD) write_channels(&output, pixel, channel, count, all);
}

INLINE void run_block(Block block, const Arguments* launch, SHARED Scratch* unused) {
  const uint index = find_run(block, launch);
  __global const ProblemDesc* const run =
      (__global const ProblemDesc*)pointer_to(block, launch->descriptors) + index;
  __global const Window* const window = (__global const Window*)pointer_to(block, launch->windows) + index;
  const uint first = (block.index - run->first_block) * THREADS, pieces = window->channels.value;
  for (uint item = thread_index(), taken; item < THREADS; item += GROUP * taken) {
    uint pixel = first + item;
    const uint piece = take_digit(&pixel, window->channels);
    if (pixel >= run->m) return;
    taken = IS_SERIAL ? min(pieces - piece, THREADS - item) : 1;
    KEEP_ROLLED
    for (uint channel = 0; channel < taken * PIECE; channel += WIDTH) {
      reduce(block, run, window, pixel, piece * PIECE + channel, taken * PIECE - channel);
    }
  }
}

#include "entry.cl"
