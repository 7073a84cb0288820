// Where the elements of A and B are. One form serves matrices, the windows of an image, and tensors.
#pragma once

#include "strips.cl"

enum { A, B };

// Places in memory, in elements, and in an image. `at` means something only inside the image.
typedef struct {
  Ints at, y, x;
} Points;

// An index of the product as three digits, and how far each moves a point.
typedef struct {
  Divisor inner, middle;
  int at[3], y[3], x[3];
} Walk;

// An operand as lines of k: the rows of A, or the columns of B. A view fixes most switches as it is compiled.
typedef struct {
  __global const Element* start;
  bool is_flat;  // then it starts at the block's own first element, and only the walks' first steps count
  Walk lines, depth;
  uint first_line, first_k;
  bool is_windowed;  // then it is zero outside the image
  int first, first_y, first_x;
  uint height, width;
  bool is_along_k;  // which way its neighbours in memory lie
  bool is_aligned;  // whether each strip that way is dense, and on a boundary
} Source;

INLINE Ints take_digits(Uints* numbers, Divisor radix) {
  const Uints high = WIDE(convert_uint)(WIDE(convert_ulong)(*numbers) * (ulong)radix.magic >> 32);
  const Uints quotients = (high + *numbers) >> radix.shift, digits = *numbers - quotients * radix.value;
  *numbers = quotients;
  return WIDE(as_int)(digits);
}

INLINE Points points_on(const Walk* walk, Ints indices) {
  Uints rest = WIDE(as_uint)(indices);
  const Ints inner = take_digits(&rest, walk->inner), middle = take_digits(&rest, walk->middle);
#define MOVED(steps) (inner * walk->steps[0] + middle * walk->steps[1] + WIDE(as_int)(rest) * walk->steps[2])
  const Points own = {MOVED(at), MOVED(y), MOVED(x)};
  return own;
}

// Each of `all`, moved by one of `steps`.
INLINE Points moved(Points all, Points steps, int lane) {
  const Points own = {all.at + int_in(steps.at, lane), all.y + int_in(steps.y, lane),
                      all.x + int_in(steps.x, lane)};
  return own;
}

// Of the tile's lines.
INLINE Points line_points(const Source* source, Ints lines) {
  Points own = {lines * source->lines.at[0], 0, 0};
  if (!source->is_flat) own = points_on(&source->lines, lines + (int)source->first_line);
  own.at += source->first, own.y += source->first_y, own.x += source->first_x;
  return own;
}

// A matrix may be longer than 32 bits can reach, but a K-tile of a tile is not.
INLINE __global const Element* k_tile_start(const Source* source, int tile_k) {
  return source->start + (source->is_flat ? (ulong)tile_k * (uint)source->depth.at[0] : 0);
}

// From `k_tile_start`.
INLINE Points depth_points(const Source* source, int tile_k, Ints ks) {
  const Points flat = {ks * source->depth.at[0], 0, 0};
  return source->is_flat ? flat : points_on(&source->depth, ks + tile_k + (int)source->first_k);
}

// All ones in each lane that is.
INLINE Ints are_inside(const Source* source, Points all) {
  if (!source->is_windowed) return -1;
  return (WIDE(as_uint)(all.y) < source->height) & (WIDE(as_uint)(all.x) < source->width);
}

INLINE Source flat_source(__global const Element* start, uint line_stride, uint k_stride) {
  Source own = {start, true};
  own.lines.at[0] = line_stride, own.depth.at[0] = k_stride;
  own.is_along_k = k_stride == 1;
  own.is_aligned = (size_t)start % sizeof(Elements) == 0 &&
                   (own.is_along_k ? line_stride % WIDTH == 0 : line_stride == 1 && k_stride % WIDTH == 0);
  return own;
}
