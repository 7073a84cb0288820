// What every entry point shares: the records that the library hands it, its types, and its memory.
//
// src/kernels/opencl.rs defines the sizes and switches, such as THREADS, ELEMENT_BYTES and IS_SERIAL.
#pragma once

#include "numbers.cl"

#define ADDRESS(to) ulong
#define DOUBLE ulong
#define alignas(bytes) __attribute__((aligned(bytes)))
#define RECORD(name) typedef struct name name
// clang-format off
RECORD(Divisor); RECORD(Input); RECORD(Output); RECORD(ProblemDesc); RECORD(ConvAxis); RECORD(Window); RECORD(MapAxis);
RECORD(Mapping); RECORD(Launch); RECORD(Timestamp); RECORD(Strided); RECORD(Phase); RECORD(BlockGroups); RECORD(Stepping);
RECORD(Recurrence); RECORD(Axes); RECORD(Contraction);
// clang-format on
#include "../hip/recurrence.h"
#include "contraction.h"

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
INLINE void meet(void) {}
#else
#define GROUP THREADS
#define SHARED __local
INLINE uint thread_index(void) { return get_local_id(0); }
INLINE void meet(void) { barrier(CLK_LOCAL_MEM_FENCE); }
#endif

// What memory holds, and what is computed in.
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
  bool adds_parts;  // the second launch, where k is split
} Block;

// See src/backend/opencl/memory.rs. What null gives is not to be used.
INLINE __global void* pointer_to(Block block, ulong address) {
  return block.segments[(uint)(address >> 40) % SEGMENTS] + ((long)(address & 0xffffffffffUL) - (1L << 39));
}

// Takes the lowest digit off a number of mixed radix.
INLINE uint take_digit(uint* number, Divisor radix) {
  const uint quotient = ((uint)((ulong)*number * radix.magic >> 32) + *number) >> radix.shift;
  const uint digit = *number - quotient * radix.value;
  *number = quotient;
  return digit;
}

// The number of the last run that starts at or before this block.
INLINE uint find_run(Block block, const Launch* launch) {
  __global const ProblemDesc* const descriptors = pointer_to(block, launch->descriptors);
  uint first = 0;
  UNROLL
  for (int i = 1; i < PREFIX_SUMS; i++) first += launch->prefix_sums[i] <= block.index;
  first *= launch->prefix_interval;
  for (uint span = min(launch->prefix_interval, launch->descriptor_count - first); span > 1;
       span -= span / 2) {
    if (descriptors[first + span / 2].first_block <= block.index) first += span / 2;
  }
  return first;
}

// NaN stays NaN in both.
INLINE float greatest(float x, float y) { return x > y || x != x ? x : y; }
#define AT_LEAST(x, least) ((x) < (least) ? (least) : (x))
#define CLAMPED(x, least, most) (AT_LEAST(x, least) > (most) ? (most) : AT_LEAST(x, least))

INLINE float logistic(float x) { return 1 / (1 + exp(-x)); }
