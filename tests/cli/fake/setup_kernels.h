// Our setup kernels, as plain loops.
#pragma once

#include <cstring>

#include "../../../hip/setup.h"
#include "fake.h"

inline void upload_chunk(const UploadChunk& chunk) {
  memset(chunk.to, 0, 16 * chunk.vectors);
  memcpy(chunk.to, chunk.words, 16 * chunk.given);
}

// Unlike the real kernel, this trusts the offsets.
inline void build_expert_table(const ExpertTable& table) {
  const ProblemDesc& pattern = table.pattern;
  for (long expert = 0, row = 0; expert < table.experts + !table.is_ragged_k; expert++) {
    const long rows = (expert < table.experts ? table.ends[expert] : table.rows) - row;
    ProblemDesc& desc = table.descriptors[expert] = pattern;
    desc.count = 1;
    if (table.is_ragged_k) {
      desc.k = rows;
      desc.a.start += row * desc.a.k_stride * BYTES_OF(desc.c.dtype);
      desc.b.start += row * desc.b.k_stride * BYTES_OF(desc.c.dtype);
      desc.c.start += expert * desc.m * desc.c.batch_stride_bytes;
    } else {
      desc.m = rows, desc.k = expert < table.experts ? desc.k : 0;
      desc.a.start += row * desc.a.batch_stride_bytes;
      desc.b.start += expert * desc.b.batch_stride_bytes;
      desc.c.start += row * desc.c.batch_stride_bytes;
    }
    row += rows;
  }
}

inline void add_biases(const BiasPairs& pairs) {
  const unsigned lines = pairs.gates * pairs.hidden;
  for (unsigned item = 0; item < pairs.sets * lines; item++) {
    const unsigned set = item / lines, line = item % lines;
    const Type type = type_of_tag(pairs.dtype);
    const float input = Element{pairs.given[2 * set], line, type},
                recurrent = Element{pairs.given[2 * set + 1], line, type};
    const bool is_extra = pairs.gates == 3 && line >= 2 * pairs.hidden;
    if (is_extra) pairs.extras[4 * (set * pairs.hidden + line % pairs.hidden)] += recurrent;
    Element{pairs.summed, item, type} = is_extra ? input : input + recurrent;
  }
}

// As with a real launch, the argument is copied at once.
template <class Argument>
int enqueue_setup_kernel(Stream* stream, void (*kernel)(const Argument&), void* argument) {
  return enqueue(stream, [kernel, copy = *static_cast<Argument*>(argument)] { kernel(copy); });
}
