// What the emulator's matrix instructions share.
#pragma once

#if defined(WAVEFILL_EMULATOR)
// Emulation spends most of its time in these loops.
#define WRITTEN_OUT PRAGMA(GCC unroll 32)

// Matrix cores ignore the low 13 bits of a tf32 operand. NVIDIA's truncate a sum instead of rounding it.
DEVICE float as_tf32(float x) { return float_of(bits_of(x) & 0xffffe000); }
DEVICE float truncated(double sum) { return same_bits<double>(same_bits<u64>(sum) >> 29 << 29); }

// One lane's operands of an instruction, as numbers.
template <class Sum, int A, int B>
struct LaneOperands {
  Sum a[A], b[B];
};

// Every lane's, from A elements at `a` and B at `b`.
template <class Element, int A, int B>
DEVICE INLINED const auto* share_operands(const unsigned* a, const unsigned* b, ElementType dtype,
                                          bool is_tf32) {
  const auto seen = [&](const unsigned* words, int i) {
    const auto x = element_of<Element>(words, i, dtype);
    return is_tf32 ? as_tf32(x) : x;
  };
  LaneOperands<SumOf<Element>, A, B> mine;
  WRITTEN_OUT
  for (int i = 0; i < A; i++) mine.a[i] = seen(a, i);
  WRITTEN_OUT
  for (int i = 0; i < B; i++) mine.b[i] = seen(b, i);
  return share_with_wave(mine);
}
#endif
