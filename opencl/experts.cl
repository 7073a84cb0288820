// Writes the descriptors of a launch whose row counts are in device memory, as hip/loops/experts.h does.
#include "launch.cl"

typedef Launch Arguments;
typedef struct {
  uint counts[2][GROUP];
} Scratch;

INLINE Divisor divisor_of(uint value) {
  const uint shift = 31 - clz(2 * value - 1);
  const Divisor divisor = {value, (((1UL << shift) - value) << 32) / value + 1, shift};
  return divisor;
}

// The exclusive prefix sum of `count` over the block's threads, capped at `limit`.
INLINE uint prefix_sum(uint count, uint limit, SHARED uint* counts) {
  counts[thread_index()] = count;
  block_barrier();
  ulong sum = 0;
  for (uint thread = 0; thread < thread_index(); thread++) sum += counts[thread];
  return min(sum, (ulong)limit);
}

INLINE void run_block(Block block, const Arguments* launch, SHARED Scratch* scratch) {
  __global ProblemDesc* const descriptors = pointer_to(block, launch->descriptors);
  __global const int* const counts = pointer_to(block, launch->row_counts);
  const ProblemDesc pattern = descriptors[launch->descriptor_count];
  const uint share = (launch->descriptor_count + GROUP - 1) / GROUP, first = thread_index() * share;
  const uint end = min(first + share, launch->descriptor_count);
  // Counts are not trusted: a negative one is zero, and none goes past the last row.
#define ROWS_OF(expert, first_row) min((uint)max(counts[expert], 0), pattern.m - (first_row))
#define TILES_OF(rows) (((rows) + pattern.tile_rows - 1) / pattern.tile_rows)

  uint rows = 0, tiles = 0;
  for (uint expert = first; expert < end; expert++) rows += ROWS_OF(expert, rows);
  const uint first_row = prefix_sum(rows, pattern.m, scratch->counts[0]);
  for (uint expert = first, row = first_row; expert < end; row += ROWS_OF(expert, row), expert++) {
    tiles += TILES_OF(ROWS_OF(expert, row));
  }
  uint tile = prefix_sum(tiles, ~0u, scratch->counts[1]) * pattern.col_tiles.value;

  for (uint expert = first, row = first_row; expert < end; expert++) {
    ProblemDesc desc = pattern;
    desc.m = ROWS_OF(expert, row);
    desc.count = desc.m > 0;
    desc.row_tiles = divisor_of(max(TILES_OF(desc.m), 1u));
    desc.a.start += row * pattern.a.batch_stride_bytes;
    desc.b.start += expert * pattern.b.batch_stride_bytes;
    desc.c.start += row * pattern.c.batch_stride_bytes;
    desc.c.bias += expert * pattern.c.bias_stride_bytes;
    desc.first_block = tile * pattern.slices.value;
    desc.partials += (ulong)desc.first_block * pattern.slice_bytes;
    descriptors[expert] = desc;
    row += desc.m;
    tile += TILES_OF(desc.m) * pattern.col_tiles.value;
  }
}

#include "entry.cl"
