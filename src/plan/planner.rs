//! The planner's entry points, for any architecture.

use super::cpu::CpuPlanner;
use super::gpu::GpuPlanner;
use super::{Calibration, Plan, Problems, Tiler, too_large};
use crate::arch::Arch;
use crate::error::Result;
use crate::problem::Gemm;

/// Caches everything that does not depend on the group. All problems of a group must have the same type.
pub struct Planner {
    pub(super) arch: Arch,
    pub(super) calibration: Calibration,
    pub(super) tiler: Box<dyn Tiler>,
}

impl Planner {
    /// With the default constants.
    pub fn new(arch: impl Into<Arch>) -> Self {
        Self::calibrated(arch, Calibration::default())
    }

    pub fn calibrated(arch: impl Into<Arch>, calibration: Calibration) -> Self {
        let arch = arch.into();
        let tiler: Box<dyn Tiler> = match arch {
            Arch::Gpu(gpu) => Box::new(GpuPlanner::new(&gpu, &calibration)),
            Arch::Cpu(cpu) => Box::new(CpuPlanner::new(cpu, &calibration)),
        };
        Self { arch, calibration, tiler }
    }

    pub(super) fn problems(&self, group: &[Gemm]) -> Result<Problems> {
        Problems::of(group, &self.arch)
    }

    pub fn plan(&self, group: &[Gemm]) -> Result<Plan> {
        self.tiler.best(&self.problems(group)?).ok_or_else(|| too_large(&self.arch))
    }

    /// Like `plan`, but every block has exactly one tile.
    #[cfg(feature = "torch")]
    pub fn plan_tiled(&self, group: &[Gemm]) -> Result<Plan> {
        self.tiler.best_tiled(&self.problems(group)?).ok_or_else(|| too_large(&self.arch))
    }
}
