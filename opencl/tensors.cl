// The view of a convolution, or one of its gradients, on tensors of any strides. Nothing is packed or
// unfolded.
#pragma once

#include "launch.cl"

typedef Contraction Arguments;

#include "output.cl"

INLINE Walk walk_of(const Axes* axes) {
  const Walk own = {axes->inner,
                    axes->middle,
                    {axes->strides[0], axes->strides[1], axes->strides[2]},
                    {0, axes->y_step, 0},
                    {axes->x_step, 0, 0}};
  return own;
}

INLINE Source open_source(const Job* job, int which) {
  const Contraction* const all = job->arguments;
  Source own = {start_of(job, which), false, walk_of(&all->lines[which]), walk_of(&all->depths[which])};
  own.first_line = job->firsts[which], own.first_k = job->first_k;
  own.is_along_k = all->are_along_k[which];
  own.is_aligned = all->are_aligned[which] && (size_t)own.start % sizeof(Elements) == 0;
  if (which == B) {
    own.is_windowed = all->is_windowed;
    own.first = all->first, own.first_y = all->first_y, own.first_x = all->first_x;
    own.height = all->height, own.width = all->width;
  }
  return own;
}

INLINE void finish_strip(const Job* job, const Target* c, int row, int col, Strip sums) {
  const uint own_row = job->firsts[A] + row, own_col = job->firsts[B] + col;
  const Walk cols = walk_of(&job->arguments->cols);
  const long of_row = (long)own_row * c->row_stride;
  uint rest = own_col;
  const uint inner = take_digit(&rest, cols.inner), middle = take_digit(&rest, cols.middle);
  const int first = inner * cols.at[0] + middle * cols.at[1] + rest * cols.at[2];
  Spread to = dense(c->start, of_row + first, job->counts[B] - col, c->has_elements);
  to.is_dense = cols.at[0] == 1 && inner + WIDTH <= cols.inner.value;
  if (!to.is_dense) to.offsets = points_on(&cols, (int)own_col + LANES).at - first;
  write_strip(c, to, own_row, own_col, sums);
}
