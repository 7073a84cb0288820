//! What a network asks of MIOpen or cuDNN.

use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;

use super::rnn::{NamedWay, RnnTask};
use super::{cudnn, miopen};
use crate::arch::Vendor;
use crate::backend::RawStream;
use crate::backend::gpu::Gpu;
use crate::error::{Error, Result};
use crate::harness::implementation::owned::Owned;
use crate::harness::implementation::{Library, RnnAlgorithm};
use crate::problem::{Clamp, ConvAxis, Dtype, Pooling, Window};

/// A library and one handle, which must outlive all that it gives, and serves one stream at a time.
pub trait Dnn {
    fn library(&self) -> &Library;

    /// # Safety
    /// The stream is of its GPU, and alive during the calls that follow.
    unsafe fn set_stream(&self, stream: RawStream) -> Result<()>;

    /// Every way that it has, with its most usual first. Some may still refuse to run.
    ///
    /// # Safety
    /// The tensors are on its GPU, and outlast the ways.
    unsafe fn convolutions(&self, layer: &Windowed, filtering: &Filtering) -> Result<Vec<Way>>;

    /// # Safety
    /// As above.
    unsafe fn pool(&self, layer: &Windowed, pooling: Pooling) -> Result<Way>;

    /// Each of its algorithms, or only the one that is given.
    ///
    /// # Safety
    /// As above.
    unsafe fn rnn(&self, task: &RnnTask, only: Option<RnnAlgorithm>) -> Vec<NamedWay>;
}

#[derive(Clone, Copy)]
pub struct Image {
    pub sizes: [i32; 4],
    /// Only for an output that has gaps, as a part of a concatenation does.
    pub steps: Option<[i32; 4]>,
    pub at: *mut c_void,
}

#[derive(Clone, Copy)]
pub struct Windowed {
    pub dtype: Dtype,
    pub is_channels_last: bool,
    pub input: Image,
    pub output: Image,
    pub window: Window,
}

#[derive(Clone, Copy)]
pub struct Filtering {
    pub weights: Image,
    pub groups: i32,
    pub bias: Image,
    /// As the output. Zeros unless it `has_residual`.
    pub added: *mut c_void,
    pub has_residual: bool,
    pub clamp: Clamp,
}

pub struct Way {
    pub workspace_bytes: usize,
    /// Whether it does the whole epilogue too.
    pub is_fused: bool,
    /// On the handle's stream. It takes the workspace.
    pub enqueue: Box<dyn Fn(*mut c_void) -> Result<()>>,
}

impl Windowed {
    /// Down, and across.
    pub fn each(&self, of: fn(&ConvAxis) -> usize) -> [i32; 2] {
        self.window.0.each_ref().map(|slide| of(slide) as i32)
    }
}

/// The two scalars of every call.
pub const ONE: *const c_void = ptr::from_ref(&1f32).cast();
pub const ZERO: *const c_void = ptr::from_ref(&0f32).cast();

/// One of a library's descriptors or handles. It is counted so that a `move` closure which reads `raw` keeps it
/// alive: of a bare `Owned`, the closure would copy only that field.
pub type Counted<T> = Rc<Owned<*mut T>>;

/// Makes one with a library's two functions for it.
macro_rules! counted {
    ($api:expr, $create:ident($($argument:expr),*), $destroy:ident) => {
        $crate::harness::implementation::owned::owned!($api, $api.0, $create($($argument),*), $destroy).map(std::rc::Rc::new)
    };
}
pub(super) use counted;

/// These libraries call invalid whatever they lack, so any status is a refusal. A fault shows in the stream.
pub fn refusal(function: &str, status: &str) -> Error {
    Error::returned(function, status, true)
}

pub fn load(gpu: &Arc<Gpu>) -> Result<Box<dyn Dnn>> {
    Ok(match gpu.runtime.vendor {
        Vendor::Amd => Box::new(miopen::Miopen::load(gpu)?),
        Vendor::Nvidia => Box::new(cudnn::Cudnn::load()?),
    })
}
