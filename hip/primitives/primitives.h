// Layer 1: all that the kernels ask of a target. Each target's file defines the same names:
//
//   WAVE                        lanes in a wave
//   ANY_ALIGNMENT               whether a wide access to global memory may start at any element
//   OFFSETS_ARE_BYTES           whether a load adds an offset more cheaply in bytes than in elements
//   BRANCHES_COPY_SUMS          whether the compiler copies sums that both sides of a branch add to
//   thread_index, block_index
//   wave_index                  uniform across the wave, and known to the compiler as such
//   lds, lds_address            the block's shared memory, and a pointer's byte address within it
//   lds_handle, at_lds_handle   an address in LDS that is computed only once, and the value there
//   barrier                     waits for the block and orders its accesses to memory
//   lds_barrier, wave_barrier   the same for LDS alone, and for LDS within a wave
//   count_lanes, shuffle_xor    a ballot's population count, and a butterfly shuffle, across a whole wave
//   swap_lanes                  the value of the lane whose number differs in the given bit
//   leading_zeros               of a word that is not 0
//   read_table                  reads a struct that no thread of the launch writes
//   load, load_once, store      2 to 16 bytes of global memory; `load_once` is for what is not read again
//   clock_ticks, cu_id          see Timestamp in launch.h
//   wait_for_load               returns a loaded value, and makes the wait for it happen here
//   wait_for_floats             the same for floats, even on targets where that takes an instruction
//   opaque                      hides an offset, or a wave's address, from the optimiser
//   opaque_scalar               the same for a uniform number, on AMD
//   sched_barrier               asks the compiler to move no instruction past it
//   pack_halves                 the low halves of two words as one word, or their high halves
//   from_f16, to_f16            rounding to nearest, ties to even
//   to_bf16, to_half            the same for bf16, and for either type; in numbers.h if done in software
//   to_halves                   the same for two values, as one word
//   fast_exp2, fast_log2, fast_reciprocal, fast_sqrt   accurate to a few ulp
//   wait_for_previous_launch    before this, a block may overlap the previous launch, and reads only tables
//   store_for_device, release_to_device, count_arrival, acquire_from_device   see split_k.h
//   send_to_device              stores a word, as a relaxed atomic that the whole GPU sees
//   poll_device                 loads POLLED_WORDS, each as such an atomic
//   send_to_host, poll_host     the same for a word of host memory
//   send_to_cluster             the same for the LDS of another block of the cluster, if HAS_CLUSTERS
//   poll_cluster                the same for the block's own LDS
//   cluster_barrier             waits for the cluster and orders its accesses to memory
//   yield_to_other_blocks       a whole wave calls this between two polls
#pragma once

#include "../launch.h"

using u64 = unsigned long long;

// The bits of an f16 or a bf16.
using Half = unsigned short;

// Adjacent bytes that move as one access. A 2-byte value is in the low half of a word.
template <int BYTES>
struct alignas(BYTES < 4 ? 4 : BYTES) Words {
  unsigned at[(BYTES + 3) / 4];
};
using Vec16 = Words<16>;

#if defined(WAVEFILL_HOPPER)
constexpr bool HAS_CLUSTERS = true;
#else
constexpr bool HAS_CLUSTERS = false;
#endif

// Whether a GPU may have several dies, each with its own L2.
#if defined(__gfx942__) || defined(__gfx950__) || (defined(WAVEFILL_EMULATOR) && defined(WAVEFILL_CDNA))
constexpr bool HAS_DIES = true;
#else
constexpr bool HAS_DIES = false;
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

#if !defined(__gfx942__) && !defined(__gfx950__)
// An ordinary store serves where all CUs share one L2.
DEVICE void store_for_device(char* start, unsigned offset, Vec16 vec) { store<16>(start + offset, vec); }
#endif

#if !defined(WAVEFILL_HOPPER)
// Stubs for targets without clusters, where the branches that call them are never taken.
DEVICE void send_to_cluster(unsigned, unsigned, unsigned) {}
DEVICE Words<4 * POLLED_WORDS> poll_cluster(unsigned) { return {}; }
DEVICE void cluster_barrier() {}
#endif

template <class T>
DEVICE constexpr T min_of(T x, T y) {
  return x < y ? x : y;
}

template <class T>
DEVICE constexpr T max_of(T x, T y) {
  return x < y ? y : x;
}

template <bool IS_FIRST, class First, class Second>
struct ConditionalType {
  using Type = Second;
};
template <class First, class Second>
struct ConditionalType<true, First, Second> {
  using Type = First;
};
template <bool IS_FIRST, class First, class Second>
using Conditional = typename ConditionalType<IS_FIRST, First, Second>::Type;

DEVICE u64 mul_wide(unsigned x, unsigned y) { return static_cast<u64>(x) * y; }

DEVICE int lane_index() { return thread_index() % WAVE; }

// The same, after a main loop. ptxas would otherwise hold what follows from it in registers all through that.
DEVICE int lane_index_afresh() {
#ifdef __CUDA_ARCH__
  unsigned lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane % WAVE;
#else
  return lane_index();
#endif
}

// NVIDIA's `load` is assembly that does not tell the compiler what it reads.
DEVICE void compiler_fence() { asm volatile("" ::: "memory"); }

template <class T>
DEVICE T& lds_at(unsigned byte) {
#if defined(WAVEFILL_EMULATOR)
  if (byte % min_of(alignof(T), sizeof(Vec16)) != 0) pause_for(PAUSE_MISALIGNED);
#endif
  return *reinterpret_cast<T*>(lds() + byte);
}

#if defined(WAVEFILL_EMULATOR) || defined(__HIP__)
DEVICE unsigned lds_handle(unsigned byte) { return opaque(byte); }

template <class T>
DEVICE T& at_lds_handle(unsigned place) {
  return lds_at<T>(place);
}
#endif

// Forces a value to be computed here, and not below later loads. Those loads would then need other registers,
// and the copy back would wait for them in the middle of the multiply.
template <class T>
DEVICE T materialized(const T& value) {
  auto words = bit_cast<Words<sizeof value>>(value);
  UNROLL
  for (unsigned& word : words.at) word = opaque(word);
  return bit_cast<T>(words);
}

// Whether every row of a matrix starts on a boundary of `bytes`.
DEVICE bool rows_are_aligned(const void* start, unsigned row_bytes, unsigned bytes) {
  return (static_cast<unsigned>(reinterpret_cast<u64>(start)) | row_bytes) % bytes == 0;
}

#include "numbers.h"
