//! Devices: their memory and their launches. Each backend is a folder here and a line in `PLATFORMS`.

mod buffer;
mod compiling;
pub mod cpu;
mod device;
#[cfg(feature = "emulator")]
pub mod emulator;
pub mod gpu;
#[cfg(feature = "emulator")]
mod guarded;
mod host_memory;
mod launch;
pub mod loader;
mod lock;
pub mod opencl;
pub mod pages;
#[cfg(feature = "harness")]
pub mod profiler;
mod queue;
mod resources;
#[cfg(feature = "harness")]
pub mod sensors;
mod timeout;

use std::str::FromStr;

pub use buffer::Buffer;
pub use device::{Backend, DeviceId, DeviceInfo, Platform, Selector, SharedBackend};
pub use host_memory::CACHE_LINE;
pub use launch::{Argument, CooperativeSupport, Grid, LaunchKind};
pub use lock::locked;
pub use queue::Queue;
pub use resources::{Graph, Memory, RawStream};

static PLATFORMS: &[&Platform] = &[
    &gpu::HIP,
    &gpu::CUDA,
    &opencl::PLATFORM,
    &cpu::PLATFORM,
    #[cfg(feature = "emulator")]
    &emulator::PLATFORM,
];

impl FromStr for DeviceId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, selector) = text.split_once(':').map_or((text, None), |(name, rest)| (name, Some(rest)));
        let platform = PLATFORMS.iter().find(|platform| platform.name == name).ok_or_else(|| match name {
            "host" => "`host` is the emulator, and this build lacks the feature `emulator`".into(),
            _ => {
                let syntaxes = Vec::from_iter(PLATFORMS.iter().map(|platform| platform.syntax));
                format!("a device is one of `gpu`, {}", syntaxes.join(", "))
            }
        })?;
        (platform.parse)(selector).map(|selector| platform.device(selector))
    }
}
