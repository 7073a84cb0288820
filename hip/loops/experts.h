// Writes the table of a launch whose row counts are in device memory. It is one block, launched just before.
//
// Each expert has the next rows of one A and one C, and a B of its own. After the experts' records comes
// a pattern for them, whose `m` is all the rows that there is room for, and whose A and C are a row apart.
#pragma once

#include "schedule.h"

DEVICE Divisor divisor_of(unsigned value) {
  const unsigned shift = 31 - leading_zeros(2 * value - 1);
  return {value, static_cast<unsigned>((((1ull << shift) - value) << 32) / value + 1), shift};
}

// A thread's experts, which follow each other, and their rows.
template <int THREADS>
class Shares {
  ProblemDesc* const descriptors;
  const unsigned all_rows, first, end;
  unsigned first_row;

  // The sum of `own` over the threads before this one, or `most` if that is less.
  static DEVICE unsigned sum_before(unsigned own, unsigned most, unsigned* shown) {
    shown[thread_index()] = own;
    lds_barrier();
    u64 sum = 0;
    UNROLL_BY(8)
    for (unsigned thread = 0; thread < thread_index(); thread++) sum += shown[thread];
    return smaller<u64>(sum, most);
  }

  static DEVICE unsigned first_of(unsigned thread, unsigned experts) {
    return smaller(thread * ((experts + THREADS - 1) / THREADS), experts);
  }

  // This thread stored the count.
  DEVICE unsigned rows_of(unsigned expert, unsigned row) const {
    keep_stores_before();
    return smaller(load<4>(&descriptors[expert].m).at[0], all_rows - row);
  }

 public:
  static constexpr int LDS_BYTES = 2 * THREADS * sizeof(unsigned);

  // Counts are not trusted: a negative one is zero, none goes past the last row, and since they may even
  // change meanwhile, each is read once and kept in its record.
  template <class CountOf>
  DEVICE Shares(ProblemDesc* descriptors, unsigned experts, unsigned all_rows, CountOf count_of)
      : descriptors(descriptors),
        all_rows(all_rows),
        first(first_of(thread_index(), experts)),
        end(first_of(thread_index() + 1, experts)) {
    unsigned rows = 0;
    for (unsigned expert = first; expert < end; expert++) {
      store_number(&descriptors[expert].m, larger<int>(count_of(expert), 0));
      rows += rows_of(expert, rows);
    }
    first_row = sum_before(rows, all_rows, &lds_at<unsigned>(0));
  }

  // Calls visit(expert, its first row, its rows), which may write that expert's record.
  template <class Visit>
  DEVICE INLINED void for_each(Visit visit) const {
    for (unsigned expert = first, row = first_row; expert < end; expert++) {
      const unsigned rows = rows_of(expert, row);
      visit(expert, row, rows);
      row += rows;
    }
  }

  // `tile` is how many the experts before it have.
  DEVICE INLINED void write(unsigned expert, ProblemDesc run, const ProblemDesc& pattern,
                            unsigned tile) const {
    run.first_block = tile * pattern.slices.value;
    run.partials += wide_product(run.first_block, pattern.slice_bytes);
    run.arrivals += tile;
    struct Pieces {
      Piece at[sizeof(ProblemDesc) / sizeof(Piece)];
    };
    const Pieces pieces = same_bits<Pieces>(run);
    UNROLL
    for (unsigned i = 0; i < sizeof(ProblemDesc) / sizeof(Piece); i++) {
      store<16>(reinterpret_cast<Piece*>(descriptors + expert) + i, pieces.at[i]);
    }
  }

  // As rows of A and C. Experts from `weighted` on have no B, and write zeros.
  DEVICE INLINED void write_rows(const ProblemDesc& pattern, unsigned weighted) const {
    const auto tiles_of = [&](unsigned rows) { return (rows + pattern.tile_rows - 1) / pattern.tile_rows; };
    unsigned tiles = 0;
    for_each([&](unsigned, unsigned, unsigned rows) INLINED { tiles += tiles_of(rows); });
    unsigned tile = sum_before(tiles, ~0u, &lds_at<unsigned>(0) + THREADS) * pattern.col_tiles.value;
    for_each([&](unsigned expert, unsigned row, unsigned rows) INLINED {
      ProblemDesc run = pattern;
      run.m = rows;
      run.count = rows > 0;
      run.row_tiles = divisor_of(larger(tiles_of(rows), 1u));
      run.a.start += row * pattern.a.batch_stride_bytes;
      run.b.start += expert * pattern.b.batch_stride_bytes;
      run.c.start += row * pattern.c.batch_stride_bytes;
      run.c.bias += expert * pattern.c.bias_stride_bytes;
      if (expert >= weighted) run.k = 0, run.slices = divisor_of(1);
      write(expert, run, pattern, tile);
      tile += tiles_of(rows) * pattern.col_tiles.value;
    });
  }
};

template <class, int THREADS>
struct Experts {
  static DEVICE constexpr int lds_bytes() { return Shares<THREADS>::LDS_BYTES; }

  static DEVICE void run(const Launch& launch) {
    const ProblemDesc pattern = read_table(launch.descriptors + launch.descriptor_count);
    const auto count_of = [&](unsigned expert) INLINED { return read_table(launch.row_counts + expert); };
    Shares<THREADS>(launch.descriptors, launch.descriptor_count, pattern.m, count_of)
        .write_rows(pattern, launch.descriptor_count);
  }
};
