//! The public API: typed handles that wrap `plan`, `exec` and `net`.

mod device;
mod network;
mod plan;
mod rnn;
mod stream;

pub use device::Device;
use half::{bf16, f16};
pub use network::{Input, Model, Network};
pub use plan::{Binding, Buffers, ExpertsPlan, Plan};
pub(crate) use rnn::{RawBuffers, RawPlan, weight_counts};
pub use rnn::{RnnBuffers, RnnPlan, RnnWeights};
pub use stream::Stream;

use crate::problem::Dtype;

mod sealed {
    pub trait Element: bytemuck::Pod + Send + Sync {}

    pub trait Float {
        const DTYPE: super::Dtype;
    }
}

/// What a [`Buffer`](crate::Buffer) can hold: `f32`, `f64`, [`f16`], [`bf16`], `i32` for row counts and lengths, and
/// `i32`, `i64` and `u8` for a network's integer [`Input`]s.
pub trait Element: sealed::Element {}

/// An element type that C may have when A and B are `Input`: that type itself, or for [`f16`] and [`bf16`] also `f32`.
pub trait OutputOf<Input: Float>: Float {}

/// An element type of A and B. Products of the 16-bit types accumulate in `f32`.
pub trait Float: Element + sealed::Float {}

macro_rules! float {
    ($type:ty, $dtype:ident) => {
        impl sealed::Element for $type {}
        impl Element for $type {}
        impl sealed::Float for $type {
            const DTYPE: Dtype = Dtype::$dtype;
        }
        impl Float for $type {}
        impl OutputOf<$type> for $type {}
    };
}

float!(f32, F32);
float!(f64, F64);
float!(f16, F16);
float!(bf16, Bf16);
impl OutputOf<f16> for f32 {}
impl OutputOf<bf16> for f32 {}
impl sealed::Element for i32 {}
impl Element for i32 {}
impl sealed::Element for i64 {}
impl Element for i64 {}
impl sealed::Element for u8 {}
impl Element for u8 {}
