//! How a convolution's filters are packed, and the implicit GEMM that the kernels then compute.

use crate::arch::Arch;
use crate::error::Result;
use crate::kernels::cpu::PANEL;
use crate::problem::{Dtype, Filters, Gemm, Op, Product, Step, Window};

/// A matrix instruction has this many columns, so a group with fewer filters would waste the rest.
const MIN_FILTERS: usize = 16;
/// Filters are padded to a multiple of this. Every loop's K-tile divides it, so none reads past a filter's end.
const ROW_BYTES: usize = 128;

/// Small or unaligned groups are merged into larger ones with block-diagonal weights.
#[derive(Debug, Clone, Copy)]
pub struct Packing {
    /// The number of groups after merging.
    pub groups: usize,
    /// Channels and filters per merged group, rounded up to whole 16-byte vectors.
    pub channels: usize,
    pub filters: usize,
    pub taps: usize,
    /// Whether the filters are in the CPU's panels, and not one to a row. Groups are then not merged, and a filter
    /// has no padding.
    pub is_in_panels: bool,
    pixels: usize,
    dtype: Dtype,
}

impl Packing {
    /// None if the step is not a convolution, or is depthwise.
    pub fn of(step: &Step, dtype: Dtype) -> Option<Self> {
        let Op::Convolution(window, filters) = &step.op else { return None };
        let is_depthwise =
            filters.groups > 1 && [filters.count(), step.inputs[0].sizes()[1]] == [filters.groups; 2];
        (!is_depthwise).then(|| Self::new(window, filters, step.output.sizes()[0], dtype))
    }

    /// Like `of`, for our own kernels on this architecture.
    pub fn on(arch: &Arch, step: &Step, dtype: Dtype) -> Option<Self> {
        let (by_rows, Op::Convolution(_, filters)) = (Self::of(step, dtype)?, &step.op) else { return None };
        let (groups, channels) = (filters.groups, filters.weights_per_filter() / by_rows.taps);
        // The next group's filters follow at once, so only a single group has padding channels.
        let filters = if groups == 1 { by_rows.filters } else { filters.count() / groups };
        let in_panels = Self { groups, channels, filters, is_in_panels: true, ..by_rows };
        Some(if arch.gpu().is_none() && dtype == Dtype::F32 { in_panels } else { by_rows })
    }

    /// The packing of a plain matrix with a row for each filter.
    pub fn dense(filters: &Filters, dtype: Dtype) -> Self {
        Self::new(&Window::whole(&[]), filters, 1, dtype)
    }

    fn new(window: &Window, filters: &Filters, images: usize, dtype: Dtype) -> Self {
        let (vector, groups, taps) = (dtype.vector_elements(), filters.groups, window.taps());
        let per_group = [filters.weights_per_filter() / taps, filters.count() / groups];
        let is_enough = |&merged: &usize| {
            let [channels, filters] = per_group.map(|size| merged * size);
            groups % merged == 0 && channels % vector == 0 && filters % vector == 0 && filters >= MIN_FILTERS
        };
        let merged = (1..groups).find(is_enough).unwrap_or(groups);
        let [channels, filters] = per_group.map(|size| (merged * size).next_multiple_of(vector));
        Self {
            groups: groups / merged,
            channels,
            filters,
            taps,
            is_in_panels: false,
            pixels: images * window.outputs(),
            dtype,
        }
    }

    /// The stride between packed filters, in elements.
    pub fn row_stride(&self) -> usize {
        (self.taps * self.channels).next_multiple_of(if self.is_in_panels {
            1
        } else {
            ROW_BYTES / self.dtype.bytes()
        })
    }

    /// The elements of one group's packed filters.
    fn group_stride(&self) -> usize {
        self.filters.next_multiple_of(if self.is_in_panels { PANEL } else { 1 }) * self.row_stride()
    }

    pub fn bytes(&self) -> usize {
        self.groups * self.group_stride() * self.dtype.bytes()
    }

    /// The implicit GEMM: the im2col matrix times the filters.
    pub fn gemm(&self) -> Result<Gemm> {
        let product = Product::new(self.pixels, self.filters, self.taps * self.channels);
        Gemm::of(
            product.trans_b(true).ldb(self.row_stride()).count(self.groups).stride_b(self.group_stride()),
            self.dtype,
        )
    }
}
