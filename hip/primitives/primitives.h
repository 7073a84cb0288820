// Layer 1: all that the kernels ask of a target. Each target's file gives the same names:
//
//   WAVE                        lanes in a wave
//   ANY_ALIGNMENT               whether a wide access to global memory may start at any element
//   OFFSETS_ARE_BYTES           whether a load adds an offset more cheaply in bytes than in elements
//   BRANCHES_COPY_SUMS          whether the compiler copies sums that either side of a branch adds to
//   thread_index, block_index
//   wave_index                  the same in all lanes, and known to the compiler as such
//   lds, lds_address            the block's shared memory, and a pointer's byte address within it
//   lds_place, at_lds_place     a byte of LDS as a number that is worked out only once, and what is there
//   barrier                     waits for the block and orders its accesses to memory
//   lds_barrier, wave_barrier   the same for LDS alone, and for LDS within a wave
//   count_lanes, shuffle_xor    across a whole wave
//   leading_zeros               of a word that is not 0
//   read_table                  a record that no thread of the launch writes
//   load, load_once, store      2 to 16 bytes of global memory; `load_once` is for what is not read again
//   clock_ticks, unit_id        see Stamp in launch.h
//   arrived                     a loaded value, waited for here
//   numbers_arrived             the same for floats, also where that takes an instruction
//   afresh                      an offset, or a wave's address, of which the compiler knows nothing
//   keep_order                  the compiler should move no instruction past it
//   pair_up                     the low halves of two words as one word, or their high halves
//   from_f16, to_f16            rounding to nearest, ties to even
//   fast_exp2, fast_reciprocal  to within a few units in the last place
//   fast_log2                   likewise
//   follow_earlier_launch       until it, a block may run beside the launch before, and reads only tables
//   count_arrival               see split_k.h
//   swapped                     the value of the lane whose number differs in the given bit
//   post_to_device              stores a word, as a relaxed atomic that the whole GPU sees
//   poll_device                 loads POLLED_WORDS, each as such an atomic
//   post_to_host, poll_host     the same for a word of the host's memory
//   post_to_cluster             the same for the LDS of a block of the cluster, where it HAS_CLUSTERS
//   poll_cluster                the same for the block's own LDS
//   cluster_barrier             waits for the cluster and orders its accesses to memory
//   let_others_run              between two polls, by a whole wave
#pragma once

#include "../launch.h"

using u64 = unsigned long long;

// The bits of an f16 or a bf16.
using Half = unsigned short;

// Adjacent bytes that move as one access. Two bytes are the low half of a word.
template <int BYTES>
struct alignas(BYTES < 4 ? 4 : BYTES) Words {
  unsigned at[(BYTES + 3) / 4];
};
using Piece = Words<16>;

#if defined(WAVEFILL_HOPPER)
constexpr bool HAS_CLUSTERS = true;
#else
constexpr bool HAS_CLUSTERS = false;
#endif

#define PRAGMA(text) _Pragma(#text)
#define UNLIKELY(condition) __builtin_expect(condition, 0)
#define INLINED __attribute__((always_inline))

#if defined(WAVEFILL_EMULATOR)
#include "emulator.h"
#elif defined(__HIP__)
#include "amd.h"
#else
#include "nvidia.h"
#endif

#if !defined(WAVEFILL_HOPPER)
// Only named, in branches that are never taken.
DEVICE void post_to_cluster(unsigned, unsigned, unsigned) {}
DEVICE Words<4 * POLLED_WORDS> poll_cluster(unsigned) { return {}; }
DEVICE void cluster_barrier() {}
#endif

template <class T>
DEVICE constexpr T smaller(T x, T y) {
  return x < y ? x : y;
}

template <class T>
DEVICE constexpr T larger(T x, T y) {
  return x < y ? y : x;
}

template <bool IS_FIRST, class First, class Second>
struct Choosing {
  using Type = Second;
};
template <class First, class Second>
struct Choosing<true, First, Second> {
  using Type = First;
};
template <bool IS_FIRST, class First, class Second>
using Either = typename Choosing<IS_FIRST, First, Second>::Type;

DEVICE u64 wide_product(unsigned x, unsigned y) { return static_cast<u64>(x) * y; }

DEVICE int lane_index() { return thread_index() % WAVE; }

// NVIDIA's `load` is assembly that does not tell the compiler what it reads.
DEVICE void keep_stores_before() { asm volatile("" ::: "memory"); }

template <class T>
DEVICE T& lds_at(unsigned byte) {
#if defined(WAVEFILL_EMULATOR)
  if (byte % smaller(alignof(T), sizeof(Piece)) != 0) pause_for(PAUSE_MISALIGNED);
#endif
  return *reinterpret_cast<T*>(lds() + byte);
}

#if defined(WAVEFILL_EMULATOR) || defined(__HIP__)
DEVICE unsigned lds_place(unsigned byte) { return afresh(byte); }

template <class T>
DEVICE T& at_lds_place(unsigned place) {
  return lds_at<T>(place);
}
#endif

// Keeps the work that gives a value from sinking below later loads. Those would then need other registers,
// and the copy back would wait for them in the middle of the multiply.
template <class T>
DEVICE T worked_out(const T& value) {
  auto words = same_bits<Words<sizeof value>>(value);
  UNROLL
  for (unsigned& word : words.at) word = afresh(word);
  return same_bits<T>(words);
}

// Whether every row of a matrix starts on a boundary of `bytes`.
DEVICE bool rows_are_aligned(const void* start, unsigned row_bytes, unsigned bytes) {
  return (static_cast<unsigned>(reinterpret_cast<u64>(start)) | row_bytes) % bytes == 0;
}

#include "numbers.h"
