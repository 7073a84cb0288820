//! A convolution and its two gradients, each as products that read their operands in place.

use super::contraction::{Index, Operand, Window, contraction};
use super::{MOST_REACH, Multiplier, Shape, Strided, too_far_apart};
use crate::error::{Error, Result};
use crate::problem::Dtype;
use crate::sys::kernel::{BIAS_BY_ROW, BIAS_NONE, Input, Output};

/// As in PyTorch: images by channels by rows by columns, and filters by a group's channels by rows by columns.
/// Each pair is down, and then across.
#[derive(Debug, Clone, Copy)]
pub struct Convolution {
    pub input: Strided<4>,
    pub filters: Strided<4>,
    pub output: Strided<4>,
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
    /// Null, or dense with an element for each filter. Only the output takes it.
    pub bias: *const u8,
}

/// The tensor that is written. Where that is not the output, it and the output are gradients.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unknown {
    Output,
    Input,
    Filters,
}

/// A tensor as the kernels walk it: the places of a plane, and two more axes.
#[derive(Clone, Copy)]
struct Planes {
    start: *mut u8,
    /// Across, and then down.
    size: [usize; 2],
    steps: [isize; 2],
    /// Each a size and a step: images or filters, and channels, of one group.
    outer: [(usize, isize); 2],
    /// From one group to the next.
    batch_stride_bytes: u64,
}

/// Along one axis, the taps that reach every `stride`-th input from some first.
#[derive(Clone, Copy)]
struct Reaching {
    first_tap: usize,
    taps: usize,
    taps_apart: usize,
    /// The output that joins the first tap to the first input, and how far back each next tap's is.
    first_output: isize,
    outputs_apart: isize,
}

impl Planes {
    /// Groups share out the axis `shared`.
    fn of(tensor: &Strided<4>, shared: usize, groups: usize, dtype: Dtype) -> Self {
        let (Strided { start, mut sizes, .. }, steps) =
            (*tensor, tensor.tidied().steps.map(|step| step as isize));
        sizes[shared] /= groups;
        let batch_stride_bytes = (sizes[shared] * steps[shared] as usize * dtype.bytes()) as u64;
        let outer = [(sizes[0], steps[0]), (sizes[1], steps[1])];
        Self { start, size: [sizes[3], sizes[2]], steps: [steps[3], steps[2]], outer, batch_stride_bytes }
    }

    /// So many of a plane's places, so far apart, for each along one of the outer axes.
    fn walk(&self, size: [usize; 2], moves: [isize; 2], outer: usize) -> Index {
        let (count, step) = self.outer[outer];
        Index {
            sizes: [size[0], size[1], count],
            steps: [moves[0] * self.steps[0], moves[1] * self.steps[1], step],
            moves,
        }
    }

    fn whole(&self, outer: usize) -> Index {
        Index { moves: [0; 2], ..self.walk(self.size, [1; 2], outer) }
    }

    fn along(&self, outer: usize) -> Index {
        Index::single(self.outer[outer].0, self.outer[outer].1)
    }

    fn window(&self, first: [isize; 2]) -> Window {
        Window { first, size: self.size, steps: self.steps }
    }

    /// So many of each plane's places, from `first` and so far apart.
    fn picked(&self, first: [usize; 2], size: [usize; 2], apart: [usize; 2], dtype: Dtype) -> Self {
        let offset = first[0] as isize * self.steps[0] + first[1] as isize * self.steps[1];
        let steps = [0, 1].map(|axis| self.steps[axis] * apart[axis] as isize);
        Self { start: self.start.wrapping_offset(offset * dtype.bytes() as isize), size, steps, ..*self }
    }

    fn input(&self) -> Input {
        Input { start: self.start.cast(), batch_stride_bytes: self.batch_stride_bytes, ..Input::default() }
    }

    /// Its rows are along one outer axis.
    fn output(&self, outer: usize) -> Output {
        let (start, row_stride) = (self.start.cast(), self.outer[outer].1 as u32);
        Output {
            start,
            batch_stride_bytes: self.batch_stride_bytes,
            alpha: 1.0,
            row_stride,
            ..Output::default()
        }
    }
}

impl Reaching {
    fn new(first_input: usize, taps: usize, [stride, padding, dilation]: [isize; 3]) -> Self {
        let ahead = |tap: usize| first_input as isize + padding - tap as isize * dilation;
        let mut all = (0..taps).filter(|&tap| ahead(tap) % stride == 0);
        let (taps, first_tap) = (all.clone().count(), all.next().unwrap_or(0));
        let taps_apart = all.next().map_or(1, |second| second - first_tap);
        let outputs_apart = -(taps_apart as isize) * dilation / stride;
        Self { first_tap, taps, taps_apart, first_output: ahead(first_tap) / stride, outputs_apart }
    }
}

