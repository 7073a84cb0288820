// A network's layers that have no window: arithmetic with broadcasting, changes of layout, padding,
// activations, gathers, normalisations and softmax. Strides are arbitrary, so elements move one at a time.
#include "pointwise.cl"

typedef Launch Arguments;
typedef struct {
  float partials[GROUP];
} Scratch;

enum { OUTPUT = MAP_INPUTS };

// One row of the first axis.
typedef struct {
  __global const Mapping* mapping;
  __global Element* tensors[MAP_INPUTS + 1];
  uint offsets[MAP_INPUTS + 1], strides[MAP_INPUTS + 1];  // negative strides wrap around
  bool is_inside;
} Row;

INLINE bool has(__global const MapAxis* axis, uint place) { return place - axis->first < axis->count; }

INLINE Row row_of(Block block, __global const Mapping* mapping, uint number) {
  Row row = {mapping};
  row.is_inside = true;
  UNROLL
  for (int which = 0; which <= OUTPUT; which++) {
    row.tensors[which] =
        pointer_to(block, which == OUTPUT ? mapping->output : mapping->inputs[which % OUTPUT]);
    row.strides[which] = mapping->axes[0].strides[which];
  }
  for (uint i = 1; i < mapping->rank; i++) {
    const uint place = divmod(&number, mapping->axes[i].size);
    row.is_inside &= has(&mapping->axes[i], place);
    UNROLL
    for (int which = 0; which <= OUTPUT; which++)
      row.offsets[which] += place * mapping->axes[i].strides[which];
  }
  return row;
}

INLINE long element_at(const Row* row, int which, uint place) {
  return (int)(row->offsets[which] + place * row->strides[which]);
}

INLINE long read_integer(const Row* row, int which, long element) {
  __global const void* const start = row->tensors[which];
  const uint bytes = row->mapping->integer_bytes[which];
  if (bytes == 1) return ((__global const char*)start)[element] != 0;
  return bytes == 4 ? ((__global const int*)start)[element] : ((__global const long*)start)[element];
}

INLINE float read_any(const Row* row, int which, long element) {
  return row->mapping->integer_bytes[which] ? read_integer(row, which, element)
                                            : widened(row->tensors[which][element]);
}

INLINE float input_at(const Row* row, int which, uint place) {
  return which == 0 || row->mapping->inputs[which] ? read_any(row, which, element_at(row, which, place)) : 0;
}

// A computed integer has four bytes.
INLINE void write_at(const Row* row, uint place, float x) {
  if (row->mapping->integer_bytes[OUTPUT]) {
    ((__global int*)row->tensors[OUTPUT])[element_at(row, OUTPUT, place)] = convert_int_sat(x);
  } else {
    row->tensors[OUTPUT][element_at(row, OUTPUT, place)] = narrowed(x);
  }
}

INLINE float lrn(const Row* row, float x, uint place) {
  __global const Mapping* const mapping = row->mapping;
  float squares = 0;
  for (uint other = place - min(place, mapping->before);
       other < min(place + mapping->after + 1, mapping->axes[0].count); other++) {
    squares += input_at(row, 0, other) * input_at(row, 0, other);
  }
  return x * exp2(-mapping->power * log2(mapping->bias + mapping->scale * squares));
}

INLINE float gathered(const Row* row, uint place) {
  __global const Mapping* const mapping = row->mapping;
  float sum = 0;
  for (uint tap = 0; tap < mapping->taps; tap++) {
    const float weight = mapping->inputs[2] ? read_any(row, 2, element_at(row, 2, place) + tap) : 1;
    if (weight == 0) continue;
    long index = read_integer(row, 1, element_at(row, 1, place) + tap);
    if (index < 0) index += mapping->index_limit;
    if (index < 0 || index >= mapping->index_limit) return NAN;
    sum += weight * read_any(row, 0, element_at(row, 0, place) + index * mapping->index_stride);
  }
  return sum;
}

INLINE float applied(const Row* row, uint place) {
  __global const Mapping* const mapping = row->mapping;
  if (mapping->kind == MAP_GATHER) return gathered(row, place);
  const float x = input_at(row, 0, place);
  if (mapping->kind == MAP_LRN) return lrn(row, x, place);
  if (!mapping->arithmetic) return x;
  return arithmetic(mapping->arithmetic, x, input_at(row, 1, place), input_at(row, 2, place));
}

