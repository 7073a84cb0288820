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
/// Intel's GPUs report execution units as compute units, but a block spans several of them.
const INTEL_EUS_PER_CU: u32 = 16;
/// The threads and local memory that a block of the GPU kernels needs.
const BLOCK_THREADS: usize = 256;
const BLOCK_LOCAL_BYTES: u64 = 32 << 10;

pub struct Properties {
    pub name: String,
    pub platform: String,
    pub driver: String,
    pub is_cpu: bool,
    pub has_f64: bool,
    pub cus: u32,
    pub memory_bytes: u64,
    /// The largest work-group size.
    pub max_threads: usize,
    pub(super) max_allocation_bytes: u64,
    /// How many floats a native vector holds.
    pub(super) vector_floats: u32,
    is_integrated: bool,
    megahertz: u32,
    local_bytes: u64,
    pub(super) id: Handle<_cl_device_id>,
}

/// One of OpenCL's objects, which any thread may use. Only a kernel's arguments need a lock.
pub struct Handle<T>(pub *mut T);

// SAFETY: OpenCL's calls are thread-safe, but for `clSetKernelArg`, which is called under a lock.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Whether this process was forked from one that had loaded OpenCL, and so lacks the driver's threads.
pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

extern "C" fn mark_forked() {
    IS_FORKED.store(true, Relaxed);
}

/// Fails in a forked process, where any blocking call would hang.
pub fn require_unforked() -> Result<()> {
    let why = "OpenCL cannot be used in a process forked from one that had loaded it: start a new one (in Python, use the `spawn` start method)";
    if is_forked() { Err(Error::Invalid(why.into())) } else { Ok(()) }
}

/// The system's loader, which finds the vendors' drivers.
pub fn library() -> Result<&'static Loaded<Cl>> {
    static LIBRARY: LazyLock<Result<Loaded<Cl>>> = LazyLock::new(|| {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(mark_forked)) };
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
    Err(Error::from_status(function, &name, false))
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

/// Calls a function that returns an object, and whose last parameter receives the status.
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

pub struct Kernel {
    pub(super) handle: Handle<_cl_kernel>,
    pub(super) has_been_launched: AtomicBool,
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: this value alone owns the kernel, and the driver retains it for queued work.
        _ = unsafe { call!(clReleaseKernel(self.handle.0)) };
    }
}

/// Reads a string. `query` takes a buffer's capacity, the buffer, and where to write the string's length.
pub fn text(query: impl Fn(usize, *mut c_void, *mut usize) -> Result<()>) -> Result<String> {
    let mut len = 0;
    query(0, ptr::null_mut(), &mut len)?;
    let mut buffer = vec![0; len];
    query(len, buffer.as_mut_ptr().cast(), ptr::null_mut()).map(|()| text_of(&buffer).trim().to_owned())
}

/// Reads a list of handles. It is empty if the call fails, as it does when there are no drivers or devices.
fn list<T>(query: impl Fn(u32, *mut *mut T, *mut u32) -> Result<()>) -> Vec<*mut T> {
    let mut count = 0;
    _ = query(0, ptr::null_mut(), &mut count);
    let mut all = vec![ptr::null_mut(); count as usize];
    query(count, all.as_mut_ptr(), ptr::null_mut()).map(|()| all).unwrap_or_default()
}

fn query_value<T: Pod>(device: cl_device_id, parameter: u32) -> Result<T> {
    let (mut value, size) = (T::zeroed(), size_of::<T>());
    // SAFETY: the device was listed, and the call is given the size of `value`.
    unsafe { call!(clGetDeviceInfo(device, parameter, size, (&raw mut value).cast(), ptr::null_mut()))? };
    Ok(value)
}

