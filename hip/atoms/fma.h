// The vector units' fused multiply-add, for types that a GPU has no faster way to.
#pragma once

template <class Element, int COLS, int DEPTHS>
struct Fma {
  using Sum = SumOf<Element>;
  static constexpr int COL_LANES = COLS, K_LANES = DEPTHS, ROW_LANES = WAVE / COLS / DEPTHS;
  static constexpr int LANE_ROWS = 1, OUTPUTS = 1;

  static DEVICE int a_row(int lane) { return lane / COL_LANES % ROW_LANES; }
  static DEVICE int b_col(int lane) { return lane % COL_LANES; }
  static DEVICE int k_slot(int lane) { return lane / (ROW_LANES * COL_LANES); }
  static DEVICE int c_row(int lane) { return a_row(lane); }
  static DEVICE int c_col(int lane) { return b_col(lane); }
  static DEVICE constexpr int row_stride(int) { return 0; }
  static DEVICE constexpr int col_stride(int) { return 0; }

  using Operand = Piece;
  static DEVICE Operand prepare(Piece piece) { return piece; }

  template <ElementType DTYPE, int N>
  static DEVICE void multiply(Sum (&sums)[N][OUTPUTS], const Operand* a, const Operand (&b)[N]) {
    constexpr bool IS_F16 = DTYPE == TYPE_F16;
    UNROLL
    for (unsigned e = 0; e < sizeof(Piece) / (IS_F16 ? 4 : sizeof(Element)); e++) {
      UNROLL
      for (int j = 0; j < N; j++) {
        // Neighbours take k in another order, so that their operands lie in different register banks.
        // Only then can RDNA 3 and 4 issue the two as one instruction.
        const int k = e ^ j % 2;
        if constexpr (IS_F16) {
          sums[j][0] = add_pairs(sums[j][0], a->at[k], b[j].at[k]);
        } else {
          sums[j][0] += element_of<Element>(a->at, k, DTYPE) * element_of<Element>(b[j].at, k, DTYPE);
        }
      }
    }
  }

  // Adds the products of two pairs of f16, which is one instruction wherever this atom serves f16.
  static DEVICE float add_pairs(float sum, unsigned a, unsigned b) {
#if defined(__HIP__)
    return __builtin_amdgcn_fdot2(same_bits<Vector<_Float16, 2>>(a), same_bits<Vector<_Float16, 2>>(b), sum,
                                  false);
#else
    return sum + from_f16(a & 0xffff) * from_f16(b & 0xffff) + from_f16(a >> 16) * from_f16(b >> 16);
#endif
  }

  // Lanes that split k each hold a part of the same sum.
  static DEVICE Sum settle(Sum sum) {
    UNROLL
    for (int mask = ROW_LANES * COL_LANES; mask < WAVE; mask *= 2) {
      auto other = same_bits<Words<sizeof sum>>(sum);
      UNROLL
      for (unsigned& word : other.at) word = shuffle_xor(word, mask);
      sum += same_bits<Sum>(other);
    }
    return sum;
  }
};
