// The primitives on AMD GPUs. They use only compiler built-ins, so any clang can build them without ROCm.
#pragma once

#define DEVICE __attribute__((device, always_inline)) inline
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(times) PRAGMA(unroll times)
#define KEEP_ROLLED PRAGMA(unroll 1)

constexpr int WAVE = WAVEFILL_WAVE;
constexpr bool ANY_ALIGNMENT = true, OFFSETS_ARE_BYTES = true, BRANCHES_COPY_SUMS = true;

// LLVM preloads only scalar arguments. So a Launch is passed as its first words and then the rest, which
// leaves its bytes as they are. src/backend/gpu/launch.rs passes it in the same way.
struct LaunchRest {
  u64 words[sizeof(Launch) / 8 - PRELOADED_WORDS];
};
struct SplitLaunch {
  u64 preloaded[PRELOADED_WORDS];
  LaunchRest rest;
};

// Asking for as many resident waves as `registers` allows holds the compiler to that budget.
#define KERNEL_ATTRIBUTES(threads, registers)                        \
  __attribute__((global, amdgpu_flat_work_group_size(WAVE, threads), \
                 amdgpu_waves_per_eu(WAVEFILL_CU_REGISTERS / WAVEFILL_SIMDS / WAVE / registers)))
#define KERNEL(name, Argument, threads, registers, ...) \
  extern "C" KERNEL_ATTRIBUTES(threads, registers) void name(const Argument launch) { __VA_ARGS__(launch); }
#define PRELOADING_KERNEL(name, threads, registers, ...)                                                     \
  extern "C" KERNEL_ATTRIBUTES(threads, registers) void name(u64 w0, u64 w1, u64 w2, u64 w3, u64 w4, u64 w5, \
                                                             u64 w6, const LaunchRest rest) {                \
    const SplitLaunch split = {{w0, w1, w2, w3, w4, w5, w6}, rest};                                          \
    __VA_ARGS__(__builtin_bit_cast(Launch, split));                                                          \
  }

// A pointer read from memory could point anywhere; naming its space selects the faster instructions.
#define IN_GLOBAL __attribute__((address_space(1)))
#define IN_CONSTANT __attribute__((address_space(4)))

DEVICE unsigned thread_index() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE unsigned block_index() { return __builtin_amdgcn_workgroup_id_x(); }
DEVICE int wave_index() { return __builtin_amdgcn_readfirstlane(thread_index() / WAVE); }

DEVICE char* lds() {
  extern __attribute__((shared, aligned(16))) char shared[];
  return shared;
}

DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// On RDNA the fences above also invalidate the L0 cache, and only recent compilers can limit a fence to LDS.
DEVICE void lds_barrier() {
#if WAVEFILL_GFX_MAJOR >= 12
  asm volatile("s_wait_dscnt 0" ::: "memory");
#else
  asm volatile("s_waitcnt lgkmcnt(0)" ::: "memory");
#endif
  __builtin_amdgcn_s_barrier();
  asm volatile("" ::: "memory");
}

// A wave's accesses to LDS happen in order, so only the compiler needs telling.
DEVICE void wave_barrier() {
  asm volatile("" ::: "memory");
  __builtin_amdgcn_wave_barrier();
}

template <class To, class From>
DEVICE To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

DEVICE unsigned pack_halves(unsigned x, unsigned y, bool high) {
  return __builtin_amdgcn_perm(y, x, high ? 0x07060302 : 0x05040100);
}

DEVICE float from_f16(unsigned bits) { return bit_cast<_Float16>(static_cast<Half>(bits)); }
DEVICE unsigned to_f16(float x) { return bit_cast<Half>(static_cast<_Float16>(x)); }
DEVICE float fast_exp2(float x) { return __builtin_exp2f(x); }
DEVICE float fast_log2(float x) { return __builtin_log2f(x); }
DEVICE float fast_sqrt(float x) { return __builtin_amdgcn_sqrtf(x); }
DEVICE float fast_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
DEVICE int leading_zeros(unsigned x) { return __builtin_clz(x); }

DEVICE int count_lanes(bool vote) {
  constexpr int NOT_EQUAL = 33;  // the ballot built-in is newer than ROCm 5.2's clang
  return __builtin_popcountll(__builtin_amdgcn_uicmp(vote, 0, NOT_EQUAL));
}

