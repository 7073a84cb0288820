// The main loop for GPUs. Slabs of A and B pass through local memory, and the next K-tile's loads are in
// flight while this one is multiplied.
//
// A thread has up to 2 x 2 quads of 4 x 4 sums, a least tile apart. It leaves out the second row or column of
// quads where the tile has none, so one loop serves all of an entry point's tiles.
#include "split_k.cl"

#define QUAD_ROWS (ROWS / LEAST_ROWS)
#define QUAD_COLS (COLS / LEAST_COLS)
#define THREADS_ACROSS (LEAST_COLS / 4)
// Of each operand's K-tile, for each thread.
#define STRIPS (ROWS * K_TILE / 4 / THREADS)
#if ROWS != COLS || THREADS != LEAST_ROWS / 4 * THREADS_ACROSS || STRIPS < 1 || STRIPS > 4
#error "the threads do not cover these tiles"
#endif

// The spare strip spreads a transposing store over the banks.
#define PITCH (ROWS + 4)

// By operand and k.
typedef struct {
  Strip k_tiles[2][K_TILE][PITCH / 4];
} Scratch;

// One thread's share of an operand's K-tile: a few strips, side by side.
typedef struct {
  Source source;
  int line, k;  // of its first element
  int apart;    // its strips
  Points lines;
  Elements strips[STRIPS];
} Loader;

// From a thread's first element: to a strip's others where it runs this way, and otherwise to the other
// strips.
INLINE Ints spread(const Loader* own, bool is_of_k) {
  return LANES * (own->source.is_along_k == is_of_k ? 1 : own->apart);
}

INLINE Loader open_loader(const Job* job, int which) {
  Loader own = {open_source(job, which)};
  const int thread = thread_index();
  if (own.source.is_along_k) {
    own.line = thread / (K_TILE / 4), own.k = thread % (K_TILE / 4) * 4, own.apart = ROWS / STRIPS;
  } else {
    own.line = thread % (ROWS / 4) * 4, own.k = thread / (ROWS / 4), own.apart = K_TILE / STRIPS;
  }
  // In a matrix, all threads then have the same offsets, which spares each a register for every element.
  if (own.source.is_flat)
    own.source.start += own.line * own.source.lines.at[0] + own.k * own.source.depth.at[0];
  own.lines = line_points(&own.source, spread(&own, false) + (own.source.is_flat ? 0 : own.line));
  return own;
}

// It leaves the elements as they were loaded: widening them would wait for them.
INLINE Elements fetch_strip(const Source* source, __global const Element* start, Points at, Ints wanted) {
  wanted &= are_inside(source, at);
  if (source->is_aligned && wanted.LAST) return *(__global const Elements*)(start + at.at.s0);
  BY_LANE(Elements, Element) own = {(Elements)0};
  UNROLL
  for (int lane = 0; lane < 4; lane++) {
    if (int_in(wanted, lane)) own.at[lane] = start[int_in(at.at, lane)];
  }
  return own.all;
}

INLINE void fetch(Loader* own, const Job* job, int which, int tile_k) {
  const Source* const source = &own->source;
  const bool is_along_k = source->is_along_k;
  const Points ks = depth_points(source, tile_k, spread(own, true) + (source->is_flat ? 0 : own->k));
  const Points along = is_along_k ? ks : own->lines, across = is_along_k ? own->lines : ks;
  const int lines_left = job->counts[which] - own->line, ks_left = job->depth - tile_k - own->k;
  UNROLL
  for (int i = 0; i < STRIPS; i++) {
    const int lanes = i * own->apart >= (is_along_k ? lines_left : ks_left) ? 0
                      : is_along_k                                          ? ks_left
                                                                            : lines_left;
    own->strips[i] =
        fetch_strip(source, k_tile_start(source, tile_k), moved(along, across, i), LANES < lanes);
  }
}

INLINE void stage(const Loader* own, __local Scratch* scratch, int which) {
  __local Sum* const first = (__local Sum*)scratch->k_tiles[which][own->k] + own->line;
  if (own->source.is_along_k) {
    UNROLL
    for (int at = 0; at < 4 * STRIPS; at++) {
      first[at % 4 * PITCH + at / 4 * (ROWS / STRIPS)] = sum_in(widened_strip(own->strips[at / 4]), at % 4);
    }
  } else {
    UNROLL
    for (int i = 0; i < STRIPS; i++)
      *(__local Strip*)(first + i * (K_TILE / STRIPS) * PITCH) = widened_strip(own->strips[i]);
  }
}

INLINE void multiply(Strip sums[4 * QUAD_ROWS][QUAD_COLS], __local const Scratch* scratch, int down,
                     int across) {
  const uint thread_row = thread_index() / THREADS_ACROSS, thread_col = thread_index() % THREADS_ACROSS;
  _Pragma("unroll 8") for (int k = 0; k < K_TILE; k++) {
    UNROLL
    for (int i = 0; i < QUAD_ROWS; i++) {
      UNROLL
      for (int j = 0; j < QUAD_COLS; j++) {
        if (i >= down || j >= across) continue;
        const Strip a = scratch->k_tiles[A][k][thread_row + i * (LEAST_ROWS / 4)];
        const Strip b = scratch->k_tiles[B][k][thread_col + j * THREADS_ACROSS];
        UNROLL
        for (int row = 0; row < 4; row++) sums[4 * i + row][j] += sum_in(a, row) * b;
      }
    }
  }
}

INLINE void run_block(Block block, const Arguments* arguments, __local Scratch* scratch) {
  const Job job = tiled_job(block, arguments);
  if (!multiplies(&job)) return;
  const bool is_tall = QUAD_ROWS > 1 && job.counts[A] > LEAST_ROWS;
  const bool is_wide = QUAD_COLS > 1 && job.counts[B] > LEAST_COLS;
  Loader a = open_loader(&job, A), b = open_loader(&job, B);
  Strip sums[4 * QUAD_ROWS][QUAD_COLS] = {{(Strip)0}};
  fetch(&a, &job, A, 0), fetch(&b, &job, B, 0);
  KEEP_ROLLED
  for (int tile_k = 0; tile_k < job.depth; tile_k += K_TILE) {
    stage(&a, scratch, A), stage(&b, scratch, B);
    meet();
    fetch(&a, &job, A, tile_k + K_TILE), fetch(&b, &job, B, tile_k + K_TILE);
    if (is_tall) {
      is_wide ? multiply(sums, scratch, 2, 2) : multiply(sums, scratch, 2, 1);
    } else {
      is_wide ? multiply(sums, scratch, 1, 2) : multiply(sums, scratch, 1, 1);
    }
    meet();
  }

  const Target c = open_target(&job);
  KEEP_ROLLED
  for (int i = 0; i < (is_tall ? 8 : 4); i++) {
    const int row = thread_index() / THREADS_ACROSS * 4 + i % 4 + i / 4 * LEAST_ROWS;
    KEEP_ROLLED
    for (int j = 0; j < QUAD_COLS; j++) {
      const int col = thread_index() % THREADS_ACROSS * 4 + j * LEAST_COLS;
      const Strip own = j ? sums[0][QUAD_COLS - 1] : sums[0][0];
      if (row < job.counts[A] && col < job.counts[B]) deliver(&job, &c, row, col, own);
    }
    // The rows move up, since registers cannot be picked by a run-time index.
    UNROLL
    for (int at = QUAD_COLS; at < 4 * QUAD_ROWS * QUAD_COLS; at++) {
      sums[at / QUAD_COLS - 1][at % QUAD_COLS] = sums[at / QUAD_COLS][at % QUAD_COLS];
    }
  }
}

#include "entry.cl"
