//! The same elements in other shapes.

use crate::tensor::view::Tensor;

impl Tensor {
    pub(super) fn rank(&self) -> usize {
        self.sizes.len()
    }

    /// With an axis of size one before `axis`.
    pub(super) fn with_axis(&self, axis: usize) -> Self {
        let mut view = self.clone();
        view.sizes.insert(axis, 1);
        view.steps.insert(axis, 0);
        view
    }

    /// With axes of size one in front, until it has `rank`.
    pub(super) fn raised(&self, rank: usize) -> Self {
        (self.rank()..rank).fold(self.clone(), |view, _| view.with_axis(0))
    }

    /// With `count` axes of size one behind, so that it broadcasts along an earlier axis.
    pub(super) fn followed_by(&self, count: usize) -> Self {
        let mut view = self.clone();
        view.sizes.resize(self.rank() + count, 1);
        view.steps.resize(self.rank() + count, 0);
        view
    }

    /// With `axis` as two, of which the outer has `parts` places.
    pub(super) fn split(&self, axis: usize, parts: usize) -> Self {
        let (mut view, each) = (self.with_axis(axis), self.sizes[axis] / parts.max(1));
        view.sizes[axis..axis + 2].copy_from_slice(&[parts, each]);
        view.steps[axis] = self.steps[axis] * each as isize;
        view
    }

    pub(super) fn swapped(&self, one: usize, other: usize) -> Self {
        let mut view = self.clone();
        view.sizes.swap(one, other);
        view.steps.swap(one, other);
        view
    }

    /// Repeated along its axes of size one, and cut short along the others. None if it is too small.
    pub(super) fn fitted(&self, sizes: &[usize]) -> Option<Self> {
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
    pub(super) fn steps_without(&self, axes: &[usize]) -> Vec<isize> {
        let mut steps = self.steps.clone();
        axes.iter().for_each(|&axis| steps[axis] = 0);
        steps
    }

    pub(super) fn sizes_with(&self, axis: usize, size: usize) -> Vec<usize> {
        let mut sizes = self.sizes.clone();
        sizes[axis] = size;
        sizes
    }
}