DEVICE unsigned shuffle_xor(unsigned x, int mask) {
  return __builtin_amdgcn_ds_bpermute((thread_index() % WAVE ^ mask) * 4, x);
}

template <class T>
DEVICE T read_table(const T* at) {
  unsigned words[sizeof(T) / 4];
  UNROLL
  for (unsigned i = 0; i < sizeof(T) / 4; i++) words[i] = ((const IN_CONSTANT unsigned*)at)[i];
  return __builtin_bit_cast(T, words);
}

template <class T, int N>
using Vector = T __attribute__((ext_vector_type(N)));

// Claims no more alignment than any element has. The hardware needs no more.
template <int BYTES>
struct __attribute__((packed, aligned(2))) Unaligned {
  Vector<unsigned, (BYTES + 3) / 4> words;
};

template <int BYTES>
DEVICE Words<BYTES> load(const void* at) {
  if constexpr (BYTES == 1) {
    return {*(const IN_GLOBAL unsigned char*)at};
  } else if constexpr (BYTES == 2) {
    return {*(const IN_GLOBAL Half*)at};
  } else {
    const auto words = ((const IN_GLOBAL Unaligned<BYTES>*)at)->words;
    return bit_cast<Words<BYTES>>(words);
  }
}

template <int BYTES>
DEVICE Words<BYTES> load_once(const void* at) {
  return load<BYTES>(at);
}

template <int BYTES>
DEVICE void store(void* at, Words<BYTES> x) {
  if constexpr (BYTES == 2) {
    *(IN_GLOBAL Half*)at = x.at[0];
  } else {
    ((IN_GLOBAL Unaligned<BYTES>*)at)->words = bit_cast<Vector<unsigned, BYTES / 4>>(x);
  }
}

DEVICE unsigned clock_ticks() {
#if WAVEFILL_GFX_MAJOR >= 11
  constexpr int GET_REALTIME = 0x83;
  return __builtin_amdgcn_s_sendmsg_rtnl(GET_REALTIME);
#else
  return __builtin_amdgcn_s_memrealtime();
#endif
}

template <int REGISTER, int FIRST_BIT, int BITS>
DEVICE unsigned hardware_field() {
  return __builtin_amdgcn_s_getreg(REGISTER | FIRST_BIT << 6 | (BITS - 1) << 11);
}

// The hardware's fields for the CU, its shader array and (before gfx12) its shader engine are adjacent.
DEVICE unsigned cu_id() {
  constexpr int HW_ID = 4, XCC_ID = 20, HW_ID1 = 23;
#if defined(__gfx942__) || defined(__gfx950__)
  return hardware_field<XCC_ID, 0, 4>() << 8 | hardware_field<HW_ID, 8, 8>();
#elif WAVEFILL_GFX_MAJOR >= 12
  // Bits 0 to 3 are the shader engine, and where there are dies, bits 16 to 19 are the die.
  constexpr int GET_SE_HW_ID = 0x87, ENGINE_AND_DIE = 0xf000f;
  return (__builtin_amdgcn_s_sendmsg_rtn(GET_SE_HW_ID) & ENGINE_AND_DIE) << 8 |
         hardware_field<HW_ID1, 10, 7>();
#else
  return WAVE == 64 ? hardware_field<HW_ID, 8, 8>() : hardware_field<HW_ID1, 10, 11>();
#endif
}

// Without this, the compiler waits for the value only at its use, and then also for every load issued since.
DEVICE unsigned wait_for_load(unsigned x) {
  asm volatile("" : "+v"(x));
  return x;
}

DEVICE unsigned wait_for_floats(unsigned x) { return wait_for_load(x); }
DEVICE unsigned opaque(unsigned x) { return wait_for_load(x); }
DEVICE int opaque_scalar(int x) {
  x = __builtin_amdgcn_readfirstlane(x);
  asm volatile("" : "+s"(x));
  return x;
}
DEVICE void sched_barrier() { __builtin_amdgcn_sched_barrier(0); }

