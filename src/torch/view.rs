//! A strided view of device memory.

use super::types::Type;

/// Its creator must ensure that all elements lie in one allocation. Views derived from it then do too.
#[derive(Debug, Clone, PartialEq)]
pub struct Tensor {
    pub start: *mut u8,
    pub ty: Type,
    pub sizes: Vec<usize>,
    /// In elements.
    pub strides: Vec<isize>,
}

/// The strides that make an `Operand::Offset` equal to the coordinate along `axis`.
pub fn unit_strides(rank: usize, axis: usize) -> Vec<isize> {
    (0..rank).map(|other| isize::from(other == axis)).collect()
}

impl Tensor {
    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    pub fn count(&self) -> usize {
        self.sizes.iter().product()
    }

    /// The distance in memory from the first element to the last, in elements.
    pub fn max_offset(&self) -> usize {
        let axes = self.sizes.iter().zip(&self.strides);
        axes.map(|(size, stride)| size.saturating_sub(1) * stride.unsigned_abs()).sum()
    }

    /// Whether the elements fill memory without gaps or overlaps, in any order of axes.
    pub fn is_dense(&self) -> bool {
        let mut axes: Vec<_> = self.strides.iter().zip(&self.sizes).filter(|(_, size)| **size != 1).collect();
        axes.sort_unstable();
        let next = |filled: isize, (&stride, &size): (&isize, &usize)| {
            (stride == filled).then(|| filled * size as isize)
        };
        axes.into_iter().try_fold(1, next).is_some()
    }

    /// The same memory as integers, so that one kernel copies all types of a size.
    pub fn as_bits(&self) -> Self {
        Self { ty: self.ty.bits(), ..self.clone() }
    }

    /// The slice `first..first + length` along `axis`.
    pub fn narrow(&self, axis: usize, first: usize, length: usize) -> Self {
        assert!(first + length <= self.sizes[axis], "a slice leaves its tensor");
        let mut view = self.clone();
        view.start =
            self.start.wrapping_offset(first as isize * self.strides[axis] * self.ty.bytes() as isize);
        view.sizes[axis] = length;
        view
    }

    pub fn flip(&self, axis: usize) -> Self {
        let mut view = self.clone();
        view.start = self.narrow(axis, self.sizes[axis].saturating_sub(1), 0).start;
        view.strides[axis] = -self.strides[axis];
        view
    }

    /// Inserts an axis of size one before `axis`.
    pub fn unsqueeze(&self, axis: usize) -> Self {
        let mut view = self.clone();
        view.sizes.insert(axis, 1);
        view.strides.insert(axis, 0);
        view
    }

    /// Prepends axes of size one until the tensor has `rank`.
    pub fn with_rank(&self, rank: usize) -> Self {
        (self.rank()..rank).fold(self.clone(), |view, _| view.unsqueeze(0))
    }

    /// Appends `count` axes of size one, so that the tensor lines up with earlier axes when it is broadcast.
    pub fn with_trailing_axes(&self, count: usize) -> Self {
        let mut view = self.clone();
        view.sizes.resize(self.rank() + count, 1);
        view.strides.resize(self.rank() + count, 0);
        view
    }

    /// Splits `axis` into two, of which the outer has the size `parts`.
    pub fn split(&self, axis: usize, parts: usize) -> Self {
        let (mut view, each) = (self.unsqueeze(axis), self.sizes[axis] / parts.max(1));
        view.sizes[axis..axis + 2].copy_from_slice(&[parts, each]);
        view.strides[axis] = self.strides[axis] * each as isize;
        view
    }

    pub fn transpose(&self, one: usize, other: usize) -> Self {
        let mut view = self.clone();
        view.sizes.swap(one, other);
        view.strides.swap(one, other);
        view
    }

    /// Broadcasts axes of size one to `sizes`, and crops the others. Returns `None` if an axis is too short.
    pub fn expand_or_crop(&self, sizes: &[usize]) -> Option<Self> {
        let mut view = self.with_rank(sizes.len());
        for ((&current, stride), &size) in view.sizes.iter().zip(&mut view.strides).zip(sizes) {
            match current {
                1 => *stride = 0,
                _ if current < size => return None,
                _ => {}
            }
        }
        (view.rank() == sizes.len()).then(|| Self { sizes: sizes.to_vec(), ..view })
    }

    /// The strides with those of `axes` zeroed. They give the offset at which each line or plane along `axes`
    /// starts.
    pub fn strides_without(&self, axes: &[usize]) -> Vec<isize> {
        let mut strides = self.strides.clone();
        axes.iter().for_each(|&axis| strides[axis] = 0);
        strides
    }

    pub fn sizes_with(&self, axis: usize, size: usize) -> Vec<usize> {
        let mut sizes = self.sizes.clone();
        sizes[axis] = size;
        sizes
    }
}
