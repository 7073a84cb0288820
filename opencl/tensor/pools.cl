// The windows of a max pool, along one axis.

// `taps` is the window's size. Zero means an adaptive pool, whose windows divide the inputs evenly.
typedef struct {
  index_t inputs, outputs, taps, stride, padding, dilation;
} Pool;

typedef struct {
  index_t first, end;
} Span;

// Divides a line into `count` cells and into `others` cells, and gives those of the second that overlap
// `cell`.
INLINE Span overlapping(index_t cell, index_t count, index_t others) {
  return (Span){(long)cell * others / count, ((long)(cell + 1) * others + count - 1) / count};
}

// The inputs in an output's window, without the padding. They are `dilation` apart.
INLINE Span window(Pool pool, index_t output) {
  if (pool.taps == 0) return overlapping(output, pool.outputs, pool.inputs);
  index_t first = output * pool.stride - pool.padding;
  const index_t end = min(first + (pool.taps - 1) * pool.dilation + 1, pool.inputs);
  while (first < 0) first += pool.dilation;
  return (Span){first, end};
}

// The outputs whose windows span an input.
INLINE Span windows_around(Pool pool, index_t input) {
  if (pool.taps == 0) return overlapping(input, pool.inputs, pool.outputs);
  const index_t last_start = input + pool.padding, first_start = last_start - (pool.taps - 1) * pool.dilation;
  const index_t first = first_start <= 0 ? 0 : (first_start - 1) / pool.stride + 1;
  return (Span){first, min(last_start / pool.stride + 1, pool.outputs)};
}
