// Where the blocks that split a tile's k meet. Each leaves its sums in scratch. A second launch of the same
// blocks adds them in the order of k, so results repeat bit for bit.
#pragma once

// Of the tile's own sums.
INLINE void deliver(const Job* job, const Target* c, int row, int col, Strip sums) {
  if (job->run->slices.value == 1) {
    finish_strip(job, c, row, col, sums);
  } else {
    part_of(job, job->part)[(row * job->run->tile_cols + col) / WIDTH] = sums;
  }
}

// Each of a tile's blocks takes a share of its strips.
INLINE void add_parts(const Job* job) {
  const uint slices = job->run->slices.value, across = job->run->tile_cols / WIDTH;
  if (slices == 1) return;
  const Target c = open_target(job);
  for (uint strip = job->part * GROUP + thread_index(); strip < job->counts[A] * across;
       strip += slices * GROUP) {
    const int row = strip / across, col = strip % across * WIDTH;
    if (col >= job->counts[B]) continue;
    Strip sums = 0;
    UNROLL_BY_4
    for (uint part = 0; part < slices; part++) sums += part_of(job, part)[strip];
    finish_strip(job, &c, row, col, sums);
  }
}

// Whether the block has products to sum. Where only the device knows the sizes, a launch has blocks to spare.
INLINE bool multiplies(const Job* job) {
  if (job->product >= job->run->count) return false;
  if (job->block.adds_parts) add_parts(job);
  return !job->block.adds_parts;
}
