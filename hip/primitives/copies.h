// NVIDIA's asynchronous copies from global memory to LDS (cp.async), which take no registers.
//
//   start<BYTES>(to, from, is_read)  starts a copy, or a fill with zeros if not `is_read`
//   commit()                         closes a batch
//   wait<N>()                        until all of this thread's batches but the last N are done
#pragma once

#include "primitives.h"

#if defined(WAVEFILL_EMULATOR)
// A copy poisons its target at once and lands as late as it may, so that a missing wait or barrier shows.
class Copies {
  struct Copy {
    unsigned to, bytes, read_bytes, batch;
    const char* from;
  };
  static constexpr unsigned CAPACITY = 128;
  Copy queue[CAPACITY];
  unsigned started = 0, landed = 0, batches = 0;

 public:
  template <int BYTES>
  void start(unsigned to, const char* from, bool is_read) {
    if (is_read) require_aligned(from, BYTES);
    __builtin_memset(&lds_at<Words<BYTES>>(to), 0xff, BYTES);
    queue[started++ % CAPACITY] = {to, BYTES, is_read ? BYTES : 0u, batches, from};
  }

  void commit() { batches++; }

  template <int N>
  void wait() {
    for (; landed < started && queue[landed % CAPACITY].batch + N < batches; landed++) {
      const Copy& copy = queue[landed % CAPACITY];
      __builtin_memset(lds() + copy.to, 0, copy.bytes);
      __builtin_memcpy(lds() + copy.to, copy.from, copy.read_bytes);
    }
  }
};
#else
struct Copies {
  // Only 16-byte copies can bypass the L1.
  template <int BYTES>
  DEVICE void start(unsigned to, const char* from, bool is_read) {
#define COPY(cache)                                                                                 \
  asm volatile(                                                                                     \
      "{ .reg .pred ignored; setp.eq.u32 ignored, %2, 0;"                                           \
      "cp.async." cache ".shared.global [%0], [%1], %3, ignored; }" ::"r"(lds_address(lds() + to)), \
      "l"(from), "r"(unsigned{is_read}), "n"(BYTES)                                                 \
      : "memory")
    if constexpr (BYTES == 16) {
      COPY("cg");
    } else {
      COPY("ca");
    }
#undef COPY
  }

  DEVICE void commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

  template <int N>
  DEVICE void wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(N) : "memory");
  }
};
#endif
