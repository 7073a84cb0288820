//! What a network asks of MIOpen or cuDNN.

use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;

use super::rnn::{NamedWay, RnnTask};

use crate::backend::RawStream;

use crate::error::{Error, Result};
use crate::harness::implementation::LoadedLibrary;
use crate::harness::implementation::owned::Owned;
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

/// A library and one handle, which must outlive all that it gives, and serves one stream at a time.
pub trait Dnn {
    fn library(&self) -> &LoadedLibrary;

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
