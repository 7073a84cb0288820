//! Where a tensor's elements lie.

use std::ops::Range;

/// The offset and strides are in elements. The stride of an axis of size 1 is ignored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    pub offset: isize,
    pub sizes: Vec<usize>,
    pub strides: Vec<isize>,
}

/// A change of layout that moves no elements.
#[derive(Debug, Clone, PartialEq)]
pub enum View {
    Reshape,
    /// For each new axis, the index of the old one.
    Transpose(Vec<usize>),
    Slice {
        axis: usize,
        first: usize,
        step: isize,
    },
}

impl View {
    /// The view that undoes this one. A slice has none.
    pub fn inverse(&self) -> Option<Self> {
        match self {
            Self::Reshape => Some(Self::Reshape),
            Self::Transpose(order) => {
                let mut inverse = Vec::from_iter(0..order.len());
                inverse.sort_by_key(|&axis| order[axis]);
                Some(Self::Transpose(inverse))
            }
            Self::Slice { .. } => None,
        }
    }
}

/// The strides of a dense row-major tensor.
pub fn dense_strides(sizes: &[usize]) -> Vec<isize> {
    (1..=sizes.len()).map(|axis| sizes[axis..].iter().product::<usize>() as isize).collect()
}

impl Layout {
    /// Row-major, with no gaps.
    pub fn dense(sizes: &[usize]) -> Self {
        Self { offset: 0, sizes: sizes.to_vec(), strides: dense_strides(sizes) }
    }

    /// NHWC order in memory. In `sizes`, the channels are still the second axis.
    pub fn channels_last(sizes: &[usize], pixel_stride: usize) -> Self {
        let mut strides = dense_strides(&[&sizes[..1], &sizes[2..], &[pixel_stride]].concat());
        strides[1..].rotate_right(1);
        Self { offset: 0, sizes: sizes.to_vec(), strides }
    }

    pub fn len(&self) -> usize {
        self.sizes.iter().product()
    }

