//! Facts about GPUs and CPUs, and occupancy from them. The build script reads this module too.

mod cpu;
mod facts;
pub mod installation;
mod occupancy;
pub mod presence;

use std::fmt;

pub use cpu::{CpuArch, Isa};
pub use facts::{ARCHS, OPENCL_CPU, OPENCL_GPU, PTX};
pub use occupancy::{Demand, Residency};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    Amd,
    Nvidia,
}

impl Vendor {
    pub const ALL: [Self; 2] = [Self::Amd, Self::Nvidia];
}

impl fmt::Display for Vendor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Amd => "AMD",
            Self::Nvidia => "NVIDIA",
        })
    }
}

/// Architectures that run the same kernels with the same lane layout.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Gcn,
    Cdna,
    Rdna2,
    Rdna3,
    Rdna4,
    /// NVIDIA GPUs whose matrix cores, with three products for one, outrun the vector units.
    Ampere,
    /// Those where they do not.
    Ada,
    Hopper,
    /// Any OpenCL device that runs a block's threads side by side. Its kernels do not depend on a wave's size.
    OpenClGpu,
    /// One where a core runs a whole block, as a loop.
    OpenClCpu,
}

impl Family {
    /// Those whose kernels are in `hip/`.
    pub const ALL: [Self; 8] =
        [Self::Gcn, Self::Cdna, Self::Rdna2, Self::Rdna3, Self::Rdna4, Self::Ampere, Self::Ada, Self::Hopper];

    pub const OPENCL: [Self; 2] = [Self::OpenClGpu, Self::OpenClCpu];

    /// Whose runtime runs its kernels. None for OpenCL.
    pub fn vendor(self) -> Option<Vendor> {
        match self {
            Self::Gcn | Self::Cdna | Self::Rdna2 | Self::Rdna3 | Self::Rdna4 => Some(Vendor::Amd),
            Self::Ampere | Self::Ada | Self::Hopper => Some(Vendor::Nvidia),
            Self::OpenClGpu | Self::OpenClCpu => None,
        }
    }

    pub fn is_amd(self) -> bool {
        self.vendor() == Some(Vendor::Amd)
    }

    pub fn is_opencl(self) -> bool {
        self.vendor().is_none()
    }

    pub fn wave(self) -> u32 {
        match self {
            Self::Gcn | Self::Cdna => 64,
            Self::OpenClCpu => 256,
            _ => 32,
        }
    }

    pub fn is_rdna(self) -> bool {
        matches!(self, Self::Rdna2 | Self::Rdna3 | Self::Rdna4)
    }
}

/// The arithmetic that kernels are built for. f16 and bf16 share theirs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    F32,
    Tf32,
    Half,
    F64,
}

impl Precision {
    pub const ALL: [Self; 4] = [Self::F32, Self::Tf32, Self::Half, Self::F64];

    pub fn element_bytes(self) -> u32 {
        match self {
            Self::Half => 2,
            Self::F32 | Self::Tf32 => 4,
            Self::F64 => 8,
        }
    }

    pub fn sum_bytes(self) -> u32 {
        self.element_bytes().max(4)
    }
}

/// What a plan is made for. A unit is what runs a block: a GPU's CU, or one of a CPU's threads.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Arch {
    Gpu(GpuArch),
    Cpu(CpuArch),
}

impl From<&GpuArch> for Arch {
    fn from(gpu: &GpuArch) -> Self {
        Self::Gpu(*gpu)
    }
}

impl From<&Self> for Arch {
    fn from(arch: &Self) -> Self {
        *arch
    }
}

impl Arch {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Gpu(gpu) => gpu.name,
            Self::Cpu(cpu) => cpu.isa.name(),
        }
    }

    pub fn cus(&self) -> u32 {
        match self {
            Self::Gpu(gpu) => gpu.cus,
            Self::Cpu(cpu) => cpu.threads,
        }
    }

    pub fn gpu(&self) -> Option<&GpuArch> {
        if let Self::Gpu(gpu) = self { Some(gpu) } else { None }
    }

    /// See `GpuArch::serving`. No CPU has tf32.
    pub fn serving(&self, wanted: Precision) -> Precision {
        match (self, wanted) {
            (Self::Gpu(gpu), _) => gpu.serving(wanted),
            (Self::Cpu(_), Precision::Tf32) => Precision::F32,
            (Self::Cpu(_), _) => wanted,
        }
    }

    /// How much of a unit one block takes.
    pub fn share_of_a_cu(&self, threads: u32) -> f64 {
        self.gpu().map_or(1.0, |gpu| gpu.share_of_a_cu(threads))
    }

    /// The most blocks that one launch may have.
    pub fn most_blocks(&self, threads: u32) -> u64 {
        self.gpu().map_or(i32::MAX as u64, |gpu| gpu.most_blocks(threads))
    }
}

/// A unit is what a block runs on: AMD's compute unit (on RDNA, workgroup processor) or NVIDIA's SM.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct GpuArch {
    pub name: &'static str,
    pub family: Family,
    /// Of a typical card; a device that is present gives its own.
    pub cus: u32,
    /// 32-bit registers.
    pub cu_registers: u32,
    pub cu_lds_bytes: u32,
    pub cu_waves: u32,
    pub cu_blocks: u32,
    /// Operations in a cycle with the best instruction, by precision. Zero where it has none.
    pub cu_flops: [u32; 4],
    pub card: Card,
}

