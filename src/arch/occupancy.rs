//! How many waves and blocks of a kernel a compute unit holds at once.

use std::fmt;

use super::{Family, GpuArch, Vendor};

/// What one block asks of a unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Demand {
    pub threads: u32,
    /// Vector registers for each thread, and scalar ones for each wave.
    pub registers: u32,
    pub scalar_registers: u32,
    pub lds_bytes: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    Waves,
    Registers,
    Lds,
    ScalarRegisters,
    Blocks,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Residency {
    /// The most on any one SIMD, which is LLVM's meaning of occupancy.
    pub waves_per_simd: u32,
    pub limit: Limit,
    /// On the whole unit. A block is resident whole or not at all, so this can come to fewer waves.
    pub blocks: u32,
}

impl GpuArch {
    pub fn residency(&self, demand: Demand) -> Residency {
        let block_waves = demand.threads.div_ceil(self.family.wave());
        let of_simd = |waves| (waves, waves * Self::SIMDS / block_waves);
        let of_unit = |blocks: u32| (blocks.saturating_mul(block_waves).div_ceil(Self::SIMDS), blocks);
        // AMD's limit on blocks is that of barriers, which a lone wave does not use.
        let needs_no_barrier = self.family.is_amd() && block_waves == 1;
        let limits = [
            (Limit::Waves, of_unit(self.cu_waves / block_waves)),
            (Limit::Registers, of_simd(self.waves_by_registers(demand.registers))),
            (Limit::Lds, of_unit(self.cu_lds_bytes / self.lds_taken(demand.lds_bytes).max(1))),
            (Limit::ScalarRegisters, of_simd(self.waves_by_scalar_registers(demand.scalar_registers))),
            (Limit::Blocks, of_unit(if needs_no_barrier { self.cu_waves } else { self.cu_blocks })),
        ];
        let (limit, (waves_per_simd, _)) =
            limits.into_iter().min_by_key(|&(_, allowed)| allowed).expect("there are limits");
        let blocks = limits.into_iter().map(|(_, (_, blocks))| blocks).fold(u32::MAX, u32::min);
        Residency { waves_per_simd, limit, blocks }
    }

    /// Whether a runtime's count of blocks on a unit is ours, or what HIP's known shortcuts make of it.
    pub fn explains(&self, demand: Demand, blocks: u32) -> bool {
        let ours = self.residency(demand).blocks;
        match self.family {
            Family::Gcn | Family::Cdna => {
                let as_hip_counts = |cu_registers| {
                    let arch = Self { cu_waves: 32, cu_blocks: 32, cu_registers, ..*self };
                    let scalar_registers = demand.scalar_registers.next_multiple_of(16);
                    let by_lds = self.cu_lds_bytes / demand.lds_bytes.max(1);
                    arch.residency(Demand { scalar_registers, lds_bytes: 0, ..demand }).blocks.min(by_lds)
                };
                // Older versions know only GCN's file of registers.
                [ours, as_hip_counts(self.cu_registers), as_hip_counts(1 << 16)].contains(&blocks)
            }
            // HIP counts one half of a workgroup processor, with registers that differ from version to version.
            family if family.is_rdna() => (ours / 4..=ours).contains(&blocks),
            _ => blocks == ours,
        }
    }

    pub fn most_waves_per_simd(&self) -> u32 {
        self.cu_waves.div_ceil(Self::SIMDS)
    }

    /// Every architecture hands its registers out in 64 equal parts.
    fn waves_by_registers(&self, registers: u32) -> u32 {
        let per_lane = self.cu_registers / Self::SIMDS / self.family.wave();
        per_lane / registers.max(1).next_multiple_of(per_lane / 64)
    }

    /// Only GCN and CDNA share a file of them, of 800 for each SIMD.
    fn waves_by_scalar_registers(&self, registers: u32) -> u32 {
        match self.family {
            Family::Gcn | Family::Cdna => 800 / registers.max(1),
            _ => self.most_waves_per_simd(),
        }
    }

    fn lds_taken(&self, bytes: u32) -> u32 {
        match self.family.vendor() {
            // LDS comes in 128 equal parts.
            Some(Vendor::Amd) => bytes.next_multiple_of(self.cu_lds_bytes / 128),
            // The driver keeps 1 KiB of each block's.
            Some(Vendor::Nvidia) => (bytes + 1024).next_multiple_of(128),
            None => bytes,
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Waves => "wave slots",
            Self::Registers => "registers",
            Self::Lds => "LDS",
            Self::ScalarRegisters => "scalar registers",
            Self::Blocks => "block slots",
        })
    }
}
