// The primitives on NVIDIA GPUs.
#pragma once

#define DEVICE __device__ __forceinline__
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(times) PRAGMA(unroll times)
#define KEEP_ROLLED PRAGMA(unroll 1)

// Asking for as many resident blocks as `registers` allows holds the compiler to that budget.
#define KERNEL(name, Argument, threads, registers, ...)                                              \
  extern "C" __global__ void __launch_bounds__(threads, WAVEFILL_CU_REGISTERS / threads / registers) \
      name(const Argument launch) {                                                                  \
    __VA_ARGS__(launch);                                                                             \
  }

constexpr int WAVE = 32;
constexpr bool ANY_ALIGNMENT = false, OFFSETS_ARE_BYTES = false, BRANCHES_COPY_SUMS = false;

DEVICE unsigned thread_index() { return threadIdx.x; }
DEVICE unsigned block_index() { return blockIdx.x; }
DEVICE int wave_index() { return __shfl_sync(~0u, threadIdx.x / WAVE, 0); }

DEVICE char* lds() {
  extern __shared__ __align__(16) char shared[];
  return shared;
}
DEVICE unsigned lds_address(const char* at) { return __cvta_generic_to_shared(at); }

DEVICE void barrier() { __syncthreads(); }
DEVICE void lds_barrier() { barrier(); }
DEVICE void wave_barrier() { __syncwarp(); }
DEVICE int count_lanes(bool vote) { return __popc(__ballot_sync(~0u, vote)); }
DEVICE unsigned shuffle_xor(unsigned x, int mask) { return __shfl_xor_sync(~0u, x, mask); }

template <class To, class From>
DEVICE To bit_cast(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

DEVICE unsigned pack_halves(unsigned x, unsigned y, bool high) {
  return __byte_perm(x, y, high ? 0x7632 : 0x5410);
}

DEVICE float from_f16(unsigned bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(static_cast<Half>(bits)));
  return x;
}