    /// The sizes and strides of the axes whose size is not 1.
    fn long_axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.sizes.iter().copied().zip(self.strides.iter().copied()).filter(|&(size, _)| size != 1)
    }

    pub fn has_strides_of(&self, other: &Self) -> bool {
        self.long_axes().eq(other.long_axes())
    }

    /// The offsets from the lowest element to just past the highest. The tensor must not be empty.
    pub fn offset_range(&self) -> Range<isize> {
        let ends = || self.long_axes().map(|(size, stride)| (size as isize - 1) * stride);
        let (below, above) = (ends().filter(|end| *end < 0), ends().filter(|end| *end > 0));
        self.offset + below.sum::<isize>()..self.offset + above.sum::<isize>() + 1
    }

    /// The pixel stride, if this layout is channels-last. It is 0 if there is only one pixel.
    pub fn pixel_stride(&self) -> Option<usize> {
        let pixels = (0..self.sizes.len()).rev().find(|&axis| axis != 1 && self.sizes[axis] > 1);
        let stride = pixels
            .map_or(Some(0), |axis| usize::try_from(self.strides[axis]).ok().filter(|&stride| stride > 0))?;
        self.has_strides_of(&Self::channels_last(&self.sizes, stride)).then_some(stride)
    }

    /// If the last two axes are a matrix that a GEMM can take: whether it is stored by columns, and its leading
    /// dimension.
    pub fn matrix(&self) -> Option<(bool, usize)> {
        let (&[rows, cols], &[row_stride, col_stride]) =
            (self.sizes.last_chunk()?, self.strides.last_chunk()?);
        let leading = |lines: usize, line_stride: isize, length: usize, stride: isize| {
            let leading = if lines == 1 { length } else { usize::try_from(line_stride).ok()? };
            ((length == 1 || stride == 1) && leading >= length).then_some(leading)
        };
        let by_rows = leading(rows, row_stride, cols, col_stride).map(|leading| (false, leading));
        by_rows.or(leading(cols, col_stride, rows, row_stride).map(|leading| (true, leading)))
    }

    /// Whether a GEMM can take the last two axes as they are. The others may have any strides.
    pub fn is_matrix(&self) -> bool {
        self.matrix().is_some()
    }

    pub fn permuted(&self, order: &[usize]) -> Self {
        let (sizes, strides) = order.iter().map(|&axis| (self.sizes[axis], self.strides[axis])).unzip();
        Self { offset: self.offset, sizes, strides }
    }

    pub fn narrowed(&self, axis: usize, first: usize, count: usize) -> Self {
        let mut slice = Self { offset: self.offset + first as isize * self.strides[axis], ..self.clone() };
        slice.sizes[axis] = count;
        slice
    }

    /// Broadcasts to `sizes`, by NumPy's rule.
    pub fn broadcast(&self, sizes: &[usize]) -> Self {
        let kept =
            self.sizes.iter().zip(&self.strides).map(|(&size, &stride)| if size == 1 { 0 } else { stride });
        let strides = std::iter::repeat_n(0, sizes.len() - self.sizes.len()).chain(kept).collect();
        Self { offset: self.offset, sizes: sizes.to_vec(), strides }
    }

    /// Undoes a broadcast: each axis of stride 0 gets at most one element.
    pub fn without_repeats(&self) -> Self {
        let size = |(&size, &stride): (&usize, &isize)| if stride == 0 { size.min(1) } else { size };
        Self { sizes: self.sizes.iter().zip(&self.strides).map(size).collect(), ..self.clone() }
    }

    /// None where the elements would have to move.
    pub fn reshaped(&self, sizes: &[usize]) -> Option<Self> {
        let (mut axes, mut strides) = (self.long_axes().rev(), vec![0; sizes.len()]);
        // `left` elements, evenly spaced by `stride`, have yet to be given to new axes.
        let (mut left, mut stride) = (1, 0);
        for (axis, &size) in sizes.iter().enumerate().rev().filter(|_| self.len() > 0) {
            while left % size != 0 {
                let (more, outer_stride) = axes.next()?;
                if left == 1 {
                    stride = outer_stride;
                }
                (outer_stride == stride * left as isize).then_some(())?;
                left *= more;
            }
            (strides[axis], left, stride) = (stride, left / size, stride * size as isize);
        }
        Some(Self { offset: self.offset, sizes: sizes.to_vec(), strides })
    }

    /// None for a reshape that would have to move the elements.
    pub fn viewed(&self, view: &View, sizes: &[usize]) -> Option<Self> {
        match *view {
            View::Reshape => self.reshaped(sizes),
            View::Transpose(ref order) => Some(self.permuted(order)),
            View::Slice { axis, first, step } => {
                let mut slice = self.narrowed(axis, first, sizes[axis]);
                slice.strides[axis] *= if sizes[axis] > 1 { step } else { 0 };
                Some(slice)
            }
        }
    }

    /// Calls `visit(offset, count, stride)` for each line of evenly spaced elements, in row-major order.
    pub fn for_each_line(&self, mut visit: impl FnMut(isize, usize, isize)) {
        if self.len() == 0 {
            return;
        }
        let mut outer = Vec::from_iter(self.long_axes());
        let (mut count, stride) = outer.pop().unwrap_or((1, 0));
        while let Some((size, _)) = outer.pop_if(|(_, next)| *next == stride * count as isize) {
            count *= size;
        }
        for line in 0..self.len() / count {
            let offset = |(rest, at): (usize, isize), &(size, axis_stride): &(usize, isize)| {
                (rest / size, at + (rest % size) as isize * axis_stride)
            };
            visit(outer.iter().rev().fold((line, self.offset), offset).1, count, stride);
        }
    }

    /// Visits each element's offset, in row-major order.
    pub fn for_each(&self, mut visit: impl FnMut(usize)) {
        self.for_each_line(|first, count, stride| {
            (0..count as isize).for_each(|at| visit((first + at * stride) as usize))
        });
    }

    /// The interior of a padded tensor: `sizes` elements along each axis, after `before` of padding.
    pub fn within(&self, before: &[usize], sizes: &[usize]) -> Self {
        (0..sizes.len()).fold(self.clone(), |layout, axis| layout.narrowed(axis, before[axis], sizes[axis]))
    }

    /// Copies dense row-major values into this layout.
    pub fn scatter<T: Copy>(&self, from: &[T], to: &mut [T]) {
        let mut next = 0..;
        self.for_each(|at| to[at] = from[next.next().unwrap_or_default()]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offsets(layout: &Layout) -> Vec<usize> {
        let mut all = Vec::new();
        layout.for_each(|offset| all.push(offset));
        all
    }

    #[test]
    fn a_reshape_keeps_the_order_of_the_elements_or_is_refused() {
        let image = Layout::channels_last(&[2, 6, 2, 4], 8);
        assert_eq!((image.pixel_stride(), image.offset_range()), (Some(8), 0..126));
        for sizes in [&[2, 6, 8][..], &[2, 2, 3, 1, 4, 2], &[1, 2, 6, 2, 2, 2]] {
            assert_eq!(offsets(&image.reshaped(sizes).unwrap()), offsets(&image), "{sizes:?}");
        }
        assert_eq!((image.reshaped(&[2, 48]), image.reshaped(&[12, 8])), (None, None));
        assert_eq!(Layout::dense(&[2, 6, 2, 4]).pixel_stride(), None);
    }
}
