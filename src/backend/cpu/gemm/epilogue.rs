//! The epilogue, applied while the sums are in L1: alpha, beta, the bias, the activation and the rounding.

use std::ops::Range;
use std::slice::from_raw_parts_mut;

use super::block::Block;
use super::packing::taps;
use crate::backend::cpu::math::Float;
use crate::backend::cpu::pointwise::activate;
use crate::backend::cpu::simd::Vector;
use crate::backend::cpu::simd::atom::{Atom, Native};
use crate::sys::kernel::*;

/// Sums of all a block's rows and some of its columns.
pub struct Sums<Sum> {
    pub start: *mut Sum,
    pub stride: usize,
    pub cols: Range<usize>,
}

/// # Safety
/// The CPU has the atom's instructions, and the block's operands and sums are valid.
#[inline(always)]
pub unsafe fn finish<A: Atom>(block: &Block, sums: &Sums<A::Sum>) {
    // SAFETY: the caller's promise.
    unsafe {
        match block.window {
            Some(window) => A::Vector::enable(
                #[inline(always)]
                || finish_image::<A>(block, window, sums),
            ),
            None if block.c_bytes() == size_of::<A::Element>() => {
                finish_matrix::<A>(&block.output(), block.rows, sums)
            }
            None => finish_matrix::<Native<A::Vector>>(&block.output(), block.rows, sums),
        }
    }
}

/// Stores `result(sums, row, col, count)` for each vector of sums, as the elements of `C`.
#[inline(always)]
unsafe fn store_each<C: Atom>(
    output: &Output,
    rows: usize,
    sums: &Sums<C::Sum>,
    result: impl Fn(C::Vector, usize, usize, usize) -> C::Vector,
) {
    let (c, c_stride) = (output.start.cast::<C::Element>(), output.row_stride as usize);
    let (start, stride, first) = (sums.start, sums.stride, sums.cols.start);
    let (whole, rest) = (sums.cols.len() / C::LANES, sums.cols.len() % C::LANES);
    for row in 0..rows {
        macro_rules! store {
            ($at:expr, $count:expr) => {
                // SAFETY: as for `finish`.
                unsafe {
                    let values = Vector::load(start.add(row * stride + $at), $count);
                    C::store(
                        result(values, row, first + $at, $count),
                        c.add(row * c_stride + first + $at),
                        $count,
                    );
                }
            };
        }
        for vector in 0..whole {
            store!(vector * C::LANES, C::LANES);
        }
        if rest > 0 {
            store!(whole * C::LANES, rest);
        }
    }
}

/// `C` is the atom of C's own type. The output's C and bias start at the first of these rows.
///
/// # Safety
/// As for `finish`.
#[inline(always)]
pub unsafe fn finish_matrix<C: Atom>(output: &Output, rows: usize, sums: &Sums<C::Sum>) {
    let Output { alpha, beta, bias_kind, activation, .. } = *output;
    let (c, c_stride) = (output.start.cast::<C::Element>(), output.row_stride as usize);
    let bias = output.bias.cast::<C::Element>();
    let (zero, infinity) = (C::Sum::of(0.0), C::Sum::of(f64::INFINITY));
    let (alpha, beta) = (C::Sum::of(alpha), C::Sum::of(beta));
    let only_rounds = (alpha, beta, bias_kind, activation) == (Float::of(1.0), zero, 0, 0);
    // SAFETY: as for `finish`.
    unsafe {
        if only_rounds {
            return store_each::<C>(
                output,
                rows,
                sums,
                #[inline(always)]
                |x, _, _, _| x,
            );
        }
        C::Vector::enable(
            #[inline(always)]
            move || {
                store_each::<C>(
                    output,
                    rows,
                    sums,
                    #[inline(always)]
                    move |x, row, col, count| {
                        let mut x = x.map(|x| alpha * x);
                        if beta != zero {
                            x = C::load(c.add(row * c_stride + col), count).mul_add(Vector::splat(beta), x);
                        }
                        x = match bias_kind.into() {
                            BIAS_BY_ROW => x.add(Vector::splat(Float::of(bias.add(row).read().into()))),
                            BIAS_BY_COLUMN => x.add(C::load(bias.add(col), count)),
                            _ => x,
                        };
                        match activation.into() {
                            ACTIVATION_RELU => x.map(|x| x.clamped(zero, infinity)),
                            ACTIVATION_GELU => x.map(
                                #[inline(always)]
                                |x| x.gelu(),
                            ),
                            _ => x,
                        }
                    },
                )
            },
        )
    }
}

