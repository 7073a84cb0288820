//! OpenCL devices. A process has one context, one command queue and one caching allocator on each.

mod api;
mod device;
#[cfg(feature = "torch")]
mod direct;
mod launch;
mod memory;
mod pool;
mod program;
mod settings;

use std::ptr;
use std::sync::{Arc, Mutex};

#[cfg(any(feature = "harness", feature = "torch"))]
pub use api::devices;
use api::{Properties, create};
pub use api::{device_at, require_unforked};
pub use device::OpenCl;
use device::{State, Throttle};
use memory::Allocator;
pub use memory::Segment;
use settings::Settings;
#[cfg(feature = "torch")]
pub use {
    api::{Kernel, is_forked},
    direct::{Parameter, SingleView},
};

use super::{DeviceInfo, Platform, Selector, locked};
use crate::arch::{Arch, GpuArch};
use crate::error::Result;

pub static PLATFORM: Platform = Platform {
    name: "opencl",
    syntax: "`opencl:N`",
    parse: Platform::parse_index,
    describe: |id| {
        let properties = device_at(id.index())?;
        Ok(describe(id.index(), properties, properties.arch()?))
    },
    open: |id| Ok(OpenCl::shared(id.index())?),
};

fn describe(index: u32, properties: &Properties, arch: GpuArch) -> DeviceInfo {
    let (id, name) = (PLATFORM.device(Selector::Index(index)), format!("{} (OpenCL)", properties.name));
    DeviceInfo {
        memory_bytes: Some(properties.memory_bytes),
        kernel_compiler: Some(format!("{} {}", properties.platform, properties.driver)),
        kernels_hash: Some(crate::kernels::opencl::hash(&arch)),
        driver: Some(properties.driver.clone()),
        is_gpu: !properties.is_cpu,
        ..DeviceInfo::new(id, name, Arch::Gpu(arch))
    }
}

impl OpenCl {
    /// The process's one instance of the device, opened on first use.
    pub fn shared(index: u32) -> Result<Arc<Self>> {
        static OPENED: Mutex<Vec<(u32, Arc<OpenCl>)>> = Mutex::new(Vec::new());
        require_unforked()?;
        let mut opened = locked(&OPENED);
        if let Some((_, device)) = opened.iter().find(|(number, _)| *number == index) {
            return Ok(device.clone());
        }
        let device = Arc::new(Self::open(index, device_at(index)?.arch()?)?);
        opened.push((index, device.clone()));
        Ok(device)
    }

    /// Opens a separate instance, with its own memory and this architecture's kernels.
    pub fn open(index: u32, arch: GpuArch) -> Result<Self> {
        let (properties, settings) = (device_at(index)?, Settings::read()?);
        let (memory, id) = (Allocator::new(index, properties, &settings), properties.id.0);
        // SAFETY: the device was listed.
        let context = unsafe { create!(clCreateContext(ptr::null(), 1, &id, None, ptr::null_mut()))? };
        // SAFETY: the context is that device's.
        let queue = unsafe { create!(clCreateCommandQueue(context.0, id, 0))? };
        let state = Mutex::new(State { memory, throttle: Throttle::default(), counter_value: 0 });
        let block_counter = Segment::new(context.0, queue.0, 4)?;
        let (info, program_cache) = (describe(index, properties, arch), settings.program_cache);
        let kernels = Mutex::default();
        Ok(Self { info, properties, arch, context, queue, block_counter, program_cache, kernels, state })
    }
}
