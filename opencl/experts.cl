// Writes the table of a launch whose row counts are in device memory, as hip/loops/experts.h does.
#include "launch.cl"

typedef Launch Arguments;
typedef struct {
  uint shown[2][GROUP];
} Scratch;

INLINE Divisor divisor_of(uint value) {
  const uint shift = 31 - clz(2 * value - 1);
  const Divisor own = {value, (((1UL << shift) - value) << 32) / value + 1, shift};
  return own;
}

// The sum of `own` over the threads before this one, or `most` if that is less.
INLINE uint sum_before(uint own, uint most, SHARED uint* shown) {
  shown[thread_index()] = own;
  meet();
  ulong sum = 0;
  for (uint thread = 0; thread < thread_index(); thread++) sum += shown[thread];
  return min(sum, (ulong)most);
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
  const uint first_row = sum_before(rows, pattern.m, scratch->shown[0]);
  for (uint expert = first, row = first_row; expert < end; row += ROWS_OF(expert, row), expert++) {
    tiles += TILES_OF(ROWS_OF(expert, row));
  }
  uint tile = sum_before(tiles, ~0u, scratch->shown[1]) * pattern.col_tiles.value;

  for (uint expert = first, row = first_row; expert < end; expert++) {
    ProblemDesc run = pattern;
    run.m = ROWS_OF(expert, row);
    run.count = run.m > 0;
    run.row_tiles = divisor_of(max(TILES_OF(run.m), 1u));
    run.a.start += row * pattern.a.batch_stride_bytes;
    run.b.start += expert * pattern.b.batch_stride_bytes;
    run.c.start += row * pattern.c.batch_stride_bytes;
    run.c.bias += expert * pattern.c.bias_stride_bytes;
    run.first_block = tile * pattern.slices.value;
    run.partials += (ulong)run.first_block * pattern.slice_bytes;
    descriptors[expert] = run;
    row += run.m;
    tile += TILES_OF(run.m) * pattern.col_tiles.value;
  }
}

#include "entry.cl"
