// A product whose operands are tensors of any strides: a convolution, or one of its gradients. The Rust side
// is generated from this file.
#pragma once

#include "../hip/launch.h"

// One of M, N and K, as up to three of a tensor's axes, fastest first. Strides are in elements.
struct Axes {
  Divisor inner, middle;
  int strides[3];
  int x_stride, y_stride;  // how the inner axis and the middle one move within an image
};

// B is read through a window, and is zero outside its image.
struct Contraction {
  ProblemDesc desc;          // C's rows are its `row_stride` apart
  Axes lines[2], k_axes[2];  // of A, and of B
  Axes cols;                 // of C
  int first, first_y, first_x;
  unsigned height, width;
  unsigned char is_windowed, are_along_k[2], are_aligned[2];  // as in operands.cl
};
