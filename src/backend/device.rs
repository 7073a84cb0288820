//! Devices as users name them, and what each can do. Callers ask for a capability, and not for a kind.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::launch::{Argument, Cooperation, Grid};
use super::resources::{Graph, Memory, RawStream, Stream};
use crate::arch::{Arch, Vendor};
use crate::error::{Error, Result};
use crate::kernels::Entry;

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

/// One backend's devices.
pub struct Platform {
    /// What their names start with.
    pub name: &'static str,
    /// How those are written, for messages.
    pub forms: &'static str,
    /// Reads what follows the colon.
    pub parse: fn(Option<&str>) -> std::result::Result<Detail, String>,
    /// Without opening it, which may take seconds.
    pub describe: fn(DeviceId) -> Result<DeviceInfo>,
    pub open: fn(DeviceId) -> Result<Shared>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    None,
    Index(u32),
    /// Of an architecture or an instruction set.
    Name(&'static str),
}

#[derive(Clone, Copy)]
pub struct DeviceId {
    pub platform: &'static Platform,
    pub detail: Detail,
}

#[derive(Debug, Clone)]
pub struct DeviceInfo {
    pub id: DeviceId,
    pub name: String,
    /// What to plan for, or why this build cannot run its kernels here.
    pub arch: Result<Arch>,
    /// These two are known even then.
    pub arch_name: String,
    pub cus: u32,
    /// None where that is the host's.
    pub memory_bytes: Option<u64>,
    pub kernel_compiler: Option<String>,
    /// Of the kernels' source and compiler. None where they cannot be timed.
    pub kernels_hash: Option<u64>,
    pub driver: Option<String>,
    /// If not, it computes on the host's cores.
    pub is_gpu: bool,
    /// Then its times mean nothing.
    pub is_emulated: bool,
    /// Whether its addresses are the process's own.
    pub has_host_memory: bool,
    /// Whose runtime it has, and so whose libraries run on it.
    pub vendor: Option<Vendor>,
}

impl DeviceInfo {
    /// Whether it computes in the process's own threads and memory, as a CPU's libraries do.
    pub fn is_native_cpu(&self) -> bool {
        self.has_host_memory && !self.is_emulated
    }

    /// With no capabilities yet.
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
    pub const fn device(&'static self, detail: Detail) -> DeviceId {
        DeviceId { platform: self, detail }
    }

    /// A `parse` for devices that are numbered.
    pub(super) fn parse_index(text: Option<&str>) -> std::result::Result<Detail, String> {
        text.unwrap_or("0").parse().map(Detail::Index).map_err(|_| "write a number after the colon".into())
    }
}

impl DeviceId {
    pub fn describe(self) -> Result<DeviceInfo> {
        (self.platform.describe)(self)
    }

    pub fn open(self) -> Result<Shared> {
        (self.platform.open)(self)
    }

    pub fn is_of(self, platform: &Platform) -> bool {
        self.platform.name == platform.name
    }

    /// Zero where devices are not numbered.
    pub fn index(self) -> u32 {
        if let Detail::Index(index) = self.detail { index } else { 0 }
    }
}

impl PartialEq for DeviceId {
    fn eq(&self, other: &Self) -> bool {
        self.is_of(other.platform) && self.detail == other.detail
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.detail {
            Detail::None => out.write_str(self.platform.name),
            Detail::Index(index) => write!(out, "{}:{index}", self.platform.name),
            Detail::Name(name) => write!(out, "{}:{name}", self.platform.name),
        }
    }
}

impl fmt::Debug for DeviceId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
