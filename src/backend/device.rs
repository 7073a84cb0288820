//! The `Backend` trait, how devices are named, and their capabilities. Callers test a capability, not a kind.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::launch::{Argument, CooperativeSupport, Grid};
use super::resources::{Graph, Memory, RawStream, Stream};
use crate::arch::{Arch, Vendor};
use crate::error::{Error, Result};
use crate::kernels::Entry;

/// An open device, which any thread may call. A stream's work runs in order, and of the operations that enqueue work
/// only `read` is sure to wait for it.
///
/// Besides `Memory`, only `info` and `launch` are required. The defaults suit a backend without streams, graphs, a
/// timer or cooperative launches.
pub trait Backend: Memory + Any + Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// # Safety
    /// `argument` and `grid` come from a plan for `entry` on this architecture, and all memory that the argument points
    /// to is on this device and outlives the launch.
    unsafe fn launch(&self, stream: RawStream, entry: &Entry, grid: Grid, argument: Argument) -> Result<()>;

    fn main_stream(&self) -> RawStream {
        std::ptr::null_mut()
    }

    /// Returns `None` if the backend has only its main stream.
    fn create_stream(&self) -> Result<Option<Box<dyn Stream>>> {
        Ok(None)
    }

    /// # Safety
    /// The stream is alive and belongs to this device.
    unsafe fn synchronize(&self, _stream: RawStream) -> Result<()> {
        Ok(())
    }

    /// Captures what `enqueue` puts on a new stream. Returns `None` if the backend has no graphs.
    fn record(self: Arc<Self>, _enqueue: &dyn Fn(RawStream) -> Result<()>) -> Result<Option<Box<dyn Graph>>> {
        Ok(None)
    }

    /// Whether the stream's work is being captured in a graph.
    ///
    /// # Safety
    /// As for `synchronize`.
    unsafe fn is_capturing(&self, _stream: RawStream) -> Result<bool> {
        Ok(false)
    }

    /// The rate of the clock in blocks' timestamps, or `None` if they do not measure time.
    #[cfg_attr(not(feature = "harness"), expect(dead_code, reason = "only timelines need it"))]
    fn ticks_per_us(&self) -> Result<Option<f64>> {
        Ok(None)
    }

    /// Whether a cluster of these blocks, or all blocks of a cooperative launch, are sure to be resident together.
    fn cooperative_support(&self, _entry: &Entry, _grid: Grid) -> Result<CooperativeSupport> {
        Ok(CooperativeSupport::Unsupported)
    }

    /// How many times a block polls for another before it gives up.
    fn spin_limit(&self) -> u32 {
        0
    }

    /// Allocates an aligned word of host memory that kernels can access at the same address.
    fn allocate_shared_word(&self) -> Result<*mut u32> {
        match self.info() {
            DeviceInfo { has_host_memory: true, .. } => self.allocate(4).map(<*mut u8>::cast),
            DeviceInfo { id, .. } => Err(Error::Unsupported(format!("{id} shares no memory with the host"))),
        }
    }

    /// Frees the word once all of the device's work has finished.
    ///
    /// # Safety
    /// `word` came from `allocate_shared_word` and is not used again.
    unsafe fn free_shared_word(&self, word: *mut u32) {
        // SAFETY: the caller's promise.
        unsafe { self.free(word.cast()) }
    }

    /// The architecture to plan for, or why this build cannot run its kernels on the device.
    fn arch(&self) -> Result<Arch> {
        self.info().arch.clone()
    }
}

pub type SharedBackend = Arc<dyn Backend>;

/// How one backend's devices are named, described and opened.
pub struct Platform {
    /// The part of a device's name before the colon.
    pub name: &'static str,
    /// The syntax of the names, for error messages.
    pub syntax: &'static str,
    /// Parses the part of a name after the colon.
    pub parse: fn(Option<&str>) -> std::result::Result<Selector, String>,
    /// Describes a device without opening it, since that can take seconds.
    #[cfg_attr(not(feature = "harness"), expect(dead_code, reason = "only the harness describes devices"))]
    pub describe: fn(DeviceId) -> Result<DeviceInfo>,
    pub open: fn(DeviceId) -> Result<SharedBackend>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Selector {
    None,
    Index(u32),
    /// The name of an architecture or an instruction set.
    Name(&'static str),
}

#[derive(Clone, Copy)]
pub struct DeviceId {
    pub platform: &'static Platform,
    pub selector: Selector,
}

#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "harness"), expect(dead_code, reason = "only the harness reads some fields"))]
pub struct DeviceInfo {
    pub id: DeviceId,
    pub name: String,
    /// The architecture to plan for, or why this build cannot run its kernels on the device.
    pub arch: Result<Arch>,
    /// `arch_name` and `cus` are known even when `arch` is an error.
    pub arch_name: String,
    pub cus: u32,
    /// `None` if the device uses host memory.
    pub memory_bytes: Option<u64>,
    pub kernel_compiler: Option<String>,
    /// A hash of the kernels' source and compiler, or `None` if the kernels cannot be timed.
    pub kernels_hash: Option<u64>,
    pub driver: Option<String>,
    /// False if the device computes on the host's cores.
    pub is_gpu: bool,
    /// An emulated device's times mean nothing.
    pub is_emulated: bool,
    /// Whether the host can dereference the device's addresses.
    pub has_host_memory: bool,
    /// The vendor whose runtime drives the device, and whose libraries therefore run on it.
    pub vendor: Option<Vendor>,
}

impl DeviceInfo {
    /// Whether the device computes in this process's threads and memory, as CPU libraries do.
    #[cfg(feature = "harness")]
    pub fn is_native_cpu(&self) -> bool {
        self.has_host_memory && !self.is_emulated
    }

    /// Describes a device with no capabilities, which the caller then fills in.
    pub fn new(id: DeviceId, name: String, arch: Arch) -> Self {
        Self {
            id,
            name,
            arch_name: arch.name().into(),
            cus: arch.cus(),
            arch: Ok(arch),
            memory_bytes: None,
            kernel_compiler: None,
            kernels_hash: None,
            driver: None,
            is_gpu: false,
            is_emulated: false,
            has_host_memory: false,
            vendor: None,
        }
    }
}

impl Platform {
    pub const fn device(&'static self, selector: Selector) -> DeviceId {
        DeviceId { platform: self, selector }
    }

    /// A `parse` for devices that are numbered.
    pub(super) fn parse_index(text: Option<&str>) -> std::result::Result<Selector, String> {
        text.unwrap_or("0").parse().map(Selector::Index).map_err(|_| "write a number after the colon".into())
    }
}

impl DeviceId {
    #[cfg(feature = "harness")]
    pub fn describe(self) -> Result<DeviceInfo> {
        (self.platform.describe)(self)
    }

    pub fn open(self) -> Result<SharedBackend> {
        (self.platform.open)(self)
    }

    pub fn is_of(self, platform: &Platform) -> bool {
        self.platform.name == platform.name
    }

    /// The device's number, or 0 on a platform that does not number them.
    pub fn index(self) -> u32 {
        if let Selector::Index(index) = self.selector { index } else { 0 }
    }
}

impl PartialEq for DeviceId {
    fn eq(&self, other: &Self) -> bool {
        self.is_of(other.platform) && self.selector == other.selector
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.selector {
            Selector::None => out.write_str(self.platform.name),
            Selector::Index(index) => write!(out, "{}:{index}", self.platform.name),
            Selector::Name(name) => write!(out, "{}:{name}", self.platform.name),
        }
    }
}

impl fmt::Debug for DeviceId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
