// NVIDIA's mma: m16n8k8 on tf32, m16n8k16 on f16 and bf16, and on f64 m8n8k4 or Hopper's m16n8k4.
#pragma once

#include "emulation.h"

// x = high + low, both nearly tf32. Of the four products of the halves, low x low is below f32's rounding.
// Inf, the largest floats and the smallest do not split well: see loops/recompute.h.
struct Halves {
  unsigned high, low;
};

DEVICE Halves split(unsigned x) {
  const unsigned high = (x + 0x1000) & 0xffffe000;
  return {high, bits_of(float_of(x) - float_of(high))};
}

// Rounds to nearest, given that the matrix core drops the low bits. A NaN keeps a high bit, to stay a NaN.
DEVICE unsigned round_to_tf32(unsigned x) { return float_of(x) == float_of(x) ? x + 0x1000 : 0x7fc00000; }

#if defined(WAVEFILL_EMULATOR)
// Both 16 x 8 instructions take the same words. A word holds PER_WORD values of k.
template <class Element, ElementType DTYPE = DEFAULT_TYPE<Element>>
DEVICE void mma_16x8(float (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  constexpr int PER_WORD = 4 / sizeof(Element);
  const auto* wave = share_operands<Element, 4 * PER_WORD, 2 * PER_WORD>(a, b, DTYPE, PER_WORD == 1);
  const auto *of_rows = wave + lane_index() / 4 * 4, *of_cols = wave + lane_index() % 4 * 8;
  double sums[4] = {d[0], d[1], d[2], d[3]};
  EMULATOR_UNROLL
  for (int k = 0; k < 8 * PER_WORD; k++) {
    const int word = k / PER_WORD;
    EMULATOR_UNROLL
    for (int i = 0; i < 4; i++) {
      sums[i] += static_cast<double>(of_rows[word % 4].a[(word / 4 * 2 + i / 2) * PER_WORD + k % PER_WORD]) *
                 of_cols[i % 2 * 4 + word % 4].b[word / 4 * PER_WORD + k % PER_WORD];
    }
  }
  EMULATOR_UNROLL
  for (int i = 0; i < 4; i++) d[i] = truncated(sums[i]);
}

// A lane brings one value of k for each 8 rows.
template <int N>
DEVICE void mma_f64(double (&d)[N], const double (&a)[N / 2], double b) {
  LaneOperands<double, N / 2, 1> operands = {{}, {b}};
  for (int i = 0; i < N / 2; i++) operands.a[i] = a[i];
  const auto* wave = share_with_wave(operands);
  for (int i = 0; i < N; i++) {
    const int row = lane_index() / 4, col = lane_index() % 4 * 2 + i % 2;
    for (int k = 0; k < 4; k++) d[i] += wave[row * 4 + k].a[i / 2] * wave[col * 4 + k].b[0];
  }
}
#else
template <class Element, ElementType DTYPE = DEFAULT_TYPE<Element>>
DEVICE void mma_16x8(float (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
#define MMA(shape, type)                                                    \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type      \
               ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (sizeof(Element) == 4) {
    MMA("m16n8k8", "tf32");
  } else if constexpr (DTYPE == TYPE_BF16) {
    MMA("m16n8k16", "bf16");
  } else {
    MMA("m16n8k16", "f16");
  }
#undef MMA
}

template <int N>
DEVICE void mma_f64(double (&d)[N], const double (&a)[N / 2], double b) {
  if constexpr (N == 2) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
                 : "+d"(d[0]), "+d"(d[1])
                 : "d"(a[0]), "d"(b));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
        : "d"(a[0]), "d"(a[1]), "d"(b));
  }
}
#endif

template <int ROWS>
struct MmaLayout {
  static_assert(WAVE == 32, "mma works on waves of 32");
  static constexpr int ROW_LANES = 8, COL_LANES = 8, K_LANES = 4, LANE_ROWS = ROWS / 8, OUTPUTS = ROWS / 4;

  static DEVICE int a_row(int lane) { return lane / 4; }
  static DEVICE int b_col(int lane) { return lane / 4; }
  static DEVICE int k_slot(int lane) { return lane % 4; }
  static DEVICE int c_row(int lane) { return lane / 4; }
  static DEVICE int c_col(int lane) { return lane % 4 * 2; }
  static DEVICE constexpr int row_stride(int i) { return i / 2 * 8; }
  static DEVICE constexpr int col_stride(int i) { return i % 2; }

