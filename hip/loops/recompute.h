// Computes one sum again with a plain loop, where the main loop's shortcuts can change it.
//
// Splitting an operand or a range of k, and padding with zeros, can turn Inf into NaN. The low half of a tiny
// operand in split tf32 is subnormal, and loses bits. Only operands like those justify the new sum. Without
// them the main loop is at fault, and its result is kept so that verification sees it.
#pragma once

#include "schedule.h"

template <class In>
class PlainSum {
  static constexpr bool SPLITS_OPERANDS = In::IS_F32 && !WAVEFILL_IS_AMD;
  // The bits of 2^-103, under which a low half can be subnormal, and of 2^-50. A sum above that shows the
  // loss only if the other operand is over 2^62.
  static constexpr unsigned TINY_OPERAND = 24u << 23, TINY_SUM = 77u << 23;

  float sum = 0;
  float magnitude = 0;  // bounds every operand, and every partial sum in any order

  // A key that orders numbers by magnitude, but with zero last: zeros are common, and exact.
  static DEVICE unsigned rank_of(unsigned bits) { return 2 * bits - 1; }

 public:
  static DEVICE bool is_suspect(float x) {
    return !is_finite(x) || (SPLITS_OPERANDS && rank_of(bits_of(x)) < rank_of(TINY_SUM));
  }

  static DEVICE bool has_suspect(const float (&x)[4]) {
    const unsigned min_rank = min_of(min_of(rank_of(bits_of(x[0])), rank_of(bits_of(x[1]))),
                                     min_of(rank_of(bits_of(x[2])), rank_of(bits_of(x[3]))));
    return !is_finite(x[0] + x[1] + x[2] + x[3]) || (SPLITS_OPERANDS && min_rank < rank_of(TINY_SUM));
  }

  // No further term can change a NaN.
  DEVICE bool is_nan() const { return sum != sum; }

  // Accounts for a pair that the main loop multiplied, though it is not a term of the sum.
  DEVICE void skip(float a, float b) {
    magnitude += __builtin_fabsf(a * b) + __builtin_fabsf(a) + __builtin_fabsf(b);
    if (SPLITS_OPERANDS && min_of(rank_of(bits_of(a)), rank_of(bits_of(b))) < rank_of(TINY_OPERAND))
      magnitude = float_of(0x7f800000);
  }

  DEVICE void add(float a, float b) {
    sum += a * b;
    skip(a, b);
  }

  // The value to store for a suspect sum. An unexplained Inf becomes NaN, which no activation hides.
  DEVICE float in_place_of(float suspect) const {
    if (!(magnitude < 0x1p126f)) return sum;
    return is_finite(suspect) ? suspect : float_of(0x7fc00000);
  }
};
