//! An open GPU: its loaded kernels, its memory, and its `Backend` implementation.

use std::ffi::{CString, c_void};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::{env, ptr};

use super::context::{Context, Entered};
use super::runtime::{Runtime, Table, call, either};
use super::stream::{Event, Graph, Stream};
use crate::arch::{GpuArch, PTX};
use crate::backend::CooperativeSupport::{self, Anywhere, Unsupported};
use crate::backend::compiling::{Subject, compiling};
use crate::backend::loader::checked;
use crate::backend::{Argument, Backend, DeviceInfo, Grid, LaunchKind, Memory, RawStream, locked, resources};
use crate::error::{Error, Result};
use crate::kernels::{self, CodeObject, Entry};
use crate::sys::cuda;

/// On NVIDIA, a kernel must opt in to more shared memory than this.
const DEFAULT_MAX_LDS_BYTES: u32 = 48 * 1024;

/// Synchronising a device invalidates any capture, on HIP even one on another device. So frees hold this lock shared,
/// and a capture holds it exclusively.
static CAPTURE_LOCK: RwLock<()> = RwLock::new(());

/// `Backend` methods restore the thread's current GPU. Call `select` before using streams and events directly.
pub struct Gpu {
    info: DeviceInfo,
    pub runtime: Arc<Runtime>,
    pub index: u32,
    /// The device's main stream.
    pub stream: Stream,
    /// An error if our kernels cannot be loaded. Baselines can still run then.
    module: Result<Module>,
    context: Context,
    pending_frees: Mutex<Vec<Allocation>>,
}

enum Allocation {
    Device(*mut u8),
    Host(*mut u32),
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.free_when_idle(None);
    }
}

// SAFETY: it holds only the runtime's handles, which any thread may use, and never changes them.
unsafe impl Send for Gpu {}
// SAFETY: as above.
unsafe impl Sync for Gpu {}

struct Module {
    runtime: Arc<Runtime>,
    handle: *mut c_void,
    functions: Vec<(&'static Entry, *mut c_void)>,
}

impl Gpu {
    pub(super) fn new(runtime: Runtime, mut info: DeviceInfo) -> Result<Self> {
        let (runtime, index) = (Arc::new(runtime), info.id.index());
        let context = runtime.context(index)?;
        let _entered = runtime.enter(&context)?;
        let module = Module::load(&runtime, &info.arch_name);
        info.arch = module.as_ref().map_err(Error::clone).and(info.arch);
        let (stream, pending_frees) = (Stream::new(&runtime)?, Mutex::default());
        Ok(Self { info, stream, module, runtime: runtime.clone(), index, context, pending_frees })
    }

    fn enter(&self) -> Result<Entered<'_>> {
        self.runtime.enter(&self.context)
    }

    pub fn new_stream(&self) -> Result<Stream> {
        Stream::new(&self.runtime)
    }

    pub fn new_timing_event(&self) -> Result<Event> {
        Event::new(&self.runtime, true)
    }

    /// How many such blocks fit on a CU at once, according to the runtime.
    pub fn resident_blocks(&self, entry: &Entry, threads: u32, lds_bytes: u32) -> Result<u32> {
        let (function, mut blocks) = (self.function(entry)?, 0);
        let (threads, lds) = (threads as i32, lds_bytes as usize);
        // SAFETY: the function's module is loaded, and the call writes one integer.
        unsafe {
            call!(
                self.runtime,
                hipModuleOccupancyMaxActiveBlocksPerMultiprocessor
                    | cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, function.cast(), threads, lds)
            )?
        };
        Ok(blocks as u32)
    }

    /// Synchronises the device and frees the allocation. If synchronising fails, as it does during a caller's capture,
    /// the allocation is kept until the next free or until the device is dropped.
    fn free_when_idle(&self, allocation: Option<Allocation>) {
        let mut pending_frees = std::mem::take(&mut *locked(&self.pending_frees));
        pending_frees.extend(allocation);
        if pending_frees.is_empty() {
            return;
        }
        let (_entered, _shared) = (self.enter(), CAPTURE_LOCK.read().unwrap_or_else(PoisonError::into_inner));
        // SAFETY: it takes no arguments.
        if unsafe { call!(self.runtime, hipDeviceSynchronize | cuCtxSynchronize()) }.is_ok() {
            // SAFETY: each allocation was released by its owner, and the device is idle.
            pending_frees.retain(|allocation| unsafe {
                match *allocation {
                    Allocation::Device(start) => call!(self.runtime, hipFree | cuMemFree_v2(start as _)),
                    Allocation::Host(start) => call!(self.runtime, hipHostFree | cuMemFreeHost(start.cast())),
                }
                .is_err()
            });
        }
        locked(&self.pending_frees).append(&mut pending_frees);
    }

    fn function(&self, entry: &Entry) -> Result<*mut c_void> {
        let module = self.module.as_ref().map_err(Error::clone)?;
        let function = module.functions.iter().find(|(loaded, _)| loaded.name == entry.name);
        Ok(function.expect("the entry point is of this architecture").1)
    }
}

