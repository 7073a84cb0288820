// The arguments of a recurrent layer's kernels. Their Rust side is generated from this file.
#pragma once

#include "launch.h"

// Gates are in PyTorch's order. LSTM: input, forget, candidate, output. GRU: reset, update, candidate.
enum { CELL_LSTM, CELL_GRU, CELL_GRU_RESET_BEFORE, CELL_TANH, CELL_RELU };

// Where a block group's blocks pass the state to each other.
enum { WITHIN_BLOCK, WITHIN_CLUSTER, THROUGH_MEMORY };

// The largest cluster that every unpartitioned GPU with clusters can launch.
enum { MAX_CLUSTER_BLOCKS = 8 };

// A tensor and its strides, in elements. A row is one of the batch's sequences, and a unit a hidden unit.
struct Strided {
  ADDRESS(char) start;
  int step, row, direction, unit;
};

// One product of a time step. A step has one phase, or two where a GRU's reset gate precedes the product.
struct Phase {
  unsigned first_gate;
  Divisor gates;
  unsigned first_tile;  // persistent kernel: the phase's first tile among a block's weights
};

// How the persistent kernel divides a layer. A block group has some rows in one direction, and each of its
// blocks has some of the hidden units.
struct BlockGroups {
  ADDRESS(unsigned) exchange_buffer;  // THROUGH_MEMORY: two buffers for each resident block group
  ADDRESS(unsigned) epochs;           // THROUGH_MEMORY: each block's exchanges, over all launches
  ADDRESS(unsigned) timeout_flag;     // in host memory; set when a wait exceeds `spin_limit`
  unsigned spin_limit;                // how many polls a wait may take
  unsigned exchange;
  // Each of the `resident` block groups takes every `resident`-th of the `count` in turn.
  unsigned threads, count, resident;
  Divisor blocks, row_tiles;  // per block group, and in the batch
  Divisor units;              // hidden units per block
  unsigned rows;              // per block group
  Divisor slices;             // of the weights' K; a task is one tile of weights in one slice
  unsigned tasks;
  Divisor row_polls;  // how many polls cover one row of the state
  // LDS's layout, in bytes: the state, then the sums by slice and row, then a cluster's exchange buffers.
  unsigned state_row_bytes, sums, sums_row_bytes, cluster_exchange, lds_bytes;
};

// The cell's launch between the GEMMs of two phases. The three arrays are by direction, then by row.
struct CellStep {
  ADDRESS(char) operands;      // the next GEMM's A, whose rows are as long as the weights'
  ADDRESS(const float) sums;   // the previous GEMM's C
  ADDRESS(float) saved_state;  // the hidden and cell state of each unit
  int step;                    // -1 before the first
  unsigned phase;
};

struct Recurrence {
  ADDRESS(Timestamp) timestamps;
  Strided projected;
  Strided output;
  Strided initial[2], final[2];  // the hidden state, and the cell state of an LSTM
  ADDRESS(const char) weights;   // by direction, gate and unit
  // Four floats for each direction and unit: an LSTM's peepholes, or the recurrent bias of a GRU's candidate.
  ADDRESS(const float) extras;
  ADDRESS(const int) lengths;  // null where all are `steps`
  unsigned weight_row_stride;  // `hidden`, padded with zeros to a whole 16-byte vector
  unsigned steps, batch, hidden, directions;
  unsigned reversed;  // a bit for each direction
  unsigned cell, gates, phase_count;
  ElementType dtype;
  Phase phases[2];
  unsigned gate_stride;  // in `projected`
  BlockGroups block_groups;
  CellStep cell_step;
  long weight_stride_bytes;  // from one direction to the next
};
