// A network's layers that have no window: arithmetic with broadcasting, changes of layout, padding,
// activations, LRN and softmax. Strides are arbitrary, so elements move one at a time.
#include "launch.cl"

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

INLINE __global Element* element_at(const Row* row, int which, uint place) {
  return row->tensors[which] + (int)(row->offsets[which] + place * row->strides[which]);
}

INLINE float input_at(const Row* row, int which, uint place) {
  return which == 0 || row->mapping->inputs[which] ? widened(*element_at(row, which, place)) : 0;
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

INLINE float applied(const Row* row, uint place) {
  const float x = input_at(row, 0, place), y = input_at(row, 1, place);
  switch (row->mapping->function) {
    case MAP_ADD:
      return x + y;
    case MAP_SUBTRACT:
      return x - y;
    case MAP_MULTIPLY:
      return x * y;
    case MAP_DIVIDE:
      return x / y;
    case MAP_TANH:
      return tanh(x);
    case MAP_LOGISTIC:
      return logistic(x);
    case MAP_ROUND_TO_F16:
      return from_f16(to_f16(x));
    case MAP_ROUND_TO_BF16:
      return from_bf16(to_bf16(x));
    case MAP_LRN:
      return lrn(row, x, place);
    default:
      return x;
  }
}

INLINE void apply(const Row* row, uint place) {
  __global const Mapping* const mapping = row->mapping;
  float x = mapping->fill;
  if (row->is_inside && has(&mapping->axes[0], place)) {
    x = applied(row, place) + input_at(row, 2, place);
    x = CLAMPED(x, mapping->clamp_min, mapping->clamp_max);
  }
  *element_at(row, OUTPUT, place) = narrowed(x);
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

// A block has one row. The maximum's own term, 1, is kept out of the sum, or it would swallow small terms.
INLINE void softmax(const Row* row, uint length, SHARED Scratch* scratch) {
  float top = -INFINITY, ties = 0, rest = 0;
  for (uint place = thread_index(); place < length; place += GROUP)
    top = max_or_nan(top, input_at(row, 0, place));
  top = reduce_block(scratch, top, true);
  for (uint place = thread_index(); place < length; place += GROUP) {
    const float below = input_at(row, 0, place) - top;
    ties += below == 0, rest += below == 0 ? 0 : exp(below);
  }
  ties = reduce_block(scratch, ties, false);
  rest = ties - 1 + reduce_block(scratch, rest, false);
  const float logarithm = log1p(rest);
  for (uint place = thread_index(); place < length; place += GROUP) {
    const float below = input_at(row, 0, place) - top;
    *element_at(row, OUTPUT, place) =
        narrowed(row->mapping->function == MAP_SOFTMAX ? exp(below) / (1 + rest) : below - logarithm);
  }
}

INLINE void run_block(Block block, const Arguments* launch, SHARED Scratch* scratch) {
  const uint index = find_problem(block, launch);
  __global const ProblemDesc* const desc =
      (__global const ProblemDesc*)pointer_to(block, launch->descriptors) + index;
  __global const Mapping* const mapping =
      (__global const Mapping*)pointer_to(block, launch->mappings) + index;
  const uint problem_block = block.index - desc->first_block;
  if (mapping->function == MAP_SOFTMAX || mapping->function == MAP_LOG_SOFTMAX) {
    const Row row = row_of(block, mapping, problem_block);
    softmax(&row, desc->n, scratch);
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
