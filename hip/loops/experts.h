// Writes the descriptors of a launch whose row counts are in device memory. It is one block, run just before.
//
// Each expert has the next rows of one A and one C, and its own B. The experts' descriptors are followed by a
// pattern for them. Its `m` is the capacity in rows, and the batch strides of its A and C are one row.
#pragma once

#include "schedule.h"

DEVICE Divisor divisor_of(unsigned value) {
  const unsigned shift = 31 - leading_zeros(2 * value - 1);
  return {value, static_cast<unsigned>((((1ull << shift) - value) << 32) / value + 1), shift};
}

// One thread's consecutive experts, and their rows.
template <int THREADS>
class ExpertRange {
  ProblemDesc* const descriptors;
  const unsigned all_rows, first, end;
  unsigned first_row;

  // The exclusive prefix sum of `count` over the block's threads, capped at `limit`.
  static DEVICE unsigned prefix_sum(unsigned count, unsigned limit, unsigned* counts) {
    counts[thread_index()] = count;
    lds_barrier();
    u64 sum = 0;
    UNROLL_BY(8)
    for (unsigned thread = 0; thread < thread_index(); thread++) sum += counts[thread];
    return min_of<u64>(sum, limit);
  }

  static DEVICE unsigned first_of(unsigned thread, unsigned experts) {
    return min_of(thread * ((experts + THREADS - 1) / THREADS), experts);
  }

  // Reads back the count that this thread stored, and caps it at the rows that are left.
  DEVICE unsigned rows_of(unsigned expert, unsigned row) const {
    compiler_fence();
    return min_of(load<4>(&descriptors[expert].m).at[0], all_rows - row);
  }

 public:
  static constexpr int LDS_BYTES = 2 * THREADS * sizeof(unsigned);

  // Counts are not trusted: a negative one is zero, and none goes past the last row. They may even change
  // meanwhile, so each is read once and kept in its descriptor.
  template <class CountOf>
  DEVICE ExpertRange(ProblemDesc* descriptors, unsigned experts, unsigned all_rows, CountOf count_of)
      : descriptors(descriptors),
        all_rows(all_rows),
        first(first_of(thread_index(), experts)),
        end(first_of(thread_index() + 1, experts)) {
    unsigned rows = 0;
    for (unsigned expert = first; expert < end; expert++) {
      store_number(&descriptors[expert].m, max_of<int>(count_of(expert), 0));
      rows += rows_of(expert, rows);
    }
    first_row = prefix_sum(rows, all_rows, &lds_at<unsigned>(0));
  }

  // Calls visit(expert, its first row, its rows), which may write that expert's descriptor.
  template <class Visit>
  DEVICE INLINED void for_each(Visit visit) const {
    for (unsigned expert = first, row = first_row; expert < end; expert++) {
      const unsigned rows = rows_of(expert, row);
      visit(expert, row, rows);
      row += rows;
    }
  }

  // Stores an expert's descriptor. `tile` counts the tiles of the experts before it.
  DEVICE INLINED void write(unsigned expert, ProblemDesc desc, const ProblemDesc& pattern,
                            unsigned tile) const {
    desc.first_block = tile * pattern.slices.value;
    desc.partials += mul_wide(desc.first_block, pattern.slice_bytes);
    desc.arrivals += tile;
    struct Vecs {
      Vec16 at[sizeof(ProblemDesc) / sizeof(Vec16)];
    };
    const Vecs vecs = bit_cast<Vecs>(desc);
    UNROLL
    for (unsigned i = 0; i < sizeof(ProblemDesc) / sizeof(Vec16); i++) {
      store<16>(reinterpret_cast<Vec16*>(descriptors + expert) + i, vecs.at[i]);
    }
  }

  // Writes descriptors for experts that divide M. Those from `weighted` on have no B, and write zeros.
  DEVICE INLINED void write_rows(const ProblemDesc& pattern, unsigned weighted) const {
    const auto tiles_of = [&](unsigned rows) { return (rows + pattern.tile_rows - 1) / pattern.tile_rows; };
    unsigned tiles = 0;
    for_each([&](unsigned, unsigned, unsigned rows) INLINED { tiles += tiles_of(rows); });
    unsigned tile = prefix_sum(tiles, ~0u, &lds_at<unsigned>(0) + THREADS) * pattern.col_tiles.value;
    for_each([&](unsigned expert, unsigned row, unsigned rows) INLINED {
      ProblemDesc desc = pattern;
      desc.m = rows;
      desc.count = rows > 0;
      desc.row_tiles = divisor_of(max_of(tiles_of(rows), 1u));
      desc.a.start += row * pattern.a.batch_stride_bytes;
      desc.b.start += expert * pattern.b.batch_stride_bytes;
      desc.c.start += row * pattern.c.batch_stride_bytes;
      desc.c.bias += expert * pattern.c.bias_stride_bytes;
      if (expert >= weighted) desc.k = 0, desc.slices = divisor_of(1);
      write(expert, desc, pattern, tile);
      tile += tiles_of(rows) * pattern.col_tiles.value;
    });
  }
};

template <class, int THREADS>
struct Experts {
  static DEVICE constexpr int lds_bytes() { return ExpertRange<THREADS>::LDS_BYTES; }

  static DEVICE void run(const Launch& launch) {
    const ProblemDesc pattern = read_table(launch.descriptors + launch.descriptor_count);
    const auto count_of = [&](unsigned expert) INLINED { return read_table(launch.row_counts + expert); };
    ExpertRange<THREADS>(launch.descriptors, launch.descriptor_count, pattern.m, count_of)
        .write_rows(pattern, launch.descriptor_count);
  }
};
