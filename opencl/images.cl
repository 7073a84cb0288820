// The view of a network's convolutions: an image's windows, times packed filters.
#pragma once

#include "launch.cl"

typedef Launch Arguments;

#include "image_output.cl"
#include "schedule.cl"

typedef ImageOutput Target;

INLINE __global const Window* window_of(const Job* job) {
  return (__global const Window*)pointer_to(job->block, job->arguments->windows) + job->run_index;
}

// A window's k counts its taps row by row, and in each the channels.
INLINE Source open_source(const Job* job, int which) {
  Source own = matrix_source(job, which);
  own.is_along_k = own.is_aligned = true;
  if (which == B) return own;
  const ConvAxis down = window_of(job)->down, across = window_of(job)->across;
  const int pixel = window_of(job)->pixel_bytes / ELEMENT_BYTES, row = pixel * across.inputs;
  const Walk lines = {across.outputs,
                      down.outputs,
                      {across.stride * pixel, down.stride * row, down.inputs * row},
                      {0, down.stride, 0},
                      {across.stride, 0, 0}};
  const Walk depth = {window_of(job)->channels,
                      across.taps,
                      {1, across.dilation.value * pixel, down.dilation.value * row},
                      {0, 0, down.dilation.value},
                      {0, across.dilation.value, 0}};
  own.start = start_of(job, A), own.is_flat = false, own.is_windowed = true;
  own.lines = lines, own.first_line = job->firsts[A], own.depth = depth, own.first_k = job->first_k;
  own.first = -(down.padding * row + across.padding * pixel), own.first_y = -down.padding,
  own.first_x = -across.padding;
  own.height = down.inputs, own.width = across.inputs;
  return own;
}

INLINE Target open_target(const Job* job) {
  return image_output(job->block, job->run, window_of(job), job->product);
}

// Weights of -0 only fill gaps, and must not spread an input that is not finite. This leaves them out. Where
// no such input or overflow explains a NaN, the main loop is at fault, and the NaN stays for verification to
// see.
INLINE Strip without_gaps(Job job, int row, int col, Strip suspect) {
  job.first_k = 0;
  const Source a = open_source(&job, A), b = open_source(&job, B);
  const Points first = line_points(&a, row);
  BY_LANE(Strip, Sum) sums = {(Strip)0};
  float magnitude = 0;
  KEEP_ROLLED
  for (int k = 0; k < (int)job.run->k; k++) {
    if (k % window_of(&job)->channels.value >= window_of(&job)->used_channels) continue;
    const Points at = moved(depth_points(&a, k, 0), first, 0);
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

INLINE void finish_strip(const Job* job, const Target* c, int row, int col, Strip sums) {
  if (any((sums != sums) & (LANES < job->counts[B] - col))) sums = without_gaps(*job, row, col, sums);
  write_channels(c, job->firsts[A] + row, job->firsts[B] + col, job->counts[B] - col, sums);
}
