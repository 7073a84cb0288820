// One launch for a layer of experts, whose sizes only the device knows. The Rust side is generated from this
// file.
#pragma once

#include "../hip/launch.h"

// The experts divide M, and each has a B; or they divide K, and each has a C. Each takes as many of the next
// rows as its end offset exceeds the previous one, while any are left.
struct Ragged {
  ProblemDesc desc;  // a batch, with a product for each expert
  ADDRESS(const int) ends;
  unsigned experts, is_ragged_k;
};
