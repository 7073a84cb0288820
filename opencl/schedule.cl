// The tile scheduler: from a block's index to its work. The view that includes this has defined `Arguments`.
#pragma once

#include "operands.cl"

#if IS_SINGLE_PROBLEM
#define TABLE __private
#else
#define TABLE __global
#endif

// A tile, and one split-K slice of it. The rest is read from the descriptor when needed, to spare registers.
typedef struct {
  Block block;
  const Arguments* arguments;
  TABLE const ProblemDesc* desc;
  uint desc_index, product, slice;
  uint tile;       // its number among the descriptor's tiles
  uint firsts[2];  // its first row and column
  int counts[2];   // its rows and columns that lie inside C
  uint first_k;
  int k_size;
} Job;

// Finds the block's descriptor. `place_job` fills in the tile.
INLINE Job job_of(Block block, const Arguments* arguments) {
  Job job = {block, arguments};
#if IS_SINGLE_PROBLEM
  job.desc = (const ProblemDesc*)arguments;
#else
  job.desc_index = find_problem(block, arguments);
  job.desc = (__global const ProblemDesc*)pointer_to(block, arguments->descriptors) + job.desc_index;
#endif
  return job;
}

// The job's `slice` must already be set.
INLINE void place_job(Job* job, uint row_tile, uint col_tile) {
  TABLE const ProblemDesc* const desc = job->desc;
  job->firsts[A] = row_tile * desc->tile_rows, job->firsts[B] = col_tile * desc->tile_cols;
  job->counts[A] = min(desc->tile_rows, desc->m - job->firsts[A]);
  job->counts[B] = min(desc->tile_cols, desc->n - job->firsts[B]);
  job->first_k = job->slice * desc->slice_k;
  job->k_size = min(desc->slice_k, desc->k - job->first_k);
}

#if IS_RAGGED
#include "ragged.cl"
#else
// Rows of tiles change fastest, so that neighbouring blocks read the same columns of B.
INLINE Job tiled_job(Block block, const Arguments* arguments) {
  Job job = job_of(block, arguments);
  job.product = block.index - job.desc->first_block;
  const uint row_tile = divmod(&job.product, job.desc->row_tiles);
  const uint col_tile = divmod(&job.product, job.desc->col_tiles);
  job.slice = divmod(&job.product, job.desc->slices);
  job.tile = (job.product * job.desc->col_tiles.value + col_tile) * job.desc->row_tiles.value + row_tile;
  place_job(&job, row_tile, col_tile);
  return job;
}
#endif

INLINE TABLE const Input* input_of(const Job* job, int which) {
  return which == A ? &job->desc->a : &job->desc->b;
}

// The start of A or B in the job's product.
INLINE __global const Element* start_of(const Job* job, int which) {
  return pointer_to(job->block,
                    input_of(job, which)->start + job->product * input_of(job, which)->batch_stride_bytes);
}

INLINE Operand matrix_operand(const Job* job, int which) {
  const uint line_stride = input_of(job, which)->line_stride, k_stride = input_of(job, which)->k_stride;
  const ulong first = (ulong)job->firsts[which] * line_stride + (ulong)job->first_k * k_stride;
  return flat_operand(start_of(job, which) + first, line_stride, k_stride);
}

// Where a split-K slice of the job's tile stores its partial sums.
INLINE __global Vec* partials_of(const Job* job, uint slice) {
  const ulong slot = (ulong)job->tile * job->desc->slices.value + slice;
  return pointer_to(job->block, job->desc->partials + slot * job->desc->slice_bytes);
}
