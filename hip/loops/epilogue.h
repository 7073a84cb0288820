// The epilogue: from a block's sums to C.
//
// Scalars, bias, activation and C's type are all run-time values, so the code for them is long. Every loop
// therefore passes its sums through LDS to one copy of that code, which takes a quad (four sums) at a time.
#pragma once

#include "image_output.h"
#include "recompute.h"
#include "split_k.h"

// A tile of C.
template <class In>
struct OutputTile {
  using Sum = typename In::Sum;
  Output c;  // with its addresses advanced to the tile
  Sum alpha, beta;
  int rows, cols;
  ElementType dtype;
  // Whether a quad is four adjacent columns, stored as one. If not it is four rows, so that neighbouring
  // lanes still store neighbouring elements.
  bool is_wide;
  const ProblemDesc* desc;
  TileId tile_id;

  DEVICE OutputTile(const ProblemDesc* at, const ProblemDesc& desc, TileId tile_id, ElementType dtype)
      : c(desc.c),
        alpha(c.alpha),
        beta(c.beta),
        rows(min_of(desc.tile_rows, desc.m - tile_id.row)),
        cols(min_of(desc.tile_cols, desc.n - tile_id.col)),
        dtype(dtype),
        desc(at),
        tile_id(tile_id) {
    c.start += tile_id.product * c.batch_stride_bytes +
               (mul_wide(tile_id.row, c.row_stride) + tile_id.col) * bytes();
    c.bias += tile_id.product * c.bias_stride_bytes +
              mul_wide(c.bias_kind == BIAS_BY_ROW ? tile_id.row : tile_id.col, bytes());
    is_wide = ANY_ALIGNMENT || rows_are_aligned(c.start, c.row_stride * bytes(), is_half() ? 8 : 16);
  }

  DEVICE bool is_half() const { return In::BYTES == 2 && BYTES_OF(c.dtype) == 2; }
  DEVICE unsigned bytes() const { return is_half() ? 2 : sizeof(Sum); }
  DEVICE bool has(Coord at) const { return at.row < rows && at.col < cols; }

  // Where a quad starts in an area that is COLS wide.
  template <int COLS>
  DEVICE Coord quad_coord(unsigned quad) const {
    const unsigned row = is_wide ? quad / (COLS / 4) : quad / COLS * 4;
    return {static_cast<int>(row), static_cast<int>((is_wide ? quad * 4 : quad) % COLS)};
  }

  // Adds a quad from rows of sums in LDS.
  template <int PITCH>
  DEVICE void gather(Sum (&quad)[4], unsigned area, Coord at) const {
    const Sum* const from = &lds_at<Sum>(area) + at.row * PITCH + at.col;
    constexpr int PER_VEC = Sums<Sum>::N;
    if (is_wide) {
      UNROLL
      for (int i = 0; i < 4; i += PER_VEC) {
        const Sums<Sum> vec = *reinterpret_cast<const Sums<Sum>*>(from + i);
        UNROLL
        for (int e = 0; e < PER_VEC; e++) quad[i + e] += vec.at[e];
      }
    } else {
      UNROLL
      for (int e = 0; e < 4; e++) quad[e] += from[e * PITCH];
    }
  }

  // Stores the quad that starts at `at`, inside C. It lies along a row if `is_along`, or else down a column.
  DEVICE void store_quad(Sum (&x)[4], Coord at, bool is_along) const {
    const int inside = is_along ? cols - at.col : rows - at.row;
    char* const to = c.start + (mul_wide(at.row, c.row_stride) + at.col) * bytes();
    const u64 stride = mul_wide(is_along ? 1 : opaque(c.row_stride), bytes());
    if constexpr (In::IS_F32) {
      if (PlainSum<In>::has_suspect(x)) recompute(x, at, is_along, inside);
    }
    UNROLL
    for (Sum& sum : x) sum *= alpha;
    if (beta != 0) add_scaled(x, beta, to, stride, inside);
    if (c.bias_kind != BIAS_NONE) {
      const bool is_by_row = c.bias_kind == BIAS_BY_ROW;
      add_scaled(x, 1, c.bias + (is_by_row ? at.row : at.col) * bytes(), is_by_row != is_along ? bytes() : 0,
                 inside);
    }
    if (c.activation == ACTIVATION_RELU) {
      UNROLL
      for (Sum& sum : x) sum = sum < 0 ? 0 : sum;
    } else if (c.activation == ACTIVATION_GELU) {
      map_rolled(x, [](Sum sum, int) { return gelu(sum); });
    }
    write(x, to, stride, inside, is_along && is_wide && inside >= 4);
  }

