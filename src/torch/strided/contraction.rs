//! A product whose m, n and k are made of tensors' axes, in the form of `opencl/contraction.h`.

use crate::sys::kernel::{Axes, Contraction, Divisor};

/// The elements that a GPU's thread loads at once, and the most that anything does.
const STRIP: isize = 4;
const LONGEST_STRIP: usize = 16;

/// The axes of an index, from the fastest.
#[derive(Clone, Copy)]
pub struct Index {
    pub sizes: [usize; 3],
    pub steps: [isize; 3],
    /// How the first moves across an image, and the second down it.
    pub moves: [isize; 2],
}

pub struct Operand {
    pub lines: Index,
    pub depth: Index,
}

/// Where B's first element is in its image, and that image's size. Each is across, and then down.
pub struct Window {
    pub first: [isize; 2],
    pub size: [usize; 2],
    pub steps: [isize; 2],
}

impl Index {
    pub fn new(sizes: [usize; 3], steps: [isize; 3]) -> Self {
        Self { sizes, steps, moves: [0; 2] }
    }

    pub fn single(size: usize, step: isize) -> Self {
        Self::new([size, 1, 1], [step, 0, 0])
    }

    pub fn length(&self) -> usize {
        self.sizes.iter().product()
    }

    /// The same places by as few axes as can be, so that strips are whole more often.
    fn merged(self) -> Self {
        if self.moves != [0; 2] {
            return self;
        }
        let (mut own, mut last) = (Self::single(1, 1), 0);
        for (size, step) in self.sizes.into_iter().zip(self.steps).filter(|&(size, _)| size != 1) {
            if own.sizes[last] == 1 || own.steps[last] * own.sizes[last] as isize != step {
                last += usize::from(own.sizes[last] != 1);
                own.steps[last] = step;
            }
            own.sizes[last] *= size;
        }
        own
    }

    /// How thinly a strip along it is spread in memory.
    fn sparseness(&self) -> usize {
        let first = self.sizes.iter().position(|&size| size > 1);
        first.map_or(usize::MAX, |axis| {
            self.steps[axis].unsigned_abs().max(1) * LONGEST_STRIP / self.sizes[axis].min(LONGEST_STRIP)
        })
    }

    /// How far it moves in the image along one axis, from the least to the most.
    fn sweep(&self, axis: usize) -> [isize; 2] {
        let end = self.moves[axis] * self.sizes[axis].saturating_sub(1) as isize;
        [end.min(0), end.max(0)]
    }

    fn record(&self) -> Axes {
        let [inner, middle, _] = self.sizes.map(|size| Divisor::new(size.max(1) as u32));
        let [x_step, y_step] = self.moves.map(|step| step as i32);
        Axes { inner, middle, strides: self.steps.map(|step| step as i32), x_step, y_step }
    }
}

impl Operand {
    fn is_along_k(&self) -> bool {
        self.depth.sparseness() < self.lines.sparseness()
    }

    /// Whether each strip is dense, and on a boundary if `first` is.
    fn is_aligned(&self, first: isize) -> bool {
        let (along, across) =
            if self.is_along_k() { (self.depth, self.lines) } else { (self.lines, self.depth) };
        let others = [along.sizes[0] as isize, along.steps[1], along.steps[2], first];
        along.steps[0] == 1
            && along.moves == [0; 2]
            && others.into_iter().chain(across.steps).all(|step| step % STRIP == 0)
    }
}

impl Window {
    fn is_ever_left(&self, b: &Operand) -> bool {
        (0..2).any(|axis| {
            let [least, most] =
                [0, 1].map(|end| self.first[axis] + b.lines.sweep(axis)[end] + b.depth.sweep(axis)[end]);
            least < 0 || most >= self.size[axis] as isize
        })
    }
}

/// With no run yet. `cols` are those of C.
pub fn contraction(a: Operand, mut b: Operand, window: Window, cols: Index) -> Contraction {
    let first = window.first[0] * window.steps[0] + window.first[1] * window.steps[1];
    let is_windowed = window.is_ever_left(&b);
    if !is_windowed {
        (b.lines.moves, b.depth.moves) = ([0; 2], [0; 2]);
    }
    let [a, b] = [a, b].map(|own| Operand { lines: own.lines.merged(), depth: own.depth.merged() });
    Contraction {
        lines: [a.lines.record(), b.lines.record()],
        depths: [a.depth.record(), b.depth.record()],
        cols: cols.merged().record(),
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
