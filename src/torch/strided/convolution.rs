//! A convolution and its two gradients as implicit GEMMs, which read their operands in place.

use std::ops::Neg;

use super::contraction::{Index, Operand, Window, contraction};
use super::gemm::{Form, MAX_OFFSET, Shape, Strided, StridedGemm, offset_overflow};
use crate::backend::opencl::SingleView;
use crate::error::{Error, Result};
use crate::kernels::Element;
use crate::problem::Dtype;
use crate::sys::kernel::{BIAS_BY_ROW, BIAS_NONE, Input, Output};

/// Axes are in PyTorch's order: NCHW for the input and output, and KCRS for the filters, whose C is that of one
/// group. Each pair is height, then width.
#[derive(Debug, Clone, Copy)]
pub struct Convolution {
    pub input: Strided<4>,
    pub filters: Strided<4>,
    pub output: Strided<4>,
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
    /// Null, or contiguous with an element for each filter. Only the forward pass adds it.
    pub bias: *const u8,
}

/// Which tensor is computed: the output, or the gradient of the input or of the filters. In the backward passes,
/// `output` holds the output's gradient.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    Forward,
    BackwardData,
    BackwardFilter,
}

/// One group of a tensor, as planes and two outer axes.
#[derive(Clone, Copy)]
struct Planes {
    start: *mut u8,
    /// Width, then height.
    size: [usize; 2],
    strides: [isize; 2],
    /// The size and stride of the images (or filters), and of the channels.
    outer: [(usize, isize); 2],
    /// The stride between groups, which the GEMM treats as its batch.
    batch_stride_bytes: u64,
}

/// The filter taps that touch one phase of the input along an axis: every `stride`-th element from a given first.
#[derive(Clone, Copy)]
struct PhaseTaps {
    first_tap: usize,
    taps: usize,
    tap_stride: usize,
    /// The output at which the first tap meets the first input, and the (negative) distance to that of the next
    /// tap.
    first_output: isize,
    output_stride: isize,
}

impl Planes {
    /// `grouped_axis` is the axis that is divided among the groups.
    fn of(tensor: &Strided<4>, grouped_axis: usize, groups: usize, dtype: Dtype) -> Self {
        let (Strided { start, mut sizes, .. }, strides) =
            (*tensor, tensor.normalized().strides.map(|stride| stride as isize));
        sizes[grouped_axis] /= groups;
        let batch_stride_bytes =
            (sizes[grouped_axis] * strides[grouped_axis] as usize * dtype.bytes()) as u64;
        let outer = [(sizes[0], strides[0]), (sizes[1], strides[1])];
        let (size, strides) = ([sizes[3], sizes[2]], [strides[3], strides[2]]);
        Self { start, size, strides, outer, batch_stride_bytes }
    }

    /// An index over `size` pixels, `pixel_strides` apart, and then over one of the outer axes.
    fn pixels_by(&self, size: [usize; 2], pixel_strides: [isize; 2], outer: usize) -> Index {
        let (count, stride) = self.outer[outer];
        let strides = [pixel_strides[0] * self.strides[0], pixel_strides[1] * self.strides[1], stride];
        Index { sizes: [size[0], size[1], count], strides, pixel_strides }
    }

    fn all_pixels_by(&self, outer: usize) -> Index {
        Index { pixel_strides: [0; 2], ..self.pixels_by(self.size, [1; 2], outer) }
    }

    fn along(&self, outer: usize) -> Index {
        Index::single(self.outer[outer].0, self.outer[outer].1)
    }

    fn window(&self, first: [isize; 2]) -> Window {
        Window { first, size: self.size, strides: self.strides }
    }

    /// A view of `size` pixels of each plane, from `first` and `spacing` apart.
    fn subsample(&self, first: [usize; 2], size: [usize; 2], spacing: [usize; 2], dtype: Dtype) -> Self {
        let offset = first[0] as isize * self.strides[0] + first[1] as isize * self.strides[1];
        let strides = [0, 1].map(|axis| self.strides[axis] * spacing[axis] as isize);
        Self { start: self.start.wrapping_offset(offset * dtype.bytes() as isize), size, strides, ..*self }
    }

    fn input(&self) -> Input {
        Input { start: self.start.cast(), batch_stride_bytes: self.batch_stride_bytes, ..Input::default() }
    }

    /// The tensor as C, whose rows run along one outer axis.
    fn output(&self, outer: usize) -> Output {
        let (start, row_stride) = (self.start.cast(), self.outer[outer].1 as u32);
        let batch_stride_bytes = self.batch_stride_bytes;
        Output { start, batch_stride_bytes, alpha: 1.0, row_stride, ..Output::default() }
    }
}

impl PhaseTaps {
    fn new(first_input: usize, taps: usize, [stride, padding, dilation]: [isize; 3]) -> Self {
        let ahead = |tap: usize| first_input as isize + padding - tap as isize * dilation;
        let mut touching = (0..taps).filter(|&tap| ahead(tap) % stride == 0);
        let (taps, first_tap) = (touching.clone().count(), touching.next().unwrap_or(0));
        let tap_stride = touching.next().map_or(1, |second| second - first_tap);
        let output_stride = -(tap_stride as isize) * dilation / stride;
        Self { first_tap, taps, tap_stride, first_output: ahead(first_tap) / stride, output_stride }
    }
}

