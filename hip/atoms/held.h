// ROWS x DEPTH weights that a wave holds in its registers, and multiplies by rows of a state in LDS.
//
//   State       the type of the state
//   COLS        how many of its rows one multiply takes
//   state_row   which of those this lane reads, from its `first_byte` on
//   first_row   where this lane's first sum is: its row of weights, and its `first_col` among the COLS
//   load_rows   takes each row's address, and how many weights follow that; past them it holds zeros.
//               It waits for them, or every multiply would also wait for the inputs of the next step
//   multiply    takes the lane's place in LDS, and calls keep(rows, columns, sum) for each sum, with its
//               distances from the first
#pragma once

#include "atoms.h"

// Four lanes share four rows, and take their pieces in turn. A piece of the state thus serves 16 products.
template <class Element, int DEPTH>
struct HeldForVectors {
  using State = float;
  static constexpr int ROWS = WAVE, COLS = 1, PIECES = DEPTH / 16;
  // AMD swaps neighbours' values for nothing. NVIDIA's LDS is twice as fast where neighbours read the same.
  static constexpr int APART = WAVEFILL_IS_AMD ? 1 : 8;

  float weights[PIECES][4][4];

  static DEVICE int slot() { return lane_index() / APART % 4; }

  // Each of the four has the rows in another order, so that they add up their sums with no choosing.
  static DEVICE int row(int i) {
    return 4 * (APART == 1 ? lane_index() / 4 : lane_index() % APART) + (i ^ slot());
  }

  static DEVICE int state_row() { return 0; }
  static DEVICE int first_byte() { return 16 * slot(); }
  static DEVICE int first_row() { return row(0); }
  static DEVICE int first_col() { return 0; }

  template <class RowStart>
  DEVICE INLINED void load_rows(RowStart row_start, int length, ElementType dtype) {
    constexpr int BYTES = 4 * sizeof(Element);
    UNROLL
    for (int i = 0; i < 4; i++) {
      const char* const start = row_start(row(i)) + BYTES * slot();
      UNROLL
      for (int piece = 0; piece < PIECES; piece++) {
        Words<BYTES> words = {};
        if (4 * slot() < length - 16 * piece) words = load<BYTES>(start + 4 * BYTES * piece);
        UNROLL
        for (int e = 0; e < 4; e++) weights[piece][i][e] = element_of<Element>(words.at, e, dtype);
      }
    }
    UNROLL
    for (int i = 0; i < 16 * PIECES; i++) {
      float& weight = weights[i / 16][i / 4 % 4][i % 4];
      weight = float_of(numbers_arrived(bits_of(weight)));
    }
  }

  template <class Keep>
  DEVICE INLINED void multiply(unsigned state, bool, Keep keep) const {
    // Left alone, AMD's compilers wait for each read before they start the next.
    constexpr int AHEAD = 3;
    Sums<float> values[PIECES];
    float sums[4] = {};
    UNROLL
    for (int next = 0; next < PIECES + AHEAD; next++) {
      if (next < PIECES) values[next] = at_lds_place<Sums<float>>(state + 64 * next);
      keep_order();
      const int piece = next - AHEAD;
      if (piece < 0) continue;
      UNROLL
      for (int i = 0; i < 16; i++) sums[i % 4] += weights[piece][i % 4][i / 4] * values[piece].at[i / 4];
    }
    const float even = sums[0] + swapped<2 * APART>(sums[2]), odd = sums[1] + swapped<2 * APART>(sums[3]);
    keep(0, 0, even + swapped<APART>(odd));
  }
};

// The weights are an atom's A, and rows of the state its B.
template <class Atom, int DEPTH>
struct HeldForMatrices {
  using State = Half;
  static constexpr int ROWS = 4 * Atom::ROW_LANES, COLS = Atom::COL_LANES;
  static constexpr int STRIDE = 8 * Atom::K_LANES, PIECES = DEPTH / STRIDE, ATOMS = 4 / Atom::LANE_ROWS;
  // An instruction takes far longer to finish than to issue, so four sums are kept going.
  static constexpr int CHAINS = 4 / ATOMS;

  typename Atom::Operand weights[PIECES][4];

  static DEVICE int state_row() { return Atom::b_col(lane_index()); }
  static DEVICE int first_byte() { return 16 * Atom::k_slot(lane_index()); }
  static DEVICE int first_row() { return Atom::c_row(lane_index()); }
  static DEVICE int first_col() { return Atom::c_col(lane_index()); }

  template <class RowStart>
  DEVICE INLINED void load_rows(RowStart row_start, int length, bool) {
    const int slot = Atom::k_slot(lane_index());
    UNROLL
    for (int i = 0; i < 4; i++) {
      const char* const start = row_start(Atom::a_row(lane_index()) + i * Atom::ROW_LANES) + 16 * slot;
      UNROLL
      for (int piece = 0; piece < PIECES; piece++)
        weights[piece][i] = Atom::prepare(
            8 * slot < length - STRIDE * piece ? load<16>(start + 2 * STRIDE * piece) : Piece{});
    }
    UNROLL
    for (int i = 0; i < 16 * PIECES; i++) {
      unsigned& word = weights[i / 16][i / 4 % 4].at[i % 4];
      word = numbers_arrived(word);
    }
  }

  template <ElementType DTYPE>
  DEVICE INLINED void add(float (&sums)[CHAINS][ATOMS][1][Atom::OUTPUTS],
                          const Piece (&state)[PIECES]) const {
    UNROLL
    for (int piece = 0; piece < PIECES; piece++) {
      const typename Atom::Operand values[] = {Atom::prepare(state[piece])};
      UNROLL
      for (int i = 0; i < ATOMS; i++)
        Atom::template multiply<DTYPE>(sums[piece % CHAINS][i], weights[piece] + i * Atom::LANE_ROWS, values);
    }
  }

  template <class Keep>
  DEVICE INLINED void multiply(unsigned state, ElementType dtype, Keep keep) const {
    float sums[CHAINS][ATOMS][1][Atom::OUTPUTS] = {};
    // Ahead of the branch, or AMD's compilers would wait for each read before they start the next.
    Piece pieces[PIECES];
    UNROLL
    for (int i = 0; i < PIECES; i++) pieces[i] = at_lds_place<Piece>(state + 2 * STRIDE * i);
    dtype == TYPE_BF16 ? add<TYPE_BF16>(sums, pieces) : add<TYPE_F16>(sums, pieces);
    UNROLL
    for (int i = 0; i < ATOMS * Atom::OUTPUTS; i++) {
      const int atom = i / Atom::OUTPUTS, output = i % Atom::OUTPUTS;
      const float sum = CHAINS == 1 ? sums[0][atom][0][output]
                                    : sums[0][atom][0][output] + sums[CHAINS - 1][atom][0][output];
      keep(atom * (ROWS / ATOMS) + Atom::row_stride(output), Atom::col_stride(output), sum);
    }
  }
};

// f32 is held for the vector units: split tf32 would take twice the registers, and f32 MFMA gains only on
// many rows. So is a 16-bit type on RDNA 3, whose WMMA takes twice the registers too.
#if defined(WAVEFILL_GCN) || defined(WAVEFILL_RDNA2) || defined(WAVEFILL_RDNA3)
template <class In, int DEPTH>
using HeldWeights = HeldForVectors<typename In::Element, DEPTH>;
#else
template <class In, int DEPTH>
using HeldWeights =
    Either<In::BYTES == 2, HeldForMatrices<typename In::DirectAtom, DEPTH>, HeldForVectors<float, DEPTH>>;
#endif
