// C = activation(alpha sums + beta C + bias), wherever a view says that C is.
#pragma once

#include "schedule.cl"

typedef struct {
  Bytes start, bias;
  Sum alpha, beta;
  uint row_stride, bias_kind, activation;
  bool has_elements;
} OutputTile;

// Converts a double's bits by hand, because many devices have no doubles.
INLINE Sum scalar_of(ulong bits) {
#if ELEMENT_BYTES == 8
  return as_double(bits);
#else
  const int exponent = bits >> 52 & 0x7ff;
  const ulong fraction = bits & ((1UL << 52) - 1);
  const float size = ldexp(convert_float_rte(fraction | 1UL << 52), exponent - 1075);
  return exponent == 0x7ff && fraction ? NAN : bits >> 63 ? -size : size;
#endif
}

INLINE OutputTile open_output(const Job* job) {
  TABLE const Output* const c = &job->desc->c;
  const OutputTile output = {
      pointer_to(job->block, c->start + job->product * c->batch_stride_bytes),
      pointer_to(job->block, c->bias ? c->bias + job->product * c->bias_stride_bytes : 0),
      scalar_of(c->alpha),
      scalar_of(c->beta),
      c->row_stride,
      c->bias_kind,
      c->activation,
      c->dtype == DTYPE};
  return output;
}

// `row` and `col` count from the start of C, not of the tile.
INLINE void write_vec(const OutputTile* c, VecRef to, uint row, uint col, Vec x) {
  x *= c->alpha;
  if (c->beta != 0) x += c->beta * load_vec(to);
  if (c->bias_kind == BIAS_BY_ROW) x += load_lane(dense(c->bias, row, 1, c->has_elements), 0);
  if (c->bias_kind == BIAS_BY_COLUMN) x += load_vec(dense(c->bias, col, to.count, c->has_elements));
  // No single-problem caller asks for an activation, and GELU is half of the code to compile.
  if (!IS_SINGLE_PROBLEM && c->activation == ACTIVATION_RELU) x = x < 0 ? 0 : x;
  if (!IS_SINGLE_PROBLEM && c->activation == ACTIVATION_GELU) x *= erfc(x * -rsqrt((Sum)2)) / 2;
  store_vec(to, x);
}
