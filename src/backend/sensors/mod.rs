//! A GPU's clocks, and what holds them down, as far as its driver tells.

mod amd;
mod nvidia;

use std::collections::BTreeSet;
use std::path::Path;

use super::gpu::Runtime;
use crate::arch::Vendor;

pub struct Sensors(Option<Box<dyn Source>>);

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Reading {
    pub clock_mhz: Option<u32>,
    pub memory_mhz: Option<u32>,
    /// Of "power", "thermal", "current" and "hardware". None where the driver does not tell.
    pub throttling: Option<Causes>,
}

type Causes = BTreeSet<&'static str>;

trait Source {
    fn driver(&self) -> Option<String>;

    fn read(&self) -> Reading;
}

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

/// Those whose masks meet `bits`.
fn causes_in(bits: u64, masks: &[(u64, &'static str)]) -> Causes {
    masks.iter().filter(|(mask, _)| bits & mask != 0).map(|&(_, cause)| cause).collect()
}
