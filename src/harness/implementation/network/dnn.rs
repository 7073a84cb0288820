//! The interface that MIOpen and cuDNN implement.

use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;

use super::rnn_task::RnnTask;
use crate::backend::RawStream;
use crate::error::{Error, Result};
use crate::harness::implementation::LoadedLibrary;
use crate::harness::implementation::ffi::Owned;
use crate::problem::{Clamp, ConvAxis, Dtype, Pooling, Window};

/// cuDNN's algorithms for an RNN.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RnnAlgorithm {
    Standard,
    PersistStatic,
    PersistDynamic,
    PersistSmall,
}

impl RnnAlgorithm {
    pub const ALL: [Self; 4] =
        [Self::Standard, Self::PersistStatic, Self::PersistDynamic, Self::PersistSmall];

    pub fn name(self) -> &'static str {
        ["standard", "persist-static", "persist-dynamic", "persist-small"][self as usize]
    }
}

/// A library and one of its handles. The handle serves one stream at a time, and must outlive its algorithms.
pub trait Dnn {
    fn library(&self) -> &LoadedLibrary;

    /// # Safety
    /// The stream is on the handle's GPU, and stays alive during the calls that follow.
    unsafe fn set_stream(&self, stream: RawStream) -> Result<()>;

    /// Sets how far `convolutions` searches, if the library has a search of its own, and returns a note on that.
    fn limit_search(&self, _is_limited: bool) -> Option<String> {
        None
    }

    /// All of the library's algorithms for a convolution, with its default first. Some may still fail when run.
    ///
    /// # Safety
    /// The tensors are on the handle's GPU, and outlive the algorithms.
    unsafe fn convolutions(&self, layer: &WindowedLayer, operands: &ConvOperands) -> Result<Vec<Algorithm>>;

    /// # Safety
    /// As for `convolutions`.
    unsafe fn pool(&self, layer: &WindowedLayer, pooling: Pooling) -> Result<Algorithm>;

    /// All of the library's algorithms for an RNN, or `only` that one.
    ///
    /// # Safety
    /// As for `convolutions`.
    unsafe fn rnn(&self, task: &RnnTask, only: Option<RnnAlgorithm>) -> Vec<NamedAlgorithm>;
}

#[derive(Clone, Copy)]
pub struct Tensor4d {
    pub sizes: [i32; 4],
    /// Set only for an output that is not packed, such as a slice of a concatenation.
    pub strides: Option<[i32; 4]>,
    pub data: *mut c_void,
}

/// A layer with a sliding window: a convolution or a pool.
#[derive(Clone, Copy)]
pub struct WindowedLayer {
    pub dtype: Dtype,
    pub is_channels_last: bool,
    pub input: Tensor4d,
    pub output: Tensor4d,
    pub window: Window,
}

#[derive(Clone, Copy)]
pub struct ConvOperands {
    pub weights: Tensor4d,
    pub groups: i32,
    pub bias: Tensor4d,
    /// It has the output's layout, and is all zeros unless `has_residual` is set.
    pub residual: *mut c_void,
    pub has_residual: bool,
    /// None if the epilogue has an activation that cannot be fused.
    pub clamp: Option<Clamp>,
}

pub struct Algorithm {
    pub workspace_bytes: usize,
    /// Whether it includes the whole epilogue.
    pub is_fused: bool,
    /// Enqueues the layer on the handle's stream. The argument is the workspace.
    pub enqueue: Box<dyn Fn(*mut c_void) -> Result<()>>,
}

/// The name of one of a library's RNN algorithms, and the algorithm or why it is unsupported.
pub type NamedAlgorithm = (&'static str, Result<Algorithm>);

impl WindowedLayer {
    /// The leading padding and then the stride, each for the height and the width.
    pub fn padding_and_stride(&self) -> [[i32; 2]; 2] {
        [self.per_axis(|axis| axis.padding[0]), self.per_axis(|axis| axis.stride)]
    }

    /// A property of the window, for the height and then the width.
    pub fn per_axis(&self, property: fn(&ConvAxis) -> usize) -> [i32; 2] {
        self.window.0.each_ref().map(|axis| property(axis) as i32)
    }
}

/// Alpha and beta.
pub const ONE: *const c_void = ptr::from_ref(&1f32).cast();
pub const ZERO: *const c_void = ptr::from_ref(&0f32).cast();

/// One of a library's descriptors or handles. The `Rc` makes a `move` closure that reads `raw` keep the object alive.
/// With a bare `Owned`, the closure would capture only that field.
pub type RcOwned<T> = Rc<Owned<*mut T>>;

/// Like `owned!`, for an `RcOwned`.
macro_rules! rc_owned {
    ($($arguments:tt)*) => {
        $crate::harness::implementation::ffi::owned!($($arguments)*).map(std::rc::Rc::new)
    };
}
pub(super) use rc_owned;

/// These libraries report what they lack as invalid, so any bad status means unsupported. Real faults show up when the
/// stream is synchronised.
pub fn unsupported_status(function: &str, status: &str) -> Error {
    Error::from_status(function, status, true)
}
