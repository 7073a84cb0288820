// Products move their operands as strips: a few elements that are neighbours in a tile, and mostly in memory.
#pragma once

#include "launch.cl"

#if IS_SERIAL
#define WIDTH 16
#define LANES (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#define LAST sf
#else
#define WIDTH 4
#define LANES (int4)(0, 1, 2, 3)
#define LAST s3
#endif
#define WIDE(name) JOIN(name, WIDTH)

typedef WIDE(SUM) Strip;
typedef WIDE(ELEMENT) Elements;
typedef WIDE(int) Ints;
typedef WIDE(uint) Uints;

// OpenCL C picks a vector's lane only by name. By number, it takes a union.
#define BY_LANE(Vector, Scalar) \
  union {                       \
    Vector all;                 \
    Scalar at[WIDTH];           \
  }

INLINE int int_in(Ints all, int lane) {
  const BY_LANE(Ints, int) own = {all};
  return own.at[lane];
}

INLINE Sum sum_in(Strip all, int lane) {
  const BY_LANE(Strip, Sum) own = {all};
  return own.at[lane];
}

INLINE Strip widened_strip(Elements bits) {
#if ELEMENT_BYTES == 2
  if (DTYPE == TYPE_BF16) return WIDE(as_float)(WIDE(convert_uint)(bits) << 16);
  return WIDE(vload_half)(0, (const half*)&bits);
#else
  return bits;
#endif
}

// The first `count` lanes of a strip in memory. A product of 16-bit types may have some in f32.
typedef struct {
  Bytes start;
  Ints offsets;
  int count;
  bool is_dense, has_elements;
} Spread;

INLINE Spread dense(__global const void* start, long offset, int count, bool has_elements) {
  const Spread own = {(Bytes)start + offset * (has_elements ? sizeof(Element) : sizeof(Sum)), LANES, count,
                      true, has_elements && ELEMENT_BYTES == 2};
  return own;
}

// A GPU moves a whole strip at once only from its boundary.
INLINE bool is_one_move(Spread at) {
  return at.is_dense && at.count >= WIDTH && !at.has_elements &&
         (IS_SERIAL || (size_t)at.start % sizeof(Strip) == 0);
}

INLINE Sum load_lane(Spread from, int offset) {
  return from.has_elements ? widened(((__global Element*)from.start)[offset])
                           : ((__global Sum*)from.start)[offset];
}

INLINE Strip load_strip(Spread from) {
  if (is_one_move(from))
    return IS_SERIAL ? WIDE(vload)(0, (__global Sum*)from.start) : *(__global Strip*)from.start;
  BY_LANE(Strip, Sum) x = {(Strip)0};
  UNROLL_BY_4
  for (int lane = 0; lane < WIDTH; lane++) {
    if (lane < from.count) x.at[lane] = load_lane(from, int_in(from.offsets, lane));
  }
  return x.all;
}

INLINE void store_strip(Spread to, Strip x) {
  if (is_one_move(to)) {
    if (IS_SERIAL) WIDE(vstore)(x, 0, (__global Sum*)to.start);
    if (!IS_SERIAL) *(__global Strip*)to.start = x;
    return;
  }
  UNROLL_BY_4
  for (int lane = 0; lane < WIDTH; lane++) {
    const int offset = int_in(to.offsets, lane);
    if (lane < to.count && to.has_elements) ((__global Element*)to.start)[offset] = narrowed(sum_in(x, lane));
    if (lane < to.count && !to.has_elements) ((__global Sum*)to.start)[offset] = sum_in(x, lane);
  }
}
