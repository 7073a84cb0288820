//! The layers without a sliding window: point-wise functions with broadcasting, layout changes, padding, gathers and
//! LRN. `rows` has the others.

use std::array;
use std::ops::Range;

use super::{STRIP, Strided, Strip, apply, combine};
use crate::backend::cpu::math::{Float, exp, ln};
use crate::backend::cpu::pointwise;
use crate::backend::cpu::simd::Vector;
use crate::backend::cpu::simd::atom::Atom;
use crate::backend::cpu::work::{Location, Work, chunks, partition};
use crate::sys::kernel::*;

pub(super) const OUTPUT: usize = MAP_INPUTS as usize;
/// Rows up to this long, such as an RGB image's pixels, are too short to compute one at a time.
const SHORT_ROW: usize = 8;

/// One row of an axis, in each input and in the output.
pub(super) struct Row<'a, A: Atom> {
    pub mapping: &'a Mapping,
    pub tensors: [Strided<A>; OUTPUT + 1],
    /// The positions that the inputs cover. The rest are padding.
    inside: Range<usize>,
}

/// # Safety
/// As for `Kernel`, on a CPU with the atom's instructions.
pub unsafe fn run<A: Atom<Sum = f32>>(work: &Work) {
    // SAFETY: the caller's promise. The launch has a mapping for each descriptor, and any bits are valid floats.
    unsafe {
        let Location { index, desc, block, blocks } = work.find(work.block);
        let (mapping, length) = (&*work.launch().mappings.add(index), desc.n as usize);
        let (items_per_row, height) =
            (mapping.axes[0].size.value as usize, mapping.axes[1].size.value as usize);
        let strips = work.scratch_as::<[Strip; 3]>();
        A::Vector::enable(
            #[inline(always)]
            || {
                // Short rows are computed across, a strip of the second axis at a time.
                let is_across = length <= SHORT_ROW && height > length && mapping.kind < MAP_LRN;
                let (lines, per_line, item_width, line_length) = match is_across {
                    true => (partition(desc.m as usize / items_per_row, block, blocks), height, 1, height),
                    false => {
                        (partition(desc.m as usize, block, blocks), items_per_row, MAP_WIDTH as usize, length)
                    }
                };
                if !is_across && is_plain(mapping, length) && 2 * length <= STRIP {
                    let rows = partition(desc.m as usize / items_per_row, block, blocks);
                    let mut row = rows.start;
                    while row < rows.end {
                        let count = (STRIP / length).min(height - row % height).min(rows.end - row);
                        Row::<A>::new(mapping, 0, row).compute_rows(count, length, strips);
                        row += count;
                    }
                    return;
                }
                for line in lines.start / per_line..lines.end.div_ceil(per_line) {
                    match mapping.kind {
                        MAP_SOFTMAX | MAP_LOG_SOFTMAX => {
                            Row::<A>::new(mapping, 0, line).softmax(length, strips)
                        }
                        MAP_LAYER_NORM => Row::<A>::new(mapping, 0, line).layer_norm(length, strips),
                        _ => {
                            let place = |item: usize| {
                                line_length.min(item.saturating_sub(line * per_line) * item_width)
                            };
                            let rows =
                                if is_across { line * length..(line + 1) * length } else { line..line + 1 };
                            for (first, count) in chunks(place(lines.start)..place(lines.end), STRIP) {
                                for row in rows.clone() {
                                    let row = match is_across {
                                        true => Row::<A>::across(mapping, length, row),
                                        false => Row::new(mapping, 0, row),
                                    };
                                    row.compute(first..first + count, strips);
                                }
                            }
                        }
                    }
                }
            },
        )
    }
}

fn places(axis: &MapAxis) -> Range<usize> {
    axis.first as usize..axis.first as usize + axis.count as usize
}

/// Whether it is point-wise, and has no padding.
fn is_plain(mapping: &Mapping, length: usize) -> bool {
    let is_whole = |axis: &MapAxis| places(axis) == (0..axis.size.value as usize);
    mapping.kind == MAP_POINTWISE
        && places(&mapping.axes[0]) == (0..length)
        && mapping.axes[..mapping.rank as usize].iter().skip(1).all(is_whole)
}

/// The unsafe methods have the requirements of `run`.
impl<'a, A: Atom<Sum = f32>> Row<'a, A> {
    /// A row of the axis `along`, at index 0 of any earlier axis. `index` counts through the later ones.
    #[inline(always)]
    fn new(mapping: &'a Mapping, along: usize, index: usize) -> Self {
        let (mut offsets, mut inside, mut index) =
            ([0; OUTPUT + 1], places(&mapping.axes[along]), index as u32);
        for axis in &mapping.axes[along + 1..mapping.rank as usize] {
            let place = (index % axis.size.value) as usize;
            index /= axis.size.value;
            if !places(axis).contains(&place) {
                inside = 0..0;
            }
            (0..=OUTPUT).for_each(|which| offsets[which] += place as isize * axis.strides[which] as isize);
        }
        let tensor = |which: usize| {
            let start = mapping.inputs.get(which).copied().unwrap_or(mapping.output);
            let stride = mapping.axes[along].strides[which] as isize;
            Strided::of_integers(mapping.integer_bytes[which], start, offsets[which], stride)
        };
        Self { mapping, tensors: array::from_fn(tensor), inside }
    }

