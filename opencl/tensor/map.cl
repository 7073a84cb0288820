// The element-wise template: the same statements at every place of a walk.
//
// READ declares the inputs and the outputs by their names, and WRITE stores the outputs. Both find an element
// with AT(slot, step), where the step is the one that is expected along the innermost dimension.

#if ON_CPU

#define STEP(slot) walk.dimensions[0].steps[slot]
#define AT(slot, step) (offsets[slot] + lane * LANE_STRIDE(slot, step))

__kernel void map(const Walk walk, const index_t run PARAMETERS) {
  const index_t run_start = get_global_id(0) * run, run_end = min(run_start + run, walk.count);
  for (index_t place = run_start; place < run_end;) {
    index_t offsets[WALKED] = {0};
    advance(offsets, &walk, place);
    const index_t lanes = rest_of_row(&walk, place, run_end);
    EACH_LANE(lanes, {
      READ;
      {
        STATEMENTS;
      }
      WRITE;
    });
    place += lanes;
  }
}

#else

#define AT(slot, step) offsets[slot]

// A work-item takes TURNS places, a work-group apart. It stores nothing until it has been to all of them, as
// a store would hold up the loads behind it.
__kernel WHOLE_GROUPS void map(const Walk walk, const index_t run PARAMETERS) {
  const index_t run_start = get_group_id(0) * run + get_local_id(0), threads = get_local_size(0);
  if (run_start >= walk.count) return;
  index_t offsets_of[TURNS][WALKED] = {{0}};
  DECLARE_HELD;
  UNROLL
  for (int turn = 0; turn < TURNS; ++turn) {
    // Past the end, its own first place is computed again, so no branch need come between the loads.
    const index_t place = run_start + turn * threads;
    index_t* offsets = offsets_of[turn];
    advance(offsets, &walk, place < walk.count ? place : run_start);
    {
      READ;
      {
        STATEMENTS;
      }
      HOLD;
    }
  }
  UNROLL
  for (int turn = 0; turn < TURNS; ++turn) {
    const index_t* offsets = offsets_of[turn];
    if (run_start + turn * threads < walk.count) {
      WRITE_HELD;
    }
  }
}

#endif
