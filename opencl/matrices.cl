// The view for plain matrices. A view gives a main loop `open_operand`, `open_output` and `finish_vec`.
#pragma once

#include "launch.cl"

#if IS_RAGGED
typedef Ragged Arguments;
#elif IS_SINGLE_PROBLEM
typedef ProblemDesc Arguments;
#else
typedef Launch Arguments;
#endif

#include "output.cl"

INLINE Operand open_operand(const Job* job, int which) { return matrix_operand(job, which); }

// Runs the epilogue on one vector of sums, at `row` and `col` within the tile.
INLINE void finish_vec(const Job* job, const OutputTile* c, int row, int col, Vec sums) {
  const uint c_row = job->firsts[A] + row, c_col = job->firsts[B] + col;
  const VecRef to =
      dense(c->start, (ulong)c_row * c->row_stride + c_col, job->counts[B] - col, c->has_elements);
  write_vec(c, to, c_row, c_col, sums);
}
