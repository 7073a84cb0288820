// The kernels that prepare a caller's scratch. See setup.h.
#pragma once

#include "../setup.h"
#include "experts.h"

template <class, int THREADS>
struct TableUpload {
  static DEVICE constexpr int lds_bytes() { return 0; }

  static DEVICE void run(const UploadChunk& chunk) {
    const unsigned index = block_index() * THREADS + thread_index();
    Piece piece = {};
    if (index < chunk.given) {
      UNROLL
      for (int i = 0; i < 4; i++) piece.at[i] = chunk.words[index][i];
    }
    if (index < chunk.vectors) store<16>(chunk.to + 16ull * index, piece);
  }
};

// It is one block.
template <class, int THREADS>
struct ExpertTableBuilder {
  static DEVICE constexpr int lds_bytes() { return Shares<THREADS>::LDS_BYTES; }

  // Every expert has the same blocks, and splits its own k among as many of them as it can keep busy.
  static DEVICE INLINED void write_depths(const Shares<THREADS>& shares, const ProblemDesc& pattern) {
    constexpr unsigned GRAIN = 32;  // as in the planner's splits
    shares.for_each([&](unsigned expert, unsigned row, unsigned rows) INLINED {
      const unsigned last = larger(rows, 1u) - 1;
      ProblemDesc run = pattern;
      run.k = rows;
      run.count = 1;
      run.slice_k = (last / pattern.slices.value / GRAIN + 1) * GRAIN;
      run.slices = divisor_of(last / run.slice_k + 1);
      run.a.start += wide_product(row, pattern.a.k_stride) * BYTES_OF(pattern.c.dtype);
      run.b.start += wide_product(row, pattern.b.k_stride) * BYTES_OF(pattern.c.dtype);
      run.c.start += wide_product(expert, pattern.m) * pattern.c.batch_stride_bytes;
      shares.write(expert, run, pattern, expert * pattern.row_tiles.value * pattern.col_tiles.value);
    });
  }

  static DEVICE void run(const ExpertTable& routing) {
    const ProblemDesc pattern = routing.pattern;
    KEEP_ROLLED
    for (unsigned at = thread_index(); at < routing.counters; at += THREADS)
      store_number(pattern.arrivals + at, 0u);
    const auto end_of = [&](unsigned expert) INLINED { return larger(read_table(routing.ends + expert), 0); };
    const auto count_of = [&](unsigned expert) INLINED -> int {
      if (expert == routing.experts) return routing.rows;
      return end_of(expert) - (expert > 0 ? end_of(expert - 1) : 0);
    };
    const Shares<THREADS> shares(routing.descriptors, routing.experts + !routing.is_ragged_k, routing.rows,
                                 count_of);
    routing.is_ragged_k ? write_depths(shares, pattern) : shares.write_rows(pattern, routing.experts);
  }
};

// A thread has one unit of one gate.
template <class, int THREADS>
struct Biases {
  static DEVICE constexpr int lds_bytes() { return 0; }

  static DEVICE void run(const BiasPairs& pairs) {
    const unsigned item = block_index() * THREADS + thread_index(), lines = pairs.gates * pairs.hidden;
    const unsigned set = item / lines, line = item % lines, bytes = BYTES_OF(pairs.dtype);
    if (set >= pairs.sets) return;
    const auto value = [&](unsigned which) INLINED {
      const char* const at = read_table(pairs.given + 2 * set + which) + wide_product(line, bytes);
      return bytes == 2 ? load_element<Half>(at, pairs.dtype) : load_element<float>(at);
    };
    float sum = value(0);
    // A GRU's reset gate scales its candidate's recurrent bias.
    if (pairs.gates == 3 && line >= 2 * pairs.hidden) {
      store_number(pairs.extras + 4ull * (set * pairs.hidden + line - 2 * pairs.hidden), value(1));
    } else {
      sum += value(1);
    }
    char* const to = pairs.summed + wide_product(item, bytes);
    bytes == 2 ? store<2>(to, {to_half(sum, pairs.dtype)}) : store_number(to, sum);
  }
};
