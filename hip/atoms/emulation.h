// What the emulator's matrix instructions share.
#pragma once

#if defined(WAVEFILL_EMULATOR)
// Emulation spends most of its time in these loops.
#define EMULATOR_UNROLL PRAGMA(GCC unroll 32)

// Matrix cores ignore the low 13 bits of a tf32 operand. NVIDIA's truncate a sum instead of rounding it.
DEVICE float as_tf32(float x) { return float_of(bits_of(x) & 0xffffe000); }
DEVICE float truncated(double sum) { return bit_cast<double>(bit_cast<u64>(sum) >> 29 << 29); }

// One lane's operands of an instruction, as numbers.
template <class Sum, int A, int B>
struct LaneOperands {
  Sum a[A], b[B];
};

// Returns every lane's operands, given this lane's A elements at `a` and B elements at `b`.
template <class Element, int A, int B>
DEVICE INLINED const auto* share_operands(const unsigned* a, const unsigned* b, ElementType dtype,
                                          bool is_tf32) {
  const auto decode = [&](const unsigned* words, int i) {
    const auto x = element_of<Element>(words, i, dtype);
    return is_tf32 ? as_tf32(x) : x;
  };
  LaneOperands<SumOf<Element>, A, B> operands;
  EMULATOR_UNROLL
  for (int i = 0; i < A; i++) operands.a[i] = decode(a, i);
  EMULATOR_UNROLL
  for (int i = 0; i < B; i++) operands.b[i] = decode(b, i);
  return share_with_wave(operands);
}
#endif
