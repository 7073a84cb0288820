// The main loop for GPUs. K-tiles of A and B pass through local memory, and the next K-tile's loads are in
// flight while this one is multiplied.
//
// A thread has up to 2 x 2 quads of 4 x 4 sums, at a stride of the smallest tile. It leaves out the second
// row or column of quads where the tile has none, so one loop serves all of an entry point's tiles.
#include "split_k.cl"

#define QUAD_ROWS (ROWS / MIN_ROWS)
#define QUAD_COLS (COLS / MIN_COLS)
#define THREADS_ACROSS (MIN_COLS / 4)
// How many vectors of each operand's K-tile a thread loads.
#define VECS (ROWS * K_TILE / 4 / THREADS)
#if ROWS != COLS || THREADS != MIN_ROWS / 4 * THREADS_ACROSS || VECS < 1 || VECS > 4
#error "the threads do not cover these tiles"
#endif

// The spare vector spreads a transposing store over the banks.
#define PITCH (ROWS + 4)

// The K-tiles, indexed by operand and then by k.
typedef struct {
  Vec k_tiles[2][K_TILE][PITCH / 4];
} Scratch;

// One thread's share of an operand's K-tile: a few vectors, side by side.
typedef struct {
  Operand operand;
  int line, k;  // of its first element
  int stride;   // between its vectors
  Points lines;
  Elements vecs[VECS];
} Loader;

// Offsets from a thread's first element, along K or across it: to the vector's other lanes if vectors lie in
// that direction, and otherwise to the thread's other vectors.
INLINE Ints lane_offsets(const Loader* loader, bool is_of_k) {
  return LANES * (loader->operand.is_along_k == is_of_k ? 1 : loader->stride);
}

INLINE Loader open_loader(const Job* job, int which) {
  Loader loader = {open_operand(job, which)};
  const int thread = thread_index();
  if (loader.operand.is_along_k) {
    loader.line = thread / (K_TILE / 4), loader.k = thread % (K_TILE / 4) * 4, loader.stride = ROWS / VECS;
  } else {
    loader.line = thread % (ROWS / 4) * 4, loader.k = thread / (ROWS / 4), loader.stride = K_TILE / VECS;
  }
  // In a matrix, all threads then have the same offsets, which spares each a register for every element.
  if (loader.operand.is_flat)
    loader.operand.start += loader.line * loader.operand.lines.at[0] + loader.k * loader.operand.ks.at[0];
  loader.lines =
      line_points(&loader.operand, lane_offsets(&loader, false) + (loader.operand.is_flat ? 0 : loader.line));
  return loader;
}

// Returns the elements as loaded: converting them now would wait for the loads.
INLINE Elements fetch_vec(const Operand* operand, __global const Element* start, Points at, Ints wanted) {
  wanted &= are_inside(operand, at);
  if (operand->is_aligned && wanted.LAST) return *(__global const Elements*)(start + at.at.s0);
  BY_LANE(Elements, Element) loaded = {(Elements)0};
  UNROLL
  for (int lane = 0; lane < 4; lane++) {
    if (int_in(wanted, lane)) loaded.at[lane] = start[int_in(at.at, lane)];
  }
  return loaded.all;
}

INLINE void fetch(Loader* loader, const Job* job, int which, int tile_k) {
  const Operand* const operand = &loader->operand;
  const bool is_along_k = operand->is_along_k;
  const Points ks =
      k_points_of(operand, tile_k, lane_offsets(loader, true) + (operand->is_flat ? 0 : loader->k));
  const Points along = is_along_k ? ks : loader->lines, across = is_along_k ? loader->lines : ks;
  const int lines_left = job->counts[which] - loader->line, ks_left = job->k_size - tile_k - loader->k;
  UNROLL
  for (int i = 0; i < VECS; i++) {
    const int lanes = i * loader->stride >= (is_along_k ? lines_left : ks_left) ? 0
                      : is_along_k                                              ? ks_left
                                                                                : lines_left;
    loader->vecs[i] =
        fetch_vec(operand, k_tile_start(operand, tile_k), moved(along, across, i), LANES < lanes);
  }
}

