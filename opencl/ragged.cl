// The tile scheduler for a layer of experts. Each block reads the offsets itself, so there is no table to
// build. Whatever they are, it stays within the operands.
#pragma once

typedef struct {
  uint first, length, end_offset;
} Share;

// The share that follows `previous`. One more than the experts takes all that is left.
INLINE Share next_share(const Job* job, Share previous, uint expert, uint total) {
  __global const int* const ends = pointer_to(job->block, job->arguments->ends);
  Share share = {previous.first + previous.length};
  share.end_offset = expert < job->arguments->experts ? max(ends[expert], 0) : UINT_MAX;
  share.length = min(sub_sat(share.end_offset, previous.end_offset), total - share.first);
  return share;
}

// A spare block gets a product beyond the batch. Rows that no expert takes are an empty sum.
INLINE void place_in_rows(Job* job, uint row_tile, uint col_tile) {
  const uint tile_rows = job->desc->tile_rows, experts = job->arguments->experts;
  Share share = {0};
  for (job->product = 0; job->product <= experts; job->product++) {
    share = next_share(job, share, job->product, job->desc->m);
    const uint tiles = (share.length + tile_rows - 1) / tile_rows;
    if (row_tile < tiles) break;
    row_tile -= tiles;
  }
  place_job(job, row_tile, col_tile);
  job->counts[A] = min(tile_rows, share.length - job->firsts[A]);
  job->firsts[A] += share.first;
  if (job->product == experts) job->k_size = 0;
}

// Each expert's split-K slices divide its own K.
INLINE void place_in_k(Job* job, uint row_tile, uint col_tile) {
  job->product = row_tile;
  place_job(job, divmod(&job->product, job->desc->row_tiles), col_tile);
  Share share = {0};
  for (uint expert = 0; expert <= job->product; expert++)
    share = next_share(job, share, expert, job->desc->k);
  const uint slice_k = (share.length / job->desc->slices.value / K_TILE + 1) * K_TILE;
  const uint skipped = min(job->slice * slice_k, share.length);
  job->first_k = share.first + skipped, job->k_size = min(slice_k, share.length - skipped);
}

// Rows of tiles change slowest, as the host does not know how many there are.
INLINE Job tiled_job(Block block, const Arguments* arguments) {
  Job job = job_of(block, arguments);
  uint row_tile = block.index;
  const uint col_tile = divmod(&row_tile, job.desc->col_tiles);
  job.slice = divmod(&row_tile, job.desc->slices);
  job.tile = row_tile * job.desc->col_tiles.value + col_tile;
  arguments->is_ragged_k ? place_in_k(&job, row_tile, col_tile) : place_in_rows(&job, row_tile, col_tile);
  return job;
}
