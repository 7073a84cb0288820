//! The kernels in this build: code objects for GPUs, and functions for the emulator.

pub mod cpu;
mod element;
#[cfg(feature = "emulator")]
mod emulated;
pub mod opencl;
mod table;
#[cfg(test)]
mod tests;

pub use element::{Element, bytes_of};
#[cfg(feature = "emulator")]
pub use emulated::{EmulatedKernel, emulated_kernel};
#[cfg(test)]
pub use table::canonical_family;
#[cfg(any(feature = "harness", feature = "torch"))]
pub use table::{BIASES, EXPERT_TABLE_BUILDER, TABLE_UPLOAD};
pub use table::{
    EXPERTS, Entry, Loop, Tile, Usage, WINOGRAD, convolution_entries, entries, layer_entries,
    recurrent_entries, skinny_entry, state_rows_per_multiply, tiled_entries,
};

use crate::arch::{BlockResources, GpuArch, PTX};

pub struct CodeObject {
    pub arch: &'static str,
    pub compiler: &'static str,
    /// Each entry point's usage, in the table's order. Empty for PTX, which has no registers until it is loaded.
    usage: &'static [Usage],
    /// A hash of the source and the compiler.
    pub hash: u64,
    pub image: &'static [u8],
}

/// Loaders read an image's ELF headers in place.
#[allow(dead_code, reason = "unused in a build with no GPU compiler")]
#[repr(C, align(64))]
struct Aligned<T: ?Sized>(T);

// Defines CODE_OBJECTS, and LEFT_OUT: the targets that could not be built, with the reason.
include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

fn built(name: &str) -> Option<&'static CodeObject> {
    CODE_OBJECTS.iter().find(|code| code.arch == name)
}

/// The compiled entry point's resources, if this build has a code object for the architecture.
pub fn usage(arch: &GpuArch, entry: &Entry) -> Option<Usage> {
    built(arch.name)?.usage.get(entries(arch).iter().position(|other| other.name == entry.name)?).copied()
}

/// The resources that a block needs on a CU. With no `usage`, the entry point's budget stands in for its registers.
pub fn demand(
    arch: &GpuArch,
    entry: &Entry,
    usage: Option<Usage>,
    threads: u32,
    largest: Tile,
) -> BlockResources {
    BlockResources {
        threads,
        registers: usage.map_or(entry.registers, |usage| usage.registers),
        scalar_registers: usage.map_or(0, |usage| usage.scalar_registers),
        lds_bytes: usage.map_or(0, |usage| usage.lds_bytes) + entry.lds_bytes(arch.family, threads, largest),
    }
}

/// How many blocks fit on a CU, for a launch that lays out its own LDS.
pub fn resident_blocks(arch: &GpuArch, entry: &Entry, threads: u32, lds_bytes: u32) -> u32 {
    let demand = demand(arch, entry, usage(arch, entry), threads, entry.largest_tile());
    arch.residency(BlockResources { lds_bytes, ..demand }).blocks
}

/// The code that a GPU runs and the architecture to plan it for, or why there is none and what to do about it.
pub fn code_for(arch_name: &str) -> Result<(GpuArch, &'static CodeObject), String> {
    let Some(arch) = GpuArch::named(arch_name) else {
        return Err(format!("wavefill has no kernels for {arch_name}; it knows {}", GpuArch::names()));
    };
    let portable = || {
        let family = GpuArch::named(PTX)?.family;
        (family.vendor() == arch.family.vendor()).then_some((GpuArch { family, ..arch }, built(PTX)?))
    };
    built(arch.name).map(|code| (arch, code)).or_else(portable).ok_or_else(|| {
        let reason = LEFT_OUT.iter().find(|(name, _)| *name == arch.name);
        let reason = reason.map(|(_, reason)| format!(" ({reason})")).unwrap_or_default();
        let compiler = match arch.family.is_amd() {
            true => "hipcc or clang on PATH or under ROCM_PATH",
            false => "nvcc on PATH or under CUDA_PATH",
        };
        format!(
            "this build has no kernels for {0}{reason}. With {compiler}, rebuild: \
             WAVEFILL_ARCHS={0} cargo build --release",
            arch.name
        )
    })
}
