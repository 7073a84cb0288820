//! Opening a device.

use std::ffi::{CStr, CString, c_void};
use std::fmt;
use std::sync::Mutex;

use super::{Element, Stream};
use crate::backend::{Buffer, Queue, SharedBackend, cpu, gpu, locked};
use crate::error::{Error, Result};
use crate::plan::{Plan, Planner};
use crate::problem::{Dtype, Gemm, Product};
use crate::tuning::planner_for;

/// A GPU, an OpenCL device, the CPU or the emulator. Opening it again gives the same device, which stays
/// open until the process ends.
///
/// No call changes the calling thread's current GPU.
#[derive(Clone, Copy)]
pub struct Device(&'static Opened);

struct Opened {
    shared: SharedBackend,
    planner: Planner,
    /// What the planner took from the tuning cache. The C API hands out its address.
    tuning_status: CString,
}

impl Device {
    /// | `name` | Opens |
    /// |---|---|
    /// | `hip:N`, `cuda:N` | That GPU |
    /// | `opencl:N` | That OpenCL device, which has one stream, and takes no memory or stream of yours |
    /// | `gpu` | This thread's current GPU, or else the first, in the runtime that the program has loaded |
    /// | `cpu`, `cpu:ISA` | The CPU's own kernels, on as many threads as `WAVEFILL_NUM_THREADS` says, or on all cores |
    /// | `host`, `host:ARCH` | The emulator: a GPU's kernels on the CPU, far too slow for anything but tests |
    /// | `auto` | `gpu`, or `cpu` where there is none |
    ///
    /// The first time, it reads the device's calibration, tuned launches and failed kernels from the tuning cache.
    /// `WAVEFILL_TUNING` names another file, or is `off`. A cache that cannot be used is ignored: see
    /// [`tuning_status`](Self::tuning_status).
    pub fn open(name: &str) -> Result<Self> {
        static OPENED: Mutex<Vec<Device>> = Mutex::new(Vec::new());
        let id = match name.trim().to_lowercase().as_str() {
            "gpu" => gpu::current()?,
            "auto" => gpu::current().unwrap_or(cpu::best()),
            other => other.parse().map_err(|why| Error::Invalid(format!("cannot open `{name}`: {why}")))?,
        };
        let mut opened = locked(&OPENED);
        if let Some(&known) = opened.iter().find(|known| known.0.shared.info().id == id) {
            // `arch` fails in a child of `fork` that cannot use the device.
            return known.0.shared.arch().map(|_| known);
        }
        let shared = id.open()?;
        let (planner, status) = planner_for(shared.info(), shared.arch()?);
        let tuning_status = CString::new(status.replace('\0', " ")).expect("it has no zero byte");
        let device = Self(Box::leak(Box::new(Opened { shared, planner, tuning_status })));
        opened.push(device);
        Ok(device)
    }

    /// False for the CPU, for the emulator, and for a CPU's OpenCL device.
    pub fn is_gpu(&self) -> bool {
        self.0.shared.info().is_gpu
    }

    /// A sentence that names the tuning cache, and says what was read from it when the device was opened, or why
    /// nothing was.
    pub fn tuning_status(&self) -> &'static str {
        self.c_tuning_status().to_str().expect("it was made from a string")
    }

    pub(crate) fn c_tuning_status(&self) -> &'static CStr {
        &self.0.tuning_status
    }

    /// A new stream, which does not wait for the runtime's default one.
    pub fn stream(&self) -> Result<Stream> {
        Queue::new(&self.0.shared).map(Stream)
    }

    /// Your own `hipStream_t` or `cudaStream_t`. Null is the default stream.
    ///
    /// # Safety
    /// It is a stream of this device (on CUDA, of its primary context), and is alive whenever the result, a clone of
    /// it or a [`Binding`](crate::Binding) on it is called. If it is the per-thread default stream, they are all
    /// used on one thread.
    pub unsafe fn stream_from_raw(&self, stream: *mut c_void) -> Stream {
        // SAFETY: the caller's promise.
        Stream(unsafe { Queue::borrowing(&self.0.shared, stream) })
    }

    /// Your own memory, which is never freed here.
    ///
    /// # Safety
    /// This device can read and write `len` elements from `start`, for as long as the result, a slice of it or any
    /// work on one lasts. Nothing on the host touches them during that work.
    pub unsafe fn buffer_from_raw<T: Element>(&self, start: *mut T, len: usize) -> Buffer<T> {
        // SAFETY: the caller's promise.
        unsafe { Buffer::borrowing(&self.0.shared, start, len) }
    }

    pub(crate) fn shared(&self) -> &SharedBackend {
        &self.0.shared
    }

    pub(crate) fn planner(&self) -> &'static Planner {
        &self.0.planner
    }

    pub(crate) fn plan(&self, products: &[Product], dtype: Dtype, output: Dtype) -> Result<Plan> {
        let check = |(index, &product)| {
            Gemm::with_output(product, dtype, output).map_err(|error| error.in_product(index))
        };
        self.0.planner.plan(&products.iter().enumerate().map(check).collect::<Result<Vec<_>>>()?)
    }

    pub(crate) fn plan_experts(
        &self,
        layer: Product,
        experts: usize,
        dtype: Dtype,
        output: Dtype,
    ) -> Result<Plan> {
        self.0.planner.plan_experts(&Gemm::with_output(layer, dtype, output)?, experts)
    }
}

/// The name that opens it, such as `hip:0`.
impl fmt::Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.shared.info().id.fmt(out)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Device({self})")
    }
}
