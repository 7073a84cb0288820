// The arguments of the setup kernels, which prepare a caller-owned workspace for later launches. A graph
// keeps a copy of a kernel's argument, so it can replay these, unlike a copy from host memory.
#pragma once

#include "launch.h"

// Room for 18 problem descriptors. A kernel's arguments, with the runtime's hidden ones, may take 4 KiB.
enum { CHUNK_VECTORS = 234 };

// Writes `vectors` 16-byte vectors to `to`: the first `given` from `words`, and then zeros.
struct alignas(16) UploadChunk {
  unsigned words[CHUNK_VECTORS][4];
  Timestamp* timestamps;
  char* to;
  unsigned given, vectors;
};

// Builds a descriptor for each expert, from the row at which each expert ends.
struct ExpertTable {
  ProblemDesc pattern;  // the batch strides of its A and C are one row
  Timestamp* timestamps;
  ProblemDesc* descriptors;
  const int* ends;
  unsigned experts, rows;
  unsigned counters;  // how many to clear, from the pattern's `arrivals` on
  // If set, the experts divide K (B's rows and A's columns), and their Cs lie back to back. Otherwise they
  // divide M, and one more descriptor clears the rest of C.
  unsigned is_ragged_k;
};

// Combines PyTorch's two biases for each set (a layer in one direction) into the form that the kernels read.
struct BiasPairs {
  Timestamp* timestamps;
  const char* const* given;  // the input's and the recurrent one, for each set
  char* summed;              // by set, gate and unit
  float* extras;             // by set and unit; must be zeros beforehand
  unsigned sets, gates, hidden;
  ElementType dtype;
};
