// RDNA 3 and 4's v_wmma_f32_16x16x16, on f16 or bf16.
#pragma once

#include "emulation.h"

#if defined(WAVEFILL_RDNA3)
constexpr bool IS_RDNA3 = true;
#else
constexpr bool IS_RDNA3 = false;
#endif

struct Wmma {
  static_assert(WAVE == 32, "the layouts are those of waves of 32");
  static constexpr int ROW_LANES = 16, COL_LANES = 16, K_LANES = 2, LANE_ROWS = 1, OUTPUTS = 8;

  static DEVICE int a_row(int lane) { return lane % 16; }
  static DEVICE int b_col(int lane) { return lane % 16; }
  static DEVICE int k_slot(int lane) { return lane / 16; }
  static DEVICE int c_row(int lane) { return lane / 16 * (IS_RDNA3 ? 1 : 8); }
  static DEVICE int c_col(int lane) { return lane % 16; }
  static DEVICE constexpr int row_stride(int i) { return i * (IS_RDNA3 ? 2 : 1); }
  static DEVICE constexpr int col_stride(int) { return 0; }

  // RDNA 3 wants all 16 of k in both halves of the wave, so they swap what each has loaded.
  static constexpr int K = IS_RDNA3 ? 16 : 8;
  using Operand = Words<2 * K>;
  static DEVICE Operand prepare(Vec16 vec) {
    Operand all;
    const bool is_first = k_slot(lane_index()) == 0;
    UNROLL
    for (int w = 0; w < 4; w++) {
      const unsigned loaded = vec.at[w], other = IS_RDNA3 ? from_other_half(loaded) : loaded;
      all.at[w] = is_first ? loaded : other;
      if (IS_RDNA3) all.at[K / 2 - 4 + w] = is_first ? other : loaded;
    }
    return all;
  }

  template <ElementType DTYPE, int N>
  static DEVICE void multiply(float (&sums)[N][OUTPUTS], const Operand* a, const Operand (&b)[N]) {
    UNROLL
    for (int j = 0; j < N; j++) issue<DTYPE>(sums[j], *a, b[j]);
  }

  static DEVICE float reduce_lanes(float sum) { return sum; }

#if defined(WAVEFILL_EMULATOR)
  static DEVICE unsigned from_other_half(unsigned word) { return shuffle_xor(word, 16); }

  template <ElementType DTYPE>
  static DEVICE void issue(float (&d)[8], const Operand& a, const Operand& b) {
    const auto* wave = share_operands<Half, K, K>(a.at, b.at, DTYPE, false);
    const int lane = lane_index();
    for (int k = 0; k < 16; k++) {
      // On RDNA 3, A and B are read from different halves, so that halves which differ give a wrong sum.
      const float of_b = wave[IS_RDNA3 ? lane : k / K * 16 + lane % 16].b[k % K];
      EMULATOR_UNROLL
      for (int i = 0; i < 8; i++) d[i] += wave[k / K * 16 + c_row(lane) + row_stride(i)].a[k % K] * of_b;
    }
  }
#else
  static DEVICE unsigned from_other_half(unsigned word) {
    constexpr unsigned LOW_LANES = 0x76543210, HIGH_LANES = 0xfedcba98;
    return __builtin_amdgcn_permlanex16(word, word, LOW_LANES, HIGH_LANES, true, false);
  }

#if defined(WAVEFILL_RDNA3)
#define WMMA(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32
#else
#define WMMA(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32_gfx12
#endif
  template <ElementType DTYPE>
  static DEVICE void issue(float (&d)[8], const Operand& a, const Operand& b) {
    using F16s = Vector<_Float16, K>;
    using Bf16s = Vector<short, K>;
    const Vector<float, 8> before = {d[0], d[1], d[2], d[3], d[4], d[5], d[6], d[7]};
    const auto sums = DTYPE == TYPE_BF16 ? WMMA(bf16)(bit_cast<Bf16s>(a), bit_cast<Bf16s>(b), before)
                                         : WMMA(f16)(bit_cast<F16s>(a), bit_cast<F16s>(b), before);
    UNROLL
    for (int i = 0; i < 8; i++) d[i] = sums[i];
  }
#undef WMMA
#endif
};

template <>
inline constexpr bool WANTS_BOTH_SLOTS<Wmma> = IS_RDNA3;
