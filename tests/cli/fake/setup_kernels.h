// Our kernels that prepare a caller's scratch, as plain loops.
#pragma once

#include <cstring>

#include "../../../hip/setup.h"
#include "fake.h"

inline void deliver(const UploadChunk& chunk) {
  memset(chunk.to, 0, 16 * chunk.vectors);
  memcpy(chunk.to, chunk.words, 16 * chunk.given);
}

// The offsets are sound.
inline void route(const ExpertTable& routing) {
  const ProblemDesc& pattern = routing.pattern;
  for (long expert = 0, row = 0; expert < routing.experts + !routing.is_ragged_k; expert++) {
    const long rows = (expert < routing.experts ? routing.ends[expert] : routing.rows) - row;
    ProblemDesc& run = routing.descriptors[expert] = pattern;
    run.count = 1;
    if (routing.is_ragged_k) {
      run.k = rows;
      run.a.start += row * run.a.k_stride * BYTES_OF(run.c.dtype);
      run.b.start += row * run.b.k_stride * BYTES_OF(run.c.dtype);
      run.c.start += expert * run.m * run.c.batch_stride_bytes;
    } else {
      run.m = rows, run.k = expert < routing.experts ? run.k : 0;
      run.a.start += row * run.a.batch_stride_bytes;
      run.b.start += expert * run.b.batch_stride_bytes;
      run.c.start += row * run.c.batch_stride_bytes;
    }
    row += rows;
  }
}

// In f32.
inline void add_biases(const BiasPairs& pairs) {
  const unsigned lines = pairs.gates * pairs.hidden;
  for (unsigned item = 0; item < pairs.sets * lines; item++) {
    const unsigned set = item / lines, line = item % lines;
    const auto* given = reinterpret_cast<const float* const*>(pairs.given) + 2 * set;
    float& sum = reinterpret_cast<float*>(pairs.summed)[item] = given[0][line];
    const bool is_extra = pairs.gates == 3 && line >= 2 * pairs.hidden;
    (is_extra ? pairs.extras[4 * (set * pairs.hidden + line % pairs.hidden)] : sum) += given[1][line];
  }
}

// As with a real launch, the argument is copied at once.
template <class Argument>
int prepare_on(Stream* stream, void (*kernel)(const Argument&), void* argument) {
  return enqueue(stream, [kernel, copy = *static_cast<Argument*>(argument)] { kernel(copy); });
}
