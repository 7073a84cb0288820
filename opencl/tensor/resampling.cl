// Which inputs each output reads along an axis, and with what weights. One of these kinds is defined:
// - WINDOW averages windows of `taps` inputs, `stride` apart. It divides by `scale` or, if that is zero, by
// the number of inputs, which includes the padding if `shift` is set.
// - ADAPTIVE averages windows that divide the inputs evenly.
// - NEAREST and LINEAR put outputs `scale` inputs apart, and sample `shift` from an element's edge.
// - REPLICATE and REFLECT put `padding` outputs before the first input.

typedef struct {
  index_t inputs, outputs, taps, stride, padding;
  T scale, shift;
} Axis;

// The inputs of one output, always within range. `fraction` is the weight of the second input in LINEAR.
typedef struct {
  index_t first, end;
  T divisor, fraction;
} Span;

INLINE index_t inside(Axis axis, index_t input) { return clamp(input, (index_t)0, axis.inputs - 1); }
INLINE Span single(Axis axis, index_t input) {
  return (Span){inside(axis, input), inside(axis, input) + 1, 1, 0};
}

INLINE Span span(Axis axis, index_t output) {
#if defined(WINDOW)
  const index_t start = output * axis.stride - axis.padding;
  const index_t stop = min(start + axis.taps, axis.inputs + axis.padding);
  const index_t first = max(start, (index_t)0), end = min(stop, axis.inputs);
  const index_t counted = axis.shift != 0 ? stop - start : end - first;
  return (Span){first, end, axis.scale != 0 ? axis.scale : max(counted, (index_t)1), 0};
#elif defined(ADAPTIVE)
  const index_t first = (long)output * axis.inputs / axis.outputs;
  const index_t end = ((long)(output + 1) * axis.inputs - 1) / axis.outputs + 1;
  return (Span){first, end, end - first, 0};
#elif defined(NEAREST)
  // PyTorch rounds the coordinate to f32, whatever the tensor's type.
  return single(axis, (index_t)(float)((output + axis.shift) * axis.scale));
#elif defined(LINEAR)
  const T coordinate = fmax((output + axis.shift) * axis.scale - axis.shift, 0);
  const index_t first = inside(axis, (index_t)coordinate), end = min(first + 2, axis.inputs);
  return (Span){first, end, 1, end - first == 2 ? coordinate - first : 0};
#elif defined(REPLICATE)
  return single(axis, output - axis.padding);
#else
  const index_t input = abs(output - axis.padding);
  return single(axis, min(input, 2 * (axis.inputs - 1) - input));
#endif
}

INLINE T tap_weight(Span window, index_t input) {
#ifdef LINEAR
  return input == window.first ? 1 - window.fraction : window.fraction;
#else
  return 1;
#endif
}

// FOR_EACH_READER visits the outputs that read an input, so that a gradient is gathered and needs no atomic.
#ifdef REFLECT

// The output that copies an input directly (`which` = 0), or mirrored at the start (1) or the end (2). It is
// -1 if there is none.
INLINE index_t image(Axis axis, index_t input, int which) {
  const index_t mirror = which == 1 ? 0 : axis.inputs - 1;
  const index_t output = axis.padding + (which == 0 ? input : 2 * mirror - input);
  return (which != 0 && input == mirror) || output >= axis.outputs ? -1 : output;
}

#define FOR_EACH_READER(output, axis, input)          \
  for (index_t which = 0, output; which < 3; ++which) \
    if ((output = image(axis, input, which)) >= 0)

#else

// Spans are monotonic, so a binary search finds the first reader exactly, whatever the rounding.
INLINE index_t first_reader(Axis axis, index_t input) {
  index_t low = 0;
  for (index_t high = axis.outputs; low < high;) {
    const index_t middle = low + (high - low) / 2;
    if (span(axis, middle).end > input) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

#define FOR_EACH_READER(output, axis, input)       \
  for (index_t output = first_reader(axis, input); \
       output < axis.outputs && span(axis, output).first <= input; ++output)

#endif
