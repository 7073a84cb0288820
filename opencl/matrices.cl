// The view of plain products. A view gives a loop `open_source`, `open_target` and `finish_strip`.
#pragma once

#include "launch.cl"

#if IS_ALONE
typedef ProblemDesc Arguments;
#else
typedef Launch Arguments;
#endif

#include "output.cl"

INLINE Source open_source(const Job* job, int which) { return matrix_source(job, which); }

// At a place in the tile.
INLINE void finish_strip(const Job* job, const Target* c, int row, int col, Strip sums) {
  const uint own_row = job->firsts[A] + row, own_col = job->firsts[B] + col;
  const Spread to =
      dense(c->start, (ulong)own_row * c->row_stride + own_col, job->counts[B] - col, c->has_elements);
  write_strip(c, to, own_row, own_col, sums);
}
