// Our kernels that prepare a caller's scratch, as plain loops.
#pragma once

#include <cstring>

#include "../../../hip/preparation.h"
#include "fake.h"

inline void deliver(const Parcel& parcel) {
  memset(parcel.to, 0, 16 * parcel.pieces);
  memcpy(parcel.to, parcel.words, 16 * parcel.given);
}

// The offsets are sound.
inline void route(const Routing& routing) {
  const Run& pattern = routing.pattern;
  for (long expert = 0, row = 0; expert < routing.experts + !routing.shares_depth; expert++) {
    const long rows = (expert < routing.experts ? routing.ends[expert] : routing.rows) - row;
    Run& run = routing.runs[expert] = pattern;
    run.count = 1;
    if (routing.shares_depth) {
      run.k = rows;
      run.a.start += row * run.a.k_step * BYTES_OF(run.c.dtype);
      run.b.start += row * run.b.k_step * BYTES_OF(run.c.dtype);
      run.c.start += expert * run.m * run.c.bytes_apart;
    } else {
      run.m = rows, run.k = expert < routing.experts ? run.k : 0;
      run.a.start += row * run.a.bytes_apart;
      run.b.start += expert * run.b.bytes_apart;
      run.c.start += row * run.c.bytes_apart;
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