DEVICE unsigned to_halves(float low, float high, ElementType dtype) {
  unsigned word;
  if (dtype == TYPE_BF16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

// The conversion of a pair also clears the high half, and is no slower than that of one value.
DEVICE unsigned to_half(float x, ElementType dtype) { return to_halves(x, 0, dtype); }
DEVICE unsigned to_f16(float x) { return to_half(x, TYPE_F16); }
DEVICE unsigned to_bf16(float x) { return to_half(x, TYPE_BF16); }

// These two flush subnormals, and so are one instruction each.
DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float fast_sqrt(float x) {
  float root;
  asm("sqrt.approx.f32 %0, %1;" : "=f"(root) : "f"(x));
  return root;
}
DEVICE float fast_log2(float x) { return log2f(x); }
DEVICE int leading_zeros(unsigned x) { return __clz(x); }

template <class T>
DEVICE T read_table(const T* at) {
  // Makes each call read again, where the compiler would keep an earlier read in registers.
  asm volatile("" : "+l"(at));
  __builtin_assume(__isGlobal(at));
  return *at;
}

template <int BYTES>
DEVICE auto* as_vector(const void* at) {
  if constexpr (BYTES == 16) return static_cast<const uint4*>(at);
  if constexpr (BYTES == 8) return static_cast<const uint2*>(at);
  if constexpr (BYTES == 4) return static_cast<const unsigned*>(at);
}

template <int BYTES>
DEVICE Words<BYTES> load(const void* at) {
  if constexpr (BYTES == 1) {
    return {__ldca(static_cast<const unsigned char*>(at))};
  } else if constexpr (BYTES == 2) {
    // Straight into a word: widening it afterwards would wait for it.
    unsigned word;
    asm volatile("ld.global.ca.u16 %0, [%1];" : "=r"(word) : "l"(at));
    return {word};
  } else {
    return bit_cast<Words<BYTES>>(__ldca(as_vector<BYTES>(at)));
  }
}

template <int BYTES>
DEVICE Words<BYTES> load_once(const void* at) {
  return bit_cast<Words<BYTES>>(__ldcg(as_vector<BYTES>(at)));
}

template <int BYTES>
DEVICE void store(void* at, Words<BYTES> x) {
  __builtin_assume(__isGlobal(at));
  if constexpr (BYTES == 2) {
    *static_cast<Half*>(at) = x.at[0];
  } else {
    *static_cast<Words<BYTES>*>(at) = x;
  }
}

DEVICE unsigned clock_ticks() {
  unsigned nanoseconds;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(nanoseconds) : : "memory");
  return nanoseconds;
}

DEVICE unsigned cu_id() {
  unsigned id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  return id;
}

DEVICE unsigned wait_for_load(unsigned x) { return x; }

// The assembler waits only at a real use. This one changes no value, except one NaN into another.
DEVICE unsigned wait_for_floats(unsigned x) {
  asm volatile("min.u32 %0, %0, 0xfffffffe;" : "+r"(x));
  return x;
}

DEVICE unsigned opaque(unsigned x) {
  asm volatile("" : "+r"(x));
  return x;
}

DEVICE const char* opaque(const char* at) {
  asm("" : "+l"(at));
  return at;
}

// The base of LDS is in a special register that is slow to read, so it is added once.
DEVICE unsigned lds_handle(unsigned byte) { return opaque(lds_address(lds()) + byte); }

template <class T>
DEVICE T& at_lds_handle(unsigned place) {
  return *static_cast<T*>(__cvta_shared_to_generic(place));
}

// The next launch may start only after this wait, so that at most one launch is ever ahead.
DEVICE void wait_for_previous_launch() {
#if defined(WAVEFILL_HOPPER)
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Release and acquire are cumulative across the barriers on either side, so one thread's atomic does both
// for the block.
DEVICE void release_to_device() {}
DEVICE void acquire_from_device() {}
DEVICE unsigned count_arrival(unsigned* counter, unsigned last) {
  unsigned before;
  asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(last) : "memory");
  return before;
}

template <int BIT>
DEVICE float swap_lanes(float x) {
  return __shfl_xor_sync(~0u, x, BIT);
}

// PTX takes a vector's words as separate accesses, each with the given order and scope.
constexpr int POLLED_WORDS = 4;
#define POLL(how, ...)                                                              \
  Vec16 vec;                                                                        \
  asm volatile("ld.relaxed." how ".v4.u32 {%0,%1,%2,%3}, [%4];"                     \
               : "=r"(vec.at[0]), "=r"(vec.at[1]), "=r"(vec.at[2]), "=r"(vec.at[3]) \
               : __VA_ARGS__                                                        \
               : "memory");                                                         \
  return vec

DEVICE void send_to_device(void* at, unsigned word) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(at), "r"(word) : "memory");
}
DEVICE Vec16 poll_device(const void* at) { POLL("gpu.global", "l"(at)); }

#if defined(WAVEFILL_HOPPER)
DEVICE void send_to_cluster(unsigned rank, unsigned place, unsigned word) {
  unsigned there;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(place), "r"(rank));
  asm volatile("st.relaxed.cluster.shared::cluster.u32 [%0], %1;" ::"r"(there), "r"(word) : "memory");
}
DEVICE Vec16 poll_cluster(unsigned place) { POLL("cluster.shared::cta", "r"(place)); }
DEVICE void cluster_barrier() {
  asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
}
#endif
#undef POLL

DEVICE void send_to_host(unsigned* at, unsigned word) {
  asm volatile("st.relaxed.sys.global.u32 [%0], %1;" ::"l"(at), "r"(word) : "memory");
}
DEVICE unsigned poll_host(const unsigned* at) {
  unsigned word;
  asm volatile("ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(word) : "l"(at) : "memory");
  return word;
}

DEVICE void sched_barrier() {}

DEVICE void yield_to_other_blocks() {}
