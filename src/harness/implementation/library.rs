//! The libraries that baselines load at run time.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::arch::Vendor;
use crate::backend::{DeviceInfo, opencl};
use crate::harness::store::conda_install;

/// What is known of a library without loading it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Library {
    pub name: &'static str,
    pub runs_on: RunsOn,
    pub install: Install,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunsOn {
    /// The host's cores, whatever the run's device is.
    Cpu,
    OpenCl,
    /// HIP or CUDA.
    AnyGpu,
    Gpu(Vendor),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Install {
    CondaPackage(&'static str),
    PipPackage(&'static str),
    Instructions(&'static str),
}

impl RunsOn {
    pub fn includes(self, device: &DeviceInfo) -> bool {
        match self {
            Self::Cpu => true,
            Self::OpenCl => device.id.is_of(&opencl::PLATFORM),
            Self::AnyGpu => device.vendor.is_some(),
            Self::Gpu(vendor) => device.vendor == Some(vendor),
        }
    }

    /// The kind of device that is needed, worded for a user who has `device` instead.
    pub fn describe(self, device: &DeviceInfo) -> String {
        match self {
            Self::Cpu => "a CPU".into(),
            Self::OpenCl => "an OpenCL device".into(),
            Self::AnyGpu => if device.has_host_memory { "a GPU" } else { "HIP or CUDA" }.into(),
            Self::Gpu(vendor) => format!("an {vendor} GPU"),
        }
    }
}

impl Library {
    pub fn install_hint(&self) -> String {
        match self.install {
            Install::CondaPackage(package) => {
                format!("Run `{}`, with that environment active", conda_install([package]))
            }
            Install::PipPackage(package) => format!("Run `pip install {package}`"),
            Install::Instructions(text) => text.into(),
        }
    }
}

/// A library that loaded.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LoadedLibrary {
    /// For a plug-in, its description.
    pub version: String,
    pub path: String,
    pub is_on_cpu: bool,
}

impl LoadedLibrary {
    pub fn new(version: String, path: &Path) -> Self {
        Self { version, path: path.display().to_string(), is_on_cpu: false }
    }

    pub fn on_cpu(version: String, path: &Path) -> Self {
        Self { is_on_cpu: true, ..Self::new(version, path) }
    }

    /// The text after `stem` in the name of a loaded file. This is for libraries that have no version call.
    pub fn version_in_name(stem: &str) -> String {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
        maps.lines().find_map(|line| Some(line.split_once(stem)?.1)).unwrap_or("of unknown version").into()
    }
}
