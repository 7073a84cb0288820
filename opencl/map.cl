// All that a network does between its windows: arithmetic with broadcasting, changes of layout, padding,
// activations, local response normalisation and softmax. Strides are free, so elements move one at a time.
#include "launch.cl"

typedef Launch Arguments;
typedef struct {
  float shown[GROUP];
} Scratch;

enum { OUTPUT = MAP_INPUTS };

// One row of the first axis.
typedef struct {
  __global const Mapping* mapping;
  __global Element* tensors[MAP_INPUTS + 1];
  uint offsets[MAP_INPUTS + 1], strides[MAP_INPUTS + 1];  // they wrap as the mapping's steps do
  bool is_inside;
} Row;

INLINE bool has(__global const MapAxis* axis, uint place) { return place - axis->first < axis->count; }

INLINE Row row_of(Block block, __global const Mapping* mapping, uint number) {
  Row own = {mapping};
  own.is_inside = true;
  UNROLL
  for (int which = 0; which <= OUTPUT; which++) {
    own.tensors[which] =
        pointer_to(block, which == OUTPUT ? mapping->output : mapping->inputs[which % OUTPUT]);
    own.strides[which] = mapping->axes[0].strides[which];
  }
  for (uint i = 1; i < mapping->rank; i++) {
    const uint place = take_digit(&number, mapping->axes[i].size);
    own.is_inside &= has(&mapping->axes[i], place);
    UNROLL
    for (int which = 0; which <= OUTPUT; which++)
      own.offsets[which] += place * mapping->axes[i].strides[which];
  }
  return own;
}

INLINE __global Element* element_at(const Row* row, int which, uint place) {
  return row->tensors[which] + (int)(row->offsets[which] + place * row->strides[which]);
}

INLINE float input_at(const Row* row, int which, uint place) {
  return which == 0 || row->mapping->inputs[which] ? widened(*element_at(row, which, place)) : 0;
}

INLINE float normalised(const Row* row, float x, uint place) {
  __global const Mapping* const own = row->mapping;
  float squares = 0;
  for (uint other = place - min(place, own->before); other < min(place + own->after + 1, own->axes[0].count);
       other++) {
    squares += input_at(row, 0, other) * input_at(row, 0, other);
  }
  return x * exp2(-own->power * log2(own->bias + own->scale * squares));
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
      return normalised(row, x, place);
    default:
      return x;
  }
}

INLINE void apply(const Row* row, uint place) {
  __global const Mapping* const own = row->mapping;
  float x = own->fill;
  if (row->is_inside && has(&own->axes[0], place)) {
    x = applied(row, place) + input_at(row, 2, place);
    x = CLAMPED(x, own->least, own->most);
  }
  *element_at(row, OUTPUT, place) = narrowed(x);
}

// The greatest of every thread's, or their sum.
INLINE float over_block(SHARED Scratch* scratch, float own, bool is_greatest) {
  SHARED float* const mine = &scratch->shown[thread_index()];
  *mine = own;
  for (uint takers = GROUP / 2; takers > 0; takers /= 2) {
    meet();
    if (thread_index() < takers) *mine = is_greatest ? greatest(*mine, mine[takers]) : *mine + mine[takers];
  }
  meet();
  const float all = scratch->shown[0];
  meet();
  return all;
}

// A block has one row. The largest one's power is kept out of the sum, or it would swallow small ones.
INLINE void softmax(const Row* row, uint length, SHARED Scratch* scratch) {
  float top = -INFINITY, ties = 0, rest = 0;
  for (uint place = thread_index(); place < length; place += GROUP)
    top = greatest(top, input_at(row, 0, place));
  top = over_block(scratch, top, true);
  for (uint place = thread_index(); place < length; place += GROUP) {
    const float below = input_at(row, 0, place) - top;
    ties += below == 0, rest += below == 0 ? 0 : exp(below);
  }
  ties = over_block(scratch, ties, false);
  rest = ties - 1 + over_block(scratch, rest, false);
  const float logarithm = log1p(rest);
  for (uint place = thread_index(); place < length; place += GROUP) {
    const float below = input_at(row, 0, place) - top;
    *element_at(row, OUTPUT, place) =
        narrowed(row->mapping->function == MAP_SOFTMAX ? exp(below) / (1 + rest) : below - logarithm);
  }
}

INLINE void run_block(Block block, const Arguments* launch, SHARED Scratch* scratch) {
  const uint index = find_run(block, launch);
  __global const ProblemDesc* const run =
      (__global const ProblemDesc*)pointer_to(block, launch->descriptors) + index;
  __global const Mapping* const mapping =
      (__global const Mapping*)pointer_to(block, launch->mappings) + index;
  const uint own = block.index - run->first_block;
  if (mapping->function == MAP_SOFTMAX || mapping->function == MAP_LOG_SOFTMAX) {
    const Row row = row_of(block, mapping, own);
    softmax(&row, run->n, scratch);
    return;
  }
  for (uint item = own * THREADS + thread_index(); item < min((own + 1) * THREADS, run->m); item += GROUP) {
    uint number = item;
    const uint first = MAP_WIDTH * take_digit(&number, mapping->axes[0].size);
    const Row row = row_of(block, mapping, number);
    KEEP_ROLLED
    for (uint place = first; place < min(first + MAP_WIDTH, run->n); place++) apply(&row, place);
  }
}

#include "entry.cl"
