// Operands from global memory to registers, one K-tile of k at a time.
//
// These loops walk k backwards. Only the last K-tile can be partial, so only the first fetch tests k, and the
// loop's own fetches are bare loads. Lines past the edge repeat the last ones; their sums are never stored.
#pragma once

#include "windows.h"

// What one load takes: an element, adjacent values of k, adjacent lines, or a piece of an image.
enum Access { SINGLY, ALONG_K, ACROSS, WINDOWED };

template <int BYTES>
DEVICE bool can_load_along_k(const Job& job, const Lines& lines) {
  const bool is_aligned =
      rows_are_aligned(lines.start, (lines.line_stride | job.depth) * BYTES, sizeof(Piece));
  return lines.k_stride == 1 && (ANY_ALIGNMENT || is_aligned);
}

template <int BYTES>
DEVICE bool can_load_across(const Lines& lines, int width) {
  return lines.line_stride == 1 && lines.count % width == 0 &&
         (ANY_ALIGNMENT || rows_are_aligned(lines.start, lines.k_stride * BYTES, width * BYTES));
}

template <Access A, Access B>
struct Loads {
  static constexpr Access OF_A = A, OF_B = B;
};

// Calls `loop` with the widest loads that it is built for. Those along k take a piece, and those across
// take LINES_ACROSS lines. Single elements serve any layout.
template <class In, int LINES_ACROSS, class Loop>
DEVICE void with_widest_loads(const Job& job, Loop loop) {
  if constexpr (In::IS_CONVOLVING) {
    loop(Loads<WINDOWED, ALONG_K>{});
  } else {
    if (!can_load_along_k<In::BYTES>(job, job.a)) return loop(Loads<SINGLY, SINGLY>{});
    if (can_load_along_k<In::BYTES>(job, job.b)) return loop(Loads<ALONG_K, ALONG_K>{});
    if constexpr (LINES_ACROSS > 1) {
      if (can_load_across<In::BYTES>(job.b, LINES_ACROSS)) return loop(Loads<ALONG_K, ACROSS>{});
    }
    loop(Loads<ALONG_K, SINGLY>{});
  }
}

// A thread's place in a K-tile. The K-tile's address is the same for all, and offsets in it take 32 bits.
template <int BYTES>
struct Cursor {
  static constexpr unsigned SCALE = OFFSETS_ARE_BYTES ? BYTES : 1;
  const char* k_tile;
  unsigned first, last;  // offsets of the thread's first line, and of the last that it may load
  unsigned line_stride, k_stride;

  // The K-tile starts `tile_k` into the job's range. Each load takes `width` lines.
  DEVICE Cursor(const Lines& lines, int tile_k, int line, int k, int width)
      : k_tile(lines.start + wide_product(tile_k, lines.k_stride) * BYTES),
        last(((lines.count - width) * lines.line_stride + k * lines.k_stride) * SCALE),
        line_stride(lines.line_stride),
        k_stride(lines.k_stride) {
    first = (smaller(line, lines.count - width) * line_stride + k * k_stride) * SCALE;
  }

  // Steps are under 2^31. As a signed product this is one instruction on NVIDIA, and keeps no registers.
  DEVICE void go_back(int depth) {
    k_tile += static_cast<long long>(-depth * BYTES) * static_cast<int>(k_stride);
  }
};

// A thread's share of a K-tile: LINES lines LINE_STEP apart, and in each DEPTH values of k, K_STEP apart.
template <int BYTES, Access ACCESS, int LINES, int LINE_STRIDE, int DEPTH, int K_STRIDE, bool ONCE = false>
struct Share {
  static_assert((ACCESS != ALONG_K || K_STRIDE == 1) && (ACCESS != ACROSS || LINE_STRIDE == 1),
                "not adjacent");
  static constexpr int LOAD_LINES = ACCESS == ACROSS ? LINES : 1, LOAD_DEPTH = ACCESS == ALONG_K ? DEPTH : 1;
  static constexpr int LOAD_BYTES = LOAD_LINES * LOAD_DEPTH * BYTES, LOAD_WORDS = (LOAD_BYTES + 3) / 4;
  static constexpr int WORDS = LINES / LOAD_LINES * (DEPTH / LOAD_DEPTH) * LOAD_WORDS;

  static DEVICE constexpr int first_word(int line, int e) {
    return (line / LOAD_LINES * (DEPTH / LOAD_DEPTH) + e / LOAD_DEPTH) * LOAD_WORDS;
  }