 protected:
 private:
  DEVICE void recompute(float (&x)[4], Coord at, bool is_along, int inside) const {
    map_rolled(x, [&](float sum, int e) {
      if (e >= inside || !PlainSum<In>::is_suspect(sum)) return sum;
      const ProblemDesc problem = read_table(desc);
      const unsigned product = opaque(tile_id.product);
      const char* a = address_in<4>(problem.a, product, tile_id.row + at.row + (is_along ? 0 : e), 0);
      const char* b = address_in<4>(problem.b, product, tile_id.col + at.col + (is_along ? e : 0), 0);
      PlainSum<In> plain;
      KEEP_ROLLED
      for (unsigned k = 0; k < problem.k && !plain.is_nan(); k++) {
        plain.add(load_element<float>(a), load_element<float>(b));
        a += 4ull * problem.a.k_stride, b += 4ull * problem.b.k_stride;
      }
      return plain.in_place_of(sum);
    });
  }

  DEVICE void add_scaled(Sum (&x)[4], Sum scale, const char* from, u64 stride, int inside) const {
    UNROLL
    for (int e = 0; e < 4; e++) {
      const char* const at = from + (e < inside ? e * stride : 0);
      x[e] += scale * (is_half() ? load_element<Half>(at, dtype) : load_element<Sum>(at));
    }
  }

  DEVICE void write(const Sum (&x)[4], char* to, u64 stride, int inside, bool is_whole) const {
    if (is_half()) {
      const Words<8> halves = {to_halves(x[0], x[1], dtype), to_halves(x[2], x[3], dtype)};
      if (is_whole) return store<8>(to, halves);
      UNROLL
      for (int e = 0; e < 4; e++) {
        if (e < inside) store<2>(to + e * stride, {halves.at[e / 2] >> e % 2 * 16 & 0xffff});
      }
    } else if (is_whole) {
      UNROLL
      for (int i = 0; i < 4; i += Sums<Sum>::N) {
        Sums<Sum> vec;
        UNROLL
        for (int e = 0; e < Sums<Sum>::N; e++) vec.at[e] = x[i + e];
        store<16>(to + i * sizeof(Sum), bit_cast<Vec16>(vec));
      }
    } else {
      UNROLL
      for (int e = 0; e < 4; e++) {
        if (e < inside) store_number(to + e * stride, x[e]);
      }
    }
  }
};

// A tile of a convolution's output. Its quads are always whole and aligned.
template <class In>
struct ImageTile : OutputTile<In> {
  using Base = OutputTile<In>;
  const Window* window;
  ImageOutput<In> image;

  DEVICE ImageTile(const Job& job, const ProblemDesc& desc, TileId tile_id)
      : Base(job.desc, desc, tile_id, job.dtype),
        window(job.conv.at),
        image(desc, read_table(window), tile_id.product, job.dtype) {
    Base::is_wide = true;
  }

  DEVICE void store_quad(float (&x)[4], Coord at, bool) const {
    const unsigned pixel = Base::tile_id.row + at.row, filter = Base::tile_id.col + at.col;
    if (PlainSum<In>::has_suspect(x)) {
      map_rolled(x, [&](float sum, int e) {
        return PlainSum<In>::is_suspect(sum) ? recomputed(sum, pixel, filter + e) : sum;
      });
    }
    image.store_quad(x, pixel, filter);
  }

 private:
  // A weight of -0 only fills a gap, as between merged groups, so it must not spread an Inf or a NaN.
  DEVICE float recomputed(float sum, unsigned pixel, unsigned filter) const {
    using Element = typename In::Element;
    const ProblemDesc desc = read_table(Base::desc);
    const Window geometry = read_table(window);
    const unsigned product = opaque(Base::tile_id.product);
    const char* const weights = address_in<In::BYTES>(desc.b, product, filter, 0);
    const Point first = first_tap(geometry, pixel);
    PlainSum<In> plain;
    KEEP_ROLLED
    for (unsigned k = 0; k < desc.k && !plain.is_nan(); k++) {
      unsigned tap = k;
      const unsigned channel = divmod(tap, geometry.channels);
      if (channel >= geometry.used_channels) continue;
      const unsigned place = geometry.is_interleaved ? k / 16 * 16 + k % 4 * 4 + k / 4 % 4 : k;
      const float weight = load_element<Element>(weights + 1ull * In::BYTES * place, Base::dtype);
      const Point at = first + point_of_tap(geometry, tap) + Point{channel * In::BYTES, 0, 0};
      const char* const from = address_in<In::BYTES>(desc.a, product, 0, 0) + at.byte;
      const float input =
          load_element<Element>(lies_inside(geometry, at) ? from : outside_of(window), Base::dtype);
      bits_of(weight) == 0x80000000 ? plain.skip(input, weight) : plain.add(input, weight);
    }
    return plain.in_place_of(sum);
  }
};

