// What both templates share: elements in memory, and the way from a place in a walk to each operand's
// element.
//
// src/torch/source.rs defines these first:
//   T                 the type that is computed in; IS_REAL, IS_DOUBLE, IS_BOOL, LOWEST and HIGHEST describe
//   it index_t           int where every place and offset fits it, or else long ON_CPU            whether a
//   work-item takes a long run of places RANK, WALKED      the most dimensions of a walk, and the number of
//   operands that move with it PARAMETERS        the kernel's parameters for the operands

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

// A CPU's loop over `lane`, twice: as vectors for the steps that the program expects, and plainly for any
// others. A place reads only its own element of a tensor that is also written.
#define EACH_LANE(lanes, ...)                                                                               \
  if (STEPS_ARE_EXPECTED) {                                                                                 \
    const bool _is_expected = true;                                                                         \
    _Pragma("clang loop vectorize(assume_safety)") for (index_t lane = 0; lane < lanes; ++lane) __VA_ARGS__ \
  } else {                                                                                                  \
    const bool _is_expected = false;                                                                        \
    _Pragma("clang loop vectorize(disable)") for (index_t lane = 0; lane < lanes; ++lane) __VA_ARGS__       \
  }
#define LANE_STRIDE(slot, expected) (_is_expected ? (expected) : STEP(slot))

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

// Leaves a mark that the host reports when it next waits. The order is that of `FAULTS` in context.rs.
enum { INDEX_OUT_OF_RANGE, DIVISION_BY_ZERO, PROBABILITY_OUT_OF_RANGE };
#define FAIL(fault) (DATA(_faults, uchar)[fault] = 1)

typedef struct {
  index_t size;
  // Dividing by the size is a multiplication and a shift, where indices have 32 bits.
  index_t multiplier, shift;
  index_t steps[WALKED];
} Dimension;

// The innermost dimension is the first.
typedef struct {
  index_t count, rank;
  Dimension dimensions[RANK];
} Walk;

INLINE index_t quotient(index_t place, const Dimension* dimension) {
  if (sizeof(index_t) == 8) return place / dimension->size;
  return (mul_hi((uint)place, (uint)dimension->multiplier) + (uint)place) >> dimension->shift;
}

// Moves each operand's offset to a place of the walk.
INLINE void advance(index_t offsets[WALKED], const Walk* walk, index_t place) {
  UNROLL
  for (int axis = 0; axis < RANK; ++axis) {
    if (axis > 0 && axis >= walk->rank) break;
    const Dimension* dimension = &walk->dimensions[axis];
    const index_t outer = axis + 1 < RANK && axis + 1 < walk->rank ? quotient(place, dimension) : 0;
    const index_t coordinate = place - outer * dimension->size;
    UNROLL
    for (int slot = 0; slot < WALKED; ++slot) offsets[slot] += coordinate * dimension->steps[slot];
    place = outer;
  }
}

// How many places there are from this one to the end of its row, or to `end`.
INLINE index_t rest_of_row(const Walk* walk, index_t place, index_t end) {
  const index_t row = walk->dimensions[0].size;
  return min(row - place % row, end - place);
}
