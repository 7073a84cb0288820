// Where the blocks that split a tile's k meet.
//
// Each leaves its sums in scratch and counts itself in. The last to arrive adds all the parts in the order of
// k, so the result does not depend on which block that is, and no block waits.
#pragma once

#include "schedule.h"

struct Slices {
  char* first;
  unsigned count, own, bytes;
  unsigned* arrivals;

  DEVICE Slices(const ProblemDesc& run, Spot spot)
      : first(run.partials + wide_product(spot.tile * run.slices.value, run.slice_bytes)),
        count(run.slices.value),
        own(spot.part),
        bytes(run.slice_bytes),
        arrivals(run.arrivals + spot.tile) {}

  // A thread's sums lie in scratch as pieces, the first at `slot` and the others `slots` apart.
  template <class Sum, int N>
  DEVICE void leave(const Sum (&sums)[N], unsigned slot, unsigned slots) const {
    constexpr int PER = Sums<Sum>::N;
    static_assert(N % PER == 0, "parts move as whole pieces");
    char* const to = first + wide_product(own, bytes) + 16 * slot;
    UNROLL
    for (int i = 0; i < N / PER; i++) {
      Sums<Sum> piece;
      UNROLL
      for (int e = 0; e < PER; e++) piece.at[e] = sums[i * PER + e];
      store<16>(to + 16 * i * slots, same_bits<Piece>(piece));
    }
  }

  // `count_arrival` returns how many came before, and takes the counter from `last` back to zero for the next
  // launch. This uses the first word of LDS.
  DEVICE bool arrives_last() const {
    release_to_device();
    barrier();
    if (thread_index() == 0) lds_at<unsigned>(0) = count_arrival(arrivals, count - 1);
    barrier();
    if (lds_at<unsigned>(0) != count - 1) return false;
    acquire_from_device();
    lds_barrier();
    return true;
  }

  // Of the parts `earliest`, `earliest + step` and so on.
  template <class Sum, int N>
  DEVICE void add(Sum (&sums)[N], unsigned slot, unsigned slots, unsigned earliest = 0,
                  unsigned step = 1) const {
    // More loads in flight than these would spill.
    constexpr int PER = Sums<Sum>::N, PIECES = smaller(N / PER, 8),
                  PARTS_IN_FLIGHT = PIECES <= 2    ? 4
                                    : N / PER <= 8 ? 2
                                                   : 1;
    static_assert(N % (PER * PIECES) == 0, "the pieces come in whole batches");
    UNROLL
    for (int i = 0; i < N; i++) sums[i] = 0;
    UNROLL
    for (int done = 0; done < N / PER; done += PIECES) {
      const char* from = first + wide_product(earliest, bytes) + 16 * (slot + done * slots);
      UNROLL_BY(PARTS_IN_FLIGHT)
      for (unsigned part = earliest; part < count; part += step, from += wide_product(step, bytes)) {
        UNROLL
        for (int i = 0; i < PIECES; i++) {
          const auto piece = same_bits<Sums<Sum>>(load_once<16>(from + 16 * i * slots));
          UNROLL
          for (int e = 0; e < PER; e++) sums[(done + i) * PER + e] += piece.at[e];
        }
      }
    }
  }
};