template <class In>
DEVICE auto output_tile_of(const Job& job, const ProblemDesc& desc, TileId tile_id) {
  if constexpr (In::IS_CONVOLVING) {
    return ImageTile<In>(job, desc, tile_id);
  } else {
    return OutputTile<In>(job.desc, desc, tile_id, job.dtype);
  }
}

// The whole epilogue, for loops that end with ROWS x COLS of C in each wave's registers. A wave passes them
// through its own area of LDS, CHUNK_ROWS x CHUNK_COLS at a time.
template <class In, int ROWS, int COLS, int CHUNK_ROWS, int CHUNK_COLS, int THREADS>
struct Epilogue {
  using Sum = typename In::Sum;
  static constexpr int PITCH = CHUNK_COLS + 4, WAVE_BYTES = CHUNK_ROWS * PITCH * sizeof(Sum);
  static constexpr int LDS_BYTES = THREADS / WAVE * WAVE_BYTES, CHUNKS_PER_ROW = COLS / CHUNK_COLS;
  static constexpr int CHUNKS = ROWS / CHUNK_ROWS * CHUNKS_PER_ROW, QUADS = CHUNK_ROWS * CHUNK_COLS / 4;

  template <int CHUNK, int N, class OffsetOf>
  static DEVICE void store_chunk(int chunk, Sum* to, const Sum (&sums)[N], OffsetOf offset_of) {
    if constexpr (CHUNK + 1 < CHUNKS) {
      if (chunk > CHUNK) return store_chunk<CHUNK + 1>(chunk, to, sums, offset_of);
    }
    UNROLL
    for (int i = 0; i < N; i++) {
      const Coord at = offset_of(i);
      if (CHUNKS == 1 || at.row / CHUNK_ROWS * CHUNKS_PER_ROW + at.col / CHUNK_COLS == CHUNK) {
        to[at.row % CHUNK_ROWS * PITCH + at.col % CHUNK_COLS] = sums[i];
      }
    }
    // Otherwise older compilers merge the chunks' stores, and index the sums at run time.
    asm volatile("" ::"n"(CHUNK));
  }

  // Sum i belongs at corner + origin + offset_of(i). Adding `origin` never moves a sum to another chunk.
  template <int N, class OffsetOf>
  static DEVICE void run(const Job& job, Sum (&sums)[N], Coord corner, Coord origin, OffsetOf offset_of) {
    const ProblemDesc desc = read_table(job.desc);
    const TileId tile_id = find_tile(desc, job.block);
    if (desc.slices.value > 1) {
      const Slices slices(desc, tile_id);
      slices.store_partials(sums, thread_index(), THREADS);
      if (!slices.arrives_last()) return;
      slices.sum_partials(sums, thread_index(), THREADS);
    } else {
      lds_barrier();
    }
    const ProblemDesc reloaded = read_table(job.desc);
    const auto output = output_tile_of<In>(job, reloaded, find_tile(reloaded, job.block));
    const unsigned area = wave_index() * WAVE_BYTES;
    Sum* const lane_sums = &lds_at<Sum>(area) + origin.row * PITCH + origin.col;
    KEEP_ROLLED
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
      const Coord first = {corner.row + chunk / CHUNKS_PER_ROW * CHUNK_ROWS,
                           corner.col + chunk % CHUNKS_PER_ROW * CHUNK_COLS};
      if (!output.has(first)) continue;
      store_chunk<0>(chunk, lane_sums, sums, offset_of);
      wave_barrier();
      KEEP_ROLLED
      for (unsigned quad = opaque(lane_index()); quad < QUADS; quad += WAVE) {
        const Coord within = output.template quad_coord<CHUNK_COLS>(quad);
        const Coord at = {first.row + within.row, first.col + within.col};
        if (!output.has(at)) continue;
        Sum x[4] = {};
        output.template gather<PITCH>(x, area, within);
        output.store_quad(x, at, output.is_wide);
      }
      wave_barrier();
    }
  }

  // The same for the sums of a `WaveTile`.
  template <class Tile>
  static DEVICE void run_on(const Job& job, const Tile& tile, Coord corner) {
    Sum sums[Tile::SUMS];
    UNROLL
    for (int i = 0; i < Tile::SUMS; i++) sums[i] = tile.result(i);
    run(job, sums, corner, Tile::origin(), [](int i) { return Tile::offset_of(i); });
  }
};
