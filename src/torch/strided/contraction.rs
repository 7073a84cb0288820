//! Builds the descriptor of an implicit GEMM (`opencl/contraction.h`), whose m, n and k each span tensor axes.

use crate::sys::kernel::{Axes, Contraction, Divisor};

/// The elements in a GPU thread's vector load, and in the widest load on any device.
const VECTOR_LENGTH: isize = 4;
const MAX_VECTOR_LENGTH: usize = 16;

/// One of m, n and k, as up to three tensor axes, the fastest first.
#[derive(Clone, Copy)]
pub struct Index {
    pub sizes: [usize; 3],
    pub strides: [isize; 3],
    /// The pixels moved in x by a step along the first axis, and in y by a step along the second.
    pub pixel_strides: [isize; 2],
}

pub struct Operand {
    pub lines: Index,
    pub k: Index,
}

/// The position of B's first element in its image, and the image's size and strides. Each pair is x, then y.
pub struct Window {
    pub first: [isize; 2],
    pub size: [usize; 2],
    pub strides: [isize; 2],
}

impl Index {
    pub fn new(sizes: [usize; 3], strides: [isize; 3]) -> Self {
        Self { sizes, strides, pixel_strides: [0; 2] }
    }

    pub fn single(size: usize, stride: isize) -> Self {
        Self::new([size, 1, 1], [stride, 0, 0])
    }

    pub fn length(&self) -> usize {
        self.sizes.iter().product()
    }

    /// Merges contiguous axes, so that more loads are whole vectors.
    fn merged(self) -> Self {
        if self.pixel_strides != [0; 2] {
            return self;
        }
        let (mut merged, mut last) = (Self::single(1, 1), 0);
        for (size, stride) in self.sizes.into_iter().zip(self.strides).filter(|&(size, _)| size != 1) {
            if merged.sizes[last] == 1 || merged.strides[last] * merged.sizes[last] as isize != stride {
                last += usize::from(merged.sizes[last] != 1);
                merged.strides[last] = stride;
            }
            merged.sizes[last] *= size;
        }
        merged
    }

    /// How far a vector along this index is spread in memory. Loads run along the index with the lower figure.
    fn spread(&self) -> usize {
        let Some(axis) = self.sizes.iter().position(|&size| size > 1) else { return usize::MAX };
        self.strides[axis].unsigned_abs().max(1) * MAX_VECTOR_LENGTH / self.sizes[axis].min(MAX_VECTOR_LENGTH)
    }

    /// The minimum and maximum displacement in the image along one axis.
    fn sweep(&self, axis: usize) -> [isize; 2] {
        let end = self.pixel_strides[axis] * self.sizes[axis].saturating_sub(1) as isize;
        [end.min(0), end.max(0)]
    }

    fn axes(&self) -> Axes {
        let [inner, middle, _] = self.sizes.map(|size| Divisor::new(size.max(1) as u32));
        let [x_stride, y_stride] = self.pixel_strides.map(|stride| stride as i32);
        Axes { inner, middle, strides: self.strides.map(|stride| stride as i32), x_stride, y_stride }
    }
}

impl Operand {
    fn is_along_k(&self) -> bool {
        self.k.spread() < self.lines.spread()
    }

    /// Whether every vector load is contiguous and aligned, given the offset `first` of the first element.
    fn is_aligned(&self, first: isize) -> bool {
        let (along, across) = if self.is_along_k() { (self.k, self.lines) } else { (self.lines, self.k) };
        let others = [along.sizes[0] as isize, along.strides[1], along.strides[2], first];
        along.strides[0] == 1
            && along.pixel_strides == [0; 2]
            && others.into_iter().chain(across.strides).all(|stride| stride % VECTOR_LENGTH == 0)
    }
}

/// Builds a contraction, leaving its problem descriptor for the launch to fill in. `cols` indexes C's columns.
pub fn contraction(a: Operand, mut b: Operand, window: Window, cols: Index) -> Contraction {
    let first = window.first[0] * window.strides[0] + window.first[1] * window.strides[1];
    // Loads are checked against the image's bounds only if some fall outside them.
    let reach =
        |axis: usize, end: usize| window.first[axis] + b.lines.sweep(axis)[end] + b.k.sweep(axis)[end];
    let is_windowed = (0..2).any(|axis| reach(axis, 0) < 0 || reach(axis, 1) >= window.size[axis] as isize);
    if !is_windowed {
        (b.lines.pixel_strides, b.k.pixel_strides) = ([0; 2], [0; 2]);
    }
    let [a, b] = [a, b].map(|Operand { lines, k }| Operand { lines: lines.merged(), k: k.merged() });
    Contraction {
        lines: [a.lines.axes(), b.lines.axes()],
        k_axes: [a.k.axes(), b.k.axes()],
        cols: cols.merged().axes(),
        first: first as i32,
        first_x: window.first[0] as i32,
        first_y: window.first[1] as i32,
        width: window.size[0] as u32,
        height: window.size[1] as u32,
        is_windowed: is_windowed.into(),
        are_along_k: [a.is_along_k(), b.is_along_k()].map(u8::from),
        are_aligned: [a.is_aligned(0), b.is_aligned(first)].map(u8::from),
        ..Contraction::default()
    }
}
