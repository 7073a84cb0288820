//! Memory and launches. Each backend is a folder here, and a line in `PLATFORMS`.

mod buffer;
pub mod cpu;
mod device;
#[cfg(feature = "emulator")]
pub mod emulator;
pub mod gpu;
mod guarded;
mod host_memory;
pub mod loader;
pub mod opencl;
mod queue;
#[cfg(feature = "harness")]
pub mod sensors;
mod timeout;

use std::any::Any;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use buffer::Buffer;
pub use device::{Detail, DeviceId, DeviceInfo, Platform};
pub use queue::Queue;

use crate::arch::Arch;
use crate::error::{Error, Result};
use crate::kernels::Entry;
use crate::sys::kernel::{BiasPairs, ExpertTable, Launch, Recurrence, UploadChunk};

pub const CACHE_LINE: usize = 64;

static PLATFORMS: &[&Platform] = &[
    &gpu::HIP,
    &gpu::CUDA,
    &opencl::PLATFORM,
    &cpu::PLATFORM,
    #[cfg(feature = "emulator")]
    &emulator::PLATFORM,
];

/// Also after a thread has panicked with it: the C API catches that, and the caller goes on.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The size of a launch.
#[derive(Debug, Clone, Copy)]
pub struct Grid {
    pub blocks: u32,
    pub threads: u32,
    pub lds_bytes: u32,
    /// Whether its blocks may start before the launch ahead of it ends. Only for kernels that then wait for that.
    pub overlaps: bool,
    pub launch_kind: LaunchKind,
    /// Whether some of its blocks share a tile's k.
    pub is_split: bool,
}

/// Which of a launch's blocks wait for each other. A block group is so many consecutive ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LaunchKind {
    Alone,
    /// The hardware starts a cluster's blocks together, and they reach each other's LDS.
    Cluster(u32),
    /// The runtime starts all of the launch's blocks together, or refuses it.
    Cooperative(u32),
}

impl Grid {
    pub fn new(blocks: u32, threads: u32, lds_bytes: u32) -> Self {
        Self { blocks, threads, lds_bytes, overlaps: false, launch_kind: LaunchKind::Alone, is_split: false }
    }
}

