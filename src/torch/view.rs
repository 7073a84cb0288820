//! A tensor: elements of one type at regular steps in a device's memory.

use super::types::Type;

/// Whoever makes one answers for all of its elements lying in one allocation. Its views then do too.
#[derive(Debug, Clone, PartialEq)]
pub struct Tensor {
    pub start: *mut u8,
    pub ty: Type,
    pub sizes: Vec<usize>,
    /// In elements.
    pub steps: Vec<isize>,
}

/// The steps of the position that is the coordinate along `axis`.
pub fn unit_steps(rank: usize, axis: usize) -> Vec<isize> {
    (0..rank).map(|other| isize::from(other == axis)).collect()
}

impl Tensor {
    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    pub fn count(&self) -> usize {
        self.sizes.iter().product()
    }

    /// How many elements lie between its first and its last in memory.
    pub fn reach(&self) -> usize {
        self.sizes
            .iter()
            .zip(&self.steps)
            .map(|(size, step)| size.saturating_sub(1) * step.unsigned_abs())
            .sum()
    }

    /// Whether its elements fill the memory from its start, in any order.
    pub fn is_dense(&self) -> bool {
        let mut axes: Vec<_> = self.steps.iter().zip(&self.sizes).filter(|(_, size)| **size != 1).collect();
        axes.sort_unstable();
        let next = |filled: isize, (&step, &size): (&isize, &usize)| {
            (step == filled).then(|| filled * size as isize)
        };
        axes.into_iter().try_fold(1, next).is_some()
    }

    /// The same memory as integers, so that one program moves all types of a size.
    pub fn as_bits(&self) -> Self {
        Self { ty: self.ty.bits(), ..self.clone() }
    }

    /// `length` of the places along `axis`, from `first`.
    pub fn narrowed(&self, axis: usize, first: usize, length: usize) -> Self {
        assert!(first + length <= self.sizes[axis], "a slice leaves its tensor");
        let mut view = self.clone();
        view.start = self.start.wrapping_offset(first as isize * self.steps[axis] * self.ty.bytes() as isize);
        view.sizes[axis] = length;
        view
    }

    /// Backwards along `axis`.
    pub fn flipped(&self, axis: usize) -> Self {
        let mut view = self.clone();
        view.start = self.narrowed(axis, self.sizes[axis].saturating_sub(1), 0).start;
        view.steps[axis] = -self.steps[axis];
        view
    }

    /// With an axis of size one before `axis`.
    pub fn with_axis(&self, axis: usize) -> Self {
        let mut view = self.clone();
        view.sizes.insert(axis, 1);
        view.steps.insert(axis, 0);
        view
    }

    /// With axes of size one in front, until it has `rank`.
    pub fn raised(&self, rank: usize) -> Self {
        (self.rank()..rank).fold(self.clone(), |view, _| view.with_axis(0))
    }

    /// With `count` axes of size one behind, so that it broadcasts along an earlier axis.
    pub fn followed_by(&self, count: usize) -> Self {
        let mut view = self.clone();
        view.sizes.resize(self.rank() + count, 1);
        view.steps.resize(self.rank() + count, 0);
        view
    }

    /// With `axis` as two, of which the outer has `parts` places.
    pub fn split(&self, axis: usize, parts: usize) -> Self {
        let (mut view, each) = (self.with_axis(axis), self.sizes[axis] / parts.max(1));
        view.sizes[axis..axis + 2].copy_from_slice(&[parts, each]);
        view.steps[axis] = self.steps[axis] * each as isize;
        view
    }

    pub fn swapped(&self, one: usize, other: usize) -> Self {
        let mut view = self.clone();
        view.sizes.swap(one, other);
        view.steps.swap(one, other);
        view
    }

    /// Repeated along its axes of size one, and cut short along the others. None if it is too small.
    pub fn fitted(&self, sizes: &[usize]) -> Option<Self> {
        let mut view = self.raised(sizes.len());
        for ((own, step), &size) in view.sizes.iter().zip(&mut view.steps).zip(sizes) {
            match *own {
                1 => *step = 0,
                own if own < size => return None,
                _ => {}
            }
        }
        (view.rank() == sizes.len()).then(|| Self { sizes: sizes.to_vec(), ..view })
    }

    /// The steps of the position at which each line or plane along `axes` starts.
    pub fn steps_without(&self, axes: &[usize]) -> Vec<isize> {
        let mut steps = self.steps.clone();
        axes.iter().for_each(|&axis| steps[axis] = 0);
        steps
    }

    pub fn sizes_with(&self, axis: usize, size: usize) -> Vec<usize> {
        let mut sizes = self.sizes.clone();
        sizes[axis] = size;
        sizes
    }
}
