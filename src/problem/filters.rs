//! The weights of a convolution or a fully connected layer.

use std::sync::Arc;

use super::{Dtype, Product, Tensor, Window};
use crate::error::{Error, Result};

#[derive(Debug, Clone)]
pub struct Filters {
    /// Indexed by filter, then by channel within the filter's group, then by tap.
    pub weights: Tensor,
    /// Each filter's index in `weights`, if they are permuted.
    pub order: Option<Arc<[usize]>>,
    pub groups: usize,
    /// Each filter's output is multiplied by its scale, and then its shift is added.
    pub scales: Vec<f64>,
    pub shifts: Vec<f64>,
    /// The type that the model gives this GEMM, if that is narrower than the network's.
    pub narrow_type: Option<Dtype>,
}

impl Filters {
    pub const MAX_COUNT: usize = 1 << 24;

    pub fn new(weights: Tensor, groups: usize) -> Result<Self> {
        match weights.sizes()[0] {
            count @ 1..=Self::MAX_COUNT => {
                let (scales, shifts) = (vec![1.0; count], vec![0.0; count]);
                Ok(Self { weights, order: None, groups, scales, shifts, narrow_type: None })
            }
            count => Err(Error::Invalid(format!("it has {count} filters, but must have from 1 to 2^24"))),
        }
    }

    pub fn count(&self) -> usize {
        self.scales.len()
    }

    /// The number of weights in one filter, which is the GEMM's K.
    pub fn weights_per_filter(&self) -> usize {
        self.weights.layout.len() / self.count()
    }

    /// Whether this is a fully connected layer, which is one plain GEMM in any layout.
    pub fn is_dense(&self, window: &Window) -> bool {
        window.is_whole() && self.groups == 1
    }

    /// One filter's weights, scaled.
    pub fn read(&self, filter: usize, into: &mut Vec<f32>) {
        into.clear();
        let row = self.order.as_ref().map_or(filter, |order| order[filter]);
        let scale = self.scales[filter];
        let weights = self.weights.with(self.weights.layout.narrowed(0, row, 1));
        weights.for_each(|weight| into.push((scale * weight) as f32));
    }

    /// The convolution as papers state it: a GEMM for each group, with M the filters and N the output pixels.
    pub fn product(&self, window: &Window, images: usize) -> Product {
        Product::new(self.count() / self.groups, images * window.outputs(), self.weights_per_filter())
            .count(self.groups)
    }
}
