// From a block's sums to C.
//
// Scalars, bias, activation and C's type are all run-time values, so the code for them is long. Every loop
// therefore passes its sums through LDS, to one copy of that code which takes four sums at a time.
#pragma once

#include "activation.h"
#include "image_output.h"
#include "recompute.h"
#include "split_k.h"

// A tile of C.
template <class In>
struct Target {
  using Sum = typename In::Sum;
  Output c;  // its addresses are the tile's own
  Sum alpha, beta;
  int rows, cols;
  ElementType dtype;
  // Whether a quad is four adjacent columns, stored as one. If not it is four rows, so that neighbouring
  // lanes still store neighbouring elements.
  bool is_wide;
  const ProblemDesc* run;
  Spot spot;

  DEVICE Target(const ProblemDesc* at, const ProblemDesc& run, Spot spot, ElementType dtype)
      : c(run.c),
        alpha(c.alpha),
        beta(c.beta),
        rows(smaller(run.tile_rows, run.m - spot.row)),
        cols(smaller(run.tile_cols, run.n - spot.col)),
        dtype(dtype),
        run(at),
        spot(spot) {
    c.start +=
        spot.product * c.batch_stride_bytes + (wide_product(spot.row, c.row_stride) + spot.col) * bytes();
    c.bias += spot.product * c.bias_stride_bytes +
              wide_product(c.bias_kind == BIAS_BY_ROW ? spot.row : spot.col, bytes());
    is_wide = ANY_ALIGNMENT || rows_are_aligned(c.start, c.row_stride * bytes(), is_half() ? 8 : 16);
  }

  DEVICE bool is_half() const { return In::BYTES == 2 && BYTES_OF(c.dtype) == 2; }
  DEVICE unsigned bytes() const { return is_half() ? 2 : sizeof(Sum); }
  DEVICE bool has(Place at) const { return at.row < rows && at.col < cols; }

  // Where a quad starts, among those that cover an area COLS wide.
  template <int COLS>
  DEVICE Place place_of(unsigned quad) const {
    const unsigned row = is_wide ? quad / (COLS / 4) : quad / COLS * 4;
    return {static_cast<int>(row), static_cast<int>((is_wide ? quad * 4 : quad) % COLS)};
  }

  // Adds a quad from rows of sums in LDS.
  template <int PITCH>
  DEVICE void gather(Sum (&quad)[4], unsigned area, Place at) const {
    const Sum* const from = &lds_at<Sum>(area) + at.row * PITCH + at.col;
    constexpr int PER = Sums<Sum>::N;
    if (is_wide) {
      UNROLL
      for (int i = 0; i < 4; i += PER) {
        const Sums<Sum> piece = *reinterpret_cast<const Sums<Sum>*>(from + i);
        UNROLL
        for (int e = 0; e < PER; e++) quad[i + e] += piece.at[e];
      }
    } else {
      UNROLL
      for (int e = 0; e < 4; e++) quad[e] += from[e * PITCH];
    }
  }

  // `at` is inside C. The quad runs along a row, or down a column.
  DEVICE void store_quad(Sum (&x)[4], Place at, bool is_along) const {
    const int inside = is_along ? cols - at.col : rows - at.row;
    char* const to = c.start + (wide_product(at.row, c.row_stride) + at.col) * bytes();
    const u64 step = wide_product(is_along ? 1 : afresh(c.row_stride), bytes());
    if constexpr (In::IS_F32) {
      if (PlainSum<In>::has_suspect(x)) recompute(x, at, is_along, inside);
    }
    UNROLL
    for (Sum& sum : x) sum *= alpha;
    if (beta != 0) add_scaled(x, beta, to, step, inside);
    if (c.bias_kind != BIAS_NONE) {
      const bool is_by_row = c.bias_kind == BIAS_BY_ROW;
      add_scaled(x, 1, c.bias + (is_by_row ? at.row : at.col) * bytes(), is_by_row != is_along ? bytes() : 0,
                 inside);
    }
    if (c.activation == ACTIVATION_RELU) {
      UNROLL
      for (Sum& sum : x) sum = sum < 0 ? 0 : sum;
    } else if (c.activation == ACTIVATION_GELU) {
      each_in_turn(x, [](Sum sum, int) { return gelu(sum); });
    }
    write(x, to, step, inside, is_along && is_wide && inside >= 4);
  }

