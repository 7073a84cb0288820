//! The layers without a sliding window: arithmetic with broadcasting, layout changes, padding, activations, LRN and
//! softmax.

use std::ops::Range;

use super::{STRIP, Strided, Strip, apply, combine};
use crate::backend::cpu::math::{Float, exp, ln, max_or_nan, sigmoid, tanh};
use crate::backend::cpu::simd::Vector;
use crate::backend::cpu::simd::atom::Atom;
use crate::backend::cpu::work::{Location, Work, chunks, partition};
use crate::sys::kernel::*;

const OUTPUT: usize = MAP_INPUTS as usize;

/// One row of the first axis, in each input and in the output.
struct Row<'a, A: Atom> {
    mapping: &'a Mapping,
    tensors: [Strided<A>; OUTPUT + 1],
    /// The positions that the inputs cover. The rest are padding.
    inside: Range<usize>,
}

/// # Safety
/// As for `Kernel`, on a CPU with the atom's instructions.
pub unsafe fn run<A: Atom<Sum = f32>>(work: &Work) {
    // SAFETY: the caller's promise. The launch has a mapping for each descriptor.
    unsafe {
        let Location { index, desc, block, blocks } = work.find(work.block);
        let (mapping, length) = (&*work.launch().mappings.add(index), desc.n as usize);
        let (items, items_per_row) =
            (partition(desc.m as usize, block, blocks), mapping.axes[0].size.value as usize);
        let mut strips = [[0.0; STRIP]; 3];
        A::Vector::enable(
            #[inline(always)]
            || {
                for row_index in items.start / items_per_row..items.end.div_ceil(items_per_row) {
                    let row = Row::<A>::new(mapping, row_index as u32);
                    if [MAP_SOFTMAX, MAP_LOG_SOFTMAX].contains(&mapping.function) {
                        row.softmax(length, &mut strips);
                        continue;
                    }
                    let place = |item: usize| {
                        length.min(item.saturating_sub(row_index * items_per_row) * MAP_WIDTH as usize)
                    };
                    for (first, count) in chunks(place(items.start)..place(items.end), STRIP) {
                        row.compute(first..first + count, &mut strips);
                    }
                }
            },
        )
    }
}

fn places(axis: &MapAxis) -> Range<usize> {
    axis.first as usize..axis.first as usize + axis.count as usize
}

/// The unsafe methods have the requirements of `run`.
impl<'a, A: Atom<Sum = f32>> Row<'a, A> {
    #[inline(always)]
    fn new(mapping: &'a Mapping, mut row_index: u32) -> Self {
        let (mut offsets, mut inside) = ([0; OUTPUT + 1], places(&mapping.axes[0]));
        for axis in &mapping.axes[1..mapping.rank as usize] {
            let place = (row_index % axis.size.value) as usize;
            row_index /= axis.size.value;
            if !places(axis).contains(&place) {
                inside = 0..0;
            }
            (0..=OUTPUT).for_each(|which| offsets[which] += place as isize * axis.strides[which] as isize);
        }
        let tensor = |which: usize| {
            let start = mapping.inputs.get(which).copied().unwrap_or(mapping.output);
            Strided::new(start, offsets[which], mapping.axes[0].strides[which] as isize)
        };
        Self { mapping, tensors: std::array::from_fn(tensor), inside }
    }

    #[inline(always)]
    unsafe fn compute(&self, places: Range<usize>, [values, y, squares]: &mut [Strip; 3]) {
        let (mapping, values) = (self.mapping, &mut values[..places.len()]);
        let [first, end] =
            [self.inside.start, self.inside.end].map(|edge| edge.clamp(places.start, places.end));
        if end - first < values.len() {
            values.fill(mapping.fill);
        }
        let (x, y) = (&mut values[first - places.start..end - places.start], &mut y[..end - first]);
        // SAFETY: as for `run`.
        unsafe {
            self.tensors[0].read(first, x);
            if mapping.inputs[1].is_null() {
                y.fill(0.0)
            } else {
                self.tensors[1].read(first, y)
            }
            match mapping.function {
                MAP_ADD => combine(x, y, |x, y| x + y),
                MAP_SUBTRACT => combine(x, y, |x, y| x - y),
                MAP_MULTIPLY => combine(x, y, |x, y| x * y),
                MAP_DIVIDE => combine(x, y, |x, y| x / y),
                MAP_TANH => apply(x, tanh),
                MAP_LOGISTIC => apply(x, sigmoid),
                MAP_ROUND_TO_F16 => apply(x, |x| half::f16::from_f32(x).to_f32()),
                MAP_ROUND_TO_BF16 => apply(x, |x| half::bf16::from_f32(x).to_f32()),
                MAP_LRN => {
                    let (before, squares) = (mapping.before as usize, &mut squares[..x.len()]);
                    squares.fill(0.0);
                    // The neighbour of position p is p + shift - before.
                    for shift in 0..=before + mapping.after as usize {
                        let [from, to] = [0, self.inside.end]
                            .map(|edge| (edge + before).saturating_sub(shift).clamp(first, end));
                        self.tensors[0].read((from + shift).saturating_sub(before), &mut y[..to - from]);
                        combine(&mut squares[from - first..to - first], y, |sum, y| sum + y * y);
                    }
                    let Mapping { bias, scale, power, .. } = *mapping;
                    combine(
                        x,
                        squares,
                        #[inline(always)]
                        |x, sum| x * exp(-power * ln(bias + scale * sum)),
                    );
                }
                _ => {}
            }
            if !mapping.inputs[2].is_null() {
                self.tensors[2].read(first, y);
                combine(x, y, |x, z| x + z);
            }
            apply(x, |x| x.clamped(mapping.clamp_min, mapping.clamp_max));
            self.tensors[OUTPUT].write(places.start, values);
        }
    }

    /// The maximum's own term, exp(0), is kept out of the sum, where it would swamp the small terms.
    #[inline(always)]
    unsafe fn softmax(&self, length: usize, [x, partial, ties]: &mut [Strip; 3]) {
        let (partial, ties) = (&mut partial[..length.min(STRIP)], &mut ties[..length.min(STRIP)]);
        // SAFETY: as for `run`.
        unsafe {
            partial.fill(f32::NEG_INFINITY);
            for (first, count) in chunks(0..length, STRIP) {
                self.tensors[0].read(first, &mut x[..count]);
                combine(partial, &x[..count], max_or_nan);
            }
            let max = partial.iter().copied().fold(f32::NEG_INFINITY, max_or_nan);
            partial.fill(0.0);
            ties.fill(0.0);
            for (first, count) in chunks(0..length, STRIP) {
                self.tensors[0].read(first, &mut x[..count]);
                combine(ties, &x[..count], |ties, x| ties + f32::from(x - max == 0.0));
                combine(
                    partial,
                    &x[..count],
                    #[inline(always)]
                    |sum, x| sum + if x - max == 0.0 { 0.0 } else { exp(x - max) },
                );
            }
            let rest = ties.iter().sum::<f32>() - 1.0 + partial.iter().sum::<f32>();
            let logarithm = rest.ln_1p();
            for (first, count) in chunks(0..length, STRIP) {
                let x = &mut x[..count];
                self.tensors[0].read(first, x);
                match self.mapping.function {
                    MAP_SOFTMAX => apply(
                        x,
                        #[inline(always)]
                        |x| exp(x - max) / (1.0 + rest),
                    ),
                    _ => apply(x, |x| x - max - logarithm),
                }
                self.tensors[OUTPUT].write(first, x);
            }
        }
    }
}
