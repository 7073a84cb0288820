// What the library hands to a kernel. The Rust side of these structs is generated from this file.
#pragma once

// Division by a run-time value as a multiplication and a shift. Exact for dividends under 2^31.
struct Divisor {
  unsigned value;
  unsigned magic;  // floor(2^32 (2^shift - value) / value) + 1
  unsigned shift;  // ceil(log2 value)
};

// A or B, as lines of k: the rows of op(A), or the columns of op(B). Steps are in elements, and one is 1.
struct Input {
  const char* start;
  unsigned long long bytes_apart;  // from one product to the next
  unsigned line_step, k_step;
};

enum { BIAS_NONE, BIAS_BY_ROW, BIAS_BY_COLUMN };
enum { ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_GELU };

// A row-major C = activation(alpha sums + beta C + bias). The bias has C's type.
struct Output {
  char* start;
  unsigned long long bytes_apart;
  const char* bias;
  unsigned long long bias_bytes_apart;
  double alpha, beta;
  unsigned row_step;
  unsigned char bias_kind, activation;
  unsigned short element_bytes;
};

// A run of equal products whose operands are evenly spaced, and how blocks share them.
struct alignas(16) Run {
  Input a, b;
  Output c;
  char* partials;      // `part_bytes` of sums for each block, where k is split
  unsigned* arrivals;  // one counter for each tile, where k is split; zero between launches
  unsigned first_block;
  unsigned m, n, k, count;
  unsigned part_depth;  // how much of k one block takes
  unsigned part_bytes;
  Divisor row_tiles, col_tiles, parts;
  unsigned tile_rows, tile_cols;
  unsigned least_tile;  // of the entry point's tiles, the first that a block at an edge may fall back on
  unsigned short log_wave_rows, log_wave_cols;  // direct loop: how many waves stand side by side
  unsigned log_sharers;                         // thin loop: how many threads share a tile's k,
  unsigned are_sharers_adjacent;                // and whether they are neighbours
};

// When and where a block ran: the low word of a clock that all units share, and a number unique to the unit.
struct Stamp {
  unsigned start, end, unit;
};

enum { SIGNPOSTS = 8 };

struct Launch {
  Run* runs;
  Stamp* stamps;  // one for each block, or null where the launch is not traced
  unsigned run_count;
  unsigned threads;
  unsigned is_bf16;  // one kernel serves both 16-bit types
  // The first block of every `runs_per_signpost`-th run, or the largest unsigned past the last. Arguments
  // need no trip to memory, so a block of a small group finds its run without one.
  unsigned runs_per_signpost;
  unsigned signposts[SIGNPOSTS];
  const int* row_counts;  // for `Experts` alone: one for each run
};
