// The kernel around a loop's `run_block`, which takes the loop's own `Arguments` and `Scratch`.
#pragma once

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void NAME(
    const Arguments arguments, SEGMENT_PARAMETERS __global uint* tickets, uint blocks, uint first_ticket,
    uint adds_parts) {
  SHARED Bytes segments[SEGMENTS];
  SHARED Scratch scratch;
  if (thread_index() == 0) {
    KEEP_SEGMENTS
  }
  meet();
  Block block = {segments, get_group_id(0), adds_parts};
#if IS_SERIAL
  // Cores take the blocks one at a time, heaviest first. A driver would deal them out in long stretches.
  while ((block.index = atomic_inc(tickets) - first_ticket) < blocks)
#endif
    run_block(block, &arguments, &scratch);
}
