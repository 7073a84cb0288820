// From a block's index to its share of a product. The view that includes this has defined `Arguments`.
#pragma once

#include "sources.cl"

#if IS_ALONE
#define TABLE __private
#else
#define TABLE __global
#endif

// A tile, and one part of its k. The rest is read from the run when it is needed, to spare registers.
typedef struct {
  Block block;
  const Arguments* arguments;
  TABLE const ProblemDesc* run;
  uint run_index, product, part;
  uint tile;       // its number within the run
  uint firsts[2];  // its first row and column
  int counts[2];   // its rows and columns that lie inside C
  uint first_k;
  int depth;
} Job;

// With no place yet.
INLINE Job job_of(Block block, const Arguments* arguments) {
  Job job = {block, arguments};
#if IS_ALONE
  job.run = (const ProblemDesc*)arguments;
#else
  job.run_index = find_run(block, arguments);
  job.run = (__global const ProblemDesc*)pointer_to(block, arguments->descriptors) + job.run_index;
#endif
  return job;
}

// It has its part already.
INLINE void place_job(Job* job, uint row_tile, uint col_tile) {
  TABLE const ProblemDesc* const run = job->run;
  job->firsts[A] = row_tile * run->tile_rows, job->firsts[B] = col_tile * run->tile_cols;
  job->counts[A] = min(run->tile_rows, run->m - job->firsts[A]);
  job->counts[B] = min(run->tile_cols, run->n - job->firsts[B]);
  job->first_k = job->part * run->slice_k;
  job->depth = min(run->slice_k, run->k - job->first_k);
}

// Rows of tiles change fastest, so that neighbouring blocks read the same columns of B.
INLINE Job tiled_job(Block block, const Arguments* arguments) {
  Job job = job_of(block, arguments);
  job.product = block.index - job.run->first_block;
  const uint row_tile = take_digit(&job.product, job.run->row_tiles);
  const uint col_tile = take_digit(&job.product, job.run->col_tiles);
  job.part = take_digit(&job.product, job.run->slices);
  job.tile = (job.product * job.run->col_tiles.value + col_tile) * job.run->row_tiles.value + row_tile;
  place_job(&job, row_tile, col_tile);
  return job;
}

INLINE TABLE const Input* input_of(const Job* job, int which) {
  return which == A ? &job->run->a : &job->run->b;
}

// Of the job's product.
INLINE __global const Element* start_of(const Job* job, int which) {
  return pointer_to(job->block,
                    input_of(job, which)->start + job->product * input_of(job, which)->batch_stride_bytes);
}

INLINE Source matrix_source(const Job* job, int which) {
  const uint line_stride = input_of(job, which)->line_stride, k_stride = input_of(job, which)->k_stride;
  const ulong first = (ulong)job->firsts[which] * line_stride + (ulong)job->first_k * k_stride;
  return flat_source(start_of(job, which) + first, line_stride, k_stride);
}

// Where the blocks that split a tile's k leave their sums.
INLINE __global Strip* part_of(const Job* job, uint part) {
  const ulong slot = (ulong)job->tile * job->run->slices.value + part;
  return pointer_to(job->block, job->run->partials + slot * job->run->slice_bytes);
}
