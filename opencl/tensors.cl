// The view for a convolution, or one of its gradients, on tensors of any strides. Nothing is packed.
#pragma once

#include "launch.cl"

typedef Contraction Arguments;

#include "output.cl"

INLINE IndexMap index_map_of(const Axes* axes) {
  const IndexMap map = {axes->inner,
                        axes->middle,
                        {axes->strides[0], axes->strides[1], axes->strides[2]},
                        {0, axes->y_stride, 0},
                        {axes->x_stride, 0, 0}};
  return map;
}

INLINE Operand open_operand(const Job* job, int which) {
  const Contraction* const contraction = job->arguments;
  Operand operand = {start_of(job, which), false, index_map_of(&contraction->lines[which]),
                     index_map_of(&contraction->k_axes[which])};
  operand.first_line = job->firsts[which], operand.first_k = job->first_k;
  operand.is_along_k = contraction->are_along_k[which];
  operand.is_aligned = contraction->are_aligned[which] && (size_t)operand.start % sizeof(Elements) == 0;
  if (which == B) {
    operand.is_windowed = contraction->is_windowed;
    operand.first = contraction->first, operand.first_y = contraction->first_y,
    operand.first_x = contraction->first_x;
    operand.height = contraction->height, operand.width = contraction->width;
  }
  return operand;
}

INLINE void finish_vec(const Job* job, const OutputTile* c, int row, int col, Vec sums) {
  const uint c_row = job->firsts[A] + row, c_col = job->firsts[B] + col;
  const IndexMap cols = index_map_of(&job->arguments->cols);
  const long of_row = (long)c_row * c->row_stride;
  uint rest = c_col;
  const uint inner = divmod(&rest, cols.inner), middle = divmod(&rest, cols.middle);
  const int first = inner * cols.at[0] + middle * cols.at[1] + rest * cols.at[2];
  VecRef to = dense(c->start, of_row + first, job->counts[B] - col, c->has_elements);
  to.is_dense = cols.at[0] == 1 && inner + WIDTH <= cols.inner.value;
  if (!to.is_dense) to.offsets = points_on(&cols, (int)c_col + LANES).at - first;
  write_vec(c, to, c_row, c_col, sums);
}
