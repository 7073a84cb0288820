// The main loop for products too small or too skinny for a block's tile. A 4 x 4 tile belongs to one thread,
// or to several that split its K. Offsets take 64 bits, so it also serves very large strides.

typedef struct {
  Vec sums[4][THREADS];
} Scratch;

// Lines past the edge repeat the last.
INLINE Vec lines_at(const Operand* operand, int count, uint k) {
  BY_LANE(Vec, Sum) values;
  UNROLL
  for (int i = 0; i < 4; i++) {
    values.at[i] = widened(k_tile_start(operand, k)[(ulong)min(i, count - 1) * (uint)operand->lines.at[0]]);
  }
  return values.all;
}

INLINE void run_block(Block block, const Arguments* arguments, __local Scratch* scratch) {
  Job job = job_of(block, arguments);
  const uint thread = thread_index(), slices = job.desc->slices.value,
             log_k_threads = job.desc->log_k_threads;
  const uint k_threads = 1 << log_k_threads, slots = THREADS >> log_k_threads;
  const bool are_adjacent = job.desc->are_k_threads_adjacent;
  const uint k_thread = are_adjacent ? thread & (k_threads - 1) : thread * k_threads / THREADS;
  const uint slot = are_adjacent ? thread >> log_k_threads : thread & (slots - 1),
             thread_stride = are_adjacent ? 1 : slots;

  // Here `tile` counts whole blocks of tiles, since split-K reduces those together.
  job.tile = block.index - job.desc->first_block;
  job.slice = divmod(&job.tile, job.desc->slices);
  job.product = job.tile * slots + slot;
  const uint col_tile = divmod(&job.product, job.desc->col_tiles);
  place_job(&job, divmod(&job.product, job.desc->row_tiles), col_tile);
  const bool has_work =
      job.product < job.desc->count && (!block.is_reduction || (slices > 1 && job.slice == 0));

  Vec sums[4] = {(Vec)0};
  if (has_work && block.is_reduction) {
    for (uint slice = k_thread; slice < slices; slice += k_threads) {
      UNROLL
      for (int row = 0; row < 4; row++) sums[row] += partials_of(&job, slice)[row * slots + slot];
    }
  } else if (has_work) {
    const Operand a = open_operand(&job, A), b = open_operand(&job, B);
    UNROLL_BY_4
    for (int k = k_thread; k < job.k_size; k += k_threads) {
      const Vec of_a = lines_at(&a, job.counts[A], k), of_b = lines_at(&b, job.counts[B], k);
      UNROLL
      for (int row = 0; row < 4; row++) sums[row] += sum_in(of_a, row) * of_b;
    }
  }

  // A tree reduction leaves a tile's total with the first of its threads.
  UNROLL
  for (int row = 0; row < 4; row++) scratch->sums[row][thread] = sums[row];
  for (uint active = k_threads / 2; active > 0; active /= 2) {
    block_barrier();
    for (int row = 0; row < 4 && k_thread < active; row++) {
      scratch->sums[row][thread] += scratch->sums[row][thread + active * thread_stride];
    }
  }
  if (!has_work || k_thread != 0) return;

  const OutputTile c = open_output(&job);
  KEEP_ROLLED
  for (int row = 0; row < job.counts[A]; row++) {
    if (slices > 1 && !block.is_reduction) {
      partials_of(&job, job.slice)[row * slots + slot] = scratch->sums[row][thread];
    } else {
      finish_vec(&job, &c, row, 0, scratch->sums[row][thread]);
    }
  }
}

#include "entry.cl"
