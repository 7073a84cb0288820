//! A GPU, through HIP or CUDA.

mod context;
mod device;
mod launch;
#[cfg(feature = "harness")]
mod ordering;
mod platform;
mod runtime;
mod stream;

pub use platform::{CUDA, HIP, current};
#[cfg(feature = "harness")]
pub use {
    device::Gpu,
    platform::{describe, id_of, vendor_of},
    runtime::{GpuInfo, Runtime},
    stream::{Event, Graph, Stream},
};
