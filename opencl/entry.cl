// The kernel around a loop's `run_block`. Each loop defines that, with its `Arguments` and `Scratch`.
#pragma once

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void NAME(
    const Arguments arguments, SEGMENT_PARAMETERS __global uint* tickets, uint blocks, uint first_ticket,
    uint is_reduction) {
  SHARED Bytes segments[SEGMENTS];
  SHARED Scratch scratch;
  if (thread_index() == 0) {
    KEEP_SEGMENTS
  }
  block_barrier();
  Block block = {segments, get_group_id(0), is_reduction};
#if IS_SERIAL
  // Cores take blocks one at a time, heaviest first. A driver would hand them out in long stretches.
  while ((block.index = atomic_inc(tickets) - first_ticket) < blocks)
#endif
    run_block(block, &arguments, &scratch);
}