 protected:
  // For rare and long code: one copy of it, with no register picked by a run-time index.
  template <class Change>
  static DEVICE void each_in_turn(Sum (&x)[4], Change change) {
    KEEP_ROLLED
    for (int e = 0; e < 4; e++) {
      const Sum changed = change(x[0], e);
      x[0] = x[1], x[1] = x[2], x[2] = x[3], x[3] = changed;
    }
  }

 private:
  DEVICE void recompute(float (&x)[4], Place at, bool is_along, int inside) const {
    each_in_turn(x, [&](float sum, int e) {
      if (e >= inside || !PlainSum<In>::is_suspect(sum)) return sum;
      const ProblemDesc whole = read_table(run);
      const unsigned product = afresh(spot.product);
      const char* a = address_in<4>(whole.a, product, spot.row + at.row + (is_along ? 0 : e), 0);
      const char* b = address_in<4>(whole.b, product, spot.col + at.col + (is_along ? e : 0), 0);
      PlainSum<In> plain;
      KEEP_ROLLED
      for (unsigned k = 0; k < whole.k && !plain.is_nan(); k++) {
        plain.add(load_element<float>(a), load_element<float>(b));
        a += 4ull * whole.a.k_stride, b += 4ull * whole.b.k_stride;
      }
      return plain.in_place_of(sum);
    });
  }

  DEVICE void add_scaled(Sum (&x)[4], Sum scale, const char* from, u64 step, int inside) const {
    UNROLL
    for (int e = 0; e < 4; e++) {
      const char* const at = from + (e < inside ? e * step : 0);
      x[e] += scale * (is_half() ? load_element<Half>(at, dtype) : load_element<Sum>(at));
    }
  }

  DEVICE void write(const Sum (&x)[4], char* to, u64 step, int inside, bool is_whole) const {
    if (is_half()) {
      unsigned halves[4];
      UNROLL
      for (int e = 0; e < 4; e++) halves[e] = to_half(x[e], dtype);
      if (is_whole) return store<8>(to, {halves[0] | halves[1] << 16, halves[2] | halves[3] << 16});
      UNROLL
      for (int e = 0; e < 4; e++) {
        if (e < inside) store<2>(to + e * step, {halves[e]});
      }
    } else if (is_whole) {
      UNROLL
      for (int i = 0; i < 4; i += Sums<Sum>::N) {
        Sums<Sum> piece;
        UNROLL
        for (int e = 0; e < Sums<Sum>::N; e++) piece.at[e] = x[i + e];
        store<16>(to + i * sizeof(Sum), same_bits<Piece>(piece));
      }
    } else {
      UNROLL
      for (int e = 0; e < 4; e++) {
        if (e < inside) store_number(to + e * step, x[e]);
      }
    }
  }
};

// A tile of a convolution's output. Its quads are always whole and aligned.
template <class In>
struct ImageTarget : Target<In> {
  using Base = Target<In>;
  const Window* window;
  ImageOutput<In> image;

  DEVICE ImageTarget(const Job& job, const ProblemDesc& run, Spot spot)
      : Base(job.run, run, spot, job.dtype),
        window(job.patch.at),
        image(run, read_table(window), spot.product, job.dtype) {
    Base::is_wide = true;
  }

  DEVICE void store_quad(float (&x)[4], Place at, bool) const {
    const unsigned pixel = Base::spot.row + at.row, filter = Base::spot.col + at.col;
    if (PlainSum<In>::has_suspect(x)) {
      Base::each_in_turn(x, [&](float sum, int e) {
        return PlainSum<In>::is_suspect(sum) ? recomputed(sum, pixel, filter + e) : sum;
      });
    }
    image.store_quad(x, pixel, filter);
  }

