//! The backend's type conversion and epilogue as separate passes, for baselines whose libraries lack them.

use super::gemm::epilogue::{Sums, finish_matrix};
use super::simd::Vector;
use super::simd::atom::Atom;
use crate::sys::kernel::Output;

/// Rows in memory. The stride is in elements.
#[derive(Clone, Copy)]
pub struct Rows {
    pub start: *mut u8,
    pub count: usize,
    pub length: usize,
    pub stride: usize,
}

/// The passes for one element type. Both are unsafe because the memory passed to them must be valid.
#[derive(Clone, Copy)]
pub struct Passes {
    /// Converts rows of elements to contiguous rows of the accumulator type.
    pub widen: unsafe fn(Rows, *mut u8),
    /// Applies the epilogue to rows of sums and writes C. If beta is 0, the sums may be C itself.
    pub finish: unsafe fn(Rows, &Output),
}

impl Passes {
    pub(super) fn of<A: Atom>() -> Self {
        Self { widen: widen::<A>, finish: finish::<A> }
    }
}

unsafe fn widen<A: Atom>(rows: Rows, to: *mut u8) {
    let (whole, rest) = (rows.length / A::LANES, rows.length % A::LANES);
    // SAFETY: the caller's promise, and `Cpu::passes` gives only those of an instruction set that the CPU has.
    unsafe {
        A::Vector::enable(
            #[inline(always)]
            move || {
                for row in 0..rows.count {
                    let from = rows.start.cast::<A::Element>().add(row * rows.stride);
                    let to = to.cast::<A::Sum>().add(row * rows.length);
                    for at in (0..whole).map(|vector| vector * A::LANES) {
                        A::load(from.add(at), A::LANES).store(to.add(at), A::LANES);
                    }
                    if rest > 0 {
                        A::load(from.add(rows.length - rest), rest).store(to.add(rows.length - rest), rest);
                    }
                }
            },
        )
    }
}

unsafe fn finish<A: Atom>(rows: Rows, output: &Output) {
    let sums = Sums { start: rows.start.cast(), stride: rows.stride, cols: 0..rows.length };
    // SAFETY: as in `widen`.
    unsafe {
        A::Vector::enable(
            #[inline(always)]
            || finish_matrix::<A>(output, rows.count, &sums),
        )
    }
}
