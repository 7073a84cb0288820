//! The GPU kernels as the build compiled them for the emulator.

use std::ffi::c_void;

use super::table::{Entry, canonical_family};
use crate::arch::Family;
use crate::sys::kernel::Lane;

/// Runs one thread of an entry point, on its argument.
pub type EmulatedKernel = unsafe extern "C" fn(*const c_void, *mut Lane);

// Defines `built_for_emulator`.
include!(concat!(env!("OUT_DIR"), "/emulated.rs"));

pub fn emulated_kernel(family: Family, entry: &Entry) -> EmulatedKernel {
    built_for_emulator(canonical_family(family, entry.precision), entry.name)
        .expect("the entry point is of this family")
}