INLINE void stage(const Loader* loader, __local Scratch* scratch, int which) {
  __local Sum* const first = (__local Sum*)scratch->k_tiles[which][loader->k] + loader->line;
  if (loader->operand.is_along_k) {
    UNROLL
    for (int at = 0; at < 4 * VECS; at++) {
      first[at % 4 * PITCH + at / 4 * (ROWS / VECS)] = sum_in(widened_vec(loader->vecs[at / 4]), at % 4);
    }
  } else {
    UNROLL
    for (int i = 0; i < VECS; i++)
      *(__local Vec*)(first + i * (K_TILE / VECS) * PITCH) = widened_vec(loader->vecs[i]);
  }
}

INLINE void multiply(Vec sums[4 * QUAD_ROWS][QUAD_COLS], __local const Scratch* scratch, int down,
                     int across) {
  const uint thread_row = thread_index() / THREADS_ACROSS, thread_col = thread_index() % THREADS_ACROSS;
  _Pragma("unroll 8") for (int k = 0; k < K_TILE; k++) {
    UNROLL
    for (int i = 0; i < QUAD_ROWS; i++) {
      UNROLL
      for (int j = 0; j < QUAD_COLS; j++) {
        if (i >= down || j >= across) continue;
        const Vec a = scratch->k_tiles[A][k][thread_row + i * (MIN_ROWS / 4)];
        const Vec b = scratch->k_tiles[B][k][thread_col + j * THREADS_ACROSS];
        UNROLL
        for (int row = 0; row < 4; row++) sums[4 * i + row][j] += sum_in(a, row) * b;
      }
    }
  }
}

INLINE void run_block(Block block, const Arguments* arguments, __local Scratch* scratch) {
  const Job job = tiled_job(block, arguments);
  if (!needs_main_loop(&job)) return;
  const bool is_tall = QUAD_ROWS > 1 && job.counts[A] > MIN_ROWS;
  const bool is_wide = QUAD_COLS > 1 && job.counts[B] > MIN_COLS;
  Loader a = open_loader(&job, A), b = open_loader(&job, B);
  Vec sums[4 * QUAD_ROWS][QUAD_COLS] = {{(Vec)0}};
  fetch(&a, &job, A, 0), fetch(&b, &job, B, 0);
  KEEP_ROLLED
  for (int tile_k = 0; tile_k < job.k_size; tile_k += K_TILE) {
    stage(&a, scratch, A), stage(&b, scratch, B);
    block_barrier();
    fetch(&a, &job, A, tile_k + K_TILE), fetch(&b, &job, B, tile_k + K_TILE);
    if (is_tall) {
      is_wide ? multiply(sums, scratch, 2, 2) : multiply(sums, scratch, 2, 1);
    } else {
      is_wide ? multiply(sums, scratch, 1, 2) : multiply(sums, scratch, 1, 1);
    }
    block_barrier();
  }

  const OutputTile c = open_output(&job);
  KEEP_ROLLED
  for (int i = 0; i < (is_tall ? 8 : 4); i++) {
    const int row = thread_index() / THREADS_ACROSS * 4 + i % 4 + i / 4 * MIN_ROWS;
    KEEP_ROLLED
    for (int j = 0; j < QUAD_COLS; j++) {
      const int col = thread_index() % THREADS_ACROSS * 4 + j * MIN_COLS;
      const Vec row_sums = j ? sums[0][QUAD_COLS - 1] : sums[0][0];
      if (row < job.counts[A] && col < job.counts[B]) store_sums(&job, &c, row, col, row_sums);
    }
    // The rows shift up, because registers cannot be indexed at run time.
    UNROLL
    for (int at = QUAD_COLS; at < 4 * QUAD_ROWS * QUAD_COLS; at++) {
      sums[at / QUAD_COLS - 1][at % QUAD_COLS] = sums[at / QUAD_COLS][at % QUAD_COLS];
    }
  }
}

#include "entry.cl"
