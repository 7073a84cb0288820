// The element-wise template: it runs STATEMENTS at every index of a loop nest.
//
// READ declares the inputs and outputs under their names, and WRITE stores the outputs. Both address an
// element with AT(slot, stride), where `stride` is the innermost stride that the kernel is specialised for.

#if ON_CPU

#define STRIDE(slot) nest.dimensions[0].strides[slot]
#define AT(slot, stride) (offsets[slot] + lane * LANE_STRIDE(slot, stride))

__kernel void map(const LoopNest nest, const index_t chunk PARAMETERS) {
  const index_t chunk_start = get_global_id(0) * chunk, chunk_end = min(chunk_start + chunk, nest.count);
  for (index_t flat = chunk_start; flat < chunk_end;) {
    index_t offsets[STRIDED] = {0};
    advance(offsets, &nest, flat);
    const index_t lanes = rest_of_row(&nest, flat, chunk_end);
    EACH_LANE(lanes, {
      READ;
      {
        STATEMENTS;
      }
      WRITE;
    });
    flat += lanes;
  }
}

#else

#define AT(slot, stride) offsets[slot]

// A work-item computes ITEMS elements, a work-group apart. It stores them only at the end, since a store
// would stall the loads after it.
__kernel FIXED_GROUP_SIZE void map(const LoopNest nest, const index_t chunk PARAMETERS) {
  const index_t chunk_start = get_group_id(0) * chunk + get_local_id(0), threads = get_local_size(0);
  if (chunk_start >= nest.count) return;
  index_t offsets_of[ITEMS][STRIDED] = {{0}};
  DECLARE_HELD;
  UNROLL
  for (int item = 0; item < ITEMS; ++item) {
    // Past the end, recompute the first element, so that there is no branch between the loads.
    const index_t flat = chunk_start + item * threads;
    index_t* offsets = offsets_of[item];
    advance(offsets, &nest, flat < nest.count ? flat : chunk_start);
    {
      READ;
      {
        STATEMENTS;
      }
      HOLD;
    }
  }
  UNROLL
  for (int item = 0; item < ITEMS; ++item) {
    const index_t* offsets = offsets_of[item];
    if (chunk_start + item * threads < nest.count) {
      WRITE_HELD;
    }
  }
}

#endif