    /// A row of the second axis. `index` counts through the `length` places of the first axis, and then the later axes.
    #[inline(always)]
    fn across(mapping: &'a Mapping, length: usize, index: usize) -> Self {
        let (row, place, first) = (Self::new(mapping, 1, index / length), index % length, &mapping.axes[0]);
        let tensors =
            array::from_fn(|which| row.tensors[which].moved(place as isize * first.strides[which] as isize));
        Self { mapping, tensors, inside: if places(first).contains(&place) { row.inside } else { 0..0 } }
    }

    pub fn has_input(&self, which: usize) -> bool {
        !self.mapping.inputs[which].is_null()
    }

    #[inline(always)]
    unsafe fn compute(&self, places: Range<usize>, [values, y, z]: &mut [Strip; 3]) {
        let (mapping, values) = (self.mapping, &mut values[..places.len()]);
        let [first, end] =
            [self.inside.start, self.inside.end].map(|edge| edge.clamp(places.start, places.end));
        if end - first < values.len() {
            values.fill(mapping.fill);
        }
        let x = &mut values[first - places.start..end - places.start];
        let (y, z) = (&mut y[..x.len()], &mut z[..x.len()]);
        // SAFETY: as for `run`.
        unsafe {
            match mapping.kind {
                _ if x.is_empty() => {}
                MAP_GATHER => self.gather(first, x, y),
                _ => self.tensors[0].read(first, x),
            }
            if mapping.kind == MAP_LRN {
                self.lrn(first, x, y, z);
            }
            self.evaluate(
                [x, y, z],
                #[inline(always)]
                |which, to| self.tensors[which].read(first, to),
            );
            self.tensors[OUTPUT].write(places.start, values);
        }
    }

    /// Computes this row and the next along the second axis, `rows` in all, as one strip. The mapping must be plain.
    #[inline(always)]
    unsafe fn compute_rows(&self, rows: usize, length: usize, [x, y, z]: &mut [Strip; 3]) {
        let (strides, count) = (self.mapping.axes[1].strides, rows * length);
        let row =
            |which: usize, row: usize| self.tensors[which].moved(row as isize * strides[which] as isize);
        // SAFETY: as for `run`.
        unsafe {
            macro_rules! read {
                ($which:expr, $to:expr) => {
                    for (at, to) in $to.chunks_mut(length).enumerate() {
                        row($which, at).read(0, to);
                    }
                };
            }
            read!(0, x[..count]);
            self.evaluate(
                [&mut x[..count], &mut y[..count], &mut z[..count]],
                #[inline(always)]
                |which, to| read!(which, to),
            );
            for (at, from) in x[..count].chunks(length).enumerate() {
                row(OUTPUT, at).write(0, from);
            }
        }
    }

    /// Applies the arithmetic, the activation and the clamp to x. `read` gets the other inputs, by their index.
    #[inline(always)]
    unsafe fn evaluate(&self, [x, y, z]: [&mut [f32]; 3], read: impl Fn(usize, &mut [f32])) {
        let Mapping { arithmetic, activation, clamp_min, clamp_max, .. } = *self.mapping;
        // SAFETY: as for `run`.
        unsafe {
            if arithmetic != 0 {
                for (which, to) in [(1, &mut *y), (2, &mut *z)] {
                    if self.has_input(which) { read(which, to) } else { to.fill(0.0) }
                }
                pointwise::combine::<A::Vector>(arithmetic, x, [y, z]);
            }
            if activation.function != 0 {
                pointwise::activate::<A::Vector>(activation, x);
            }
        }
        if (clamp_min, clamp_max) != (f32::NEG_INFINITY, f32::INFINITY) {
            apply(x, |x| x.clamped(clamp_min, clamp_max));
        }
    }

    /// Reads a strip at a time if the whole row has the same indices.
    #[inline(always)]
    unsafe fn gather(&self, first: usize, sums: &mut [f32], terms: &mut [f32]) {
        let (Mapping { taps, index_limit, index_stride, .. }, [data, indices, weights, _]) =
            (*self.mapping, &self.tensors);
        let length = if indices.stride == 0 && weights.stride == 0 { sums.len() } else { 1 };
        sums.fill(0.0);
        for (place, sums) in (first..).zip(sums.chunks_mut(length)) {
            for tap in 0..taps as isize {
                // SAFETY: as for `run`, and the index is checked before it is used.
                unsafe {
                    let weight = if self.has_input(2) { weights.moved(tap).get(place) } else { 1.0 };
                    let index = indices.moved(tap).integer(place);
                    match if index < 0 { index + i64::from(index_limit) } else { index } {
                        _ if weight == 0.0 => {}
                        index if (0..index_limit.into()).contains(&index) => {
                            data.moved(index as isize * index_stride as isize)
                                .read(place, &mut terms[..length]);
                            combine(sums, terms, |sum, term| sum + weight * term);
                        }
                        _ => sums.fill(f32::NAN),
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn lrn(&self, first: usize, x: &mut [f32], neighbours: &mut [f32], squares: &mut [f32]) {
        let (Mapping { bias, scale, power, before, after, .. }, end) = (*self.mapping, first + x.len());
        let before = before as usize;
        squares.fill(0.0);
        // The neighbour of position p is p + shift - before.
        for shift in 0..=before + after as usize {
            let [from, to] =
                [0, self.inside.end].map(|edge| (edge + before).saturating_sub(shift).clamp(first, end));
            // SAFETY: as for `run`.
            unsafe {
                self.tensors[0].read((from + shift).saturating_sub(before), &mut neighbours[..to - from])
            };
            combine(&mut squares[from - first..to - first], neighbours, |sum, y| sum + y * y);
        }
        combine(
            x,
            squares,
            #[inline(always)]
            |x, sum| x * exp(-power * ln(bias + scale * sum)),
        );
    }
}
