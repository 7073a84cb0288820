// What both templates share: loads and stores, and the offset of each operand at an index of a loop nest.
//
// src/torch/source.rs defines these first:
// - T: the compute type, which IS_REAL, IS_DOUBLE, IS_BOOL, LOWEST and HIGHEST describe.
// - index_t: int if every index and offset fits, or else long.
// - ON_CPU: whether each work-item loops over a long chunk of elements.
// - RANK and STRIDED: the maximum rank of a loop nest, and the number of strided operands.
// - PARAMETERS: the kernel's parameters for the operands.

#include "numbers.cl"

#if IS_DOUBLE
#define REAL(literal) literal
#else
#define REAL(literal) literal##f
#endif

#if IS_BOOL
#define TO_T(value) ((T)((value) != 0))
#else
#define TO_T(value) ((T)(value))
#endif

#define UNROLL _Pragma("unroll")

// A CPU's loop over `lane`, in two versions: vectorised for the expected strides, and scalar for any others.
// Vectorising is safe, as an iteration reads only its own element of a tensor that is also written.
#define EACH_LANE(lanes, ...)                                                                               \
  if (STRIDES_ARE_EXPECTED) {                                                                               \
    const bool _is_expected = true;                                                                         \
    _Pragma("clang loop vectorize(assume_safety)") for (index_t lane = 0; lane < lanes; ++lane) __VA_ARGS__ \
  } else {                                                                                                  \
    const bool _is_expected = false;                                                                        \
    _Pragma("clang loop vectorize(disable)") for (index_t lane = 0; lane < lanes; ++lane) __VA_ARGS__       \
  }
#define LANE_STRIDE(slot, expected) (_is_expected ? (expected) : STRIDE(slot))

#define MEMORY(slot) , __global char *base##slot, ulong offset##slot
#define DATA(slot, type) ((__global type*)(base##slot + offset##slot))

#define LOAD_bool(slot, at) (DATA(slot, uchar)[at] != 0)
#define LOAD_u8(slot, at) DATA(slot, uchar)[at]
#define LOAD_i8(slot, at) DATA(slot, char)[at]
#define LOAD_i16(slot, at) DATA(slot, short)[at]
#define LOAD_i32(slot, at) DATA(slot, int)[at]
#define LOAD_i64(slot, at) DATA(slot, long)[at]
#define LOAD_f16(slot, at) from_f16(DATA(slot, ushort)[at])
#define LOAD_bf16(slot, at) from_bf16(DATA(slot, ushort)[at])
#define LOAD_f32(slot, at) DATA(slot, float)[at]
#define LOAD_f64(slot, at) DATA(slot, double)[at]

#define STORE_bool(slot, at, value) (DATA(slot, uchar)[at] = (value) != 0)
// A real that is too large for a narrow integer wraps, as it does on the CPU.
#define STORE_u8(slot, at, value) (DATA(slot, uchar)[at] = (int)(value))
#define STORE_i8(slot, at, value) (DATA(slot, char)[at] = (int)(value))
#define STORE_i16(slot, at, value) (DATA(slot, short)[at] = (int)(value))
#define STORE_i32(slot, at, value) (DATA(slot, int)[at] = (value))
#define STORE_i64(slot, at, value) (DATA(slot, long)[at] = (value))
#define STORE_f16(slot, at, value) (DATA(slot, ushort)[at] = to_f16(value))
#define STORE_bf16(slot, at, value) (DATA(slot, ushort)[at] = to_bf16(value))
#define STORE_f32(slot, at, value) (DATA(slot, float)[at] = (value))
#define STORE_f64(slot, at, value) (DATA(slot, double)[at] = (value))

// FAIL sets a flag that the host reports when it next waits. The order matches `FAULTS` in context.rs.
enum { INDEX_OUT_OF_RANGE, DIVISION_BY_ZERO, PROBABILITY_OUT_OF_RANGE, INVALID_DISTRIBUTION };
#define FAIL(fault) (DATA(_faults, uchar)[fault] = 1)

typedef struct {
  index_t size;
  // With 32-bit indices, division by `size` is a multiplication and a shift.
  index_t multiplier, shift;
  index_t strides[STRIDED];
} Dimension;

// The innermost dimension is the first.
typedef struct {
  index_t count, rank;
  Dimension dimensions[RANK];
} LoopNest;

INLINE index_t quotient(index_t flat, const Dimension* dimension) {
  if (sizeof(index_t) == 8) return flat / dimension->size;
  return (mul_hi((uint)flat, (uint)dimension->multiplier) + (uint)flat) >> dimension->shift;
}

// Adds to each operand's offset its displacement at the flat index `flat`.
INLINE void advance(index_t offsets[STRIDED], const LoopNest* nest, index_t flat) {
  UNROLL
  for (int axis = 0; axis < RANK; ++axis) {
    if (axis > 0 && axis >= nest->rank) break;
    const Dimension* dimension = &nest->dimensions[axis];
    const index_t outer = axis + 1 < RANK && axis + 1 < nest->rank ? quotient(flat, dimension) : 0;
    const index_t coordinate = flat - outer * dimension->size;
    UNROLL
    for (int slot = 0; slot < STRIDED; ++slot) offsets[slot] += coordinate * dimension->strides[slot];
    flat = outer;
  }
}

// The number of elements from `flat` to the end of its row, or to `end` if that is nearer.
INLINE index_t rest_of_row(const LoopNest* nest, index_t flat, index_t end) {
  const index_t row = nest->dimensions[0].size;
  return min(row - flat % row, end - flat);
}