/// A typical card of an architecture.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Card {
    /// Empty where the figures are only a relative's.
    pub name: &'static str,
    pub megahertz: u32,
    pub gigabytes_per_second: u32,
    pub cache_mib: u32,
}

impl GpuArch {
    pub const SIMDS: u32 = 4;

    /// A row of the table, or a card that is known by its family.
    pub fn named(name: &str) -> Option<Self> {
        let row = |name: &str| ARCHS.iter().find(|arch| arch.name == name).copied();
        // Drivers report Hopper as sm_90; its kernels need the `a` target.
        row(if name == "sm_90" { "sm_90a" } else { name }).or_else(|| {
            let number =
                |prefix| name.strip_prefix(prefix)?.parse::<u16>().ok().filter(|_| !name.contains('+'));
            let relative = facts::RELATIVES.iter().find(|(start, _)| name.starts_with(start));
            let relative = relative.filter(|(_, row)| row.len() == name.len()).map(|&(_, row)| row);
            let relative = match (number("gfx"), number("sm_")) {
                (Some(_), _) => row(relative?)?,
                (_, Some(80..)) => row(relative.unwrap_or(PTX))?,
                _ => return None,
            };
            // A program meets only a few names.
            Some(Self {
                name: String::leak(name.into()),
                card: Card { name: "", ..relative.card },
                ..relative
            })
        })
    }

    pub fn names() -> String {
        let rows: Vec<_> = ARCHS.iter().map(|arch| arch.name).collect();
        format!("{}, other gfx103x, gfx11xx and gfx12xx, and other NVIDIA GPUs past sm_80", rows.join(", "))
    }

    pub fn is_integrated(name: &str) -> bool {
        facts::INTEGRATED.iter().any(|start| name.starts_with(start))
    }

    /// What serves a request. tf32 only permits less accuracy, so a GPU that lacks it uses f32.
    pub fn serving(&self, wanted: Precision) -> Precision {
        if self.cu_flops[wanted as usize] == 0 { Precision::F32 } else { wanted }
    }

    pub fn cu_flop(&self, precision: Precision) -> u32 {
        self.cu_flops[self.serving(precision) as usize]
    }

    /// One block's waves, over the most that a unit holds.
    pub fn share_of_a_cu(&self, threads: u32) -> f64 {
        f64::from(threads.div_ceil(self.family.wave())) / f64::from(self.cu_waves)
    }

    /// The most LDS that one block may have.
    pub fn block_lds_bytes(&self) -> u32 {
        if self.family.is_amd() { 64 << 10 } else { self.cu_lds_bytes - 1024 }
    }

    pub fn peak_gflops(&self, precision: Precision) -> f64 {
        f64::from(self.cus * self.cu_flop(precision)) * f64::from(self.card.megahertz) / 1e3
    }

    /// The most blocks that one launch may have.
    pub fn most_blocks(&self, threads: u32) -> u64 {
        let by_threads = if self.family.is_amd() { u32::MAX / threads } else { u32::MAX };
        u64::from(by_threads.min(i32::MAX as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_with_no_row_takes_its_familys_facts() {
        let facts = |name| GpuArch::named(name).map(|arch| (arch.name, arch.family, arch.cu_registers / 256));
        for (name, family, register_kib) in [
            ("gfx1035", Family::Rdna2, 512),
            ("gfx1103", Family::Rdna3, 512),
            ("gfx1202", Family::Rdna4, 768),
            ("sm_87", Family::Ada, 256),
            ("sm_103", Family::Ampere, 256),
            ("sm_130", Family::Ada, 256),
        ] {
            assert_eq!(facts(name), Some((name, family, register_kib)));
            assert_eq!(GpuArch::named(name).unwrap().card.name, "");
        }
        for unknown in ["gfx1010", "gfx11", "gfx11000", "gfx110x", "gfx900", "sm_75", "sm_8", "sm_+90", ""] {
            assert_eq!(facts(unknown), None, "{unknown}");
        }
    }

    #[test]
    fn peaks_are_the_vendors_own() {
        let assert_peak = |name, precision, tflops: f64| {
            let ours = GpuArch::named(name).unwrap().peak_gflops(precision) / 1e3;
            assert!((ours / tflops - 1.0).abs() < 0.01, "{name} {precision:?}");
        };
        for (name, tflops) in [
            ("gfx906", 13.3),
            ("gfx908", 46.1),
            ("gfx90a", 45.3),
            ("gfx942", 163.4),
            ("gfx950", 157.3),
            ("gfx1030", 23.0),
            ("gfx1100", 61.4),
            ("gfx1201", 48.7),
            ("sm_80", 156.0 / 3.0),
            ("sm_89", 82.6),
            // Dense tf32, which is quoted at 1830 MHz.
            ("sm_90a", 494.7 / 3.0 * 1980.0 / 1830.0),
        ] {
            assert_peak(name, Precision::F32, tflops);
        }
        for (name, precision, tflops) in [
            ("gfx908", Precision::Half, 184.6),
            ("gfx90a", Precision::F64, 45.3),
            ("gfx942", Precision::Half, 1307.4),
            ("gfx942", Precision::Tf32, 653.7),
            ("gfx950", Precision::F64, 78.6),
            ("gfx1100", Precision::Half, 122.8),
            ("gfx1201", Precision::Half, 195.0),
            ("sm_80", Precision::Half, 312.0),
            ("sm_80", Precision::F64, 19.5),
            ("sm_90a", Precision::F64, 66.9),
        ] {
            assert_peak(name, precision, tflops);
        }
    }
}