/// What an entry point takes.
#[derive(Clone, Copy)]
pub enum Argument<'a> {
    Runs(&'a Launch),
    Recurrence(&'a Recurrence),
    UploadChunk(&'a UploadChunk),
    ExpertTable(&'a ExpertTable),
    BiasPairs(&'a BiasPairs),
}

impl Argument<'_> {
    fn as_ptr(self) -> *const c_void {
        match self {
            Self::Runs(launch) => std::ptr::from_ref(launch).cast(),
            Self::Recurrence(layer) => std::ptr::from_ref(layer).cast(),
            Self::UploadChunk(chunk) => std::ptr::from_ref(chunk).cast(),
            Self::ExpertTable(routing) => std::ptr::from_ref(routing).cast(),
            Self::BiasPairs(pairs) => std::ptr::from_ref(pairs).cast(),
        }
    }
}

// SAFETY: it is only read, and blocks reach the memory that it names as they do on a GPU: each its own part, or
// through the counters and the mail.
unsafe impl Sync for Argument<'_> {}

/// How far a device runs a cooperative launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cooperation {
    Refused,
    OutsideGraphs,
    Anywhere,
}

/// A stream as the runtime knows it. A backend that has none does all work at once, and takes any.
pub type RawStream = *mut c_void;

/// A device's memory. Every stream that it is given must be alive and of this device.
pub trait Memory {
    /// At least 16-byte aligned, and never null.
    fn allocate(&self, bytes: usize) -> Result<*mut u8>;

    /// Work that is queued may still use it.
    ///
    /// # Safety
    /// `start` came from `allocate` and is not used again.
    unsafe fn free(&self, start: *mut u8);

    /// # Safety
    /// `to` is on this device and has room for `from`. Runtimes have read ordinary memory by the time that this
    /// returns, but pinned memory must stay as it is until the stream gets there.
    unsafe fn write(&self, stream: RawStream, to: *mut u8, from: &[u8]) -> Result<()>;

    /// # Safety
    /// `from` is on this device and is as long as `to`.
    unsafe fn read(&self, stream: RawStream, from: *const u8, to: &mut [u8]) -> Result<()>;

    /// # Safety
    /// Both are on this device, have `bytes`, and do not overlap.
    unsafe fn copy(&self, stream: RawStream, from: *const u8, to: *mut u8, bytes: usize) -> Result<()>;

    /// # Safety
    /// `to` is on this device and has room for `count` words.
    unsafe fn fill(&self, stream: RawStream, to: *mut u32, word: u32, count: usize) -> Result<()>;
}

/// Any thread may call it. A stream's work runs in the order given, and only `read` is sure to wait for it.
///
/// A backend needs only `info` and `launch`. The defaults are those of one without streams, graphs, a timer or
/// cooperative launches.
pub trait Backend: Memory + Any + Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// # Safety
    /// `argument` and `grid` come from a plan for `entry` on this architecture, and all the memory that its table
    /// names is on this device and outlives the launch.
    unsafe fn launch(&self, stream: RawStream, entry: &Entry, grid: Grid, argument: Argument) -> Result<()>;

    fn own_stream(&self) -> RawStream {
        std::ptr::null_mut()
    }

    /// None where all streams are its own.
    fn create_stream(&self) -> Result<Option<Box<dyn Stream>>> {
        Ok(None)
    }

    /// # Safety
    /// The stream is alive and of this device.
    unsafe fn synchronize(&self, _stream: RawStream) -> Result<()> {
        Ok(())
    }

    /// What `enqueue` puts on a stream of its own, as a graph.
    fn record(self: Arc<Self>, _enqueue: &dyn Fn(RawStream) -> Result<()>) -> Result<Option<Box<dyn Graph>>> {
        Ok(None)
    }

    /// Whether the stream's work is being recorded in a graph.
    ///
    /// # Safety
    /// As for `synchronize`.
    unsafe fn is_capturing(&self, _stream: RawStream) -> Result<bool> {
        Ok(false)
    }

    /// The rate of the clock in its blocks' timestamps, if those measure anything.
    fn ticks_per_us(&self) -> Result<Option<f64>> {
        Ok(None)
    }

    /// Whether it is sure to hold a cluster of these blocks at once, or in a cooperative launch all of them.
    fn cooperation(&self, _entry: &Entry, _grid: Grid) -> Result<Cooperation> {
        Ok(Cooperation::Refused)
    }

    /// How often a block may poll for another before it gives up.
    fn spin_limit(&self) -> u32 {
        0
    }

    /// An aligned word of the host's memory, which kernels reach at the same address.
    fn allocate_shared_word(&self) -> Result<*mut u32> {
        match self.info() {
            DeviceInfo { has_host_memory: true, .. } => self.allocate(4).map(<*mut u8>::cast),
            DeviceInfo { id, .. } => Err(Error::Unsupported(format!("{id} shares no memory with the host"))),
        }
    }

    /// Waits for all of the device's work first.
    ///
    /// # Safety
    /// `word` came from `allocate_shared_word` and is not used again.
    unsafe fn free_shared_word(&self, word: *mut u32) {
        // SAFETY: the caller's promise.
        unsafe { self.free(word.cast()) }
    }

    /// What to plan for, or why this build cannot run its kernels here.
    fn arch(&self) -> Result<Arch> {
        self.info().arch.clone()
    }
}

pub type Shared = Arc<dyn Backend>;

/// A stream that is destroyed when this is dropped.
pub trait Stream {
    fn raw(&self) -> RawStream;
}

/// Recorded launches.
///
/// # Safety
/// All the memory that they use is still allocated, and any stream is alive and of their device.
pub trait Graph {
    unsafe fn replay(&self, stream: RawStream) -> Result<()>;

    /// The fastest of a few replays on a stream of its own, for which it waits.
    unsafe fn least_us(&self) -> Result<f64>;
}