DEVICE const char* opaque(const char* at) {
  u64 address = reinterpret_cast<u64>(at);
  const unsigned low = __builtin_amdgcn_readfirstlane(address),
                 high = __builtin_amdgcn_readfirstlane(address >> 32);
  address = static_cast<u64>(high) << 32 | low;
  asm("" : "+s"(address));
  return reinterpret_cast<const char*>(address);
}

DEVICE void wait_for_previous_launch() {}

constexpr int AGENT = 4, SYSTEM = 5;

#if defined(WAVEFILL_CDNA)
// A buffer resource: the first `bytes` from a uniform address. A load at any other offset gives zeros.
constexpr unsigned BUFFER_BYTES = 1u << 31;
DEVICE Vector<unsigned, 4> buffer_at(const char* start, unsigned bytes = BUFFER_BYTES) {
  constexpr unsigned FORMAT_32_BITS = 4 << 15;
  const u64 address = reinterpret_cast<u64>(start);
  return {static_cast<unsigned>(address), static_cast<unsigned>(address >> 32) & 0xffff, bytes,
          FORMAT_32_BITS};
}
#endif

#if defined(__gfx942__) || defined(__gfx950__)
// Only recent compilers have a built-in for this.
__attribute__((device)) void buffer_store(Vector<unsigned, 4> words, Vector<unsigned, 4> buffer,
                                          unsigned offset, unsigned scalar_offset,
                                          int scope) __asm("llvm.amdgcn.raw.buffer.store.v4i32");

// Here each die has an L2, and a release fence writes back all of its dirty lines. These stores write
// through it instead, so a wait completes them. docs/internals/kernels.md gives the argument.
DEVICE void store_for_device(char* start, unsigned offset, Vec16 vec) {
  constexpr int SC1 = 16;
  buffer_store(bit_cast<Vector<unsigned, 4>>(vec), buffer_at(opaque(start)), offset, 0, SC1);
}
DEVICE void release_to_device() { asm volatile("s_waitcnt vmcnt(0)" ::: "memory"); }
constexpr int ARRIVAL_ORDER = __ATOMIC_RELAXED;
#else
// Every wave needs this fence, since it waits only for that wave's stores.
DEVICE void release_to_device() { __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent"); }
constexpr int ARRIVAL_ORDER = __ATOMIC_ACQ_REL;
#endif

DEVICE void acquire_from_device() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent"); }
DEVICE unsigned count_arrival(unsigned* counter, unsigned last) {
  const unsigned before = __hip_atomic_fetch_add((IN_GLOBAL unsigned*)counter, 1, ARRIVAL_ORDER, AGENT);
  if (before == last) __hip_atomic_store((IN_GLOBAL unsigned*)counter, 0, __ATOMIC_RELAXED, AGENT);
  return before;
}

// DPP permutes within four lanes, as part of the instruction that uses the value.
template <int BIT>
DEVICE float swap_lanes(float x) {
  static_assert(BIT == 1 || BIT == 2, "DPP permutes only four lanes freely");
  constexpr int ORDER = BIT == 1 ? 0b10'11'00'01 : 0b01'00'11'10, ALL = 0xf;
  return bit_cast<float>(__builtin_amdgcn_mov_dpp(bit_cast<int>(x), ORDER, ALL, ALL, true));
}

// LLVM has no atomic load of several words. At agent scope these bypass every cache that some CUs do not
// share, which on MI300 includes each die's L2.
constexpr int POLLED_WORDS = 1;
DEVICE void send_to_device(void* at, unsigned word) {
  __hip_atomic_store((IN_GLOBAL unsigned*)at, word, __ATOMIC_RELAXED, AGENT);
}
DEVICE Words<4> poll_device(const void* at) {
  return {__hip_atomic_load((const IN_GLOBAL unsigned*)at, __ATOMIC_RELAXED, AGENT)};
}

DEVICE void send_to_host(unsigned* at, unsigned word) {
  __hip_atomic_store((IN_GLOBAL unsigned*)at, word, __ATOMIC_RELAXED, SYSTEM);
}
DEVICE unsigned poll_host(const unsigned* at) {
  return __hip_atomic_load((const IN_GLOBAL unsigned*)at, __ATOMIC_RELAXED, SYSTEM);
}

DEVICE void yield_to_other_blocks() {}
