// The loop for windows that keep their channels apart: pools, and depthwise convolutions. A thread has one
// piece of one pixel of the output, or shares its taps with other lanes.
#pragma once

#include "image_output.h"
#include "windows.h"

template <class In, int THREADS = 0>
struct Channelwise {
  static constexpr int PIECE = sizeof(Piece) / In::BYTES;
  static DEVICE constexpr int lds_bytes() { return 0; }

  const ProblemDesc& record;
  const Window& window;
  const char* outside;
  ElementType dtype;
  bool has_work;
  // Lanes that share are far apart, so that neighbours read neighbouring pieces.
  unsigned slots, sharer, piece, pixel;
  Point first;

  DEVICE Channelwise(const Launch& launch, const ProblemDesc& run, const Window* at, const Window& window)
      : record(run),
        window(window),
        outside(outside_of(at)),
        dtype(launch.dtype),
        slots(WAVE >> run.log_sharers) {
    const unsigned wave = (block_index() - run.first_block) * (launch.threads / WAVE) + wave_index();
    sharer = (lane_index() << run.log_sharers) / WAVE;
    pixel = wave * slots + (lane_index() & (slots - 1));
    piece = take_digit(pixel, window.channels);
    has_work = pixel < run.m;
    first = first_tap(window, smaller(pixel, run.m - 1)) + Point{piece * 16, 0, 0};
  }

  // Calls take(tap, its piece) for this thread's taps, with AT_ONCE loads in flight. Taps past the last come
  // as the last, with the piece from outside.
  template <int AT_ONCE, class Take>
  DEVICE void for_each_tap(Take take) const {
    const unsigned taps = record.k, step = 1 << record.log_sharers;
    KEEP_ROLLED
    for (unsigned tap = sharer; tap < taps; tap += AT_ONCE * step) {
      Piece pieces[AT_ONCE];
      UNROLL
      for (int i = 0; i < AT_ONCE; i++) {
        const Point at = first + point_of_tap(window, tap + i * step);
        pieces[i] = load<16>(((tap + i * step < taps) & lies_inside(window, at)) ? record.a.start + at.byte
                                                                                 : outside);
      }
      UNROLL
      for (int i = 0; i < AT_ONCE; i++) take(tap + i * step, pieces[i]);
    }
  }

  DEVICE float number(const Piece& from, int e) const {
    return element_of<typename In::Element>(from.at, e, dtype);
  }

  static DEVICE int counted_taps(const ConvAxis& slide, int first_place) {
    const auto taps_before = [&](int place) {
      const unsigned distance = larger(place - first_place, 0) + slide.dilation.value - 1;
      return smaller(quotient_of(distance, slide.dilation), slide.taps.value);
    };
    return taps_before(slide.counted_to) - taps_before(slide.counted_from);
  }

  DEVICE void reduce() const {
    const bool is_max = window.kind == WINDOW_MAX;
    float x[PIECE];
    UNROLL
    for (float& own : x) own = is_max ? float_of(0xff800000) : 0;
    if (is_max) {
      for_each_tap<4>([&](unsigned, const Piece& got) INLINED {
        UNROLL
        for (int e = 0; e < PIECE; e++) x[e] = greatest(number(got, e), x[e]);
      });
    } else {
      // Weights are in f32. A mean's are ones, and the same for every tap.
      for_each_tap<3>([&](unsigned tap, const Piece& got) INLINED {
        const char* const weights = record.b.start + 4 * (tap * record.b.k_stride + piece * PIECE);
        UNROLL
        for (int e = 0; e < PIECE; e += 4) {
          const Piece four = load<16>(tap < record.k ? weights + 4 * e : outside);
          UNROLL
          for (int w = 0; w < 4; w++) x[e + w] += number(got, e + w) * float_of(four.at[w]);
        }
      });
    }
    KEEP_ROLLED
    for (unsigned mask = slots; mask < WAVE; mask *= 2) {
      UNROLL
      for (float& own : x) {
        const float other = float_of(shuffle_xor(bits_of(own), mask));
        own = is_max ? greatest(own, other) : own + other;
      }
    }
    if (!has_work || sharer != 0) return;

    float scale = 1;
    if (window.kind == WINDOW_MEAN) {
      scale = fast_reciprocal(
          larger(counted_taps(window.down, first.y) * counted_taps(window.across, first.x), 1));
    }
    const ImageOutput<In> image(record, window, 0, dtype);
    UNROLL
    for (int e = 0; e < PIECE; e += 4) {
      float quad[4] = {scale * x[e], scale * x[e + 1], scale * x[e + 2], scale * x[e + 3]};
      image.store_quad(quad, pixel, piece * PIECE + e);
    }
  }

  // Lays the windows out as a matrix, for the libraries that multiply only those.
  DEVICE void unfold() const {
    char* const row = record.c.start + wide_product(pixel, record.c.row_stride) * In::BYTES;
    for_each_tap<4>([&](unsigned tap, const Piece& got) INLINED {
      if (has_work && tap < record.k) store<16>(row + 16 * (tap * window.channels.value + piece), got);
    });
  }

  static DEVICE void run(const Launch& launch) {
    const ProblemDesc* const at = find_run(launch);
    const Window* const window_at = launch.windows + (at - launch.descriptors);
    const ProblemDesc run = read_table(at);
    const Window window = read_table(window_at);
    const Channelwise own(launch, run, window_at, window);
    follow_earlier_launch();
    window.kind == WINDOW_UNFOLD ? own.unfold() : own.reduce();
  }
};
