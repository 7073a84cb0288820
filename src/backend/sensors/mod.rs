//! A GPU's clocks, and what holds them down, as far as its driver tells.

mod amd;
mod nvidia;
mod source;

use std::path::Path;

pub use source::Reading;
use source::Source;

use super::gpu::Runtime;
use crate::arch::Vendor;

pub struct Sensors(Option<Box<dyn Source>>);

impl Sensors {
    /// It may know nothing.
    pub fn open(runtime: &Runtime, index: u32) -> Self {
        let pci_id = runtime.pci_id(index).ok();
        Self(pci_id.and_then(|id| -> Option<Box<dyn Source>> {
            Some(match runtime.vendor {
                Vendor::Amd => Box::new(amd::Sysfs::open(Path::new("/sys"), &id)),
                Vendor::Nvidia => Box::new(nvidia::Nvml::open(&id)?),
            })
        }))
    }

    #[cfg(any(test, fuzzing))]
    pub fn in_sysfs(root: &Path, pci_id: &str) -> Self {
        Self(Some(Box::new(amd::Sysfs::open(root, pci_id))))
    }

    /// The version of the kernel's driver.
    pub fn driver(&self) -> Option<String> {
        self.0.as_ref()?.driver()
    }

    /// Where the driver keeps counts, the throttling is all that there was since the last reading, or since `open`.
    pub fn read(&self) -> Reading {
        self.0.as_ref().map(|source| source.read()).unwrap_or_default()
    }
}
