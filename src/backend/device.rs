//! Devices as users name them, and what each can do. Callers ask for a capability, and not for a kind.

use std::fmt;
use std::str::FromStr;

use super::{PLATFORMS, Shared};
use crate::arch::{Arch, Vendor};
use crate::error::Result;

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
        Self::without_kernels(id, name, (arch.name().into(), arch.cus()), Ok(arch))
    }

    pub(super) fn without_kernels(
        id: DeviceId,
        name: String,
        (arch_name, units): (String, u32),
        arch: Result<Arch>,
    ) -> Self {
        let (memory_bytes, kernel_compiler, kernels_hash, driver, vendor) = Default::default();
        let (is_gpu, is_emulated, has_host_memory) = Default::default();
        Self {
            id,
            name,
            arch,
            arch_name,
            cus: units,
            memory_bytes,
            kernel_compiler,
            kernels_hash,
            driver,
            is_gpu,
            is_emulated,
            has_host_memory,
            vendor,
        }
    }
}

impl Platform {
    pub const fn device(&'static self, detail: Detail) -> DeviceId {
        DeviceId { platform: self, detail }
    }

    /// A `parse` for devices that are numbered.
    pub(super) fn numbered(text: Option<&str>) -> std::result::Result<Detail, String> {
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

impl FromStr for DeviceId {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let (name, detail) = text.split_once(':').map_or((text, None), |(name, detail)| (name, Some(detail)));
        let platform = PLATFORMS.iter().find(|platform| platform.name == name).ok_or_else(|| match name {
            "host" => "`host` is the emulator, and this build lacks the feature `emulator`".into(),
            _ => {
                let forms = Vec::from_iter(PLATFORMS.iter().map(|platform| platform.forms));
                format!("a device is one of `gpu`, {}", forms.join(", "))
            }
        })?;
        (platform.parse)(detail).map(|detail| platform.device(detail))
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
