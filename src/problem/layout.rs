//! Where a tensor's elements lie.

use std::ops::Range;

/// In elements. The step of an axis with one place means nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    pub offset: isize,
    pub sizes: Vec<usize>,
    pub strides: Vec<isize>,
}

/// Another way to look at the same elements.
#[derive(Debug, Clone, PartialEq)]
pub enum View {
    Reshape,
    /// Each new axis's number among the old.
    Transpose(Vec<usize>),
    Slice {
        axis: usize,
        first: usize,
        step: isize,
    },
}

/// The steps of a row-major tensor without gaps.
pub fn dense_strides(sizes: &[usize]) -> Vec<isize> {
    (1..=sizes.len()).map(|axis| sizes[axis..].iter().product::<usize>() as isize).collect()
}

impl Layout {
    /// Row-major, with no gaps.
    pub fn dense(sizes: &[usize]) -> Self {
        Self { offset: 0, sizes: sizes.to_vec(), strides: dense_strides(sizes) }
    }

    /// Pixel after pixel, `pixel_stride` apart. The second axis is the channels.
    pub fn channels_last(sizes: &[usize], pixel_stride: usize) -> Self {
        let mut steps = dense_strides(&[&sizes[..1], &sizes[2..], &[pixel_stride]].concat());
        steps[1..].rotate_right(1);
        Self { offset: 0, sizes: sizes.to_vec(), strides: steps }
    }

    pub fn len(&self) -> usize {
        self.sizes.iter().product()
    }

    /// The sizes and steps of the axes that have more than one place.
    fn long_axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.sizes.iter().copied().zip(self.strides.iter().copied()).filter(|&(size, _)| size != 1)
    }

    pub fn has_strides_of(&self, other: &Self) -> bool {
        self.long_axes().eq(other.long_axes())
    }

    /// From its lowest element to past its highest. It is not empty.
    pub fn reach(&self) -> Range<isize> {
        let ends = || self.long_axes().map(|(size, step)| (size as isize - 1) * step);
        let (below, above) = (ends().filter(|end| *end < 0), ends().filter(|end| *end > 0));
        self.offset + below.sum::<isize>()..self.offset + above.sum::<isize>() + 1
    }

    /// What `channels_last` would take to give its steps, if anything would. None is needed for one pixel.
    pub fn pixel_stride(&self) -> Option<usize> {
        let pixels = (0..self.sizes.len()).rev().find(|&axis| axis != 1 && self.sizes[axis] > 1);
        let step =
            pixels.map_or(Some(0), |axis| usize::try_from(self.strides[axis]).ok().filter(|&own| own > 0))?;
        self.has_strides_of(&Self::channels_last(&self.sizes, step)).then_some(step)
    }

    pub fn permuted(&self, order: &[usize]) -> Self {
        let (sizes, steps) = order.iter().map(|&axis| (self.sizes[axis], self.strides[axis])).unzip();
        Self { offset: self.offset, sizes, strides: steps }
    }

    pub fn narrowed(&self, axis: usize, first: usize, count: usize) -> Self {
        let mut part = Self { offset: self.offset + first as isize * self.strides[axis], ..self.clone() };
        part.sizes[axis] = count;
        part
    }

    /// Repeated to `sizes`, by NumPy's rule.
    pub fn broadcast(&self, sizes: &[usize]) -> Self {
        let own = self.sizes.iter().zip(&self.strides).map(|(&size, &step)| if size == 1 { 0 } else { step });
        let steps = std::iter::repeat_n(0, sizes.len() - self.sizes.len()).chain(own).collect();
        Self { offset: self.offset, sizes: sizes.to_vec(), strides: steps }
    }

    /// None where the elements would have to move.
    pub fn reshaped(&self, sizes: &[usize]) -> Option<Self> {
        let (mut axes, mut steps) = (self.long_axes().rev(), vec![0; sizes.len()]);
        // What is left of a run of evenly spaced elements.
        let (mut left, mut step) = (1, 0);
        for (axis, &size) in sizes.iter().enumerate().rev().filter(|_| self.len() > 0) {
            while left % size != 0 {
                let (more, own_step) = axes.next()?;
                if left == 1 {
                    step = own_step;
                }
                (own_step == step * left as isize).then_some(())?;
                left *= more;
            }
            (steps[axis], left, step) = (step, left / size, step * size as isize);
        }
        Some(Self { offset: self.offset, sizes: sizes.to_vec(), strides: steps })
    }

    /// None for a reshape that would have to move the elements.
    pub fn viewed(&self, view: &View, sizes: &[usize]) -> Option<Self> {
        match *view {
            View::Reshape => self.reshaped(sizes),
            View::Transpose(ref order) => Some(self.permuted(order)),
            View::Slice { axis, first, step } => {
                let mut part = self.narrowed(axis, first, sizes[axis]);
                part.strides[axis] *= if sizes[axis] > 1 { step } else { 0 };
                Some(part)
            }
        }
    }

    /// Calls visit(the first, how many, their step) for each line of elements, in row-major order.
    pub fn for_each_line(&self, mut visit: impl FnMut(isize, usize, isize)) {
        if self.len() == 0 {
            return;
        }
        let mut outer = Vec::from_iter(self.long_axes());
        let (mut count, step) = outer.pop().unwrap_or((1, 0));
        while let Some((size, _)) = outer.pop_if(|(_, own)| *own == step * count as isize) {
            count *= size;
        }
        for line in 0..self.len() / count {
            let place = |(rest, at): (usize, isize), &(size, own): &(usize, isize)| {
                (rest / size, at + (rest % size) as isize * own)
            };
            visit(outer.iter().rev().fold((line, self.offset), place).1, count, step);
        }
    }

    /// Each element's place, in row-major order.
    pub fn for_each(&self, mut visit: impl FnMut(usize)) {
        self.for_each_line(|first, count, step| {
            (0..count as isize).for_each(|at| visit((first + at * step) as usize))
        });
    }

    /// What is left inside some padding.
    pub fn within(&self, before: &[usize], sizes: &[usize]) -> Self {
        (0..sizes.len()).fold(self.clone(), |own, axis| own.narrowed(axis, before[axis], sizes[axis]))
    }

    /// Puts row-major values in their places.
    pub fn scatter<T: Copy>(&self, from: &[T], to: &mut [T]) {
        let mut next = 0..;
        self.for_each(|at| to[at] = from[next.next().unwrap_or_default()]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(layout: &Layout) -> Vec<usize> {
        let mut all = Vec::new();
        layout.for_each(|place| all.push(place));
        all
    }

    #[test]
    fn a_reshape_keeps_the_order_of_the_elements_or_is_refused() {
        let image = Layout::channels_last(&[2, 6, 2, 4], 8);
        assert_eq!((image.pixel_stride(), image.reach()), (Some(8), 0..126));
        for sizes in [&[2, 6, 8][..], &[2, 2, 3, 1, 4, 2], &[1, 2, 6, 2, 2, 2]] {
            assert_eq!(places(&image.reshaped(sizes).unwrap()), places(&image), "{sizes:?}");
        }
        assert_eq!((image.reshaped(&[2, 48]), image.reshaped(&[12, 8])), (None, None));
        assert_eq!(Layout::dense(&[2, 6, 2, 4]).pixel_stride(), None);
    }
}