  using Operand = Vec16;
  static DEVICE Operand prepare(Vec16 vec) { return vec; }

  template <class Sum>
  static DEVICE Sum reduce_lanes(Sum sum) {
    return sum;
  }
};

// One instruction, on words w and w + 1 of each vector.
template <class Element, ElementType DTYPE = DEFAULT_TYPE<Element>>
DEVICE void mma_on_vecs(float (&d)[4], const Vec16& upper, const Vec16& lower, const Vec16& b, int w) {
  mma_16x8<Element, DTYPE>(d, {upper.at[w], lower.at[w], upper.at[w + 1], lower.at[w + 1]},
                           {b.at[w], b.at[w + 1]});
}

template <class Element>
struct Mma : MmaLayout<16> {
  template <ElementType DTYPE, int N>
  static DEVICE void multiply(float (&sums)[N][OUTPUTS], const Operand* a, const Operand (&b)[N]) {
    UNROLL
    for (int w = 0; w < 4; w += 2) {
      UNROLL
      for (int j = 0; j < N; j++) mma_on_vecs<Element, DTYPE>(sums[j], a[0], a[1], b[j], w);
    }
  }
};

using MmaHalf = Mma<Half>;

// The instruction takes two rows' words in adjacent registers. If they come straight from wide reads, the
// assembler gathers them again for every column. Passing them through one instruction makes it gather once.
struct StagedMmaHalf : MmaHalf {
  template <ElementType DTYPE, int N>
  static DEVICE void multiply(float (&sums)[N][OUTPUTS], const Operand* a, const Operand (&b)[N]) {
    Operand rows[LANE_ROWS];
    UNROLL
    for (int i = 0; i < 4 * LANE_ROWS; i++) rows[i / 4].at[i % 4] = wait_for_floats(a[i / 4].at[i % 4]);
    MmaHalf::multiply<DTYPE>(sums, rows, b);
  }
};

struct MmaTf32 : Mma<float> {
  static DEVICE Operand prepare(Vec16 vec) {
    UNROLL
    for (unsigned& word : vec.at) word = round_to_tf32(word);
    return vec;
  }
};

// As accurate as f32, by three products of the operands' halves.
struct SplitTf32 : MmaLayout<16> {
  struct Operand {
    Vec16 high, low;
  };

  static DEVICE Operand prepare(Vec16 vec) {
    Operand both;
    UNROLL
    for (int w = 0; w < 4; w++) {
      const Halves x = split(vec.at[w]);
      both.high.at[w] = x.high;
      both.low.at[w] = x.low;
    }
    return both;
  }

  // The matrix core truncates, so it sums only these 16 of k; the vector units keep the running sums.
  template <ElementType, int N>
  static DEVICE void multiply(float (&sums)[N][OUTPUTS], const Operand* a, const Operand (&b)[N]) {
    float partial[N][OUTPUTS] = {};
    UNROLL
    for (int w = 0; w < 4; w += 2) {
      UNROLL
      for (int j = 0; j < N; j++) {
        mma_on_vecs<float>(partial[j], a[0].low, a[1].low, b[j].high, w);
        mma_on_vecs<float>(partial[j], a[0].high, a[1].high, b[j].low, w);
        mma_on_vecs<float>(partial[j], a[0].high, a[1].high, b[j].high, w);
      }
    }
    UNROLL
    for (int i = 0; i < N * OUTPUTS; i++) sums[i / OUTPUTS][i % OUTPUTS] += partial[i / OUTPUTS][i % OUTPUTS];
  }
};

template <int ROWS>
struct MmaF64 : MmaLayout<ROWS> {
  template <ElementType, int N>
  static DEVICE void multiply(double (&sums)[N][ROWS / 4], const Vec16* a, const Vec16 (&b)[N]) {
    UNROLL
    for (int e = 0; e < 2; e++) {
      double of_a[ROWS / 8];
      UNROLL
      for (int i = 0; i < ROWS / 8; i++) of_a[i] = element_of<double>(a[i].at, e);
      UNROLL
      for (int j = 0; j < N; j++) mma_f64(sums[j], of_a, element_of<double>(b[j].at, e));
    }
  }
};
