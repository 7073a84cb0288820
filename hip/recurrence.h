// What the library hands to a recurrent layer's kernels. The Rust side is generated from this file.
#pragma once

#include "launch.h"

// Gates are in PyTorch's order. LSTM: input, forget, candidate, output. GRU: reset, update, candidate.
enum { CELL_LSTM, CELL_GRU, CELL_GRU_RESET_BEFORE, CELL_TANH, CELL_RELU };

// Where a block group's blocks pass the state to each other.
enum { WITHIN_BLOCK, WITHIN_CLUSTER, THROUGH_MEMORY };

// The most that every whole GPU with clusters takes.
enum { MOST_CLUSTER_BLOCKS = 8 };

// Distances are in elements. A row is one of the batch's sequences.
struct Strided {
  ADDRESS(char) start;
  int step, row, direction, unit;
};

// A step has one product. Where the reset gate comes before the candidate's product, it has two.
struct Phase {
  unsigned first_gate;
  Divisor gates;
  unsigned first_tile;  // in the persistent kernel, of a block's tiles of weights
};

// The persistent kernel. A block group has some rows in one direction, and each of its blocks some hidden
// units.
struct BlockGroups {
  ADDRESS(unsigned) exchange_buffer;  // THROUGH_MEMORY: two boxes for each resident block group
  ADDRESS(unsigned) turns;            // THROUGH_MEMORY: for each block, how often it has ever posted
  ADDRESS(unsigned) timeout_flag;     // in the host's memory; set where a wait did not end
  unsigned spin_limit;                // how many polls a wait may take
  unsigned exchange;
  unsigned threads, count,
      resident;               // each resident block group takes every `resident`-th of `count` in turn
  Divisor blocks, row_tiles;  // of a block group, and of the batch
  Divisor units;              // of a block
  unsigned rows;              // of a block group
  Divisor slices;             // a task is one tile of weights, and so one part of their depth
  unsigned tasks;
  Divisor row_polls;  // how many polls cover one row of the state
  // LDS has the state from its start, then the sums by part and row, then a cluster's mail. In bytes.
  unsigned state_row, sums, sums_row, cluster_exchange, lds_bytes;
};

// A launch of the cell between the GEMMs of two phases. All three are by direction, then by row.
struct Stepping {
  ADDRESS(char) operands;     // the next GEMM's A, whose rows are as long as the weights'
  ADDRESS(const float) sums;  // the last one's C
  ADDRESS(float) kept;        // two numbers for each unit
  int step;                   // -1 before the first
  unsigned phase;
};

struct Recurrence {
  ADDRESS(Timestamp) timestamps;
  Strided projected;
  Strided output;
  Strided initial[2], final[2];  // the hidden state, and the cell state of an LSTM
  ADDRESS(const char) weights;   // a direction's, by gate and unit
  // Four for each direction and unit: an LSTM's peepholes, or a GRU's candidate's bias.
  ADDRESS(const float) extras;
  ADDRESS(const int) lengths;  // null where all are `steps`
  unsigned weight_row;         // `hidden`, and zeros up to a whole piece
  unsigned steps, batch, hidden, directions;
  unsigned reversed;  // a bit for each direction
  unsigned cell, gates, phase_count;
  ElementType dtype;
  Phase phases[2];
  unsigned gate_stride;  // in `projected`
  BlockGroups block_groups;
  Stepping stepping;
  long weight_stride_bytes;  // from one direction to the next
};
