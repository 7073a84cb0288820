//! The OpenCL library, and the devices that it lists.

use std::ffi::c_void;
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;

use super::settings::Settings;
use crate::arch::{GpuArch, OPENCL_CPU, OPENCL_GPU};
use crate::backend::loader::{self, Loaded, text_of};
use crate::error::{Error, Result};
use crate::sys::opencl::*;

const INTEL: u32 = 0x8086;
/// Intel's GPUs count as units the cores of which a block takes several.
const INTEL_CORES_IN_A_UNIT: u32 = 16;
/// What the GPUs' kernels need of a block.
const BLOCK_THREADS: usize = 256;
const BLOCK_LOCAL_BYTES: u64 = 32 << 10;

pub struct Found {
    pub name: String,
    pub platform: String,
    pub driver: String,
    pub is_cpu: bool,
    pub has_f64: bool,
    pub cus: u32,
    pub memory_bytes: u64,
    /// In one block.
    pub most_threads: usize,
    pub(super) most_allocation_bytes: u64,
    /// The floats in one of its vector registers.
    pub(super) vector: u32,
    is_integrated: bool,
    megahertz: u32,
    local_bytes: u64,
    id: Handle<_cl_device_id>,
}

/// One of OpenCL's objects, which any thread may use. Only a kernel's arguments need a lock.
pub struct Handle<T>(pub *mut T);

// SAFETY: OpenCL's calls are thread-safe, but for `clSetKernelArg`, which is called under a lock.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Whether OpenCL was loaded in the process that this was forked from. The driver's threads are not here.
pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

extern "C" fn in_child() {
    IS_FORKED.store(true, Relaxed);
}

/// Any call that waits would otherwise wait for ever.
pub fn require_unforked() -> Result<()> {
    let why = "OpenCL cannot be used in a process forked from one that had loaded it: start a new one (in Python, use the `spawn` start method)";
    if is_forked() { Err(Error::Invalid(why.into())) } else { Ok(()) }
}

/// The system's loader, which finds the vendors' drivers.
pub fn library() -> Result<&'static Loaded<Cl>> {
    static LIBRARY: LazyLock<Result<Loaded<Cl>>> = LazyLock::new(|| {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        // SAFETY: the table was generated from the library's header.
        let bind = |library| Ok(unsafe { Cl::from_library(library) }?);
        loader::load(None, &["libOpenCL.so.1".into(), "libOpenCL.so".into()], &[], bind)
    });
    require_unforked()?;
    LIBRARY.as_ref().map_err(Error::clone)
}

pub fn check(function: &str, status: cl_int) -> Result<()> {
    macro_rules! named {
        ($($name:ident)+) => {
            match status {
                0 => return Ok(()),
                $($name => stringify!($name).into(),)+
                other => format!("status {other}"),
            }
        };
    }
    let name: String = named!(
        CL_MEM_OBJECT_ALLOCATION_FAILURE CL_OUT_OF_RESOURCES CL_OUT_OF_HOST_MEMORY CL_BUILD_PROGRAM_FAILURE
        CL_INVALID_VALUE CL_INVALID_BUFFER_SIZE CL_INVALID_WORK_GROUP_SIZE CL_INVALID_COMMAND_QUEUE
        CL_INVALID_KERNEL_ARGS CL_INVALID_ARG_SIZE CL_DEVICE_NOT_AVAILABLE
    );
    Err(Error::returned(function, &name, false))
}

/// Calls a function that returns a status.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        $crate::backend::opencl::api::library().and_then(|library| {
            let function = $crate::backend::loader::function!(library.table, $name)?;
            $crate::backend::opencl::api::check(stringify!($name), function($($argument),*))
        })
    };
}

/// Calls one that returns an object, and takes a place for its status last.
macro_rules! create {
    ($name:ident($($argument:expr),*)) => {
        $crate::backend::opencl::api::library().and_then(|library| {
            let mut status = 0;
            let object = $crate::backend::loader::function!(library.table, $name)?($($argument,)* &mut status);
            $crate::backend::opencl::api::check(stringify!($name), status)
                .map(|()| $crate::backend::opencl::api::Handle(object))
        })
    };
}
pub(super) use {call, create};

pub const NO_EVENT: *mut cl_event = ptr::null_mut();

pub struct Kernel(pub(super) Handle<_cl_kernel>);

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: this alone owns it, and the driver keeps it for the work that is queued.
        _ = unsafe { call!(clReleaseKernel(self.0.0)) };
    }
}

/// `ask` takes the room that there is, where, and a place for the length.
pub fn text(ask: impl Fn(usize, *mut c_void, *mut usize) -> Result<()>) -> Result<String> {
    let mut len = 0;
    ask(0, ptr::null_mut(), &mut len)?;
    let mut buffer = vec![0; len];
    ask(len, buffer.as_mut_ptr().cast(), ptr::null_mut()).map(|()| text_of(&buffer).trim().to_owned())
}