 private:
  // A weight of -0 only fills a gap, as between merged groups, and must not spread an input that is not
  // finite.
  DEVICE float recomputed(float sum, unsigned pixel, unsigned filter) const {
    using Element = typename In::Element;
    const ProblemDesc run = read_table(Base::run);
    const Window whole = read_table(window);
    const unsigned product = afresh(Base::spot.product);
    const char* const weights = address_in<In::BYTES>(run.b, product, filter, 0);
    const Point first = first_tap(whole, pixel);
    PlainSum<In> plain;
    KEEP_ROLLED
    for (unsigned k = 0; k < run.k && !plain.is_nan(); k++) {
      unsigned tap = k;
      const unsigned channel = take_digit(tap, whole.channels);
      if (channel >= whole.used_channels) continue;
      const unsigned place = whole.is_interleaved ? k / 16 * 16 + k % 4 * 4 + k / 4 % 4 : k;
      const float weight = load_element<Element>(weights + 1ull * In::BYTES * place, Base::dtype);
      const Point at = first + point_of_tap(whole, tap) + Point{channel * In::BYTES, 0, 0};
      const char* const from = address_in<In::BYTES>(run.a, product, 0, 0) + at.byte;
      const float input =
          load_element<Element>(lies_inside(whole, at) ? from : outside_of(window), Base::dtype);
      bits_of(weight) == 0x80000000 ? plain.skip(input, weight) : plain.add(input, weight);
    }
    return plain.in_place_of(sum);
  }
};

template <class In>
DEVICE auto target_of(const Job& job, const ProblemDesc& run, Spot spot) {
  if constexpr (In::IS_CONVOLVING) {
    return ImageTarget<In>(job, run, spot);
  } else {
    return Target<In>(job.run, run, spot, job.dtype);
  }
}

// The whole epilogue, for loops that end with ROWS x COLS of C spread over each wave's registers. A wave
// hands them on through its own part of LDS, CHUNK_ROWS x CHUNK_COLS at a time.
template <class In, int ROWS, int COLS, int CHUNK_ROWS, int CHUNK_COLS, int THREADS>
struct Epilogue {
  using Sum = typename In::Sum;
  static constexpr int PITCH = CHUNK_COLS + 4, WAVE_BYTES = CHUNK_ROWS * PITCH * sizeof(Sum);
  static constexpr int LDS_BYTES = THREADS / WAVE * WAVE_BYTES, ABREAST = COLS / CHUNK_COLS;
  static constexpr int CHUNKS = ROWS / CHUNK_ROWS * ABREAST, QUADS = CHUNK_ROWS * CHUNK_COLS / 4;

  template <int CHUNK, int N, class Step>
  static DEVICE void hand_on(int chunk, Sum* to, const Sum (&sums)[N], Step step) {
    if constexpr (CHUNK + 1 < CHUNKS) {
      if (chunk > CHUNK) return hand_on<CHUNK + 1>(chunk, to, sums, step);
    }
    UNROLL
    for (int i = 0; i < N; i++) {
      const Place at = step(i);
      if (CHUNKS == 1 || at.row / CHUNK_ROWS * ABREAST + at.col / CHUNK_COLS == CHUNK) {
        to[at.row % CHUNK_ROWS * PITCH + at.col % CHUNK_COLS] = sums[i];
      }
    }
    // Or older compilers merge the chunks' stores, and index the sums at run time.
    asm volatile("" ::"n"(CHUNK));
  }

  // Sum i belongs at corner + origin + step(i). `origin` never takes it into another chunk than step(i)'s.
  template <int N, class Step>
  static DEVICE void run(const Job& job, Sum (&sums)[N], Place corner, Place origin, Step step) {
    const ProblemDesc run = read_table(job.run);
    const Spot spot = find_spot(run);
    if (run.slices.value > 1) {
      const Slices slices(run, spot);
      slices.leave(sums, thread_index(), THREADS);
      if (!slices.arrives_last()) return;
      slices.add(sums, thread_index(), THREADS);
    } else {
      lds_barrier();
    }
    const ProblemDesc again = read_table(job.run);
    const auto target = target_of<In>(job, again, find_spot(again));
    const unsigned area = wave_index() * WAVE_BYTES;
    Sum* const mine = &lds_at<Sum>(area) + origin.row * PITCH + origin.col;
    KEEP_ROLLED
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
      const Place first = {corner.row + chunk / ABREAST * CHUNK_ROWS,
                           corner.col + chunk % ABREAST * CHUNK_COLS};
      if (!target.has(first)) continue;
      hand_on<0>(chunk, mine, sums, step);
      wave_barrier();
      KEEP_ROLLED
      for (unsigned quad = afresh(lane_index()); quad < QUADS; quad += WAVE) {
        const Place within = target.template place_of<CHUNK_COLS>(quad);
        const Place at = {first.row + within.row, first.col + within.col};
        if (!target.has(at)) continue;
        Sum x[4] = {};
        target.template gather<PITCH>(x, area, within);
        target.store_quad(x, at, target.is_wide);
      }
      wave_barrier();
    }
  }
};
