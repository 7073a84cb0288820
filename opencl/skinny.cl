// The main loop for products too small or too thin for a block's tile. A tile of 4 x 4 belongs to one thread,
// or to several that share its k. Its offsets take 64 bits, so it also serves rows that lie very far apart.

typedef struct {
  Strip sums[4][THREADS];
} Scratch;

// Lines past the edge repeat the last.
INLINE Strip lines_at(const Source* source, int count, uint k) {
  BY_LANE(Strip, Sum) own;
  UNROLL
  for (int i = 0; i < 4; i++) {
    own.at[i] = widened(k_tile_start(source, k)[(ulong)min(i, count - 1) * (uint)source->lines.at[0]]);
  }
  return own.all;
}

INLINE void run_block(Block block, const Arguments* arguments, __local Scratch* scratch) {
  Job job = job_of(block, arguments);
  const uint thread = thread_index(), slices = job.run->slices.value, log_sharers = job.run->log_sharers;
  const uint sharers = 1 << log_sharers, slots = THREADS >> log_sharers;
  const bool are_adjacent = job.run->are_sharers_adjacent;
  const uint sharer = are_adjacent ? thread & (sharers - 1) : thread * sharers / THREADS;
  const uint slot = are_adjacent ? thread >> log_sharers : thread & (slots - 1),
             apart = are_adjacent ? 1 : slots;

  // Here `tile` counts blocks' worth of tiles, since those meet as one.
  job.tile = block.index - job.run->first_block;
  job.part = take_digit(&job.tile, job.run->slices);
  job.product = job.tile * slots + slot;
  const uint col_tile = take_digit(&job.product, job.run->col_tiles);
  place_job(&job, take_digit(&job.product, job.run->row_tiles), col_tile);
  const bool has_work = job.product < job.run->count && (!block.adds_parts || (slices > 1 && job.part == 0));

  Strip sums[4] = {(Strip)0};
  if (has_work && block.adds_parts) {
    for (uint part = sharer; part < slices; part += sharers) {
      UNROLL
      for (int row = 0; row < 4; row++) sums[row] += part_of(&job, part)[row * slots + slot];
    }
  } else if (has_work) {
    const Source a = open_source(&job, A), b = open_source(&job, B);
    UNROLL_BY_4
    for (int k = sharer; k < job.depth; k += sharers) {
      const Strip of_a = lines_at(&a, job.counts[A], k), of_b = lines_at(&b, job.counts[B], k);
      UNROLL
      for (int row = 0; row < 4; row++) sums[row] += sum_in(of_a, row) * of_b;
    }
  }

  // A tile's total ends with the first of its threads.
  UNROLL
  for (int row = 0; row < 4; row++) scratch->sums[row][thread] = sums[row];
  for (uint takers = sharers / 2; takers > 0; takers /= 2) {
    meet();
    for (int row = 0; row < 4 && sharer < takers; row++) {
      scratch->sums[row][thread] += scratch->sums[row][thread + takers * apart];
    }
  }
  if (!has_work || sharer != 0) return;

  const Target c = open_target(&job);
  KEEP_ROLLED
  for (int row = 0; row < job.counts[A]; row++) {
    if (slices > 1 && !block.adds_parts) {
      part_of(&job, job.part)[row * slots + slot] = scratch->sums[row][thread];
    } else {
      finish_strip(&job, &c, row, 0, scratch->sums[row][thread]);
    }
  }
}

#include "entry.cl"
