// The main loop for CPUs, where one core has a whole tile. It packs a K-tile of A and of B in cells of 16 x
// 16, and sweeps over them with a patch of sums that fills the vector registers.
#include "split_k.cl"

typedef JOIN(SUM, VECTOR) Vector;
// CPUs with 512-bit registers have twice as many.
#define PATCH_ROWS (sizeof(Vector) == 64 ? 8 : 4)

// A K-tile is by 16 lines, and then by k.
typedef struct {
  Strip a[ROWS / 16][K_TILE], b[COLS / 16][K_TILE];
  Strip sums[ROWS * COLS / 16];
} Scratch;

INLINE void transpose(Strip cell[16]) {
  UNROLL
  for (int round = 0; round < 4; round++) {
    Strip dealt[16];
    UNROLL
    for (int i = 0; i < 8; i++) {
      dealt[i] = (Strip)(cell[2 * i].even, cell[2 * i + 1].even);
      dealt[i + 8] = (Strip)(cell[2 * i].odd, cell[2 * i + 1].odd);
    }
    UNROLL
    for (int i = 0; i < 16; i++) cell[i] = dealt[i];
  }
}

// With no branch for each lane: one that is not wanted reads the first element, and is then cleared.
INLINE Strip fetch_strip(__global const Element* start, Ints at, Ints wanted, bool is_dense) {
  BY_LANE(Elements, Element) own;
  if (is_dense && wanted.s0 && wanted.LAST) {
    own.all = vload16(0, start + at.s0);
  } else {
    UNROLL
    for (int lane = 0; lane < 16; lane++) own.at[lane] = start[int_in(at & wanted, lane)];
  }
#if ELEMENT_BYTES == 8
  return as_double16(as_long16(own.all) & convert_long16(wanted));
#else
  return as_float16(as_int16(widened_strip(own.all)) & wanted);
#endif
}

// The first `count` strips of a cell: the points `along`, moved by each of `steps`.
INLINE void fetch_cell(const Source* source, __global const Element* start, Points along, Ints wanted,
                       Points steps, int count, Strip cell[16]) {
  const bool is_dense = all(along.at == along.at.s0 + LANES);
  if (is_dense && !source->is_windowed && wanted.LAST) {
    for (int i = 0; i < count; i++)
      cell[i] = widened_strip(vload16(0, start + along.at.s0 + int_in(steps.at, i)));
  } else {
    for (int i = 0; i < count; i++) {
      const Points at = moved(along, steps, i);
      cell[i] = fetch_strip(start, at.at, wanted & are_inside(source, at), is_dense);
    }
  }
  for (int i = count; i < 16; i++) cell[i] = 0;
}

INLINE void pack(const Source* source, int lines, int tile_k, int depth, Strip k_tile[][K_TILE]) {
  __global const Element* const start = k_tile_start(source, tile_k);
  Points depths[K_TILE / 16];
  for (int k = 0; k < depth; k += 16) depths[k / 16] = depth_points(source, tile_k, k + LANES);
  for (int line = 0; line < lines; line += 16) {
    const Points firsts = line_points(source, line + LANES);
    for (int k = 0; k < depth; k += 16) {
      Strip* const cell = &k_tile[line / 16][k];
      if (source->is_along_k) {
        fetch_cell(source, start, depths[k / 16], k + LANES < depth, firsts, min(lines - line, 16), cell);
        transpose(cell);
      } else {
        fetch_cell(source, start, firsts, line + LANES < lines, depths[k / 16], min(depth - k, 16), cell);
      }
    }
  }
}

// Adds to a patch that is one vector wide or two, or starts it. No loop's bound depends on `is_wide`: this
// may be optimised before it is inlined, and a loop that stays rolled keeps the patch in memory.
INLINE void multiply(Scratch* scratch, int row, int col, bool is_wide, int depth, bool starts) {
  const Sum* const a = (const Sum*)scratch->a[row / 16] + row % 16;
  Vector* const kept = (Vector*)scratch->sums + (row * COLS + col) / VECTOR;
  Vector patch[PATCH_ROWS][2];
  const Vector* b[2];
  UNROLL
  for (int j = 0; j < 2; j++) {
    const int own = col + j * VECTOR;
    b[j] = (const Vector*)scratch->b[own / 16] + own % 16 / VECTOR;
    const bool is_kept = !starts && (j == 0 || is_wide);
    UNROLL
    for (int i = 0; i < PATCH_ROWS; i++) patch[i][j] = is_kept ? kept[i * (COLS / VECTOR) + j] : 0;
  }
  UNROLL_BY_4
  for (int k = 0; k < depth; k++) {
    UNROLL
    for (int i = 0; i < PATCH_ROWS; i++) {
      patch[i][0] += a[16 * k + i] * b[0][k * (16 / VECTOR)];
      if (is_wide) patch[i][1] += a[16 * k + i] * b[1][k * (16 / VECTOR)];
    }
  }
  UNROLL
  for (int i = 0; i < PATCH_ROWS; i++) {
    kept[i * (COLS / VECTOR)] = patch[i][0];
    if (is_wide) kept[i * (COLS / VECTOR) + 1] = patch[i][1];
  }
}

INLINE void run_block(Block block, const Arguments* arguments, Scratch* scratch) {
  const Job job = tiled_job(block, arguments);
  if (!multiplies(&job)) return;
  const Source a = open_source(&job, A), b = open_source(&job, B);
  const int rows = job.counts[A], cols = job.counts[B];
  for (int tile_k = 0; tile_k == 0 || tile_k < job.depth; tile_k += K_TILE) {
    const int depth = min(job.depth - tile_k, K_TILE);
    pack(&a, rows, tile_k, depth, scratch->a);
    pack(&b, cols, tile_k, depth, scratch->b);
    for (int col = 0; col < cols; col += 2 * VECTOR) {
      for (int row = 0; row < rows; row += PATCH_ROWS) {
        cols - col > VECTOR ? multiply(scratch, row, col, true, depth, tile_k == 0)
                            : multiply(scratch, row, col, false, depth, tile_k == 0);
      }
    }
  }
  const Target c = open_target(&job);
  for (int row = 0; row < rows; row++) {
    for (int col = 0; col < cols; col += 16)
      deliver(&job, &c, row, col, scratch->sums[(row * COLS + col) / 16]);
  }
}

#include "entry.cl"
