// A wave's sums for ROWS x COLS of C, built from any atom.
#pragma once

#include "../atoms/atoms.h"
#include "schedule.h"

// Calls `loop(dtype)`. A branch in each pass costs less than a copy of the loop for each 16-bit type, except
// where the compiler copies the sums at that branch.
template <class In, class Loop>
DEVICE void dispatch_dtype(const Job& job, Loop loop) {
  if constexpr (In::BYTES == 2 && BRANCHES_COPY_SUMS) {
    job.dtype == TYPE_BF16 ? loop(TYPE_BF16) : loop(TYPE_F16);
  } else {
    loop(job.dtype);
  }
}

template <class In, class Atom, int ROWS, int COLS>
struct WaveTile {
  // A lane brings a vector for each of its rows and columns.
  static constexpr int LANE_ROWS = ROWS / Atom::ROW_LANES, LANE_COLS = COLS / Atom::COL_LANES;
  static constexpr int PER_VEC = sizeof(Vec16) / In::BYTES, K_TILE = PER_VEC * Atom::K_LANES;
  static constexpr int BANDS = LANE_ROWS / Atom::LANE_ROWS, SUMS = BANDS * LANE_COLS * Atom::OUTPUTS;
  static_assert(SUMS > 0, "the tile is smaller than the atom");

  typename Atom::Operand a[LANE_ROWS], b[LANE_COLS];
  typename In::Sum sums[BANDS][LANE_COLS][Atom::OUTPUTS] = {};

  // Separate from `multiply`, so that the next loads can go into the same registers in between.
  template <class Row, class Column>
  DEVICE void take(Row operand_of_row, Column operand_of_column) {
    UNROLL
    for (int i = 0; i < LANE_ROWS; i++) a[i] = operand_of_row(i);
    UNROLL
    for (int j = 0; j < LANE_COLS; j++) b[j] = operand_of_column(j);
  }

  template <ElementType DTYPE>
  DEVICE void multiply_as() {
    UNROLL
    for (int band = 0; band < BANDS; band++) {
      Atom::template multiply<DTYPE>(sums[band], a + band * Atom::LANE_ROWS, b);
    }
  }

  DEVICE void multiply(ElementType dtype) {
    if constexpr (In::BYTES == 2) {
      if (dtype == TYPE_BF16) return multiply_as<TYPE_BF16>();
    }
    multiply_as<DEFAULT_TYPE<typename In::Element>>();
  }

  DEVICE typename In::Sum result(int i) const {
    return Atom::reduce_lanes(
        sums[i / Atom::OUTPUTS / LANE_COLS][i / Atom::OUTPUTS % LANE_COLS][i % Atom::OUTPUTS]);
  }

  // Result i belongs at origin + offset_of(i). A lane's rows are adjacent or at a stride of ROW_LANES, and
  // likewise its columns.
  template <bool ADJACENT_ROWS = false, bool ADJACENT_COLS = false>
  static DEVICE Coord origin() {
    const int lane = lane_index_afresh();
    return {Atom::c_row(lane) * (ADJACENT_ROWS ? LANE_ROWS : 1),
            Atom::c_col(lane) * (ADJACENT_COLS ? LANE_COLS : 1)};
  }

  template <bool ADJACENT_ROWS = false, bool ADJACENT_COLS = false>
  static DEVICE constexpr Coord offset_of(int i) {
    const int band = i / Atom::OUTPUTS / LANE_COLS, j = i / Atom::OUTPUTS % LANE_COLS;
    const int row = band * ROWS / BANDS + Atom::row_stride(i % Atom::OUTPUTS);
    const int col = Atom::col_stride(i % Atom::OUTPUTS);
    return {ADJACENT_ROWS ? row % Atom::ROW_LANES * LANE_ROWS + row / Atom::ROW_LANES : row,
            ADJACENT_COLS ? col * LANE_COLS + j : j * Atom::COL_LANES + col};
  }
};
