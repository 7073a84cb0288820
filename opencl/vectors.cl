// Products move operands as vectors of WIDTH elements, which are neighbours in a tile and usually in memory.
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

typedef WIDE(SUM) Vec;
typedef WIDE(ELEMENT) Elements;
typedef WIDE(int) Ints;
typedef WIDE(uint) Uints;

// OpenCL C selects a vector's lane only by name. Indexing by number takes a union.
#define BY_LANE(Vector, Scalar) \
  union {                       \
    Vector all;                 \
    Scalar at[WIDTH];           \
  }

INLINE int int_in(Ints all, int lane) {
  const BY_LANE(Ints, int) by_lane = {all};
  return by_lane.at[lane];
}

INLINE Sum sum_in(Vec all, int lane) {
  const BY_LANE(Vec, Sum) by_lane = {all};
  return by_lane.at[lane];
}

INLINE Vec widened_vec(Elements bits) {
#if ELEMENT_BYTES == 2
  if (DTYPE == TYPE_BF16) return WIDE(as_float)(WIDE(convert_uint)(bits) << 16);
  return WIDE(vload_half)(0, (const half*)&bits);
#else
  return bits;
#endif
}

// Where a vector's first `count` lanes are in memory. Beside 16-bit operands, C and the bias may be in f32.
typedef struct {
  Bytes start;
  Ints offsets;
  int count;
  bool is_dense, has_elements;
} VecRef;

INLINE VecRef dense(__global const void* start, long offset, int count, bool has_elements) {
  const VecRef ref = {(Bytes)start + offset * (has_elements ? sizeof(Element) : sizeof(Sum)), LANES, count,
                      true, has_elements && ELEMENT_BYTES == 2};
  return ref;
}

// A GPU moves a whole vector in one access only if it is aligned.
INLINE bool is_one_access(VecRef at) {
  return at.is_dense && at.count >= WIDTH && !at.has_elements &&
         (IS_SERIAL || (size_t)at.start % sizeof(Vec) == 0);
}

INLINE Sum load_lane(VecRef from, int offset) {
  return from.has_elements ? widened(((__global Element*)from.start)[offset])
                           : ((__global Sum*)from.start)[offset];
}

INLINE Vec load_vec(VecRef from) {
  if (is_one_access(from))
    return IS_SERIAL ? WIDE(vload)(0, (__global Sum*)from.start) : *(__global Vec*)from.start;
  BY_LANE(Vec, Sum) x = {(Vec)0};
  UNROLL_BY_4
  for (int lane = 0; lane < WIDTH; lane++) {
    if (lane < from.count) x.at[lane] = load_lane(from, int_in(from.offsets, lane));
  }
  return x.all;
}

INLINE void store_vec(VecRef to, Vec x) {
  if (is_one_access(to)) {
    if (IS_SERIAL) WIDE(vstore)(x, 0, (__global Sum*)to.start);
    if (!IS_SERIAL) *(__global Vec*)to.start = x;
    return;
  }
  UNROLL_BY_4
  for (int lane = 0; lane < WIDTH; lane++) {
    const int offset = int_in(to.offsets, lane);
    if (lane < to.count && to.has_elements) ((__global Element*)to.start)[offset] = narrowed(sum_in(x, lane));
    if (lane < to.count && !to.has_elements) ((__global Sum*)to.start)[offset] = sum_in(x, lane);
  }
}