impl Properties {
    /// Returns `None` for a device that cannot build and run our kernels.
    fn describe(platform: cl_platform_id, id: cl_device_id) -> Result<Option<Self>> {
        // SAFETY: both were listed, and `text` passes a buffer with its true capacity.
        let (query_text, platform) = unsafe {
            (
                |parameter| text(|size, to, len| call!(clGetDeviceInfo(id, parameter, size, to, len))),
                text(|size, to, len| call!(clGetPlatformInfo(platform, CL_PLATFORM_NAME, size, to, len)))?,
            )
        };
        let has = |parameter| query_value::<u32>(id, parameter).is_ok_and(|answer| answer != 0);
        let language = query_text(CL_DEVICE_OPENCL_C_VERSION)?;
        if ![CL_DEVICE_AVAILABLE, CL_DEVICE_COMPILER_AVAILABLE, CL_DEVICE_ENDIAN_LITTLE].into_iter().all(has)
            || language.as_str() < "OpenCL C 1.2"
        {
            return Ok(None);
        }
        let is_cpu = query_value::<u64>(id, CL_DEVICE_TYPE)? & u64::from(CL_DEVICE_TYPE_CPU) != 0;
        let is_intel_gpu = !is_cpu && query_value::<u32>(id, CL_DEVICE_VENDOR_ID)? == INTEL;
        let compute_units: u32 = query_value(id, CL_DEVICE_MAX_COMPUTE_UNITS)?;
        Ok(Some(Self {
            name: query_text(CL_DEVICE_NAME)?,
            platform,
            driver: query_text(CL_DRIVER_VERSION)?,
            is_cpu,
            has_f64: query_text(CL_DEVICE_EXTENSIONS)?.contains("cl_khr_fp64"),
            cus: (compute_units / if is_intel_gpu { INTEL_EUS_PER_CU } else { 1 }).max(1),
            memory_bytes: query_value(id, CL_DEVICE_GLOBAL_MEM_SIZE)?,
            max_threads: query_value(id, CL_DEVICE_MAX_WORK_GROUP_SIZE)?,
            max_allocation_bytes: query_value(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE)?,
            vector_floats: query_value(id, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT)?,
            is_integrated: has(CL_DEVICE_HOST_UNIFIED_MEMORY),
            megahertz: query_value(id, CL_DEVICE_MAX_CLOCK_FREQUENCY)?,
            local_bytes: query_value(id, CL_DEVICE_LOCAL_MEM_SIZE)?,
            id: Handle(id),
        }))
    }

    /// PoCL has a cache of its own, and makes a kernel's machine code only at its first launch.
    pub(super) fn is_pocl(&self) -> bool {
        self.platform == "Portable Computing Language"
    }

    /// The architecture to plan for.
    pub fn arch(&self) -> Result<GpuArch> {
        let fits_gpu_blocks = self.max_threads >= BLOCK_THREADS && self.local_bytes >= BLOCK_LOCAL_BYTES;
        let default = if fits_gpu_blocks && !self.is_cpu { OPENCL_GPU } else { OPENCL_CPU };
        let mut arch = GpuArch { cus: self.cus, ..Settings::read()?.kernels.unwrap_or(default) };
        // Some drivers do not know their clock.
        if self.megahertz >= 100 {
            arch.card.megahertz = self.megahertz;
        }
        Ok(arch)
    }
}

/// All usable devices, with discrete GPUs first and CPUs last.
pub fn devices() -> Result<&'static [Properties]> {
    static ALL: LazyLock<Result<Vec<Properties>>> = LazyLock::new(|| {
        library()?;
        let (mut all, any) = (Vec::new(), CL_DEVICE_TYPE_ALL.into());
        // SAFETY: `list` passes a buffer with its true capacity.
        for platform in list(|size, to, count| unsafe { call!(clGetPlatformIDs(size, to, count)) }) {
            // SAFETY: as above.
            let ids =
                list(|size, to, count| unsafe { call!(clGetDeviceIDs(platform, any, size, to, count)) });
            // One broken driver must not hide the others.
            all.extend(ids.into_iter().filter_map(|id| Properties::describe(platform, id).ok().flatten()));
        }
        all.sort_by_key(|device| (device.is_cpu, device.is_integrated));
        Ok(all)
    });
    ALL.as_deref().map_err(Error::clone)
}

pub fn device_at(index: u32) -> Result<&'static Properties> {
    match devices()? {
        [] => Err(Error::Unsupported("no driver offers a device with OpenCL C 1.2".into())),
        all => all.get(index as usize).ok_or_else(|| {
            Error::Invalid(format!("there is no opencl:{index}; the drivers list {}", all.len()))
        }),
    }
}
