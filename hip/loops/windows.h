// Where a window's taps lie in an image. A window's k counts its taps row by row, and in each the channels.
#pragma once

#include "schedule.h"

// A place in an image, or the way from one to another. `byte` means something only inside the image.
struct Point {
  unsigned byte;
  int y, x;

  DEVICE Point operator+(Point step) const { return {byte + step.byte, y + step.y, x + step.x}; }
};

DEVICE bool lies_inside(const Window& window, Point at) {
  return (static_cast<unsigned>(at.y) < window.down.inputs) &
         (static_cast<unsigned>(at.x) < window.across.inputs);
}

DEVICE const char* outside_of(const Window* window) { return reinterpret_cast<const char*>(window->outside); }

// Of the window that gives this pixel of the output, counted over all the images.
DEVICE Point first_tap(const Window& window, unsigned pixel) {
  const int x = take_digit(pixel, window.across.outputs) * window.across.stride - window.across.padding;
  const int y = take_digit(pixel, window.down.outputs) * window.down.stride - window.down.padding;
  return {((pixel * window.down.inputs + y) * window.across.inputs + x) * window.pixel_bytes, y, x};
}

// From a window's first tap.
DEVICE Point point_of_tap(const Window& window, unsigned tap) {
  const int x = take_digit(tap, window.across.taps) * window.across.dilation.value;
  const int y = tap * window.down.dilation.value;
  return {(y * window.across.inputs + x) * window.pixel_bytes, y, x};
}

template <int BYTES>
DEVICE Point point_of_k(const Window& window, unsigned k) {
  const unsigned channel = take_digit(k, window.channels);
  return point_of_tap(window, k) + Point{channel * BYTES, 0, 0};
}

// A thread's LINES windows of a tile, LINE_STEP apart. Those past the edge repeat the last.
template <int BYTES, int LINES, int LINE_STRIDE>
struct Windows {
  const Window& window;
  const char* image;
  Point firsts[LINES];

  DEVICE Windows(const Job& job, int line) : window(job.patch.window), image(job.a.start) {
    UNROLL
    for (int i = 0; i < LINES; i++) {
      firsts[i] = first_tap(window, job.patch.pixel + smaller(line + i * LINE_STRIDE, job.a.count - 1));
    }
  }

  // Calls visit(i, the address of window i's piece at k, whether there is one).
  template <class Visit>
  DEVICE void for_each_piece(unsigned k, bool is_in_range, Visit visit) const {
    const Point step = point_of_k<BYTES>(window, k);
    UNROLL
    for (int i = 0; i < LINES; i++) {
      const Point at = firsts[i] + step;
      visit(i, image + at.byte, is_in_range & lies_inside(window, at));
    }
  }
};
