//! A GPU, through HIP or CUDA.

mod context;
mod device;
mod launch;
mod platform;
mod runtime;
mod stream;

pub use device::Gpu;
pub use platform::{CUDA, HIP, current, describe, id_of, vendor_of};
pub use runtime::{GpuInfo, Runtime};
pub use stream::{Event, Graph, Stream};
