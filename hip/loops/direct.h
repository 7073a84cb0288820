// The main loop for groups bound by latency. Each wave loads its operands straight to registers and meets no
// barrier until it is done, so a block's tile is data: some waves stand side by side, and the rest split k.
#pragma once

#include "epilogue.h"
#include "loaders.h"
#include "wave_tile.h"

template <class In, int MOST_THREADS, int WAVE_ROWS, int WAVE_COLS>
struct Direct {
  static constexpr int ROWS = WAVE_ROWS, COLS = WAVE_COLS, BYTES = In::BYTES;
  using Sum = typename In::Sum;
  using Atom = typename In::DirectAtom;
  using Tile = WaveTile<In, Atom, ROWS, COLS>;

  // Each wave leaves its sums in LDS, in rows that are padded against bank conflicts.
  static constexpr int QUADS = ROWS * COLS / 4, PITCH = COLS + 4, WAVE_BYTES = ROWS * PITCH * sizeof(Sum);
  static constexpr int LDS_BYTES = MOST_THREADS / WAVE * WAVE_BYTES;

  static DEVICE typename Atom::Operand operand_of(Piece piece) {
#if defined(WAVEFILL_AMPERE)
    // `worked_out` would cost sm_100 a spill, and the branch on the type does its job here.
    if constexpr (BYTES == 2) return Atom::prepare(piece);
#endif
    return worked_out(Atom::prepare(piece));
  }

  // Sums the K-tiles `first`, `first + stride` and so on. The atom does not mind which k or column a lane
  // holds, so each lane takes adjacent ones where it can load them at once.
  template <Access OF_A, Access OF_B>
  static DEVICE void sum_k_tiles(const Job& job, Place corner, int first, int log_stride, Sum* out) {
    constexpr int K_STRIDE = OF_A == SINGLY ? Atom::K_LANES : 1,
                  COL_STRIDE = OF_B == ACROSS ? 1 : Atom::COL_LANES;
    const int lane = lane_index(), k = Atom::k_slot(lane) * (OF_A == SINGLY ? 1 : Tile::PIECE);
    const int k_tiles = (job.depth + Tile::DEPTH - 1u) / Tile::DEPTH;
    Tile tile;
    if (first < k_tiles) {
      int earlier = (k_tiles - 1 - first) >> log_stride;
      const int tile_k = (first + (earlier << log_stride)) * Tile::DEPTH;
      const int col = corner.col + Atom::b_col(lane) * (OF_B == ACROSS ? Tile::LANE_COLS : 1);
      Loader<BYTES, Share<BYTES, OF_A, Tile::LANE_ROWS, Atom::ROW_LANES, Tile::PIECE, K_STRIDE>> a(
          job, job.a, tile_k, corner.row + Atom::a_row(lane), k);
      Loader<BYTES, Share<BYTES, OF_B, Tile::LANE_COLS, COL_STRIDE, Tile::PIECE, K_STRIDE>> b(job, job.b,
                                                                                              tile_k, col, k);
      in_its_type<In>(job, [&](ElementType dtype) INLINED {
        KEEP_ROLLED
        do {
          a.wait();
          b.wait();
          tile.take([&](int i) { return operand_of(a.piece(i)); },
                    [&](int j) { return operand_of(b.piece(j)); });
          if (earlier > 0) {
            a.fetch_earlier(Tile::DEPTH << log_stride);
            b.fetch_earlier(Tile::DEPTH << log_stride);
          }
          tile.multiply(dtype);
          // Or AMD's compilers move the new operands in among the multiplies, which then wait for them.
          keep_order();
        } while (earlier-- > 0);
      });
    }
    const Place origin = Tile::template origin<OF_B == ACROSS>();
    UNROLL
    for (int i = 0; i < Tile::SUMS; i++) {
      const Place step = Tile::template step<OF_B == ACROSS>(i);
      // An atom whose lanes split k gives each of them the same result.
      out[(origin.row + step.row) * PITCH + origin.col + step.col] = tile.result(i);
    }
  }

  static DEVICE Place corner_of(const Job& job, int wave) {
    return {(wave >> job.log_wave_cols) * ROWS, (wave & ((1 << job.log_wave_cols) - 1)) * COLS};
  }

  static DEVICE void run(const Job& job) {
    const int log_abreast = job.log_wave_rows + job.log_wave_cols, abreast = 1 << log_abreast;
    const int log_deep = 31 - leading_zeros(job.threads / WAVE) - log_abreast, wave = wave_index();
    const Place corner = corner_of(job, wave & (abreast - 1));
    if (corner.row < job.a.count && corner.col < job.b.count) {
      with_widest_loads<In, Tile::LANE_COLS>(job, [&](auto loads) INLINED {
        sum_k_tiles<decltype(loads)::OF_A, decltype(loads)::OF_B>(job, corner, wave >> log_abreast, log_deep,
                                                                  &lds_at<Sum>(wave * WAVE_BYTES));
      });
    }
    const ProblemDesc run = read_table(job.run);
    const Spot spot = find_spot(run);
    const auto target = target_of<In>(job, run, spot);
    const Slices slices(run, spot);
    const unsigned quads = abreast * QUADS;
    lds_barrier();

    // Calls visit(quad, its place in its wave's tile, and in the block's) for this thread's quads inside C.
    const auto for_each_quad = [&](auto visit) {
      KEEP_ROLLED
      for (unsigned quad = thread_index(); quad < quads; quad += job.threads) {
        const Place within = target.template place_of<COLS>(quad % QUADS),
                    start = corner_of(job, quad / QUADS);
        const Place at = {start.row + within.row, start.col + within.col};
        if (target.has(at)) visit(quad, within, at);
      }
    };
    const auto add_waves = [&](Sum(&sums)[4], unsigned quad, Place within) {
      UNROLL_BY(2)
      for (int deep = 0; deep < 1 << log_deep; deep++) {
        target.template gather<PITCH>(sums, (deep * abreast + quad / QUADS) * WAVE_BYTES, within);
      }
    };

    if (slices.count > 1) {
      for_each_quad([&](unsigned quad, Place within, Place) {
        Sum sums[4] = {};
        add_waves(sums, quad, within);
        slices.leave(sums, quad, quads);
      });
      if (!slices.arrives_last()) return;
    }
    for_each_quad([&](unsigned quad, Place within, Place at) {
      Sum sums[4] = {};
      if (slices.count > 1) {
        slices.add(sums, quad, quads);
      } else {
        add_waves(sums, quad, within);
      }
      target.store_quad(sums, at, target.is_wide);
    });
  }
};
