// Where a window's taps lie in an image. A window's k counts its taps row by row, and in each the channels.
#pragma once

#include "schedule.h"

// A position in an image, or an offset between two. `byte` is valid only inside the image.
struct Point {
  unsigned byte;
  int y, x;

  DEVICE Point operator+(Point offset) const { return {byte + offset.byte, y + offset.y, x + offset.x}; }
};

DEVICE bool lies_inside(const Window& window, Point at) {
  return (static_cast<unsigned>(at.y) < window.down.inputs) &
         (static_cast<unsigned>(at.x) < window.across.inputs);
}

DEVICE const char* outside_of(const Window* window) { return reinterpret_cast<const char*>(window->outside); }

// The first tap of the window for an output pixel, which is numbered over the whole batch.
DEVICE Point first_tap(const Window& window, unsigned pixel) {
  const int x = divmod(pixel, window.across.outputs) * window.across.stride - window.across.padding;
  const int y = divmod(pixel, window.down.outputs) * window.down.stride - window.down.padding;
  return {((pixel * window.down.inputs + y) * window.across.inputs + x) * window.pixel_bytes, y, x};
}

// A tap's offset from its window's first.
DEVICE Point point_of_tap(const Window& window, unsigned tap) {
  const int x = divmod(tap, window.across.taps) * window.across.dilation.value;
  const int y = tap * window.down.dilation.value;
  return {(y * window.across.inputs + x) * window.pixel_bytes, y, x};
}

template <int BYTES>
DEVICE Point point_of_k(const Window& window, unsigned k) {
  const unsigned channel = divmod(k, window.channels);
  return point_of_tap(window, k) + Point{channel * BYTES, 0, 0};
}

// A thread's LINES windows of a tile, at LINE_STRIDE. Those past the edge repeat the last.
template <int BYTES, int LINES, int LINE_STRIDE>
struct Windows {
  const Window& window;
  const char* image;
  Point firsts[LINES];

  DEVICE Windows(const Job& job, int line) : window(job.conv.window), image(job.a.start) {
    UNROLL
    for (int i = 0; i < LINES; i++) {
      firsts[i] = first_tap(window, job.conv.pixel + min_of(line + i * LINE_STRIDE, job.a.count - 1));
    }
  }

  // Calls visit(i, the address of window i's vector at k, whether there is one).
  template <class Visit>
  DEVICE void for_each_vec(unsigned k, bool is_in_range, Visit visit) const {
    const Point offset = point_of_k<BYTES>(window, k);
    UNROLL
    for (int i = 0; i < LINES; i++) {
      const Point at = firsts[i] + offset;
      visit(i, image + at.byte, is_in_range & lies_inside(window, at));
    }
  }
};
