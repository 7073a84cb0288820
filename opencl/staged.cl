// The main loop for GPUs. Slabs of A and B pass through local memory, and the next slab's loads are in flight
// while this one is multiplied.
//
// A thread has up to 2 x 2 quads of 4 x 4 sums, a least tile apart. It leaves out the second row or column of
// quads where the tile has none, so one loop serves all of an entry point's tiles.
#include "parts.cl"

#define QUAD_ROWS (ROWS / LEAST_ROWS)
#define QUAD_COLS (COLS / LEAST_COLS)
#define THREADS_ACROSS (LEAST_COLS / 4)
// Of each operand's slab, for each thread.
#define STRIPS (ROWS * SLAB / 4 / THREADS)
#if ROWS != COLS || THREADS != LEAST_ROWS / 4 * THREADS_ACROSS || STRIPS < 1 || STRIPS > 4
#error "the threads do not cover these tiles"
#endif

// By operand and k. The spare strip spreads a transposing store over the banks.
typedef struct {
  Strip slabs[2][SLAB][ROWS / 4 + 1];
} Scratch;

// One thread's share of an operand. The lanes of `lines` and `ks` are a strip's elements in the direction
// that it is read, and in the other its several strips.
typedef struct {
  Source source;
  Ints lines, ks;
  Points line_points;
  Elements strips[STRIPS];
} Loader;

INLINE Loader open_loader(const Job* job, int which) {
  Loader own = {open_source(job, which)};
  const int thread = thread_index();
  if (own.source.is_along_k) {
    own.lines = thread / (SLAB / 4) + LANES * (ROWS / STRIPS), own.ks = thread % (SLAB / 4) * 4 + LANES;
  } else {
    own.lines = thread % (ROWS / 4) * 4 + LANES, own.ks = thread / (ROWS / 4) + LANES * (SLAB / STRIPS);
  }
  own.line_points = line_points(&own.source, own.lines);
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

INLINE void fetch(Loader* own, const Job* job, int which, int slab_k) {
  const Source* const source = &own->source;
  __global const Element* const start = slab_start(source, slab_k);
  const Points depths = depth_points(source, slab_k, own->ks);
  const Ints has_line = own->lines < job->counts[which], has_k = own->ks < job->depth - slab_k;
  UNROLL
  for (int i = 0; i < STRIPS; i++) {
    own->strips[i] =
        source->is_along_k
            ? fetch_strip(source, start, moved(depths, own->line_points, i), has_k & int_in(has_line, i))
            : fetch_strip(source, start, moved(own->line_points, depths, i), has_line & int_in(has_k, i));
  }
}

INLINE void stage(const Loader* own, __local Scratch* scratch, int which) {
  UNROLL
  for (int i = 0; i < STRIPS; i++) {
    const Strip x = widened_strip(own->strips[i]);
    if (own->source.is_along_k) {
      UNROLL
      for (int lane = 0; lane < 4; lane++) {
        ((__local Sum*)scratch->slabs[which][own->ks.s0 + lane])[own->lines.s0 + i * (ROWS / STRIPS)] =
            sum_in(x, lane);
      }
    } else {
      scratch->slabs[which][own->ks.s0 + i * (SLAB / STRIPS)][own->lines.s0 / 4] = x;
    }
  }
}

INLINE void multiply(Strip sums[4 * QUAD_ROWS][QUAD_COLS], __local const Scratch* scratch, int down,
                     int across) {
  const uint thread_row = thread_index() / THREADS_ACROSS, thread_col = thread_index() % THREADS_ACROSS;
  _Pragma("unroll 8") for (int k = 0; k < SLAB; k++) {
    UNROLL
    for (int i = 0; i < QUAD_ROWS; i++) {
      UNROLL
      for (int j = 0; j < QUAD_COLS; j++) {
        if (i >= down || j >= across) continue;
        const Strip a = scratch->slabs[A][k][thread_row + i * (LEAST_ROWS / 4)];
        const Strip b = scratch->slabs[B][k][thread_col + j * THREADS_ACROSS];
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
  for (int slab_k = 0; slab_k < job.depth; slab_k += SLAB) {
    stage(&a, scratch, A), stage(&b, scratch, B);
    meet();
    fetch(&a, &job, A, slab_k + SLAB), fetch(&b, &job, B, slab_k + SLAB);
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
