//! A forward convolution as its GEMM.

use crate::problem::Product;

/// Depth, height or width. Every size is at most 2^30.
#[derive(Clone, Copy)]
pub struct Axis {
    pub input: usize,
    pub window: usize,
    pub pad: usize,
    pub stride: usize,
    pub dilation: usize,
}

pub struct Convolution<'a> {
    pub images: usize,
    pub channels: usize,
    pub filters: usize,
    pub groups: usize,
    pub axes: &'a [Axis],
}

impl Convolution<'_> {
    /// One row-major product for each group: m is its filters, and n the images times the output's pixels.
    pub fn product(&self) -> Result<Product, String> {
        let Self { images, channels, filters, groups, axes } = *self;
        if !channels.is_multiple_of(groups) || !filters.is_multiple_of(groups) {
            return Err("the groups do not divide the channels and the filters".into());
        }
        let (mut n, mut k) = (images, channels / groups);
        for &Axis { input, window, pad, stride, dilation } in axes {
            if [window, stride, dilation].contains(&0) {
                return Err("a window, stride or dilation is 0".into());
            }
            let room = (input + 2 * pad).checked_sub(dilation * (window - 1) + 1);
            n = n.saturating_mul(room.ok_or("the window is larger than the padded input")? / stride + 1);
            k = k.saturating_mul(window);
        }
        Ok(Product::new(filters / groups, n, k).count(groups))
    }
}
