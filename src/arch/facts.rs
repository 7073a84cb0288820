//! Every architecture that wavefill has facts for. docs/reference/architectures.md names the vendors' documents.

use super::Family::{self, Ada, Ampere, Cdna, Gcn, Hopper, OpenClCpu, OpenClGpu, Rdna2, Rdna3, Rdna4};
use super::{Card, GpuArch};

/// `unit` is KiB of registers and of LDS, and the most waves and blocks. `cu_flops` are operations a cycle. `whole`
/// is units, MHz, GB/s of memory, and MiB of the last cache.
const fn arch(
    name: &'static str,
    family: Family,
    unit: [u32; 4],
    cu_flops: [u32; 4],
    card: &'static str,
    whole: [u32; 4],
) -> GpuArch {
    let [register_kib, lds_kib, cu_waves, cu_blocks] = unit;
    let [units, megahertz, gigabytes_per_second, cache_mib] = whole;
    GpuArch {
        name,
        family,
        cus: units,
        cu_registers: register_kib * 256,
        cu_lds_bytes: lds_kib * 1024,
        cu_waves,
        cu_blocks,
        cu_flops,
        card: Card { name: card, megahertz, gigabytes_per_second, cache_mib },
    }
}

#[rustfmt::skip]
pub const ARCHS: &[GpuArch] = &[
    //                      regs  LDS waves blocks f32  tf32  half  f64   a typical card        units  MHz  GB/s cache
    arch("gfx906",  Gcn,    [256,  64, 40, 16], [ 128,    0,  256,  64], "Instinct MI50",      [ 60, 1725, 1024,   4]),
    arch("gfx908",  Cdna,   [256,  64, 40, 16], [ 256,    0, 1024,  64], "Instinct MI100",     [120, 1502, 1229,   8]),
    arch("gfx90a",  Cdna,   [512,  64, 32, 16], [ 256,    0, 1024, 256], "Instinct MI210",     [104, 1700, 1638,   8]),
    arch("gfx942",  Cdna,   [512,  64, 32, 16], [ 256, 1024, 2048, 256], "Instinct MI300X",    [304, 2100, 5300, 256]),
    arch("gfx950",  Cdna,   [512, 160, 32, 16], [ 256,    0, 4096, 128], "Instinct MI355X",    [256, 2400, 8000, 256]),
    arch("gfx1030", Rdna2,  [512, 128, 64, 32], [ 256,    0,  512,  16], "Radeon RX 6900 XT",  [ 40, 2250,  512, 128]),
    arch("gfx1031", Rdna2,  [512, 128, 64, 32], [ 256,    0,  512,  16], "Radeon RX 6700 XT",  [ 20, 2581,  384,  96]),
    arch("gfx1032", Rdna2,  [512, 128, 64, 32], [ 256,    0,  512,  16], "Radeon RX 6600 XT",  [ 16, 2589,  256,  32]),
    arch("gfx1100", Rdna3,  [768, 128, 64, 32], [ 512,    0, 1024,   8], "Radeon RX 7900 XTX", [48, 2500,  960,  96]),
    arch("gfx1101", Rdna3,  [768, 128, 64, 32], [ 512,    0, 1024,   8], "Radeon RX 7800 XT",  [ 30, 2430,  624,  64]),
    arch("gfx1102", Rdna3,  [512, 128, 64, 32], [ 512,    0, 1024,   8], "Radeon RX 7600",     [ 16, 2655,  288,  32]),
    arch("gfx1151", Rdna3,  [768, 128, 64, 32], [ 512,    0, 1024,   8], "Radeon 8060S",       [ 20, 2900,  256,  32]),
    arch("gfx1200", Rdna4,  [768, 128, 64, 32], [ 512,    0, 2048,   8], "Radeon RX 9060 XT",  [ 16, 3130,  320,  32]),
    arch("gfx1201", Rdna4,  [768, 128, 64, 32], [ 512,    0, 2048,   8], "Radeon RX 9070 XT",  [ 32, 2970,  640,  64]),
    // Where f32 is split into tf32, it has a third of that rate.
    arch("sm_80",   Ampere, [256, 164, 64, 32], [ 341, 1024, 2048, 128], "A100 SXM",           [108, 1410, 2039,  40]),
    arch("sm_86",   Ada,    [256, 100, 48, 16], [ 256,  256,  512,   4], "GeForce RTX 3090",   [ 82, 1695,  936,   6]),
    arch("sm_89",   Ada,    [256, 100, 48, 24], [ 256,  256,  512,   4], "GeForce RTX 4090",   [128, 2520, 1008,  72]),
    arch("sm_90a",  Hopper, [256, 228, 64, 32], [ 683, 2048, 4096, 256], "H100 SXM",           [132, 1980, 3350,  50]),
    arch("sm_100",  Ampere, [256, 228, 64, 32], [1365, 4096, 8192, 128], "B200",               [148, 1965, 7700, 126]),
    arch("sm_120",  Ada,    [256, 100, 48, 24], [ 256,  256,  512,   4], "GeForce RTX 5090",   [170, 2407, 1792,  96]),
    // The least that any NVIDIA GPU since Ampere has.
    arch(PTX,       Ada,    [256, 100, 48, 16], [ 256,  256,  512,   4], "",                   [ 82, 1695,  936,   6]),
];

/// OpenCL tells only a device's units and clock, which take the place of these. The rest is typical.
#[rustfmt::skip]
pub const OPENCL_GPU: GpuArch = arch("opencl-gpu", OpenClGpu, [256, 64, 48, 16], [256, 0, 256, 32], "", [64, 1700, 1000, 8]);
#[rustfmt::skip]
pub const OPENCL_CPU: GpuArch = arch("opencl-cpu", OpenClCpu, [256, 64,  1,  1], [ 64, 0,  64, 32], "", [ 8, 3000,   40, 32]);

/// The target whose code NVIDIA's driver compiles for whatever card it finds.
pub const PTX: &str = "compute_80";

/// An architecture with no row takes the facts of the row that the start of its name leads to.
pub const RELATIVES: [(&str, &str); 6] = [
    ("gfx103", "gfx1032"),
    ("gfx11", "gfx1102"),
    ("gfx12", "gfx1200"),
    ("sm_8", "sm_86"),
    ("sm_10", "sm_100"),
    ("sm_12", "sm_120"),
];

/// Parts of a processor, for runtimes that do not say so.
pub const INTEGRATED: [&str; 5] = ["gfx1033", "gfx1035", "gfx1036", "gfx1103", "gfx115"];
