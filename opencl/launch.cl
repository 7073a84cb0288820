// What every entry point shares: the structs that the library passes it, its types, and its memory.
//
// src/kernels/opencl.rs defines the sizes and switches, such as THREADS, ELEMENT_BYTES and IS_SERIAL.
#pragma once

#include "numbers.cl"

#define ADDRESS(to) ulong
#define DOUBLE ulong
#define alignas(bytes) __attribute__((aligned(bytes)))
#define TYPEDEF(name) typedef struct name name
// clang-format off
TYPEDEF(Divisor); TYPEDEF(Input); TYPEDEF(Output); TYPEDEF(ProblemDesc); TYPEDEF(ConvAxis); TYPEDEF(Window); TYPEDEF(MapAxis);
TYPEDEF(Mapping); TYPEDEF(Launch); TYPEDEF(Timestamp); TYPEDEF(Strided); TYPEDEF(Phase); TYPEDEF(BlockGroups); TYPEDEF(CellStep);
TYPEDEF(Recurrence); TYPEDEF(Axes); TYPEDEF(Contraction); TYPEDEF(Unary); TYPEDEF(Ragged);
// clang-format on
#include "../hip/recurrence.h"
#include "contraction.h"
#include "ragged.h"

#define UNROLL _Pragma("unroll")
#define UNROLL_BY_4 _Pragma("unroll 4")
#define KEEP_ROLLED _Pragma("unroll 1")
#define JOIN_(x, y) x##y
#define JOIN(x, y) JOIN_(x, y)

// On a CPU one thread does all of a block's work. Loops over a block's items step by GROUP.
#if IS_SERIAL
#define GROUP 1
#define SHARED __private
INLINE uint thread_index(void) { return 0; }
INLINE void block_barrier(void) {}
#else
#define GROUP THREADS
#define SHARED __local
INLINE uint thread_index(void) { return get_local_id(0); }
INLINE void block_barrier(void) { barrier(CLK_LOCAL_MEM_FENCE); }
#endif

// `Element` is the type in memory, and `Sum` the type of the arithmetic.
#if ELEMENT_BYTES == 2
#define ELEMENT ushort
#define SUM float
INLINE float widened(ushort bits) { return DTYPE == TYPE_BF16 ? from_bf16(bits) : from_f16(bits); }
INLINE ushort narrowed(float x) { return DTYPE == TYPE_BF16 ? to_bf16(x) : to_f16(x); }
#else
#if ELEMENT_BYTES == 8
#define ELEMENT double
#else
#define ELEMENT float
#endif
#define SUM ELEMENT
#define widened(x) (x)
#define narrowed(x) (x)
#endif
typedef ELEMENT Element;
typedef SUM Sum;

typedef __global char* Bytes;

typedef struct {
  SHARED const Bytes* segments;
  uint index;
  bool is_reduction;  // split-K's second launch, which adds the slices
} Block;

// Turns an address from src/backend/opencl/memory.rs into a pointer. Null gives one that must not be used.
INLINE __global void* pointer_to(Block block, ulong address) {
  return block.segments[(uint)(address >> 40) % SEGMENTS] + ((long)(address & 0xffffffffffUL) - (1L << 39));
}

// Divides `number` in place, and returns the remainder.
INLINE uint divmod(uint* number, Divisor divisor) {
  const uint quotient = ((uint)((ulong)*number * divisor.magic >> 32) + *number) >> divisor.shift;
  const uint rest = *number - quotient * divisor.value;
  *number = quotient;
  return rest;
}

// The index of the last descriptor that starts at or before this block.
INLINE uint find_problem(Block block, const Launch* launch) {
  __global const ProblemDesc* const descriptors = pointer_to(block, launch->descriptors);
  uint first = 0;
  UNROLL
  for (int i = 0; i < PREFIX_SUMS; i++) first += launch->prefix_sums[i] <= block.index;
  first *= launch->prefix_interval;
  for (uint span = min(launch->prefix_interval, launch->descriptor_count - first); span > 1;
       span -= span / 2) {
    if (descriptors[first + span / 2].first_block <= block.index) first += span / 2;
  }
  return first;
}

// NaN stays NaN in both.
INLINE float max_or_nan(float x, float y) { return x > y || x != x ? x : y; }
#define AT_LEAST(x, clamp_min) ((x) < (clamp_min) ? (clamp_min) : (x))
#define CLAMPED(x, clamp_min, clamp_max) \
  (AT_LEAST(x, clamp_min) > (clamp_max) ? (clamp_max) : AT_LEAST(x, clamp_min))

INLINE float logistic(float x) { return 1 / (1 + exp(-x)); }