  // Leaves zeros from `depth` on, counted from the thread's first k.
  static DEVICE void fetch(unsigned* raw, const Cursor<BYTES>& at, int depth = DEPTH * K_STRIDE) {
    // Each address is a shared row plus an offset. The compiler would keep every one in registers.
    const unsigned first = afresh(at.first);
    UNROLL
    for (int e = 0; e < DEPTH; e += LOAD_DEPTH) {
      const char* const row = afresh(at.k_tile + wide_product(e * K_STRIDE * BYTES, at.k_stride));
      UNROLL
      for (int i = 0; i < LINES; i += LOAD_LINES) {
        const unsigned offset =
            i == 0 ? first : smaller(first + i * LINE_STRIDE * at.SCALE * at.line_stride, at.last);
        const char* const from = row + wide_product(offset, BYTES / at.SCALE);
        Words<LOAD_BYTES> got = {};
        if constexpr (ONCE) {
          if (e * K_STRIDE < depth) got = load_once<LOAD_BYTES>(from);
        } else {
          if (e * K_STRIDE < depth) got = load<LOAD_BYTES>(from);
        }
        UNROLL
        for (int w = 0; w < LOAD_WORDS; w++) raw[first_word(i, e) + w] = got.at[w];
      }
    }
  }

  // The same where k may end within what one load takes.
  static DEVICE void fetch_last(unsigned* raw, const Cursor<BYTES>& at, int depth, bool ends_within) {
    if (ACCESS != ALONG_K || !ends_within) return fetch(raw, at, depth);
    using Singly = Share<BYTES, SINGLY, LINES, LINE_STRIDE, DEPTH, K_STRIDE>;
    unsigned elements[Singly::WORDS];
    Singly::fetch(elements, at, depth);
    UNROLL
    for (int w = 0; w < WORDS; w++) raw[w] = Singly::word(elements, w / LOAD_WORDS, w % LOAD_WORDS);
  }

  // Word `w` of a line's values of k, as if they were adjacent.
  static DEVICE unsigned word(const unsigned* raw, int line, int w) {
    if constexpr (ACCESS == ALONG_K) {
      return raw[first_word(line, 0) + w];
    } else if constexpr (BYTES >= 4) {
      constexpr int PER = BYTES / 4;
      return raw[first_word(line, w / PER) + line % LOAD_LINES * PER + w % PER];
    } else {
      const int within = line % LOAD_LINES;
      const unsigned even = raw[first_word(line, 2 * w) + within / 2],
                     odd = raw[first_word(line, 2 * w + 1) + within / 2];
      return pair_up(even, odd, within % 2);
    }
  }

  static DEVICE Piece piece(const unsigned* raw, int line) {
    return {word(raw, line, 0), word(raw, line, 1), word(raw, line, 2), word(raw, line, 3)};
  }
};

// One share, and the registers that it lands in.
template <int BYTES, class Mine>
struct Loader {
  Cursor<BYTES> at;
  unsigned raw[Mine::WORDS];

  // Fetches the K-tile that starts `tile_k` into the job's range.
  DEVICE Loader(const Job& job, const Lines& lines, int tile_k, int line, int k)
      : at(lines, tile_k, line, k, Mine::LOAD_LINES) {
    Mine::fetch_last(raw, at, job.depth - tile_k - k, ANY_ALIGNMENT && job.depth % Mine::LOAD_DEPTH != 0);
  }

  DEVICE void fetch_earlier(int distance) {
    at.go_back(distance);
    Mine::fetch(raw, at);
  }

  DEVICE void wait() {
    UNROLL
    for (unsigned& word : raw) word = arrived(word);
  }

  DEVICE unsigned word(int line, int w) const { return Mine::word(raw, line, w); }
  DEVICE Piece piece(int line) const { return Mine::piece(raw, line); }
};

// A convolution's A. Its lines are windows, which are never laid out in memory: a piece of one is some
// channels of a pixel, or zeros.
template <int BYTES, int LINES, int LINE_STRIDE, int DEPTH, bool ONCE>
struct Loader<BYTES, Share<BYTES, WINDOWED, LINES, LINE_STRIDE, DEPTH, 1, ONCE>> {
  static_assert(DEPTH * BYTES == sizeof(Piece), "a window is read by pieces");
  Windows<BYTES, LINES, LINE_STRIDE> windows;
  const char* outside;
  unsigned k;
  Piece raw[LINES];

  DEVICE Loader(const Job& job, const Lines&, int tile_k, int line, int own_k)
      : windows(job, line), outside(outside_of(job.patch.at)), k(job.patch.k + tile_k + own_k) {
    fetch(tile_k + own_k < job.depth);
  }

  // With no branch, so that all of the loads are in flight together.
  DEVICE void fetch(bool is_in_range) {
    windows.for_each_piece(k, is_in_range, [&](int i, const char* from, bool is_inside) INLINED {
      raw[i] = load<16>(is_inside ? from : outside);
    });
  }

  DEVICE void fetch_earlier(int distance) {
    k -= distance;
    fetch(true);
  }

  DEVICE void wait() {
    UNROLL
    for (int i = 0; i < 4 * LINES; i++) raw[i / 4].at[i % 4] = arrived(raw[i / 4].at[i % 4]);
  }

  DEVICE unsigned word(int line, int w) const { return raw[line].at[w]; }
  DEVICE Piece piece(int line) const { return raw[line]; }
};
