// NVIDIA's copies from global memory to LDS, which go on in the background and take no registers.
//
//   start<BYTES>(to, from, kept)   reads `kept` bytes, and fills the rest with zeros
//   commit()                       closes a batch
//   wait<N>()                      until all of this thread's batches but the last N are done
#pragma once

#include "primitives.h"

#if defined(WAVEFILL_HOST)
// A copy spoils its target at once and lands as late as it may, so that a missing wait or barrier shows.
class Copies {
  struct Copy {
    unsigned to, bytes, kept, batch;
    const char* from;
  };
  static constexpr unsigned ROOM = 128;
  Copy queue[ROOM];
  unsigned started = 0, landed = 0, batches = 0;

 public:
  template <int BYTES>
  void start(unsigned to, const char* from, unsigned kept) {
    if (kept > 0) require_aligned(from, BYTES);
    __builtin_memset(lds() + to, 0xff, BYTES);
    queue[started++ % ROOM] = {to, BYTES, kept, batches, from};
  }

  void commit() { batches++; }

  template <int N>
  void wait() {
    for (; landed < started && queue[landed % ROOM].batch + N < batches; landed++) {
      const Copy& copy = queue[landed % ROOM];
      __builtin_memset(lds() + copy.to, 0, copy.bytes);
      __builtin_memcpy(lds() + copy.to, copy.from, copy.kept);
    }
  }
};
#else
struct Copies {
  // Only whole pieces can go past the L1.
  template <int BYTES>
  DEVICE void start(unsigned to, const char* from, unsigned kept) {
    const unsigned address = lds_address(lds() + to);
    if constexpr (BYTES == 16) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(kept)
                   : "memory");
    } else {
      asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(address), "l"(from), "r"(kept),
                   "n"(BYTES)
                   : "memory");
    }
  }

  DEVICE void commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

  template <int N>
  DEVICE void wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(N) : "memory");
  }
};
#endif