INLINE void apply(const Row* row, uint place) {
  __global const Mapping* const mapping = row->mapping;
  float x = mapping->fill;
  if (row->is_inside && has(&mapping->axes[0], place))
    x = clamped(activated(applied(row, place), mapping->activation), mapping->clamp_min, mapping->clamp_max);
  write_at(row, place, x);
}

// The maximum of every thread's `partial`, or their sum.
INLINE float reduce_block(SHARED Scratch* scratch, float partial, bool is_max) {
  SHARED float* const slot = &scratch->partials[thread_index()];
  *slot = partial;
  for (uint active = GROUP / 2; active > 0; active /= 2) {
    block_barrier();
    if (thread_index() < active) *slot = is_max ? max_or_nan(*slot, slot[active]) : *slot + slot[active];
  }
  block_barrier();
  const float all = scratch->partials[0];
  block_barrier();
  return all;
}

INLINE float masked_at(const Row* row, uint place) {
  return input_at(row, 0, place) + input_at(row, 1, place);
}

// A block has one row. The maximum's own term, 1, is kept out of the sum, or it would swallow small terms.
INLINE void softmax(const Row* row, uint length, SHARED Scratch* scratch) {
  float top = -INFINITY, ties = 0, rest = 0;
  for (uint place = thread_index(); place < length; place += GROUP)
    top = max_or_nan(top, masked_at(row, place));
  top = reduce_block(scratch, top, true);
  for (uint place = thread_index(); place < length; place += GROUP) {
    const float below = masked_at(row, place) - top;
    ties += below == 0, rest += below == 0 ? 0 : exp(below);
  }
  ties = reduce_block(scratch, ties, false);
  rest = ties - 1 + reduce_block(scratch, rest, false);
  const float logarithm = log1p(rest);
  for (uint place = thread_index(); place < length; place += GROUP) {
    const float below = masked_at(row, place) - top;
    write_at(row, place, row->mapping->kind == MAP_SOFTMAX ? exp(below) / (1 + rest) : below - logarithm);
  }
}

// The variance takes a second pass, since a sum of squares cancels where the mean is large.
INLINE void layer_norm(const Row* row, uint length, SHARED Scratch* scratch) {
  float sum = 0, squares = 0;
  for (uint place = thread_index(); place < length; place += GROUP) sum += input_at(row, 0, place);
  const float mean = reduce_block(scratch, sum, false) / length;
  for (uint place = thread_index(); place < length; place += GROUP)
    squares += (input_at(row, 0, place) - mean) * (input_at(row, 0, place) - mean);
  const float scale = rsqrt(reduce_block(scratch, squares, false) / length + row->mapping->bias);
  for (uint place = thread_index(); place < length; place += GROUP) {
    const float gain = row->mapping->inputs[1] ? input_at(row, 1, place) : 1;
    write_at(row, place, (input_at(row, 0, place) - mean) * scale * gain + input_at(row, 2, place));
  }
}

INLINE void run_block(Block block, const Arguments* launch, SHARED Scratch* scratch) {
  const uint index = find_problem(block, launch);
  __global const ProblemDesc* const desc =
      (__global const ProblemDesc*)pointer_to(block, launch->descriptors) + index;
  __global const Mapping* const mapping =
      (__global const Mapping*)pointer_to(block, launch->mappings) + index;
  const uint problem_block = block.index - desc->first_block;
  if (mapping->kind >= MAP_SOFTMAX) {
    const Row row = row_of(block, mapping, problem_block);
    mapping->kind == MAP_LAYER_NORM ? layer_norm(&row, desc->n, scratch) : softmax(&row, desc->n, scratch);
    return;
  }
  for (uint item = problem_block * THREADS + thread_index();
       item < min((problem_block + 1) * THREADS, desc->m); item += GROUP) {
    uint number = item;
    const uint first = MAP_WIDTH * divmod(&number, mapping->axes[0].size);
    const Row row = row_of(block, mapping, number);
    KEEP_ROLLED
    for (uint place = first; place < min(first + MAP_WIDTH, desc->n); place++) apply(&row, place);
  }
}

#include "entry.cl"