#[cfg(feature = "harness")]
impl Gpu {
    /// Makes this the thread's current GPU and leaves it so, as the vendors' libraries require.
    pub fn select(&self) -> Result<()> {
        self.enter().map(std::mem::forget)
    }

    /// An event without timing, which is cheaper.
    pub fn new_event(&self) -> Result<Event> {
        Event::new(&self.runtime, false)
    }
}

impl Module {
    fn load(runtime: &Arc<Runtime>, arch_name: &str) -> Result<Self> {
        let (arch, code) = kernels::code_for(arch_name).map_err(Error::Unsupported)?;
        // Any other image is machine code already.
        if code.arch != PTX {
            return Self::from_image(runtime, arch, code);
        }
        let subject = || Subject {
            what: format!("its PTX in NVIDIA's driver, as this build has no machine code for {arch_name}"),
            caching: match env::var_os("CUDA_CACHE_DISABLE").is_some_and(|value| value == "1") {
                true => "CUDA_CACHE_DISABLE is set, so every run does that.".into(),
                false => "The driver caches the result for the next run.".into(),
            },
        };
        compiling(subject, || Self::from_image(runtime, arch, code))
    }

    fn from_image(runtime: &Arc<Runtime>, arch: GpuArch, code: &CodeObject) -> Result<Self> {
        let (mut handle, image) = (ptr::null_mut::<c_void>(), code.image.as_ptr());
        let with_hint =
            |error| Error::Device(format!("{error}: is the driver older than {}?", code.compiler));
        // SAFETY: the image is a whole code object that lives for ever, and the call writes one handle.
        unsafe { call!(runtime, hipModuleLoadData | cuModuleLoadData(&raw mut handle as _, image as _)) }
            .map_err(with_hint)?;
        let mut module = Self { runtime: runtime.clone(), handle, functions: vec![] };
        for entry in kernels::entries(&arch) {
            let name = CString::new(entry.name).expect("an identifier has no NUL");
            let mut function = ptr::null_mut::<c_void>();
            let (out, name) = (&raw mut function, name.as_ptr());
            // SAFETY: the module is loaded, the name is a C string, and the call writes one handle.
            unsafe {
                call!(runtime, hipModuleGetFunction | cuModuleGetFunction(out as _, handle as _, name))?
            };
            let lds_bytes = entry.lds_bytes(arch.family, entry.threads, entry.largest_tile());
            if let (Table::Cuda(table), DEFAULT_MAX_LDS_BYTES..) = (runtime.table, lds_bytes) {
                let limit = cuda::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                // SAFETY: the function's module is loaded.
                unsafe {
                    checked!(runtime, table, cuFuncSetAttribute(function as _, limit, lds_bytes as _))?
                };
            }
            module.functions.push((entry, function));
        }
        Ok(module)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: this value alone owns the module. Buffers keep the device alive, and freeing them waited for it.
        _ = unsafe { call!(self.runtime, hipModuleUnload | cuModuleUnload(self.handle.cast())) };
    }
}

impl Memory for Gpu {
    fn allocate(&self, bytes: usize) -> Result<*mut u8> {
        let (runtime, _entered, mut start) = (&self.runtime, self.enter()?, ptr::null_mut::<u8>());
        // SAFETY: it writes one 64-bit address.
        match unsafe { call!(runtime, hipMalloc | cuMemAlloc_v2((&raw mut start).cast(), bytes.max(1))) } {
            Err(Error::Unsupported(cause)) => {
                Err(Error::Unsupported(format!("the GPU has no room for {bytes} more bytes ({cause})")))
            }
            outcome => outcome.map(|()| start),
        }
    }

    unsafe fn free(&self, start: *mut u8) {
        self.free_when_idle(Some(Allocation::Device(start)));
    }

    unsafe fn write(&self, stream: RawStream, to: *mut u8, from: &[u8]) -> Result<()> {
        let (bytes, from) = (from.len(), from.as_ptr());
        if bytes == 0 {
            return Ok(());
        }
        let (runtime, _entered) = (&self.runtime, self.enter()?);
        // SAFETY: the caller's promise; `from` is only read.
        unsafe {
            call!(runtime, hipMemcpyHtoDAsync | cuMemcpyHtoDAsync_v2(to as _, from as _, bytes, stream as _))
        }
    }

    unsafe fn read(&self, stream: RawStream, from: *const u8, to: &mut [u8]) -> Result<()> {
        let (bytes, to) = (to.len(), to.as_mut_ptr());
        if bytes > 0 {
            let (runtime, _entered) = (&self.runtime, self.enter()?);
            // SAFETY: the caller's promise; `to` stays borrowed until the copy is done.
            unsafe {
                call!(
                    runtime,
                    hipMemcpyDtoHAsync | cuMemcpyDtoHAsync_v2(to as _, from as _, bytes, stream as _)
                )?
            };
        }
        // SAFETY: the caller's promise.
        unsafe { self.synchronize(stream) }
    }

    unsafe fn copy(&self, stream: RawStream, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        let (runtime, _entered) = (&self.runtime, self.enter()?);
        // SAFETY: the caller's promise.
        unsafe {
            call!(runtime, hipMemcpyDtoDAsync | cuMemcpyDtoDAsync_v2(to as _, from as _, bytes, stream as _))
        }
    }