impl Convolution {
    fn check(&self) -> Result<()> {
        let ([images, channels, ..], [filters, each, ..]) = (self.input.sizes, self.filters.sizes);
        if self.groups == 0 || self.stride.contains(&0) || self.dilation.contains(&0) {
            return Err(Error::Invalid(
                "a convolution's groups, strides and dilations must be positive".into(),
            ));
        } else if channels != each * self.groups
            || filters % self.groups != 0
            || self.output.sizes[..2] != [images, filters]
        {
            let sizes = [self.input, self.filters, self.output].map(|tensor| tensor.sizes);
            return Err(Error::Invalid(format!(
                "the sizes {sizes:?} are no convolution in {} groups",
                self.groups
            )));
        }
        let swept = |axis: usize| {
            let (outputs, taps) = (self.output.sizes[2 + axis], self.filters.sizes[2 + axis]);
            outputs * self.stride[axis] + taps * self.dilation[axis] + self.padding[axis]
        };
        let is_near =
            |tensor: &Strided<4>| tensor.reach(tensor.sizes).max(tensor.sizes.iter().product()) < MOST_REACH;
        let are_near = [self.input, self.filters, self.output].iter().all(is_near)
            && swept(0).max(swept(1)) < MOST_REACH;
        if are_near { Ok(()) } else { Err(too_far_apart()) }
    }
}

impl Multiplier {
    /// Writes all of the unknown tensor from the other two. Taps outside the input count as zeros.
    ///
    /// # Safety
    /// All lie in this device's memory, and the unknown overlaps nothing, itself included.
    pub unsafe fn convolve(&self, dtype: Dtype, all: &Convolution, unknown: Unknown) -> Result<()> {
        all.check()?;
        let [input, filters, output] = [(&all.input, 1), (&all.filters, 0), (&all.output, 1)]
            .map(|(own, shared)| Planes::of(own, shared, all.groups, dtype));
        let [stride, padding, dilation] =
            [all.stride, all.padding, all.dilation].map(|[down, across]| [across as isize, down as isize]);
        let (pixels, taps) = (input.walk(output.size, stride, 0), input.walk(filters.size, dilation, 1));
        let padded = input.window(padding.map(|own| -own));
        let launch =
            |(a, of_a): (Planes, Operand), (b, of_b): (Planes, Operand), window, c: Output, cols: Index| {
                let k = if b.size.contains(&0) { 0 } else { of_a.depth.length() };
                let sizes = [of_a.lines.length(), cols.length(), k, all.groups];
                if sizes[..2].contains(&0) {
                    return Ok(());
                }
                let (shape, contraction) =
                    (Shape { dtype, sizes, are_transposed: None }, contraction(of_a, of_b, window, cols));
                // SAFETY: the caller's promise. A and C are walked by their own sizes, and B only within its window.
                unsafe { self.launch(shape, [a.input(), b.input()], c, Some(&contraction)) }
            };
        match unknown {
            Unknown::Output => {
                let c = Output {
                    bias: all.bias.cast(),
                    bias_stride_bytes: (filters.outer[0].0 * dtype.bytes()) as u64,
                    bias_kind: if all.bias.is_null() { BIAS_NONE } else { BIAS_BY_ROW } as u8,
                    ..output.output(1)
                };
                let (a, b) = (
                    Operand { lines: filters.along(0), depth: filters.whole(1) },
                    Operand { lines: pixels, depth: taps },
                );
                launch((filters, a), (input, b), padded, c, output.whole(0))
            }
            Unknown::Filters => {
                let (a, b) = (
                    Operand { lines: output.along(1), depth: output.whole(0) },
                    Operand { lines: taps, depth: pixels },
                );
                launch((output, a), (input, b), padded, filters.output(0), filters.whole(1))
            }
            // Inputs that are a stride apart meet the same taps, so each such set is a convolution with no holes.
            Unknown::Input => {
                let apart = stride.map(|own| own as usize);
                let firsts = |axis: usize| 0..apart[axis].min(input.size[axis]);
                firsts(1).flat_map(|y| firsts(0).map(move |x| [x, y])).try_for_each(|first| {
                    let axes = [0, 1].map(|i| {
                        Reaching::new(first[i], filters.size[i], [stride[i], padding[i], dilation[i]])
                    });
                    let size = [0, 1].map(|i| (input.size[i] - first[i]).div_ceil(apart[i]));
                    let (input, taps) = (input.picked(first, size, apart, dtype), axes.map(|own| own.taps));
                    let filters = filters.picked(
                        axes.map(|own| own.first_tap),
                        taps,
                        axes.map(|own| own.taps_apart),
                        dtype,
                    );
                    let a = Operand { lines: filters.along(1), depth: filters.whole(0) };
                    let depth = output.walk(taps, axes.map(|own| own.outputs_apart), 1);
                    let b = Operand { lines: output.walk(size, [1; 2], 0), depth };
                    let window = output.window(axes.map(|own| own.first_output));
                    launch((filters, a), (output, b), window, input.output(1), input.whole(0))
                })
            }
        }
    }
}
