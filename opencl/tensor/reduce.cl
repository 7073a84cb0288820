// The reduction template. Each place of the walk `kept` has a result, folded from the places of the walk
// `folded`.
//
// At each element, ELEMENT sets `value`, and `extra` if the fold has one. FINISH makes the outputs from
// `total`, `extra` and `count`. Where results are few, `folded` is cut into parts, whose totals a second
// launch merges. The order of folding depends on the shapes alone, so results repeat.

// A fold is a START for `total` and `extra`, and a way to MERGE another pair into them.
#define IS_NAN(number) ((number) != (number))
#if defined(FOLD_Sum)
#define START 0
#define MERGE(total, extra, value, other) total += value
#elif defined(FOLD_TwoSums)
#define START 0
#define MERGE(total, extra, value, other) total += value, extra += other
#elif defined(FOLD_SumOfExponentials)
#define START LOWEST
#define MERGE(total, extra, value, other)                                \
  {                                                                      \
    const T fade = value == total ? 1 : exp(-fabs(value - total));       \
    extra = value > total ? extra * fade + other : extra + other * fade; \
    total = value > total ? value : total;                               \
  }
#elif defined(FOLD_Product)
#define START 1
#define MERGE(total, extra, value, other) total *= value
#elif defined(FOLD_Max) || defined(FOLD_ArgMax)
#define START LOWEST
#define BEATS(value, total) (value > total)
#else
#define START HIGHEST
#define BEATS(value, total) (value < total)
#endif

#if defined(FOLD_ArgMax) || defined(FOLD_ArgMin)
// NaN beats every number, and of equals the first wins.
typedef index_t Extra;
#define START_EXTRA (sizeof(index_t) == 8 ? LONG_MAX : INT_MAX)
#define MERGE(total, extra, value, other)                                           \
  {                                                                                 \
    const bool is_tie = (value == total) | (IS_NAN(value) & IS_NAN(total));         \
    const bool wins = is_tie ? other < extra : BEATS(value, total) | IS_NAN(value); \
    total = wins ? value : total, extra = wins ? other : extra;                     \
  }
#else
typedef T Extra;
#define START_EXTRA 0
#endif

#ifndef MERGE
#define MERGE(total, extra, value, other) total = BEATS(value, total) | IS_NAN(value) ? value : total
#endif

typedef struct {
  T total;
  Extra extra;
} Partial;

typedef struct {
  index_t parts, part_length;
  // How many partial results each result is merged from, in the second launch. It is zero in the first.
  index_t merged;
  // How many lanes share a result, and whether they are neighbours.
  index_t depth, is_along;
} Split;

#define PARTIAL(part, result) DATA(_partials, Partial)[(part) * kept.count + (result)]
#define KERNEL                                                          \
  __kernel WHOLE_GROUPS void reduce(const Walk kept, const Walk folded, \
                                    const Split split MEMORY(_partials) PARAMETERS)

#define TAKE_ELEMENT(into, into_extra)     \
  {                                        \
    READ_FOR_ELEMENT;                      \
    T value;                               \
    Extra extra = 0;                       \
    {                                      \
      ELEMENT;                             \
    }                                      \
    MERGE(into, into_extra, value, extra); \
  }

#define TAKE_PARTIAL(into, into_extra, part, result)       \
  {                                                        \
    const Partial partial = PARTIAL(part, result);         \
    MERGE(into, into_extra, partial.total, partial.extra); \
  }

#define DELIVER(its_total, its_extra, part, result)          \
  if (split.parts > 1) {                                     \
    PARTIAL(part, result) = (Partial){its_total, its_extra}; \
  } else {                                                   \
    const T total = its_total;                               \
    const Extra extra = its_extra;                           \
    const index_t count = folded.count;                      \
    READ_FOR_FINISH;                                         \
    {                                                        \
      FINISH;                                                \
    }                                                        \
    WRITE;                                                   \
  }

#if ON_CPU

// A work-item folds into LANES totals side by side, which the compiler makes vectors of. They run ALONG the
// innermost folded dimension, for one result, or across the innermost kept one, for a result each.
#if ALONG
#define STEP(slot) folded.dimensions[0].steps[slot]
#else
#define STEP(slot) kept.dimensions[0].steps[slot]
#endif
#define AT(slot, step) (offsets[slot] + (first_lane + lane) * LANE_STRIDE(slot, step))

