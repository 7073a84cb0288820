// Writes the table of a launch whose row counts are in device memory. It is one block, launched just before.
//
// Each expert has the next rows of one A and one C, and a B of its own. After the experts' records comes
// a pattern for them, whose `m` is all the rows that there is room for, and whose A and C are a row apart.
#pragma once

#include "schedule.h"

template <class, int THREADS>
struct Experts {
  static DEVICE constexpr int lds_bytes() { return 2 * THREADS * sizeof(unsigned); }

  static DEVICE Divisor divisor_of(unsigned value) {
    const unsigned shift = 31 - leading_zeros(2 * value - 1);
    return {value, static_cast<unsigned>((((1ull << shift) - value) << 32) / value + 1), shift};
  }

  // The sum of `own` over the threads before this one, or `most` if that is less.
  static DEVICE unsigned sum_before(unsigned own, unsigned most, unsigned* shown) {
    shown[thread_index()] = own;
    lds_barrier();
    u64 sum = 0;
    UNROLL_BY(8)
    for (unsigned thread = 0; thread < thread_index(); thread++) sum += shown[thread];
    return smaller<u64>(sum, most);
  }

  static DEVICE void run(const Launch& launch) {
    const Run pattern = read_table(launch.runs + launch.run_count);
    const unsigned share = (launch.run_count + THREADS - 1) / THREADS, first = thread_index() * share;
    const unsigned end = smaller(first + share, launch.run_count);
    // Counts are not trusted: a negative one is zero, none goes past the last row, and since they may even
    // change meanwhile, each is read once and kept in its record.
    for (unsigned expert = first; expert < end; expert++) {
      store_number(&launch.runs[expert].m, larger(read_table(launch.row_counts + expert), 0));
    }
    const auto rows_of = [&](unsigned expert, unsigned first_row) {
      return smaller(load<4>(&launch.runs[expert].m).at[0], pattern.m - first_row);
    };
    const auto tiles_of = [&](unsigned rows) { return (rows + pattern.tile_rows - 1) / pattern.tile_rows; };

    unsigned rows = 0, tiles = 0;
    for (unsigned expert = first; expert < end; expert++) rows += rows_of(expert, rows);
    const unsigned first_row = sum_before(rows, pattern.m, &lds_at<unsigned>(0));
    for (unsigned expert = first, row = first_row; expert < end; expert++) {
      tiles += tiles_of(rows_of(expert, row));
      row += rows_of(expert, row);
    }
    unsigned tile = sum_before(tiles, ~0u, &lds_at<unsigned>(0) + THREADS) * pattern.col_tiles.value;

    for (unsigned expert = first, row = first_row; expert < end; expert++) {
      Run run = pattern;
      run.m = rows_of(expert, row);
      run.count = run.m > 0;
      run.row_tiles = divisor_of(larger(tiles_of(run.m), 1u));
      run.a.start += row * pattern.a.bytes_apart;
      run.b.start += expert * pattern.b.bytes_apart;
      run.c.start += row * pattern.c.bytes_apart;
      run.c.bias += expert * pattern.c.bias_bytes_apart;
      run.first_block = tile * pattern.parts.value;
      run.partials += wide_product(run.first_block, pattern.part_bytes);
      run.arrivals += tile;
      struct Pieces {
        Piece at[sizeof(Run) / sizeof(Piece)];
      };
      const Pieces pieces = same_bits<Pieces>(run);
      UNROLL
      for (unsigned i = 0; i < sizeof(Run) / sizeof(Piece); i++) {
        store<16>(reinterpret_cast<Piece*>(launch.runs + expert) + i, pieces.at[i]);
      }
      row += run.m;
      tile += tiles_of(run.m) * pattern.col_tiles.value;
    }
  }
};