/// Empty where the call fails, as it does for a loader with no drivers and a driver with no devices.
fn listed<T>(ask: impl Fn(u32, *mut *mut T, *mut u32) -> Result<()>) -> Vec<*mut T> {
    let mut count = 0;
    _ = ask(0, ptr::null_mut(), &mut count);
    let mut all = vec![ptr::null_mut(); count as usize];
    ask(count, all.as_mut_ptr(), ptr::null_mut()).map(|()| all).unwrap_or_default()
}

fn number<T: Pod>(device: cl_device_id, what: u32) -> Result<T> {
    let mut value = T::zeroed();
    // SAFETY: the device was listed, and the call writes no more than it is told there is room for.
    unsafe {
        call!(clGetDeviceInfo(device, what, size_of::<T>(), (&raw mut value).cast(), ptr::null_mut()))?
    };
    Ok(value)
}

impl Found {
    /// None for one that cannot build and run our kernels.
    fn describe(platform: cl_platform_id, id: cl_device_id) -> Result<Option<Self>> {
        // SAFETY: both were listed, and `text` gives the room that it says.
        let (said, platform) = unsafe {
            (
                |what| text(|room, to, len| call!(clGetDeviceInfo(id, what, room, to, len))),
                text(|room, to, len| call!(clGetPlatformInfo(platform, CL_PLATFORM_NAME, room, to, len)))?,
            )
        };
        let has = |what| number::<u32>(id, what).is_ok_and(|answer| answer != 0);
        let language = said(CL_DEVICE_OPENCL_C_VERSION)?;
        if ![CL_DEVICE_AVAILABLE, CL_DEVICE_COMPILER_AVAILABLE, CL_DEVICE_ENDIAN_LITTLE].into_iter().all(has)
            || language.as_str() < "OpenCL C 1.2"
        {
            return Ok(None);
        }
        let is_cpu = number::<u64>(id, CL_DEVICE_TYPE)? & u64::from(CL_DEVICE_TYPE_CPU) != 0;
        let is_intels_gpu = !is_cpu && number::<u32>(id, CL_DEVICE_VENDOR_ID)? == INTEL;
        let units: u32 = number(id, CL_DEVICE_MAX_COMPUTE_UNITS)?;
        Ok(Some(Self {
            name: said(CL_DEVICE_NAME)?,
            platform,
            driver: said(CL_DRIVER_VERSION)?,
            is_cpu,
            has_f64: said(CL_DEVICE_EXTENSIONS)?.contains("cl_khr_fp64"),
            cus: (units / if is_intels_gpu { INTEL_CORES_IN_A_UNIT } else { 1 }).max(1),
            memory_bytes: number(id, CL_DEVICE_GLOBAL_MEM_SIZE)?,
            most_threads: number(id, CL_DEVICE_MAX_WORK_GROUP_SIZE)?,
            most_allocation_bytes: number(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE)?,
            vector: number(id, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT)?,
            is_integrated: has(CL_DEVICE_HOST_UNIFIED_MEMORY),
            megahertz: number(id, CL_DEVICE_MAX_CLOCK_FREQUENCY)?,
            local_bytes: number(id, CL_DEVICE_LOCAL_MEM_SIZE)?,
            id: Handle(id),
        }))
    }

    pub(super) fn id(&self) -> cl_device_id {
        self.id.0
    }

    /// What to plan for.
    pub fn arch(&self) -> Result<GpuArch> {
        let holds_blocks = self.most_threads >= BLOCK_THREADS && self.local_bytes >= BLOCK_LOCAL_BYTES;
        let suited = if holds_blocks && !self.is_cpu { OPENCL_GPU } else { OPENCL_CPU };
        Ok(self.sized(Settings::read()?.kernels.unwrap_or(suited)))
    }

    /// One of OpenCL's two architectures, with this device's size.
    fn sized(&self, mut kind: GpuArch) -> GpuArch {
        // Some drivers do not know their clock.
        if self.megahertz >= 100 {
            kind.card.megahertz = self.megahertz;
        }
        GpuArch { cus: self.cus, ..kind }
    }
}

/// Discrete GPUs first, and CPUs last.
pub fn found() -> Result<&'static [Found]> {
    static ALL: LazyLock<Result<Vec<Found>>> = LazyLock::new(|| {
        library()?;
        let (mut all, any) = (Vec::new(), CL_DEVICE_TYPE_ALL.into());
        // SAFETY: `listed` gives the room that it says.
        for platform in listed(|room, to, count| unsafe { call!(clGetPlatformIDs(room, to, count)) }) {
            // SAFETY: as above.
            let ids =
                listed(|room, to, count| unsafe { call!(clGetDeviceIDs(platform, any, room, to, count)) });
            // One broken driver must not hide the others.
            all.extend(ids.into_iter().filter_map(|id| Found::describe(platform, id).ok().flatten()));
        }
        all.sort_by_key(|device| (device.is_cpu, device.is_integrated));
        Ok(all)
    });
    ALL.as_deref().map_err(Error::clone)
}

pub fn numbered(index: u32) -> Result<&'static Found> {
    match found()? {
        [] => Err(Error::Unsupported("no driver offers a device with OpenCL C 1.2".into())),
        all => all.get(index as usize).ok_or_else(|| {
            Error::Invalid(format!("there is no opencl:{index}; the drivers list {}", all.len()))
        }),
    }
}
