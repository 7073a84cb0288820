//! How much of the device a launch keeps busy, by the model.

use super::{LayerLaunch, Plan};
use crate::arch::Arch;

/// On a GPU, resident waves as a fraction of the maximum. On a CPU, the fraction of threads that are busy.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Occupancy {
    /// What the entry point's registers and LDS allow.
    pub ceiling: f64,
    /// The mean over the launch, by the model.
    pub mean: f64,
}

impl Occupancy {
    /// `fill` is the fraction of the `resident_blocks` slots per CU that is in use.
    fn new(arch: &Arch, resident_blocks: u32, threads: u32, fill: f64) -> Self {
        let ceiling = f64::from(resident_blocks) * arch.cu_fraction(threads);
        Self { ceiling, mean: ceiling * fill }
    }
}

impl Plan {
    pub fn occupancy(&self) -> Occupancy {
        Occupancy::new(&self.arch, self.resident_blocks(), self.threads, self.estimate.fill.into())
    }
}

impl LayerLaunch {
    pub fn occupancy(&self, arch: &Arch) -> Occupancy {
        Occupancy::new(arch, self.resident_blocks, self.threads, self.modelled_fill(arch))
    }

    /// The fraction of the GPU's block slots that is in use, averaged over the launch.
    pub fn modelled_fill(&self, arch: &Arch) -> f64 {
        let untiled_fill =
            || (f64::from(self.blocks) / f64::from(self.resident_blocks * arch.cus())).min(1.0);
        self.products.as_ref().map_or_else(untiled_fill, |plan| plan.estimate.fill.into())
    }
}
