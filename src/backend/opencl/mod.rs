//! An OpenCL device: one context, one queue and one caching allocator, for all that a process does on it.

mod api;
mod device;
mod launch;
mod memory;
mod pool;
mod program;
mod settings;

use std::ptr;
use std::sync::{Arc, Mutex};

use api::{Found, create};
pub use api::{Kernel, found, is_forked, numbered, require_unforked};
pub use device::OpenCl;
use device::{Pace, State};
pub use launch::Parameter;
use memory::Allocator;
pub use memory::Segment;
use settings::Settings;

use super::{Detail, DeviceInfo, Platform, locked};
use crate::arch::{Arch, GpuArch};
use crate::error::Result;

pub static PLATFORM: Platform = Platform {
    name: "opencl",
    forms: "`opencl:N`",
    parse: Platform::parse_index,
    describe: |id| {
        let found = numbered(id.index())?;
        Ok(describe(id.index(), found, found.arch()?))
    },
    open: |id| Ok(OpenCl::shared(id.index())?),
};

fn describe(index: u32, found: &Found, arch: GpuArch) -> DeviceInfo {
    let (id, name) = (PLATFORM.device(Detail::Index(index)), format!("{} (OpenCL)", found.name));
    DeviceInfo {
        memory_bytes: Some(found.memory_bytes),
        kernel_compiler: Some(format!("{} {}", found.platform, found.driver)),
        kernels_hash: Some(crate::kernels::opencl::hash(&arch)),
        driver: Some(found.driver.clone()),
        is_gpu: !found.is_cpu,
        ..DeviceInfo::new(id, name, Arch::Gpu(arch))
    }
}

impl OpenCl {
    /// Each is opened once.
    pub fn shared(index: u32) -> Result<Arc<Self>> {
        static OPENED: Mutex<Vec<(u32, Arc<OpenCl>)>> = Mutex::new(Vec::new());
        require_unforked()?;
        let mut opened = locked(&OPENED);
        if let Some((_, device)) = opened.iter().find(|(number, _)| *number == index) {
            return Ok(device.clone());
        }
        let device = Arc::new(Self::open(index, numbered(index)?.arch()?)?);
        opened.push((index, device.clone()));
        Ok(device)
    }

    /// With memory of its own, and this architecture's kernels.
    pub fn open(index: u32, arch: GpuArch) -> Result<Self> {
        let (info, settings) = (numbered(index)?, Settings::read()?);
        let (memory, id) = (Allocator::new(index, info, &settings), info.id());
        // SAFETY: the device was listed.
        let context = unsafe { create!(clCreateContext(ptr::null(), 1, &id, None, ptr::null_mut()))? };
        // SAFETY: the context is that device's.
        let queue = unsafe { create!(clCreateCommandQueue(context.0, id, 0))? };
        let state = Mutex::new(State { memory, pace: Pace::default(), tickets_taken: 0 });
        let tickets = Segment::new(context.0, queue.0, 4)?;
        let program_cache = settings.program_cache;
        Ok(Self {
            description: describe(index, info, arch),
            info,
            arch,
            context,
            queue,
            tickets,
            program_cache,
            kernels: Mutex::default(),
            state,
        })
    }
}
