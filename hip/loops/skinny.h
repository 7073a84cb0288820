// The main loop for products too small or too thin for a matrix instruction. A tile of 4 x 4 belongs to one
// thread, or to several that share its k, and a block takes as many tiles as it has room for, across
// products. Its offsets take 64 bits, so it also serves operands whose rows lie too far apart for the others.
#pragma once

#include "epilogue.h"

template <class In, int THREADS>
struct Skinny {
  using Sum = typename In::Sum;
  static constexpr int SIDE = 4, SUMS = SIDE * SIDE;
  static DEVICE constexpr int lds_bytes() { return SUMS * THREADS * sizeof(Sum); }

  // STEPS values of k for each line. `all` is the same in every thread, so lines that no tile has cost no
  // load.
  template <int STEPS>
  struct Values {
    Words<In::BYTES> at[SIDE][STEPS] = {};

    DEVICE Values(const Lines& lines, unsigned all, unsigned k, unsigned step) {
      UNROLL
      for (int i = 0; i < SIDE; i++) {
        if (i > 0 && static_cast<unsigned>(i) >= all) break;
        const u64 line = wide_product(smaller(i, lines.count - 1), lines.line_stride);
        UNROLL
        for (int s = 0; s < STEPS; s++) {
          at[i][s] =
              load<In::BYTES>(lines.start + (line + wide_product(k + s * step, lines.k_stride)) * In::BYTES);
        }
      }
    }
  };

  // Adds STEPS values of k at a time, while there are as many, and returns the next.
  template <int STEPS>
  static DEVICE unsigned add_products(Sum (&sums)[SUMS], const Job& job, const ProblemDesc& run, unsigned k) {
    const unsigned step = 1 << run.log_sharers;
    const auto number = [&](const auto& words) {
      return element_of<typename In::Element>(words.at, 0, job.dtype);
    };
    KEEP_ROLLED
    for (; k + (STEPS - 1) * step < static_cast<unsigned>(job.depth); k += STEPS * step) {
      const Values<STEPS> a(job.a, run.m, k, step), b(job.b, run.n, k, step);
      UNROLL
      for (int i = 0; i < STEPS * SUMS; i++) {
        sums[i % SUMS] += number(a.at[i % SUMS / SIDE][i / SUMS]) * number(b.at[i % SIDE][i / SUMS]);
      }
    }
    return k;
  }

  // Leaves a tile's total with the first of its threads, which are `apart`. Each of the others writes once.
  static DEVICE void add_sharers(Sum (&sums)[SUMS], unsigned sharer, unsigned sharers, unsigned apart) {
    Sum* const mine = &lds_at<Sum>(0) + thread_index();
    KEEP_ROLLED
    for (unsigned half = sharers / 2; half > 0; half /= 2) {
      if (half <= sharer && sharer < 2 * half) {
        UNROLL
        for (int i = 0; i < SUMS; i++) mine[i * THREADS] = sums[i];
      }
      lds_barrier();
      if (sharer < half) {
        UNROLL
        for (int i = 0; i < SUMS; i++) sums[i] += mine[i * THREADS + half * apart];
      }
    }
  }

  static DEVICE void run(const Launch& launch) {
    const ProblemDesc* const at = find_run(launch);
    const ProblemDesc run = read_table(at);
    const unsigned sharers = 1 << run.log_sharers, slots = THREADS >> run.log_sharers,
                   thread = thread_index();
    const unsigned sharer = run.are_sharers_adjacent ? thread & (sharers - 1) : thread * sharers / THREADS;
    const unsigned slot = run.are_sharers_adjacent ? thread >> run.log_sharers : thread & (slots - 1);
    const unsigned apart = run.are_sharers_adjacent ? 1 : slots;

    // Here a spot's `tile` counts blocks' worth of tiles, since those meet as one.
    Spot spot;
    spot.tile = block_index() - run.first_block;
    spot.part = take_digit(spot.tile, run.slices);
    spot.product = spot.tile * slots + slot;
    spot.col = take_digit(spot.product, run.col_tiles) * SIDE;
    spot.row = take_digit(spot.product, run.row_tiles) * SIDE;
    const bool has_tile = spot.product < run.count;

    Sum sums[SUMS] = {};
    if (has_tile) {
      const Job job = job_at<In::BYTES>(launch, at, run, spot);
      add_products<1>(sums, job, run, add_products<In::BYTES == 8 ? 2 : 4>(sums, job, run, sharer));
    }
    add_sharers(sums, sharer, sharers, apart);
    if (run.slices.value > 1) {
      const Slices slices(run, spot);
      if (sharer == 0) slices.leave(sums, slot, slots);
      if (!slices.arrives_last()) return;
      slices.add(sums, slot, slots, sharer, sharers);
      add_sharers(sums, sharer, sharers, apart);
    }
    if (!has_tile || sharer != 0) return;

    const Target<In> target(at, read_table(at), spot, launch.dtype);
    KEEP_ROLLED
    for (int row = 0; row < target.rows; row++) {
      Sum quad[SIDE] = {sums[0], sums[1], sums[2], sums[3]};
      target.store_quad(quad, {row, 0}, true);
      // The rows move up, since registers cannot be picked by a run-time index.
      UNROLL
      for (int i = SIDE; i < SUMS; i++) sums[i - SIDE] = sums[i];
    }
  }
};
