// The reduction template. Each index of the nest `kept` has one result, reduced over the nest `reduced`.
//
// ELEMENT sets `value` for each element, and `extra` if the fold has one. FINISH computes the outputs from
// `total`, `extra` and `count`. If there are few results, `reduced` is split into slices, and a second launch
// merges their totals. The order depends only on the shapes, so results are deterministic.

// A fold defines START, the initial `total`, and MERGE, which combines another pair into `total` and `extra`.
#define IS_NAN(number) ((number) != (number))
#if defined(FOLD_Sum)
#define START 0
#define MERGE(total, extra, value, other) total += value
#elif defined(FOLD_TwoSums)
#define START 0
#define MERGE(total, extra, value, other) total += value, extra += other
#elif defined(FOLD_SumOfExponentials)
#define START LOWEST
#define MERGE(total, extra, value, other)                                      \
  {                                                                            \
    const T rescale = value == total ? 1 : exp(-fabs(value - total));          \
    extra = value > total ? extra * rescale + other : extra + other * rescale; \
    total = value > total ? value : total;                                     \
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
// NaN beats every number, and ties go to the lowest index.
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
  index_t slices, slice_length;
  // In the second launch, the number of partial results to merge into each result. It is zero in the first.
  index_t merged;
  // How many lanes share a result, and whether those lanes are adjacent, as they are in an inner reduction.
  index_t lanes_per_result, is_inner;
} Split;

#define PARTIAL(slice, result) DATA(_partials, Partial)[(slice) * kept.count + (result)]
#define KERNEL                                                                       \
  __kernel FIXED_GROUP_SIZE void reduce(const LoopNest kept, const LoopNest reduced, \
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

#define TAKE_PARTIAL(into, into_extra, slice, result)      \
  {                                                        \
    const Partial partial = PARTIAL(slice, result);        \
    MERGE(into, into_extra, partial.total, partial.extra); \
  }

#define STORE_RESULT(final_total, final_extra, slice, result)     \
  if (split.slices > 1) {                                         \
    PARTIAL(slice, result) = (Partial){final_total, final_extra}; \
  } else {                                                        \
    const T total = final_total;                                  \
    const Extra extra = final_extra;                              \
    const index_t count = reduced.count;                          \
    READ_FOR_FINISH;                                              \
    {                                                             \
      FINISH;                                                     \
    }                                                             \
    WRITE;                                                        \
  }

#if ON_CPU

// A work-item keeps LANES accumulators, which the compiler vectorises. In an inner reduction they run along
// the innermost reduced dimension and share one result. Otherwise they run along the innermost kept
// dimension, with a result each.
#if IS_INNER
#define STRIDE(slot) reduced.dimensions[0].strides[slot]
#else
#define STRIDE(slot) kept.dimensions[0].strides[slot]
#endif
#define AT(slot, stride) (offsets[slot] + (first_lane + lane) * LANE_STRIDE(slot, stride))

KERNEL {
  const index_t slice = get_global_id(0) % split.slices, block = get_global_id(0) / split.slices;
  const index_t row = kept.dimensions[0].size, blocks_in_row = (row + LANES - 1) / LANES;
  const index_t result = IS_INNER ? block : block / blocks_in_row * row + block % blocks_in_row * LANES;
  const index_t results = IS_INNER ? 1 : min((index_t)LANES, rest_of_row(&kept, result, kept.count));
  const index_t lanes = IS_INNER ? split.lanes_per_result : results;
  index_t origin[STRIDED] = {0};
  advance(origin, &kept, result);

  T totals[LANES];
  Extra extras[LANES];
  for (index_t lane = 0; lane < LANES; ++lane) totals[lane] = START, extras[lane] = START_EXTRA;

  for (index_t earlier = 0; earlier < split.merged; ++earlier) {
    for (index_t lane = 0; lane < results; ++lane)
      TAKE_PARTIAL(totals[lane], extras[lane], earlier, result + lane);
  }
  const index_t slice_end = min((slice + 1) * split.slice_length, reduced.count);
  for (index_t flat = slice * split.slice_length; flat < slice_end;) {
    index_t offsets[STRIDED];
    UNROLL
    for (int slot = 0; slot < STRIDED; ++slot) offsets[slot] = origin[slot];
    advance(offsets, &reduced, flat);
    const index_t span = IS_INNER ? rest_of_row(&reduced, flat, slice_end) : results;
    for (index_t first_lane = 0; first_lane < span; first_lane += lanes) {
      const index_t active = min(lanes, span - first_lane);
      EACH_LANE(active, TAKE_ELEMENT(totals[lane], extras[lane]));
    }
    flat += IS_INNER ? span : 1;
  }
  for (index_t distance = IS_INNER ? lanes / 2 : 0; distance > 0; distance /= 2) {
    for (index_t lane = 0; lane < distance; ++lane) {
      MERGE(totals[lane], extras[lane], totals[lane + distance], extras[lane + distance]);
    }
  }
  const index_t *offsets = origin, first_lane = 0;
  const bool _is_expected = false;
  for (index_t lane = 0; lane < results; ++lane)
    STORE_RESULT(totals[lane], extras[lane], slice, result + lane);
}

#else

#define AT(slot, stride) offsets[slot]

// Each result has `lanes_per_result` work-items, arranged so that loads are coalesced.
KERNEL {
  __local T totals[LANES];
  __local Extra extras[LANES];
  const index_t lane = get_local_id(0), results = get_local_size(0) / split.lanes_per_result;
  const index_t slice = (index_t)get_group_id(0) % split.slices,
                block = (index_t)get_group_id(0) / split.slices;
  const index_t sub_lane = split.is_inner ? lane % split.lanes_per_result : lane / results;
  const index_t result = block * results + (split.is_inner ? lane / split.lanes_per_result : lane % results);
  index_t origin[STRIDED] = {0};

  T lane_total = START;
  Extra lane_extra = START_EXTRA;
  if (result < kept.count) {
    advance(origin, &kept, result);
    for (index_t earlier = sub_lane; earlier < split.merged; earlier += split.lanes_per_result) {
      TAKE_PARTIAL(lane_total, lane_extra, earlier, result);
    }
    const index_t slice_end = min((slice + 1) * split.slice_length, reduced.count);
    for (index_t flat = slice * split.slice_length + sub_lane; flat < slice_end;
         flat += split.lanes_per_result) {
      index_t offsets[STRIDED];
      UNROLL
      for (int slot = 0; slot < STRIDED; ++slot) offsets[slot] = origin[slot];
      advance(offsets, &reduced, flat);
      TAKE_ELEMENT(lane_total, lane_extra);
    }
  }
  totals[lane] = lane_total, extras[lane] = lane_extra;
  for (index_t distance = split.lanes_per_result / 2; distance > 0; distance /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    const index_t partner = lane + (split.is_inner ? distance : distance * results);
    if (sub_lane < distance) MERGE(totals[lane], extras[lane], totals[partner], extras[partner]);
  }
  const index_t* offsets = origin;
  if (sub_lane == 0 && result < kept.count) {
    STORE_RESULT(totals[lane], extras[lane], slice, result);
  }
}

#endif
