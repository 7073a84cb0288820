//! The state kept for each device: compiled kernels, temporary tensors, and the faults that kernels have raised.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::source;
use super::spec::KernelSpec;
use super::strided::StridedGemm;
use super::types::Type;
use super::view::Tensor;
use crate::api::Device;
use crate::backend::opencl::{self, Kernel, OpenCl, Parameter};
use crate::backend::{Backend, Memory, locked};
use crate::error::{Error, Result};
use crate::problem::dense_strides;

/// The message for each fault, in the order of the `enum` in common.cl.
const FAULTS: [&str; 4] = [
    "an index is out of range",
    "an integer was divided by zero",
    "a probability is not in [0, 1]",
    "the probabilities of `multinomial` have a negative number, an infinity or a NaN, or a sum of zero",
];

fn contexts() -> &'static [OnceLock<Context>] {
    static CONTEXTS: OnceLock<Vec<OnceLock<Context>>> = OnceLock::new();
    CONTEXTS.get_or_init(|| opencl::devices().unwrap_or_default().iter().map(|_| OnceLock::new()).collect())
}

pub fn device_count() -> usize {
    contexts().len()
}

struct Program {
    kernel: Kernel,
    can_fail: bool,
}

pub struct Context {
    pub device: Arc<OpenCl>,
    pub is_cpu: bool,
    pub gemm: StridedGemm,
    programs: Mutex<HashMap<KernelSpec, Arc<Program>>>,
    /// The device address of one flag byte for each fault. It is allocated when a kernel that can fail first runs.
    faults: Mutex<Option<usize>>,
    may_have_failed: AtomicBool,
}

impl Context {
    /// The context of `ocl:index`. The device is opened on first use.
    pub fn of(index: u32) -> Result<&'static Self> {
        opencl::require_unforked()?;
        let Some(cell) = contexts().get(index as usize) else {
            let why = opencl::devices()
                .map_or_else(|why| why.to_string(), |all| format!("OpenCL has {}", all.len()));
            return Err(Error::Invalid(format!("there is no device ocl:{index}: {why}")));
        };
        if let Some(context) = cell.get() {
            return Ok(context);
        }
        let device = OpenCl::shared(index)?;
        let is_cpu = !device.info().is_gpu;
        let gemm = StridedGemm::new(&device, Device::open(&device.info().id.to_string())?.planner());
        let (programs, faults, may_have_failed) = Default::default();
        Ok(cell.get_or_init(|| Self { device, is_cpu, gemm, programs, faults, may_have_failed }))
    }

    /// Allocates an uninitialised contiguous tensor.
    pub fn temporary(&self, ty: Type, sizes: &[usize]) -> Result<Temporary<'_>> {
        let start = self.device.allocate((sizes.iter().product::<usize>() * ty.bytes()).max(1))?;
        let tensor = Tensor { start, ty, sizes: sizes.to_vec(), strides: dense_strides(sizes) };
        Ok(Temporary { device: &self.device, tensor })
    }

    /// The size of a work-group on a GPU: a power of two.
    pub fn threads(&self) -> usize {
        1 << self.device.properties().max_threads.clamp(1, 256).ilog2()
    }

    pub fn cus(&self) -> usize {
        self.device.properties().cus as usize
    }

    /// Queues the spec's kernel, compiling it on first use.
    ///
    /// # Safety
    /// The grid and the parameters are what the kernel expects, and keep it within live memory.
    pub unsafe fn launch(&self, spec: &KernelSpec, groups: usize, parameters: &[Parameter]) -> Result<()> {
        let program = self.program(spec)?;
        let threads = if self.is_cpu { 1 } else { self.threads() };
        if !program.can_fail {
            // SAFETY: the caller's promise.
            return unsafe { self.device.run(&program.kernel, groups, threads, parameters) };
        }
        let mut faults = locked(&self.faults);
        let flags = match *faults {
            Some(flags) => flags,
            None => *faults.insert(self.cleared(self.device.allocate(FAULTS.len().next_multiple_of(4))?)?),
        };
        self.may_have_failed.store(true, Relaxed);
        let parameters = [parameters, &[Parameter::Address(flags as *const u8)]].concat();
        // SAFETY: the caller's promise; a kernel that can fail takes the fault flags last.
        unsafe { self.device.run(&program.kernel, groups, threads, &parameters) }
    }

    fn program(&self, spec: &KernelSpec) -> Result<Arc<Program>> {
        let mut programs = locked(&self.programs);
        if let Some(program) = programs.get(spec) {
            return Ok(program.clone());
        }
        if spec.has_f64() && !self.device.properties().has_f64 {
            return Err(Error::Unsupported("the device has no f64".into()));
        }
        let text = source::text(spec, (!self.is_cpu).then(|| self.threads()));
        let kernel = self.device.kernel(&text, &[], spec.kernel_name())?;
        let program = Arc::new(Program { kernel, can_fail: spec.can_fail() });
        programs.insert(spec.clone(), program.clone());
        Ok(program)
    }

    fn cleared(&self, flags: *mut u8) -> Result<usize> {
        // SAFETY: the flags were allocated as whole words.
        unsafe { self.device.fill(self.device.main_stream(), flags.cast(), 0, FAULTS.len().div_ceil(4)) }?;
        Ok(flags as usize)
    }

    /// Returns a kernel's fault as an error, and clears it. It waits for the queue only if a kernel that can fail
    /// has run since the last call.
    pub fn report_faults(&self) -> Result<()> {
        let faults = locked(&self.faults);
        let Some(flags) = faults.filter(|_| self.may_have_failed.swap(false, Relaxed)) else { return Ok(()) };
        let mut raised = [0; FAULTS.len()];
        // SAFETY: there is a flag for each fault.
        unsafe { self.device.read(self.device.main_stream(), flags as *const u8, &mut raised) }?;
        let Some(fault) = raised.iter().position(|&flag| flag != 0) else { return Ok(()) };
        self.cleared(flags as *mut u8)?;
        Err(Error::Invalid(format!("{}, in an operator that was queued earlier", FAULTS[fault])))
    }
}

/// A tensor that is freed when dropped. The queue is in order, so it may be dropped once its kernels are queued.
pub struct Temporary<'a> {
    device: &'a OpenCl,
    tensor: Tensor,
}

impl Deref for Temporary<'_> {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.tensor
    }
}

impl Drop for Temporary<'_> {
    fn drop(&mut self) {
        // SAFETY: the memory came from `allocate`, and is freed once.
        unsafe { self.device.free(self.tensor.start) }
    }
}