    unsafe fn fill(&self, stream: RawStream, to: *mut u32, word: u32, count: usize) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        let (runtime, _entered) = (&self.runtime, self.enter()?);
        // SAFETY: the caller's promise.
        unsafe {
            call!(runtime, hipMemsetD32Async | cuMemsetD32Async(to as _, word as _, count, stream as _))
        }
    }
}

/// A graph and its GPU, which must be the thread's current one whenever the graph is launched.
struct DeviceGraph {
    graph: Graph,
    gpu: Arc<Gpu>,
}

impl resources::Graph for DeviceGraph {
    unsafe fn replay(&self, stream: RawStream) -> Result<()> {
        let _entered = self.gpu.enter()?;
        // SAFETY: the caller's promise.
        unsafe { self.graph.launch(stream) }
    }

    unsafe fn min_us(&self) -> Result<f64> {
        let (gpu, _entered) = (&self.gpu, self.gpu.enter()?);
        let (stream, start, end) = (gpu.new_stream()?, gpu.new_timing_event()?, gpu.new_timing_event()?);
        (0..4).try_fold(f64::INFINITY, |fastest, _| {
            stream.record(&start)?;
            // SAFETY: the caller's promise.
            unsafe { stream.replay(&self.graph)? };
            stream.record(&end).and_then(|()| stream.synchronize())?;
            Ok(fastest.min(end.microseconds_since(&start)?))
        })
    }
}

impl resources::Stream for Stream {
    fn raw(&self) -> RawStream {
        self.handle()
    }
}

impl Backend for Gpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn main_stream(&self) -> RawStream {
        self.stream.handle()
    }

    fn create_stream(&self) -> Result<Option<Box<dyn resources::Stream>>> {
        let _entered = self.enter()?;
        Ok(Some(Box::new(self.new_stream()?)))
    }

    fn record(
        self: Arc<Self>,
        enqueue: &dyn Fn(RawStream) -> Result<()>,
    ) -> Result<Option<Box<dyn resources::Graph>>> {
        // The caller's stream may be the default one, which cannot be captured, or in use by another thread.
        let _entered = self.enter()?;
        let (stream, _exclusive) =
            (self.new_stream()?, CAPTURE_LOCK.write().unwrap_or_else(PoisonError::into_inner));
        let graph = stream.capture(|| enqueue(stream.handle()))?;
        Ok(Some(Box::new(DeviceGraph { graph, gpu: self.clone() })))
    }

    fn ticks_per_us(&self) -> Result<Option<f64>> {
        self.runtime.ticks_per_us(self.index).map(Some)
    }

    unsafe fn is_capturing(&self, stream: RawStream) -> Result<bool> {
        let _entered = self.enter()?;
        // SAFETY: the caller's promise.
        unsafe { self.runtime.is_capturing(stream) }
    }

    unsafe fn synchronize(&self, stream: RawStream) -> Result<()> {
        let _entered = self.enter()?;
        // SAFETY: the caller's promise.
        unsafe { call!(self.runtime, hipStreamSynchronize | cuStreamSynchronize(stream.cast())) }
    }

    unsafe fn launch(&self, stream: RawStream, entry: &Entry, grid: Grid, argument: Argument) -> Result<()> {
        let (function, _entered) = (self.function(entry)?, self.enter()?);
        // SAFETY: the caller's promise.
        unsafe { self.runtime.launch(stream, function, grid, argument) }
    }

    fn cooperative_support(&self, entry: &Entry, grid: Grid) -> Result<CooperativeSupport> {
        let _entered = self.enter()?;
        if let LaunchKind::Cluster(_) = grid.launch_kind {
            // SAFETY: the module is loaded, and its GPU entered.
            let fits = unsafe { self.runtime.fits_a_cluster(self.function(entry)?, grid) };
            return Ok(if fits { Anywhere } else { Unsupported });
        }
        let capacity = self.resident_blocks(entry, grid.threads, grid.lds_bytes)? * self.info.cus;
        if capacity < grid.blocks { Ok(Unsupported) } else { self.runtime.cooperative_support(self.index) }
    }

    /// A poll of the last-level cache takes at least 0.2 µs, so this is over six seconds.
    fn spin_limit(&self) -> u32 {
        1 << 25
    }

    fn allocate_shared_word(&self) -> Result<*mut u32> {
        let (_entered, mut word) = (self.enter()?, ptr::null_mut::<u32>());
        let flags = either!(self.runtime, hipHostMallocCoherent | CU_MEMHOSTALLOC_DEVICEMAP);
        // SAFETY: it writes one address. On 64-bit Linux, that address is also valid on the GPU.
        unsafe { call!(self.runtime, hipHostMalloc | cuMemHostAlloc((&raw mut word).cast(), 4, flags))? };
        Ok(word)
    }

    unsafe fn free_shared_word(&self, word: *mut u32) {
        self.free_when_idle(Some(Allocation::Host(word)));
    }
}