/// Networks have no f64, so the sums are f32.
#[inline(always)]
unsafe fn finish_image<A: Atom>(block: &Block, window: &Window, sums: &Sums<A::Sum>) {
    let c = &block.desc.c;
    let bias = block.in_product(c.bias, c.bias_stride_bytes).cast::<A::Sum>().wrapping_add(block.col);
    let residual =
        block.in_product(window.residual, c.batch_stride_bytes).cast::<A::Element>().wrapping_add(block.col);
    let [min, max] = [window.clamp_min, window.clamp_max].map(|bound| A::Sum::of(bound.into()));
    // SAFETY: as for `finish`.
    unsafe {
        // Only the 16-bit types have weights of -0.
        for row in (0..block.rows).filter(|_| size_of::<A::Element>() == 2) {
            let row_sums = from_raw_parts_mut(sums.start.add(row * sums.stride), sums.cols.len());
            if row_sums.iter().fold(false, |any, sum| any | sum.is_nan()) {
                let nans = row_sums.iter_mut().zip(sums.cols.clone()).filter(|(sum, _)| sum.is_nan());
                nans.for_each(|(sum, col)| *sum = without_gaps::<A>(block, window, row, col));
            }
        }
        let activates = window.activation.function != 0;
        macro_rules! with_addends {
            ($x:expr, $row:expr, $col:expr, $count:expr) => {{
                let x = $x.add(Vector::load(bias.add($col), $count));
                let at = (block.row + $row) * window.residual_stride as usize + $col;
                if window.residual.is_null() { x } else { x.add(A::load(residual.add(at), $count)) }
            }};
        }
        if activates {
            let in_place = Output {
                start: sums.start.wrapping_sub(sums.cols.start).cast(),
                row_stride: sums.stride as u32,
                ..*c
            };
            store_each::<Native<A::Vector>>(
                &in_place,
                block.rows,
                sums,
                #[inline(always)]
                |x, row, col, count| with_addends!(x, row, col, count),
            );
            // Rows without gaps are one long row.
            let rows = if sums.stride == sums.cols.len() { 1 } else { block.rows };
            for row in 0..rows {
                let values = sums.start.add(row * sums.stride).cast();
                activate::<A::Vector>(
                    window.activation,
                    from_raw_parts_mut(values, block.rows / rows * sums.cols.len()),
                );
            }
        }
        store_each::<A>(
            &block.output(),
            block.rows,
            sums,
            #[inline(always)]
            |x, row, col, count| {
                if activates { x } else { with_addends!(x, row, col, count) }.map(|x| x.clamped(min, max))
            },
        );
    }
}

/// Recomputes a NaN sum without the weights of -0. Those only pad merged groups and the last channel, and must not
/// spread a non-finite input. If neither such an input nor an overflow explains the NaN, the main loop is at fault, and
/// the NaN is kept for verification to see.
#[cold]
unsafe fn without_gaps<A: Atom>(block: &Block, window: &Window, row: usize, col: usize) -> A::Sum {
    let (filter, mut sum, mut magnitude) =
        (Block { first_k: 0, ..*block }.b().at::<A::Element>(col, 0), 0.0, 0.0);
    for (first, from, count) in taps::<A::Element>(block, window, row, 0, block.desc.k as usize) {
        for at in 0..count.min(window.used_channels as usize) {
            // SAFETY: as for `finish`.
            let (input, weight): (f64, f64) = unsafe {
                (from.map_or(0.0, |from| from.add(at).read().into()), filter.add(first + at).read().into())
            };
            if weight != 0.0 || weight.is_sign_positive() {
                sum += input * weight;
            }
            magnitude += (input * weight).abs();
        }
        if sum.is_nan() {
            break;
        }
    }
    Float::of(if magnitude < 2f64.powi(126) { f64::NAN } else { sum })
}