impl Convolution {
    fn check(&self) -> Result<()> {
        let ([images, channels, ..], [filters, group_channels, ..]) = (self.input.sizes, self.filters.sizes);
        if self.groups == 0 || self.stride.contains(&0) || self.dilation.contains(&0) {
            let why = "a convolution's groups, strides and dilations must be positive";
            return Err(Error::Invalid(why.into()));
        }
        let (groups, tensors) = (self.groups, [self.input, self.filters, self.output]);
        let sizes = tensors.map(|tensor| tensor.sizes);
        let divides = channels == group_channels * groups && filters % groups == 0;
        if !divides || self.output.sizes[..2] != [images, filters] {
            let why = format!("the sizes {sizes:?} do not describe a convolution in {groups} groups");
            return Err(Error::Invalid(why));
        }
        let swept = |axis: usize| {
            let (outputs, taps) = (self.output.sizes[2 + axis], self.filters.sizes[2 + axis]);
            outputs * self.stride[axis] + taps * self.dilation[axis] + self.padding[axis]
        };
        let fits = |tensor: &Strided<4>| {
            tensor.max_offset(tensor.sizes).max(tensor.sizes.iter().product()) < MAX_OFFSET
        };
        let all_fit = tensors.iter().all(fits) && swept(0).max(swept(1)) < MAX_OFFSET;
        if all_fit { Ok(()) } else { Err(offset_overflow()) }
    }
}

impl StridedGemm {
    /// Computes the tensor that `pass` names from the other two. The input is padded with zeros.
    ///
    /// # Safety
    /// All tensors are in this device's memory, and the result overlaps neither the others nor itself.
    pub unsafe fn convolve(&self, dtype: Dtype, conv: &Convolution, pass: Pass) -> Result<()> {
        conv.check()?;
        let [input, filters, output] = [(&conv.input, 1), (&conv.filters, 0), (&conv.output, 1)]
            .map(|(tensor, grouped_axis)| Planes::of(tensor, grouped_axis, conv.groups, dtype));
        let [stride, padding, dilation] =
            [conv.stride, conv.padding, conv.dilation].map(|[y, x]| [x as isize, y as isize]);
        let (pixels, taps) =
            (input.pixels_by(output.size, stride, 0), input.pixels_by(filters.size, dilation, 1));
        let padded = input.window(padding.map(isize::neg));
        type Source = (Planes, Operand);
        let launch = |(a, a_index): Source, (b, b_index): Source, window, c: Output, cols: Index| {
            let k = if b.size.contains(&0) { 0 } else { a_index.k.length() };
            let sizes = [a_index.lines.length(), cols.length(), k, conv.groups];
            if sizes[..2].contains(&0) {
                return Ok(());
            }
            let (shape, contraction) = (
                Shape { dtype, sizes, form: Form::Convolution },
                contraction(a_index, b_index, window, cols),
            );
            let c = Output { dtype: Element::planned(dtype).tag as u16, ..c };
            // SAFETY: the caller's promise. A and C are indexed within their sizes, and B within its window.
            unsafe { self.launch(shape, [a.input(), b.input()], c, SingleView::Tensors(&contraction)) }
        };
        match pass {
            Pass::Forward => {
                let c = Output {
                    bias: conv.bias.cast(),
                    bias_stride_bytes: (filters.outer[0].0 * dtype.bytes()) as u64,
                    bias_kind: if conv.bias.is_null() { BIAS_NONE } else { BIAS_BY_ROW } as u8,
                    ..output.output(1)
                };
                let a = Operand { lines: filters.along(0), k: filters.all_pixels_by(1) };
                let b = Operand { lines: pixels, k: taps };
                launch((filters, a), (input, b), padded, c, output.all_pixels_by(0))
            }
            Pass::BackwardFilter => {
                let a = Operand { lines: output.along(1), k: output.all_pixels_by(0) };
                let b = Operand { lines: taps, k: pixels };
                launch((output, a), (input, b), padded, filters.output(0), filters.all_pixels_by(1))
            }
            // Inputs that are a stride apart meet the same taps, so each such phase is one dense convolution.
            Pass::BackwardData => {
                let spacing = stride.map(isize::unsigned_abs);
                let firsts = |axis: usize| 0..spacing[axis].min(input.size[axis]);
                firsts(1).flat_map(|y| firsts(0).map(move |x| [x, y])).try_for_each(|first| {
                    let phases = [0, 1].map(|i| {
                        PhaseTaps::new(first[i], filters.size[i], [stride[i], padding[i], dilation[i]])
                    });
                    let size = [0, 1].map(|i| (input.size[i] - first[i]).div_ceil(spacing[i]));
                    let (input, taps) =
                        (input.subsample(first, size, spacing, dtype), phases.map(|phase| phase.taps));
                    let first_tap = phases.map(|phase| phase.first_tap);
                    let filters =
                        filters.subsample(first_tap, taps, phases.map(|phase| phase.tap_stride), dtype);
                    let a = Operand { lines: filters.along(1), k: filters.all_pixels_by(0) };
                    let k = output.pixels_by(taps, phases.map(|phase| phase.output_stride), 1);
                    let b = Operand { lines: output.pixels_by(size, [1; 2], 0), k };
                    let window = output.window(phases.map(|phase| phase.first_output));
                    launch((filters, a), (output, b), window, input.output(1), input.all_pixels_by(0))
                })
            }
        }
    }
}
