//! Dot products, with k across a vector's lanes. They waste no lane on a skinny product, or on the last few columns
//! of a wide one.

use std::ops::Range;

use super::block::Operand;
use crate::backend::cpu::simd::atom::{Atom, PackedElement};
use crate::backend::cpu::simd::{MOST_LANES, Vector};
use crate::backend::cpu::work::pieces;

pub const MOST_ROWS: usize = 4;

const fn most_cols<A: Atom>() -> usize {
    A::Vector::REGISTERS / 8
}

/// Both operands have k adjacent, and A's elements are packed ones.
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
/// The CPU has the atom's instructions, and the operands are as `all` says.
#[inline(always)]
pub unsafe fn multiply<A: Atom>(all: &Dots<A::Sum>, rows: Range<usize>) {
    for (row, rows) in pieces(rows, MOST_ROWS) {
        for (col, cols) in pieces(0..all.cols, most_cols::<A>()) {
            macro_rules! by_size {
                ($($cols:literal: $($rows:literal)+;)+) => {
                    match (cols, rows) {
                        $($(($cols, $rows) => if const { $cols <= most_cols::<A>() } {
                            // SAFETY: the caller's promise.
                            unsafe { A::Vector::enable(#[inline(always)] || of_size::<A, $rows, $cols>(all, row, col)) }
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
unsafe fn of_size<A: Atom, const ROWS: usize, const COLS: usize>(all: &Dots<A::Sum>, row: usize, col: usize) {
    let (a, b) = (all.a.at::<PackedElement<A>>(row, 0), all.b.at::<A::Element>(col, 0));
    // SAFETY: the caller's promise.
    unsafe {
        let mut sums = [A::Vector::zero(); MOST_LANES];
        macro_rules! add_products {
            ($k:expr, $count:expr) => {
                let mut columns = [A::Vector::zero(); COLS];
                for col in 0..COLS {
                    columns[col] = A::load_along_k(b.add(col * all.b.line_stride + $k), $count);
                }
                for row in 0..ROWS {
                    let of_a = A::Packed::load_along_k(a.add(row * all.a.line_stride + $k), $count);
                    for col in 0..COLS {
                        sums[row * COLS + col] = A::multiply_add(of_a, columns[col], sums[row * COLS + col]);
                    }
                }
            };
        }
        let (whole, rest) = (all.k / A::K_PER_VECTOR, all.k % A::K_PER_VECTOR);
        for vector in 0..whole {
            add_products!(vector * A::K_PER_VECTOR, A::K_PER_VECTOR);
        }
        if rest > 0 {
            add_products!(all.k - rest, rest);
        }
        let at_once = A::LANES.min((ROWS * COLS).next_power_of_two());
        for group in 0..(ROWS * COLS).div_ceil(at_once) {
            let totals = sum_lanes(&mut sums[group * at_once..][..at_once]).lanes();
            for own in 0..at_once.min(ROWS * COLS - group * at_once) {
                let at = group * at_once + own;
                let to = all.c.add((row + at / COLS) * all.c_stride + col + at % COLS);
                let total = totals[own * A::LANES / at_once];
                to.write(if all.accumulates { to.read() + total } else { total });
            }
        }
    }
}

/// The sum of each vector's lanes, at even steps in one vector. They are a power of two, and at most `LANES`.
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
