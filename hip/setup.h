// The arguments of the kernels that prepare a caller's scratch for the launches after them. A graph keeps its
// own copy of a kernel's argument, so it can replay them, which it could not do with a copy from the host's
// memory.
#pragma once

#include "launch.h"

// Eighteen runs. With the runtime's hidden arguments, a kernel may take 4 KiB.
enum { CHUNK_VECTORS = 234 };

// Pieces of 16 bytes: the `given` ones, and then zeros.
struct alignas(16) UploadChunk {
  unsigned words[CHUNK_VECTORS][4];
  Timestamp* timestamps;
  char* to;
  unsigned given, vectors;
};

// A table for experts, from the row at which each one ends.
struct ExpertTable {
  ProblemDesc pattern;  // its A and C are a row apart
  Timestamp* timestamps;
  ProblemDesc* descriptors;
  const int* ends;
  unsigned experts, rows;
  unsigned counters;  // how many to clear, from the pattern's `arrivals` on
  // If so, the rows are those of B and the columns of A, and the experts' Cs lie back to back. If not, there
  // is a run more than there are experts, which clears the rest of C.
  unsigned is_ragged_k;
};

// PyTorch's two biases of each layer and direction of an RNN, as a projection and a recurrence read them.
struct BiasPairs {
  Timestamp* timestamps;
  const char* const* given;  // the input's and the recurrent one, for each set
  char* summed;              // by set, gate and unit
  float* extras;             // by set and unit, and zeros so far
  unsigned sets, gates, hidden;
  ElementType dtype;
};
