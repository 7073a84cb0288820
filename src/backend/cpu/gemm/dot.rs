//! Dot products, with k across a vector's lanes. They waste no lane on a skinny product, or on the last few columns
//! of a wide one.

use std::ops::Range;

use super::block::Operand;
use crate::backend::cpu::simd::atom::{Atom, PackedElement};
use crate::backend::cpu::simd::{MAX_LANES, Vector};
use crate::backend::cpu::work::chunks;

pub const MAX_ROWS: usize = 4;

const fn max_cols<A: Atom>() -> usize {
    A::Vector::REGISTERS / 8
}

/// A set of dot products. Both operands are contiguous in k, and A has the packed element type.
#[derive(Clone, Copy)]
pub struct Dots<Sum> {
    pub a: Operand,
    pub b: Operand,
    pub c: *mut Sum,
    pub c_stride: usize,
    pub accumulates: bool,

    pub cols: usize,
    pub k: usize,
}

/// # Safety
/// The CPU has the atom's instructions, and the operands are as `dots` says.
#[inline(always)]
pub unsafe fn multiply<A: Atom>(dots: &Dots<A::Sum>, rows: Range<usize>) {
    for (row, rows) in chunks(rows, MAX_ROWS) {
        for (col, cols) in chunks(0..dots.cols, max_cols::<A>()) {
            macro_rules! by_size {
                ($($cols:literal: $($rows:literal)+;)+) => {
                    match (cols, rows) {
                        $($(($cols, $rows) => if const { $cols <= max_cols::<A>() } {
                            // SAFETY: the caller's promise.
                            unsafe { A::Vector::enable(#[inline(always)] || multiply_fixed::<A, $rows, $cols>(dots, row, col)) }
                        })+)+
                        _ => unreachable!("the registers hold no such tile"),
                    }
                };
            }
            by_size!(1: 1 2 3 4; 2: 1 2 3 4; 3: 1 2 3 4; 4: 1 2 3 4;);
        }
    }
}

/// # Safety
/// As for `multiply`.
#[inline(always)]
unsafe fn multiply_fixed<A: Atom, const ROWS: usize, const COLS: usize>(
    dots: &Dots<A::Sum>,
    row: usize,
    col: usize,
) {
    let (a, b) = (dots.a.at::<PackedElement<A>>(row, 0), dots.b.at::<A::Element>(col, 0));
    // SAFETY: the caller's promise.
    unsafe {
        let mut sums = [A::Vector::zero(); MAX_LANES];
        macro_rules! add_products {
            ($k:expr, $count:expr) => {
                let mut columns = [A::Vector::zero(); COLS];
                for col in 0..COLS {
                    columns[col] = A::load_along_k(b.add(col * dots.b.line_stride + $k), $count);
                }
                for row in 0..ROWS {
                    let a_values = A::Packed::load_along_k(a.add(row * dots.a.line_stride + $k), $count);
                    for col in 0..COLS {
                        sums[row * COLS + col] =
                            A::multiply_add(a_values, columns[col], sums[row * COLS + col]);
                    }
                }
            };
        }
        let (whole, rest) = (dots.k / A::K_PER_VECTOR, dots.k % A::K_PER_VECTOR);
        for vector in 0..whole {
            add_products!(vector * A::K_PER_VECTOR, A::K_PER_VECTOR);
        }
        if rest > 0 {
            add_products!(dots.k - rest, rest);
        }
        let group_size = A::LANES.min((ROWS * COLS).next_power_of_two());
        for group in 0..(ROWS * COLS).div_ceil(group_size) {
            let totals = sum_lanes(&mut sums[group * group_size..][..group_size]).lanes();
            for member in 0..group_size.min(ROWS * COLS - group * group_size) {
                let at = group * group_size + member;
                let to = dots.c.add((row + at / COLS) * dots.c_stride + col + at % COLS);
                let total = totals[member * A::LANES / group_size];
                to.write(if dots.accumulates { to.read() + total } else { total });
            }
        }
    }
}

/// Sums each vector's lanes into evenly spaced lanes of one. `vectors.len()` is a power of two, at most `LANES`.
///
/// # Safety
/// As for `Vector`.
#[inline(always)]
unsafe fn sum_lanes<V: Vector>(vectors: &mut [V]) -> V {
    for round in 1..=V::LANES.ilog2() {
        let half = vectors.len() >> round;
        for at in 0..half.max(1) {
            // SAFETY: the caller's promise.
            unsafe {
                let [low, high] = vectors[at].interleave(vectors[at + half]);
                vectors[at] = low.add(high);
            }
        }
    }
    vectors[0]
}
