// The setup kernels, which prepare a caller-owned workspace. See setup.h.
#pragma once

#include "../setup.h"
#include "experts.h"

template <class, int THREADS>
struct TableUpload {
  static DEVICE constexpr int lds_bytes() { return 0; }

  static DEVICE void run(const UploadChunk& chunk) {
    const unsigned index = block_index() * THREADS + thread_index();
    Vec16 vec = {};
    if (index < chunk.given) {
      UNROLL
      for (int i = 0; i < 4; i++) vec.at[i] = chunk.words[index][i];
    }
    if (index < chunk.vectors) store<16>(chunk.to + 16ull * index, vec);
  }
};

// Builds the experts' descriptors from their offsets. It runs as one block.
template <class, int THREADS>
struct ExpertTableBuilder {
  static DEVICE constexpr int lds_bytes() { return ExpertRange<THREADS>::LDS_BYTES; }

  // For experts that divide K. Each has the same blocks, and splits its K among as many as it can keep busy.
  static DEVICE INLINED void write_ragged_k(const ExpertRange<THREADS>& experts, const ProblemDesc& pattern) {
    constexpr unsigned GRAIN = 32;  // as in the planner's splits
    experts.for_each([&](unsigned expert, unsigned row, unsigned rows) INLINED {
      const unsigned last = max_of(rows, 1u) - 1;
      ProblemDesc desc = pattern;
      desc.k = rows;
      desc.count = 1;
      desc.slice_k = (last / pattern.slices.value / GRAIN + 1) * GRAIN;
      desc.slices = divisor_of(last / desc.slice_k + 1);
      desc.a.start += mul_wide(row, pattern.a.k_stride) * BYTES_OF(pattern.c.dtype);
      desc.b.start += mul_wide(row, pattern.b.k_stride) * BYTES_OF(pattern.c.dtype);
      desc.c.start += mul_wide(expert, pattern.m) * pattern.c.batch_stride_bytes;
      experts.write(expert, desc, pattern, expert * pattern.row_tiles.value * pattern.col_tiles.value);
    });
  }

  static DEVICE void run(const ExpertTable& table) {
    const ProblemDesc pattern = table.pattern;
    KEEP_ROLLED
    for (unsigned at = thread_index(); at < table.counters; at += THREADS)
      store_number(pattern.arrivals + at, 0u);
    const auto end_of = [&](unsigned expert) INLINED { return max_of(read_table(table.ends + expert), 0); };
    const auto count_of = [&](unsigned expert) INLINED -> int {
      if (expert == table.experts) return table.rows;
      return end_of(expert) - (expert > 0 ? end_of(expert - 1) : 0);
    };
    const ExpertRange<THREADS> experts(table.descriptors, table.experts + !table.is_ragged_k, table.rows,
                                       count_of);
    table.is_ragged_k ? write_ragged_k(experts, pattern) : experts.write_rows(pattern, table.experts);
  }
};

// Each thread adds the biases of one hidden unit of one gate.
template <class, int THREADS>
struct Biases {
  static DEVICE constexpr int lds_bytes() { return 0; }

  static DEVICE void run(const BiasPairs& pairs) {
    const unsigned item = block_index() * THREADS + thread_index(), lines = pairs.gates * pairs.hidden;
    const unsigned set = item / lines, line = item % lines, bytes = BYTES_OF(pairs.dtype);
    if (set >= pairs.sets) return;
    const auto value = [&](unsigned which) INLINED {
      const char* const at = read_table(pairs.given + 2 * set + which) + mul_wide(line, bytes);
      return bytes == 2 ? load_element<Half>(at, pairs.dtype) : load_element<float>(at);
    };
    float sum = value(0);
    // A GRU's reset gate scales its candidate's recurrent bias.
    if (pairs.gates == 3 && line >= 2 * pairs.hidden) {
      store_number(pairs.extras + 4ull * (set * pairs.hidden + line - 2 * pairs.hidden), value(1));
    } else {
      sum += value(1);
    }
    char* const to = pairs.summed + mul_wide(item, bytes);
    bytes == 2 ? store<2>(to, {to_half(sum, pairs.dtype)}) : store_number(to, sum);
  }
};
