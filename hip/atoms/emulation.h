// What the host target's matrix instructions share.
#pragma once

#if defined(WAVEFILL_HOST)
// One lane's operands of an instruction, as numbers.
template <class Sum, int A, int B>
struct LaneOperands {
  Sum a[A], b[B];
};

// Every lane's, from A elements at `a` and B at `b`.
template <class Element, int A, int B>
DEVICE const auto* share_operands(const unsigned* a, const unsigned* b, bool is_bf16 = false) {
  LaneOperands<SumOf<Element>, A, B> mine;
  for (int i = 0; i < A; i++) mine.a[i] = element_of<Element>(a, i, is_bf16);
  for (int i = 0; i < B; i++) mine.b[i] = element_of<Element>(b, i, is_bf16);
  return share_with_wave(mine);
}

// Matrix cores ignore the low 13 bits of a tf32 operand. NVIDIA's truncate a sum instead of rounding it.
DEVICE double as_tf32(float x) { return float_of(bits_of(x) & 0xffffe000); }
DEVICE float truncated(double sum) { return same_bits<double>(same_bits<u64>(sum) >> 29 << 29); }
#endif
