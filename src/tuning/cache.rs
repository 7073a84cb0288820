//! Finds and reads the tuning cache. Whatever the file is, reading it neither blocks nor stops the program.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use serde::{Deserialize, Serialize};

use super::entry::{DeviceEntry, TunedDevice};
use crate::arch::Arch;
use crate::backend::DeviceInfo;
use crate::plan::Planner;

pub const FORMAT_VERSION: u64 = 1;
const VARIABLE: &str = "WAVEFILL_TUNING";

pub struct TuningCache {
    pub path: PathBuf,
    /// Whether the user named the file. Such a file may not be a cache at all, so it is never moved aside.
    #[cfg_attr(not(feature = "harness"), expect(dead_code, reason = "only the harness writes"))]
    pub is_named: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub format_version: u64,
    pub devices: Vec<DeviceEntry>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("is damaged ({0})")]
    Damaged(serde_json::Error),
    #[error("has format {0}, which needs a newer wavefill")]
    Newer(u64),
    #[error("cannot be read ({0})")]
    Unreadable(#[from] io::Error),
    #[error("is stale (it was made with other kernels)")]
    Stale,
}

impl TuningCache {
    /// A larger file would hold up every program that opens a device.
    pub const MAX_BYTES: u64 = 64 << 20;

    /// The file at `path`, or else the one that `WAVEFILL_TUNING` names, or else the one in the user's cache directory.
    /// The error says why there is none.
    pub fn at(path: Option<&Path>) -> Result<Self, String> {
        let named = match (path, env::var_os(VARIABLE).filter(|value| !value.is_empty())) {
            (Some(path), _) => Some(path.to_owned()),
            (None, Some(value)) if value.eq_ignore_ascii_case("off") => {
                return Err(format!("{VARIABLE} turns the tuning cache off"));
            }
            (None, value) => value.map(PathBuf::from),
        };
        let is_named = named.is_some();
        let path = named.or_else(|| Some(dirs::cache_dir()?.join("wavefill/tuning.json")));
        Ok(Self { path: path.ok_or("there is no cache directory to hold a tuning cache")?, is_named })
    }

    fn bytes(&self) -> io::Result<Vec<u8>> {
        // Opening a FIFO would wait for a writer, and opening a device may act on it.
        if !fs::metadata(&self.path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.path)?;
        if file.metadata()?.len() > Self::MAX_BYTES {
            return Err(io::Error::other(format!("it is over the limit of {} MiB", Self::MAX_BYTES >> 20)));
        }
        let mut bytes = Vec::new();
        file.take(Self::MAX_BYTES).read_to_end(&mut bytes).map(|_| bytes)
    }

    /// Every device's entry. A file that does not exist has none.
    pub fn read(&self) -> Result<Vec<DeviceEntry>, ReadError> {
        #[derive(Deserialize)]
        struct Version {
            format_version: u64,
        }
        let bytes = match self.bytes() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            read => read?,
        };
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        match serde_json::from_slice(text).map_err(ReadError::Damaged)? {
            Version { format_version: newer } if newer > FORMAT_VERSION => Err(ReadError::Newer(newer)),
            _ => Ok(serde_json::from_slice::<Contents>(text).map_err(ReadError::Damaged)?.devices),
        }
    }

    /// What can be used of the device's entry, and why that is not all of it.
    pub fn entry(&self, device: &TunedDevice) -> (DeviceEntry, Option<ReadError>) {
        match self.read().map(|mut entries| DeviceEntry::take(&mut entries, device)) {
            Ok((entry, is_stale)) => (entry, is_stale.then_some(ReadError::Stale)),
            Err(error) => (DeviceEntry::default(), Some(error)),
        }
    }

    /// Says what `entry` returned.
    pub fn status(&self, entry: &DeviceEntry, error: Option<&ReadError>) -> String {
        match error {
            Some(error) => format!("{self} {error}, and is ignored"),
            None if !self.path.exists() => format!("{self} does not exist"),
            None => format!("{self} has {} for this device", entry.summary()),
        }
    }
}

impl fmt::Display for TuningCache {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "the tuning cache {}", self.path.display())
    }
}

/// The library's planner for a device, and a sentence on what it took from the tuning cache.
pub fn planner_for(info: &DeviceInfo, arch: Arch) -> (Planner, String) {
    let device = TunedDevice::of(info).ok_or_else(|| "the emulator has no tuning cache".to_owned());
    let (entry, status) = match device.and_then(|device| Ok((TuningCache::at(None)?, device))) {
        Ok((cache, device)) => {
            let (entry, error) = cache.entry(&device);
            let status = cache.status(&entry, error.as_ref());
            (entry, status)
        }
        Err(why) => (DeviceEntry::default(), why),
    };
    (entry.planner(arch), status)
}