KERNEL {
  const index_t part = get_global_id(0) % split.parts, block = get_global_id(0) / split.parts;
  const index_t row = kept.dimensions[0].size, blocks_in_row = (row + LANES - 1) / LANES;
  const index_t result = ALONG ? block : block / blocks_in_row * row + block % blocks_in_row * LANES;
  const index_t results = ALONG ? 1 : min((index_t)LANES, rest_of_row(&kept, result, kept.count));
  const index_t lanes = ALONG ? split.depth : results;
  index_t origin[WALKED] = {0};
  advance(origin, &kept, result);

  T totals[LANES];
  Extra extras[LANES];
  for (index_t lane = 0; lane < LANES; ++lane) totals[lane] = START, extras[lane] = START_EXTRA;

  for (index_t earlier = 0; earlier < split.merged; ++earlier) {
    for (index_t lane = 0; lane < results; ++lane)
      TAKE_PARTIAL(totals[lane], extras[lane], earlier, result + lane);
  }
  const index_t part_end = min((part + 1) * split.part_length, folded.count);
  for (index_t place = part * split.part_length; place < part_end;) {
    index_t offsets[WALKED];
    UNROLL
    for (int slot = 0; slot < WALKED; ++slot) offsets[slot] = origin[slot];
    advance(offsets, &folded, place);
    const index_t stretch = ALONG ? rest_of_row(&folded, place, part_end) : results;
    for (index_t first_lane = 0; first_lane < stretch; first_lane += lanes) {
      const index_t active = min(lanes, stretch - first_lane);
      EACH_LANE(active, TAKE_ELEMENT(totals[lane], extras[lane]));
    }
    place += ALONG ? stretch : 1;
  }
  for (index_t apart = ALONG ? lanes / 2 : 0; apart > 0; apart /= 2) {
    for (index_t lane = 0; lane < apart; ++lane) {
      MERGE(totals[lane], extras[lane], totals[lane + apart], extras[lane + apart]);
    }
  }
  const index_t *offsets = origin, first_lane = 0;
  const bool _is_expected = false;
  for (index_t lane = 0; lane < results; ++lane) DELIVER(totals[lane], extras[lane], part, result + lane);
}

#else

#define AT(slot, step) offsets[slot]

// A work-group has `depth` work-items for each of its results, laid out so that neighbours read neighbours.
KERNEL {
  __local T totals[LANES];
  __local Extra extras[LANES];
  const index_t lane = get_local_id(0), results = get_local_size(0) / split.depth;
  const index_t part = (index_t)get_group_id(0) % split.parts, block = (index_t)get_group_id(0) / split.parts;
  const index_t level = split.is_along ? lane % split.depth : lane / results;
  const index_t result = block * results + (split.is_along ? lane / split.depth : lane % results);
  index_t origin[WALKED] = {0};

  T own_total = START;
  Extra own_extra = START_EXTRA;
  if (result < kept.count) {
    advance(origin, &kept, result);
    for (index_t earlier = level; earlier < split.merged; earlier += split.depth) {
      TAKE_PARTIAL(own_total, own_extra, earlier, result);
    }
    const index_t part_end = min((part + 1) * split.part_length, folded.count);
    for (index_t place = part * split.part_length + level; place < part_end; place += split.depth) {
      index_t offsets[WALKED];
      UNROLL
      for (int slot = 0; slot < WALKED; ++slot) offsets[slot] = origin[slot];
      advance(offsets, &folded, place);
      TAKE_ELEMENT(own_total, own_extra);
    }
  }
  totals[lane] = own_total, extras[lane] = own_extra;
  for (index_t apart = split.depth / 2; apart > 0; apart /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    const index_t partner = lane + (split.is_along ? apart : apart * results);
    if (level < apart) MERGE(totals[lane], extras[lane], totals[partner], extras[partner]);
  }
  const index_t* offsets = origin;
  if (level == 0 && result < kept.count) {
    DELIVER(totals[lane], extras[lane], part, result);
  }
}

#endif
