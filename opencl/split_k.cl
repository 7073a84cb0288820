// The split-K reduction. Each slice's block stores its partial sums in the workspace. A second launch of the
// same blocks adds them in the order of K, so results repeat bit for bit.
#pragma once

// Sends a vector of the block's sums to C, or to the workspace where K is split.
INLINE void store_sums(const Job* job, const OutputTile* c, int row, int col, Vec sums) {
  if (job->desc->slices.value == 1) {
    finish_vec(job, c, row, col, sums);
  } else {
    partials_of(job, job->slice)[(row * job->desc->tile_cols + col) / WIDTH] = sums;
  }
}

// Adds the slices. Each of a tile's blocks takes a share of its vectors.
INLINE void reduce_slices(const Job* job) {
  const uint slices = job->desc->slices.value, across = job->desc->tile_cols / WIDTH;
  if (slices == 1) return;
  const OutputTile c = open_output(job);
  for (uint vec = job->slice * GROUP + thread_index(); vec < job->counts[A] * across; vec += slices * GROUP) {
    const int row = vec / across, col = vec % across * WIDTH;
    if (col >= job->counts[B]) continue;
    Vec sums = 0;
    UNROLL_BY_4
    for (uint slice = 0; slice < slices; slice++) sums += partials_of(job, slice)[vec];
    finish_vec(job, &c, row, col, sums);
  }
}

// Returns whether the block should run the main loop. In the reduction launch it reduces instead. Where only
// the device knows the sizes, a launch also has spare blocks.
INLINE bool needs_main_loop(const Job* job) {
  if (job->product >= job->desc->count) return false;
  if (job->block.is_reduction) reduce_slices(job);
  return !job->block.is_reduction;
}
