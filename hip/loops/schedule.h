// From a block's index to its work.
#pragma once

#include "../launch.h"
#include "../primitives/primitives.h"

struct Place {
  int row, col;
};

// A tile's rows of op(A) or columns of op(B), from the start of its range of k. Steps are in elements.
struct Lines {
  const char* start;
  unsigned line_stride, k_stride;
  int count;  // that lie inside the operand
};

// A tile, and one part of its k.
struct Spot {
  unsigned product, row, col, part;
  unsigned tile;  // its number within the run
};

// Where a convolution's tile starts, among the windows of its image.
struct Patch {
  const Window* at;
  Window window;
  unsigned pixel, k;
};

// All that a main loop needs of its block's work. The epilogue reads the rest from the table only when it
// starts, to spare the loop's registers.
struct Job {
  Lines a, b;
  Patch patch;
  int depth;
  const ProblemDesc* run;
  ElementType dtype;
  int threads, least_tile, log_wave_rows, log_wave_cols;
};

// Takes the lowest digit off a number of mixed radix.
DEVICE unsigned take_digit(unsigned& number, Divisor radix) {
  const unsigned high = wide_product(number, radix.magic) >> 32;
  const unsigned quotient = (high + number) >> radix.shift;
  const unsigned digit = number - quotient * radix.value;
  number = quotient;
  return digit;
}

DEVICE unsigned quotient_of(unsigned number, Divisor radix) { return take_digit(number, radix), number; }

// The last run that starts at or before this block. Past the signposts, each lane probes one run, so every
// trip to memory narrows the range by the width of a wave.
DEVICE const ProblemDesc* find_run(const Launch& launch) {
  unsigned first = 0;
  UNROLL
  for (int i = 1; i < PREFIX_SUMS; i++) first += launch.prefix_sums[i] <= block_index();
  first *= launch.prefix_interval;
  for (unsigned span = launch.prefix_interval; span > 1;) {
    span = (span + WAVE - 1) / WAVE;
    const unsigned probe = first + lane_index() * span;
    const bool started = probe < launch.descriptor_count &&
                         read_table(&launch.descriptors[probe].first_block) <= block_index();
    first += (count_lanes(started) - 1) * span;
  }
  return launch.descriptors + first;
}

// Rows of tiles change fastest, so that neighbouring blocks read the same columns of B.
DEVICE Spot find_spot(const ProblemDesc& run) {
  unsigned index = block_index() - run.first_block;
  const unsigned row_tile = take_digit(index, run.row_tiles), col_tile = take_digit(index, run.col_tiles);
  const unsigned part = take_digit(index, run.slices), product = index;
  return {product, row_tile * run.tile_rows, col_tile * run.tile_cols, part,
          (product * run.col_tiles.value + col_tile) * run.row_tiles.value + row_tile};
}

template <int BYTES>
DEVICE const char* address_in(const Input& input, unsigned product, unsigned line, unsigned k) {
  return input.start + product * input.batch_stride_bytes +
         (wide_product(line, input.line_stride) + wide_product(k, input.k_stride)) * BYTES;
}

template <int BYTES>
DEVICE Job job_at(const Launch& launch, const ProblemDesc* at, const ProblemDesc& run, Spot spot) {
  const unsigned k = spot.part * run.slice_k;
  const auto lines = [&](const Input& input, unsigned first, unsigned most, unsigned all) {
    return Lines{address_in<BYTES>(input, spot.product, first, k), input.line_stride, input.k_stride,
                 static_cast<int>(smaller(most, all - first))};
  };
  Job job;
  job.a = lines(run.a, spot.row, run.tile_rows, run.m);
  job.b = lines(run.b, spot.col, run.tile_cols, run.n);
  job.depth = smaller(run.slice_k, run.k - k);
  job.run = at;
  job.dtype = launch.dtype;
  job.threads = launch.threads;
  job.least_tile = run.least_tile;
  job.log_wave_rows = run.log_wave_rows;
  job.log_wave_cols = run.log_wave_cols;
  return job;
}

// Runs the first tile that covers what is left of C, so a block at an edge does less than a whole tile's
// work.
template <int INDEX, class Tile, class... Larger>
DEVICE void run_smallest_tile(const Job& job) {
  if constexpr (sizeof...(Larger) > 0) {
    if (INDEX < job.least_tile || job.a.count > Tile::ROWS << job.log_wave_rows ||
        job.b.count > Tile::COLS << job.log_wave_cols) {
      return run_smallest_tile<INDEX + 1, Larger...>(job);
    }
  }
  Tile::run(job);
}

// The loops that give each block one tile of C.
template <class In, class... Tiles>
struct Tiled {
  static DEVICE constexpr int lds_bytes() {
    int most = 0;
    ((most = larger(most, Tiles::LDS_BYTES)), ...);
    return most;
  }

  static DEVICE void run(const Launch& launch) {
    const ProblemDesc* const at = find_run(launch);
    const ProblemDesc run = read_table(at);
    const Spot spot = find_spot(run);
    // Where only the device knows the sizes, the launch has blocks to spare.
    if (spot.product < run.count) run_smallest_tile<0, Tiles...>(job_at<In::BYTES>(launch, at, run, spot));
  }
};
