// The view for a network's convolutions: an image's windows, times packed filters.
#pragma once

#include "launch.cl"

typedef Launch Arguments;

#include "image_output.cl"
#include "schedule.cl"

typedef ImageOutput OutputTile;

INLINE __global const Window* window_of(const Job* job) {
  return (__global const Window*)pointer_to(job->block, job->arguments->windows) + job->desc_index;
}

// A window's k counts its taps row by row, and in each the channels.
INLINE Operand open_operand(const Job* job, int which) {
  Operand operand = matrix_operand(job, which);
  operand.is_along_k = operand.is_aligned = true;
  if (which == B) return operand;
  const ConvAxis down = window_of(job)->down, across = window_of(job)->across;
  const int pixel = window_of(job)->pixel_bytes / ELEMENT_BYTES, row = pixel * across.inputs;
  const IndexMap lines = {across.outputs,
                          down.outputs,
                          {across.stride * pixel, down.stride * row, down.inputs * row},
                          {0, down.stride, 0},
                          {across.stride, 0, 0}};
  const IndexMap k_map = {window_of(job)->channels,
                          across.taps,
                          {1, across.dilation.value * pixel, down.dilation.value * row},
                          {0, 0, down.dilation.value},
                          {0, across.dilation.value, 0}};
  operand.start = start_of(job, A), operand.is_flat = false, operand.is_windowed = true;
  operand.lines = lines, operand.first_line = job->firsts[A], operand.ks = k_map,
  operand.first_k = job->first_k;
  operand.first = -(down.padding * row + across.padding * pixel), operand.first_y = -down.padding,
  operand.first_x = -across.padding;
  operand.height = down.inputs, operand.width = across.inputs;
  return operand;
}

INLINE OutputTile open_output(const Job* job) {
  return image_output(job->block, job->desc, window_of(job), job->product);
}

// Recomputes sums without the weights of -0, which only fill gaps and must not spread an Inf or a NaN. A NaN
// that no such input or overflow explains is the main loop's fault, and stays for verification to see.
INLINE Vec without_gaps(Job job, int row, int col, Vec suspect) {
  job.first_k = 0;
  const Operand a = open_operand(&job, A), b = open_operand(&job, B);
  const Points first = line_points(&a, row);
  BY_LANE(Vec, Sum) sums = {(Vec)0};
  float magnitude = 0;
  KEEP_ROLLED
  for (int k = 0; k < (int)job.desc->k; k++) {
    if (k % window_of(&job)->channels.value >= window_of(&job)->used_channels) continue;
    const Points at = moved(k_points_of(&a, k, 0), first, 0);
    const float input = are_inside(&a, at).s0 ? widened(a.start[at.at.s0]) : 0;
    UNROLL_BY_4
    for (int lane = 0; lane < WIDTH; lane++) {
      const float weight = widened(b.start[(ulong)min(col + lane, job.counts[B] - 1) * b.lines.at[0] + k]);
      if (as_uint(weight) != 0x80000000) sums.at[lane] += input * weight;
      magnitude += fabs(input * weight);
    }
  }
  return magnitude < 0x1p126f ? suspect : sums.all;
}

INLINE void finish_vec(const Job* job, const OutputTile* c, int row, int col, Vec sums) {
  if (any((sums != sums) & (LANES < job->counts[B] - col))) sums = without_gaps(*job, row, col, sums);
  write_channels(c, job->firsts[A] + row, job->firsts[B] + col, job->counts[B] - col, sums);
}
