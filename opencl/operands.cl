// Where the elements of A and B are. One form serves matrices, the windows of an image, and tensors.
#pragma once

#include "vectors.cl"

enum { A, B };

// Offsets in memory, in elements, and positions in an image. `at` is valid only inside the image.
typedef struct {
  Ints at, y, x;
} Points;

// Splits an index of the product into three coordinates, and gives the strides of each in `Points`.
typedef struct {
  Divisor inner, middle;
  int at[3], y[3], x[3];
} IndexMap;

// An operand as lines along K: the rows of A, or the columns of B. A view fixes most flags at compile time.
typedef struct {
  __global const Element* start;
  bool is_flat;  // a matrix: `start` is the block's first element, and each map has one stride
  IndexMap lines, ks;
  uint first_line, first_k;
  bool is_windowed;  // if so, it is zero outside the image
  int first, first_y, first_x;
  uint height, width;
  bool is_along_k;  // whether neighbours in memory lie along K, or across the lines
  bool is_aligned;  // whether each vector in that direction is contiguous and aligned
} Operand;

INLINE Ints divmod_lanes(Uints* numbers, Divisor divisor) {
  const Uints high = WIDE(convert_uint)(WIDE(convert_ulong)(*numbers) * (ulong)divisor.magic >> 32);
  const Uints quotients = (high + *numbers) >> divisor.shift,
              remainders = *numbers - quotients * divisor.value;
  *numbers = quotients;
  return WIDE(as_int)(remainders);
}

INLINE Points points_on(const IndexMap* map, Ints indices) {
  Uints rest = WIDE(as_uint)(indices);
  const Ints inner = divmod_lanes(&rest, map->inner), middle = divmod_lanes(&rest, map->middle);
#define MOVED(strides) \
  (inner * map->strides[0] + middle * map->strides[1] + WIDE(as_int)(rest) * map->strides[2])
  const Points points = {MOVED(at), MOVED(y), MOVED(x)};
  return points;
}

// Moves all of `points` by one lane of `offsets`.
INLINE Points moved(Points points, Points offsets, int lane) {
  const Points result = {points.at + int_in(offsets.at, lane), points.y + int_in(offsets.y, lane),
                         points.x + int_in(offsets.x, lane)};
  return result;
}

// Where some of the tile's lines start.
INLINE Points line_points(const Operand* operand, Ints lines) {
  Points points = {lines * operand->lines.at[0], 0, 0};
  if (!operand->is_flat) points = points_on(&operand->lines, lines + (int)operand->first_line);
  points.at += operand->first, points.y += operand->first_y, points.x += operand->first_x;
  return points;
}

// A matrix may be longer than 32 bits can reach, but a K-tile of a tile is not.
INLINE __global const Element* k_tile_start(const Operand* operand, int tile_k) {
  return operand->start + (operand->is_flat ? (ulong)tile_k * (uint)operand->ks.at[0] : 0);
}

// The offsets of some values of k from `k_tile_start`.
INLINE Points k_points_of(const Operand* operand, int tile_k, Ints ks) {
  const Points flat = {ks * operand->ks.at[0], 0, 0};
  return operand->is_flat ? flat : points_on(&operand->ks, ks + tile_k + (int)operand->first_k);
}

// A mask with all ones in each lane that is inside the image.
INLINE Ints are_inside(const Operand* operand, Points points) {
  if (!operand->is_windowed) return -1;
  return (WIDE(as_uint)(points.y) < operand->height) & (WIDE(as_uint)(points.x) < operand->width);
}

INLINE Operand flat_operand(__global const Element* start, uint line_stride, uint k_stride) {
  Operand operand = {start, true};
  operand.lines.at[0] = line_stride, operand.ks.at[0] = k_stride;
  operand.is_along_k = k_stride == 1;
  operand.is_aligned =
      (size_t)start % sizeof(Elements) == 0 &&
      (operand.is_along_k ? line_stride % WIDTH == 0 : line_stride == 1 && k_stride % WIDTH == 0);
  return operand;
}
