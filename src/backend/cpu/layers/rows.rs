//! The layers that reduce a row: softmax and layer normalisation. A row that fits a strip is read only once.

use super::map::{OUTPUT, Row};
use super::{STRIP, Strip, apply, combine};
use crate::backend::cpu::math::exp;
use crate::backend::cpu::simd::atom::Atom;
use crate::backend::cpu::work::chunks;
use crate::sys::kernel::MAP_SOFTMAX;

/// Folds `term` of each value into `all`, in enough separate lanes for the compiler to vectorise it.
#[inline(always)]
fn reduce(
    all: f32,
    start: f32,
    values: &[f32],
    term: impl Fn(f32) -> f32,
    fold: impl Fn(f32, f32) -> f32,
) -> f32 {
    const LANES: usize = 32;
    let (mut lanes, (whole, rest)) = ([start; LANES], values.as_chunks::<LANES>());
    for chunk in whole {
        for lane in 0..LANES {
            lanes[lane] = fold(lanes[lane], term(chunk[lane]));
        }
    }
    for width in [16, 8, 4, 2, 1] {
        for lane in 0..width {
            lanes[lane] = fold(lanes[lane], lanes[lane + width]);
        }
    }
    rest.iter().fold(fold(all, lanes[0]), |all, &x| fold(all, term(x)))
}

#[inline(always)]
fn sum(so_far: f32, values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    reduce(so_far, 0.0, values, term, |x, y| x + y)
}

/// The unsafe methods have the requirements of `map::run`.
impl<A: Atom<Sum = f32>> Row<'_, A> {
    #[inline(always)]
    unsafe fn read_masked(&self, first: usize, x: &mut [f32], mask: &mut Strip) {
        // SAFETY: the caller's promise.
        unsafe {
            self.tensors[0].read(first, x);
            if self.has_input(1) {
                self.tensors[1].read(first, &mut mask[..x.len()]);
                combine(x, mask, |x, mask| x + mask);
            }
        }
    }

    /// The maximum may ignore a NaN, which then reaches every output through the sum.
    #[inline(always)]
    pub unsafe fn softmax(&self, length: usize, [x, mask, _]: &mut [Strip; 3]) {
        let (is_long, is_logarithmic) = (length > STRIP, self.mapping.kind != MAP_SOFTMAX);
        let (mut max, mut total, mut ties) = (f32::NEG_INFINITY, 0.0, 0.0);
        for pass in 0..3 {
            for (first, count) in chunks(0..length, STRIP) {
                let x = &mut x[..count];
                if pass == 0 || is_long {
                    // SAFETY: the caller's promise.
                    unsafe { self.read_masked(first, x, mask) };
                }
                if !is_logarithmic && (pass == 1 || (pass == 2 && is_long)) {
                    apply(
                        x,
                        #[inline(always)]
                        |x| exp(x - max),
                    );
                }
                match (pass, is_logarithmic) {
                    (0, _) => max = reduce(max, max, x, |x| x, |x, y| if x > y { x } else { y }),
                    (1, false) => total = sum(total, x, |x| x),
                    // The maximum's own term, exp(0), is kept out of the sum, where it would swamp the small terms.
                    (1, true) => {
                        ties = sum(ties, x, |x| f32::from(x - max == 0.0));
                        total = sum(
                            total,
                            x,
                            #[inline(always)]
                            |x| if x - max == 0.0 { 0.0 } else { exp(x - max) },
                        );
                    }
                    (_, false) => {
                        let scale = total.recip();
                        apply(x, |x| x * scale)
                    }
                    (_, true) => {
                        let logarithm = (ties - 1.0 + total).ln_1p();
                        apply(x, |x| x - max - logarithm)
                    }
                }
                if pass == 2 {
                    // SAFETY: the caller's promise.
                    unsafe { self.tensors[OUTPUT].write(first, x) };
                }
            }
        }
    }

    /// The variance takes a second pass, since a sum of squares cancels where the mean is large.
    #[inline(always)]
    pub unsafe fn layer_norm(&self, length: usize, [x, other, _]: &mut [Strip; 3]) {
        let (mut total, mut squares) = (0.0, 0.0);
        for pass in 0..3 {
            for (first, count) in chunks(0..length, STRIP) {
                let (x, other, mean) = (&mut x[..count], &mut other[..count], total / length as f32);
                // SAFETY: the caller's promise.
                unsafe {
                    if pass == 0 || length > STRIP {
                        self.tensors[0].read(first, x);
                    }
                    match pass {
                        0 => total = sum(total, x, |x| x),
                        1 => squares = sum(squares, x, |x| (x - mean) * (x - mean)),
                        _ => {
                            let scale = (squares / length as f32 + self.mapping.bias).sqrt().recip();
                            apply(x, |x| (x - mean) * scale);
                            for which in (1..OUTPUT).filter(|&which| self.has_input(which)) {
                                self.tensors[which].read(first, other);
                                match which {
                                    1 => combine(x, other, |x, gain| x * gain),
                                    _ => combine(x, other, |x, bias| x + bias),
                                }
                            }
                            self.tensors[OUTPUT].write(first, x);
                        }
                    }
                }
            }
        }
    }
}
