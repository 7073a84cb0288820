//! A convolution as the products that the kernels compute.

use crate::error::Result;
use crate::problem::{Dtype, Filters, Gemm, Op, Product, Step, Window};

/// A matrix instruction has this many columns, so a group with fewer filters would waste the rest.
const LEAST_FILTERS: usize = 16;
/// Every loop's K-tile divides it, so that none reads a filter's row past its end.
const ROW_BYTES: usize = 128;

/// Small or unaligned groups are merged into one, whose weights are zero between its problems.
#[derive(Debug, Clone, Copy)]
pub struct Packing {
    /// After merging.
    pub groups: usize,
    /// Of one such group, in whole pieces.
    pub channels: usize,
    pub filters: usize,
    pub taps: usize,
    pixels: usize,
    dtype: Dtype,
}

impl Packing {
    /// None for a step that is no convolution, or a depthwise one.
    pub fn of(step: &Step, dtype: Dtype) -> Option<Self> {
        let Op::Convolution(window, filters) = &step.op else { return None };
        let is_depthwise =
            filters.groups > 1 && [filters.count(), step.inputs[0].sizes()[1]] == [filters.groups; 2];
        (!is_depthwise).then(|| Self::new(window, filters, step.output.sizes()[0], dtype))
    }

    /// Of a matrix with a row for each filter.
    pub fn dense(filters: &Filters, dtype: Dtype) -> Self {
        Self::new(&Window::whole(&[]), filters, 1, dtype)
    }

    fn new(window: &Window, filters: &Filters, images: usize, dtype: Dtype) -> Self {
        let (piece, groups, taps) = (dtype.piece(), filters.groups, window.taps());
        let sizes =
            |merged: usize| [filters.depth() / taps, filters.count() / groups].map(|own| merged * own);
        let will_do = |&merged: &usize| {
            groups % merged == 0
                && sizes(merged).iter().all(|size| size % piece == 0)
                && sizes(merged)[1] >= LEAST_FILTERS
        };
        let merged = (1..groups).find(will_do).unwrap_or(groups);
        let [channels, filters] = sizes(merged).map(|size| size.next_multiple_of(piece));
        Self { groups: groups / merged, channels, filters, taps, pixels: images * window.outputs(), dtype }
    }

    /// From one packed filter to the next.
    pub fn row(&self) -> usize {
        (self.taps * self.channels).next_multiple_of(ROW_BYTES / self.dtype.bytes())
    }

    /// The windows, as if they were laid out, times the filters.
    pub fn gemm(&self) -> Result<Gemm> {
        let product = Product::new(self.pixels, self.filters, self.taps * self.channels);
        Gemm::of(product.trans_b(true).ldb(self.row()).count(self.groups), self.dtype)
    }
}
