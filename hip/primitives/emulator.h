// The primitives on the emulator, where each thread is a fiber that pauses to synchronise with others.
#pragma once

#include "lane.h"

#define DEVICE inline
#define UNROLL
#define UNROLL_BY(times) (void)(times);
#define KEEP_ROLLED

#define JOIN(left, right) left##right
#define HOST_SYMBOL(family, name) JOIN(family, name)
#define KERNEL(name, Argument, threads, registers, ...)                                      \
  extern "C" void HOST_SYMBOL(WAVEFILL_EMULATOR, name)(const Argument* launch, Lane* lane) { \
    running = lane;                                                                          \
    __VA_ARGS__(*launch);                                                                    \
  }

constexpr int WAVE = WAVEFILL_WAVE;
constexpr bool ANY_ALIGNMENT = WAVEFILL_IS_AMD, OFFSETS_ARE_BYTES = WAVEFILL_IS_AMD,
               BRANCHES_COPY_SUMS = false;

static thread_local Lane* running;

DEVICE void pause_for(Pause why) {
  Lane* const self = running;
  self->pause(self->fiber, why);
  running = self;
}

DEVICE unsigned thread_index() { return running->thread; }
DEVICE unsigned block_index() { return running->block; }
DEVICE int wave_index() { return running->thread / WAVE; }

DEVICE char* lds() { return running->lds; }
// A GPU promises only 16-byte alignment for a block's LDS, so the emulator gives no more.
DEVICE unsigned lds_address(const char* at) { return 1040 + (at - lds()); }

DEVICE void barrier() { pause_for(PAUSE_FOR_BLOCK); }
DEVICE void lds_barrier() { barrier(); }
DEVICE void wave_barrier() { pause_for(PAUSE_FOR_WAVE); }

// Publishes this lane's value to the wave, and returns every lane's.
template <class T>
DEVICE const T* share_with_wave(const T& value) {
  auto& side = running->exchange->sides[running->side ^= 1];
  static_assert(sizeof side >= WAVE * sizeof value, "the exchange holds too little");
  T* const lanes = reinterpret_cast<T*>(side);
  lanes[thread_index() % WAVE] = value;
  wave_barrier();
  return lanes;
}

DEVICE int count_lanes(bool vote) {
  const bool* votes = share_with_wave(vote);
  int count = 0;
  for (int lane = 0; lane < WAVE; lane++) count += votes[lane];
  return count;
}

DEVICE unsigned shuffle_xor(unsigned x, int mask) {
  return share_with_wave(x)[(thread_index() % WAVE) ^ mask];
}

template <class To, class From>
DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof from, "the types differ in size");
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

DEVICE unsigned pack_halves(unsigned x, unsigned y, bool high) {
  return high ? x >> 16 | (y & 0xffff0000) : (x & 0xffff) | y << 16;
}

// By hand, since compilers before GCC 12 have no such type. Scaling moves the exponent, of subnormals too.
DEVICE float from_f16(unsigned bits) {
  const unsigned size = (bits & 0x7fff) << 13, sign = (bits & 0x8000) << 16;
  const unsigned scaled = bit_cast<unsigned>(bit_cast<float>(size) * 0x1p112f);
  return bit_cast<float>(sign | (size >= 0x7c00 << 13 ? size | 0x7f800000 : scaled));
}

DEVICE unsigned to_f16(float x) {
  const unsigned sign = bit_cast<unsigned>(x) >> 16 & 0x8000, bits = bit_cast<unsigned>(x) & 0x7fffffff;
  const float size = bit_cast<float>(bits);
  if (!(size < 65520)) return sign | (size != size ? 0x7e00 : 0x7c00);
  if (size < 0x1p-14f) return sign | (bit_cast<unsigned>(size + 0.5f) & 0x7ff);
  return sign | (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}

DEVICE float fast_exp2(float x) { return __builtin_exp2f(x); }
DEVICE float fast_log2(float x) { return __builtin_log2f(x); }
DEVICE float fast_sqrt(float x) { return __builtin_sqrtf(x); }
DEVICE float fast_reciprocal(float x) { return 1 / x; }
DEVICE int leading_zeros(unsigned x) { return __builtin_clz(x); }

template <class T>
DEVICE T read_table(const T* at) {
  return *at;
}

DEVICE void require_aligned(const void* at, int bytes) {
  if (reinterpret_cast<u64>(at) % (ANY_ALIGNMENT && bytes > 2 ? 2 : bytes) != 0) pause_for(PAUSE_MISALIGNED);
}

template <int BYTES>
DEVICE Words<BYTES> load(const void* at) {
  require_aligned(at, BYTES);
  Words<BYTES> words = {};
  __builtin_memcpy(&words, at, BYTES);
  return words;
}

template <int BYTES>
DEVICE Words<BYTES> load_once(const void* at) {
  return load<BYTES>(at);
}

template <int BYTES>
DEVICE void store(void* at, Words<BYTES> x) {
  require_aligned(at, BYTES);
  __builtin_memcpy(at, &x, BYTES);
}

// A counter: only the order of its ticks means anything.
DEVICE unsigned clock_ticks() {
  static unsigned ticks;
  return __atomic_add_fetch(&ticks, 1, __ATOMIC_RELAXED);
}
// Each block counts as having a CU to itself, so that a trace shows which block did what.
DEVICE unsigned cu_id() { return block_index(); }

DEVICE unsigned wait_for_load(unsigned x) { return x; }
DEVICE unsigned wait_for_floats(unsigned x) { return x; }
DEVICE unsigned opaque(unsigned x) { return x; }
DEVICE int opaque_scalar(int x) { return x; }
DEVICE const char* opaque(const char* at) { return at; }

DEVICE void wait_for_previous_launch() {}

// A block's fibers share one system thread, so the atomic orders all of their accesses.
DEVICE void release_to_device() {}
DEVICE void acquire_from_device() {}
DEVICE unsigned count_arrival(unsigned* counter, unsigned last) {
  const unsigned before = __atomic_fetch_add(counter, 1, __ATOMIC_ACQ_REL);
  if (before == last) __atomic_store_n(counter, 0, __ATOMIC_RELAXED);
  return before;
}

template <int BIT>
DEVICE float swap_lanes(float x) {
  return share_with_wave(x)[(thread_index() % WAVE) ^ BIT];
}

// A block group's blocks share one system thread.
constexpr int POLLED_WORDS = WAVEFILL_IS_AMD ? 1 : 4;
DEVICE void send_to_device(void* at, unsigned word) { store<4>(at, {word}); }
DEVICE auto poll_device(const void* at) { return load<4 * POLLED_WORDS>(at); }

#if defined(WAVEFILL_HOPPER)
DEVICE void send_to_cluster(unsigned rank, unsigned place, unsigned word) {
  send_to_device(running->block_group_lds[rank] + place, word);
}
DEVICE Vec16 poll_cluster(unsigned place) { return poll_device(lds() + place); }
DEVICE void cluster_barrier() { pause_for(PAUSE_FOR_CLUSTER); }
#endif

DEVICE void send_to_host(unsigned* at, unsigned word) { __atomic_store_n(at, word, __ATOMIC_RELAXED); }
DEVICE unsigned poll_host(const unsigned* at) { return __atomic_load_n(at, __ATOMIC_RELAXED); }

DEVICE void sched_barrier() {}

DEVICE void yield_to_other_blocks() { pause_for(PAUSE_FOR_OTHERS); }
