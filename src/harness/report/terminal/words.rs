//! Each vendor's own words for its hardware.

use crate::arch::{Arch, Vendor};

/// What one of a device's compute units is called.
pub fn compute_unit(vendor: Option<Vendor>) -> &'static str {
    if vendor == Some(Vendor::Nvidia) { "SM" } else { "CU" }
}

/// As `compute_unit`, but "thread" for a CPU.
pub fn compute_unit_of(arch: &Arch) -> &'static str {
    arch.gpu().map_or("thread", |gpu| compute_unit(gpu.family.vendor()))
}
