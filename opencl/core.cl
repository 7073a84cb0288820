// The main loop for CPUs, where one core has a whole tile. It packs a K-tile of A and of B in panels of 16 x
// 16, and sweeps over them with a micro-tile of sums that fills the vector registers.
#include "split_k.cl"

typedef JOIN(SUM, VECTOR) Register;
// CPUs with 512-bit registers have twice as many of them.
#define MICRO_ROWS (sizeof(Register) == 64 ? 8 : 4)

// A packed K-tile is indexed by group of 16 lines, and then by k.
typedef struct {
  Vec a[ROWS / 16][K_TILE], b[COLS / 16][K_TILE];
  Vec sums[ROWS * COLS / 16];
} Scratch;

INLINE void transpose(Vec panel[16]) {
  UNROLL
  for (int round = 0; round < 4; round++) {
    Vec shuffled[16];
    UNROLL
    for (int i = 0; i < 8; i++) {
      shuffled[i] = (Vec)(panel[2 * i].even, panel[2 * i + 1].even);
      shuffled[i + 8] = (Vec)(panel[2 * i].odd, panel[2 * i + 1].odd);
    }
    UNROLL
    for (int i = 0; i < 16; i++) panel[i] = shuffled[i];
  }
}

// A gather with no branch for each lane: an unwanted lane reads the first element, and is then cleared.
INLINE Vec fetch_vec(__global const Element* start, Ints at, Ints wanted, bool is_dense) {
  BY_LANE(Elements, Element) loaded;
  if (is_dense && wanted.s0 && wanted.LAST) {
    loaded.all = vload16(0, start + at.s0);
  } else {
    UNROLL
    for (int lane = 0; lane < 16; lane++) loaded.at[lane] = start[int_in(at & wanted, lane)];
  }
#if ELEMENT_BYTES == 8
  return as_double16(as_long16(loaded.all) & convert_long16(wanted));
#else
  return as_float16(as_int16(widened_vec(loaded.all)) & wanted);
#endif
}

// Loads a panel's first `count` vectors: the points `along`, moved by each of `offsets`. The rest are zeros.
INLINE void fetch_panel(const Operand* operand, __global const Element* start, Points along, Ints wanted,
                        Points offsets, int count, Vec panel[16]) {
  const bool is_dense = all(along.at == along.at.s0 + LANES);
  if (is_dense && !operand->is_windowed && wanted.LAST) {
    for (int i = 0; i < count; i++)
      panel[i] = widened_vec(vload16(0, start + along.at.s0 + int_in(offsets.at, i)));
  } else {
    for (int i = 0; i < count; i++) {
      const Points at = moved(along, offsets, i);
      panel[i] = fetch_vec(start, at.at, wanted & are_inside(operand, at), is_dense);
    }
  }
  for (int i = count; i < 16; i++) panel[i] = 0;
}

INLINE void pack(const Operand* operand, int lines, int tile_k, int k_size, Vec k_tile[][K_TILE]) {
  __global const Element* const start = k_tile_start(operand, tile_k);
  Points k_points[K_TILE / 16];
  for (int k = 0; k < k_size; k += 16) k_points[k / 16] = k_points_of(operand, tile_k, k + LANES);
  for (int line = 0; line < lines; line += 16) {
    const Points firsts = line_points(operand, line + LANES);
    for (int k = 0; k < k_size; k += 16) {
      Vec* const panel = &k_tile[line / 16][k];
      if (operand->is_along_k) {
        fetch_panel(operand, start, k_points[k / 16], k + LANES < k_size, firsts, min(lines - line, 16),
                    panel);
        transpose(panel);
      } else {
        fetch_panel(operand, start, firsts, line + LANES < lines, k_points[k / 16], min(k_size - k, 16),
                    panel);
      }
    }
  }
}

// The micro-kernel: adds to a micro-tile that is one register wide or two, or starts it. No loop's bound
// depends on `is_wide`, because this may be optimised before it is inlined, and a loop that stays rolled
// keeps the micro-tile in memory.
INLINE void multiply(Scratch* scratch, int row, int col, bool is_wide, int k_size, bool starts) {
  const Sum* const a = (const Sum*)scratch->a[row / 16] + row % 16;
  Register* const stored = (Register*)scratch->sums + (row * COLS + col) / VECTOR;
  Register micro_tile[MICRO_ROWS][2];
  const Register* b[2];
  UNROLL
  for (int j = 0; j < 2; j++) {
    const int first_col = col + j * VECTOR;
    b[j] = (const Register*)scratch->b[first_col / 16] + first_col % 16 / VECTOR;
    const bool is_stored = !starts && (j == 0 || is_wide);
    UNROLL
    for (int i = 0; i < MICRO_ROWS; i++) micro_tile[i][j] = is_stored ? stored[i * (COLS / VECTOR) + j] : 0;
  }
  UNROLL_BY_4
  for (int k = 0; k < k_size; k++) {
    UNROLL
    for (int i = 0; i < MICRO_ROWS; i++) {
      micro_tile[i][0] += a[16 * k + i] * b[0][k * (16 / VECTOR)];
      if (is_wide) micro_tile[i][1] += a[16 * k + i] * b[1][k * (16 / VECTOR)];
    }
  }
  UNROLL
  for (int i = 0; i < MICRO_ROWS; i++) {
    stored[i * (COLS / VECTOR)] = micro_tile[i][0];
    if (is_wide) stored[i * (COLS / VECTOR) + 1] = micro_tile[i][1];
  }
}

INLINE void run_block(Block block, const Arguments* arguments, Scratch* scratch) {
  const Job job = tiled_job(block, arguments);
  if (!needs_main_loop(&job)) return;
  const Operand a = open_operand(&job, A), b = open_operand(&job, B);
  const int rows = job.counts[A], cols = job.counts[B];
  for (int tile_k = 0; tile_k == 0 || tile_k < job.k_size; tile_k += K_TILE) {
    const int k_size = min(job.k_size - tile_k, K_TILE);
    pack(&a, rows, tile_k, k_size, scratch->a);
    pack(&b, cols, tile_k, k_size, scratch->b);
    for (int col = 0; col < cols; col += 2 * VECTOR) {
      for (int row = 0; row < rows; row += MICRO_ROWS) {
        cols - col > VECTOR ? multiply(scratch, row, col, true, k_size, tile_k == 0)
                            : multiply(scratch, row, col, false, k_size, tile_k == 0);
      }
    }
  }
  const OutputTile c = open_output(&job);
  for (int row = 0; row < rows; row++) {
    for (int col = 0; col < cols; col += 16)
      store_sums(&job, &c, row, col, scratch->sums[(row * COLS + col) / 16]);
  }
}

#include "entry.cl"
