//! Plans a recurrent layer. A cost model ranks every tiling of the persistent kernel that fits, and the alternative of
//! a GEMM for each time step.

mod cost;
mod cpu;
mod record;
mod shape;
mod tiling;

pub use cost::Cost;
#[cfg(feature = "harness")]
pub(super) use cost::Costs;
pub use shape::RecurrentShape;
pub use tiling::{Exchange, Tiling};

use super::{Plan, Planner, RecurrentChoice, Source};
use crate::arch::Arch;
use crate::error::Result;
use crate::kernels::cpu::{CELLS, PERSISTENT};
use crate::kernels::{Element, Entry, recurrent_entries};
use crate::problem::Dtype;

/// The minimum number of hidden units for a block of the cell kernel. It matters on a CPU, where a block is one thread.
const CELLS_PER_BLOCK: usize = 256;

#[derive(Debug, Clone)]
pub struct RecurrentPlan {
    pub shape: RecurrentShape,
    /// None if each time step takes separate launches.
    pub tiling: Option<Tiling>,
    /// A time step's GEMMs, one for each phase. They are the fallback if a tiling's blocks cannot all be resident.
    pub products: Vec<Plan>,
    pub cell_kernel: &'static Entry,
    pub cost: Cost,
    pub source: Source,
}

impl Planner {
    /// The kernel that computes only the cell, and the persistent kernels.
    fn recurrent_kernels(&self, dtype: Dtype) -> (&'static Entry, &'static [Entry]) {
        let Some(gpu) = self.arch.gpu() else { return (&CELLS, &[]) };
        let entries = recurrent_entries(gpu.family, Element::planned(dtype).precision);
        entries.split_last().expect("every network type has recurrent kernels")
    }

    /// The plan that launches GEMMs and the cell kernel for each time step.
    #[cfg(any(test, feature = "harness"))]
    pub fn stepwise(&self, shape: RecurrentShape) -> Result<RecurrentPlan> {
        let plan = self.unchecked_stepwise(shape)?;
        self.require_passed([plan.cell_kernel]).map(|()| plan)
    }

    fn unchecked_stepwise(&self, shape: RecurrentShape) -> Result<RecurrentPlan> {
        let (cell_kernel, _) = self.recurrent_kernels(shape.dtype);
        let products =
            shape.products()?.iter().map(|gemm| self.plan(&[*gemm])).collect::<Result<Vec<_>>>()?;
        let cost = Cost::stepwise(
            &self.arch,
            &shape,
            products.iter().map(Plan::modelled_us).sum(),
            cell_kernel,
            &self.calibration,
        );
        let of_products = products.iter().map(|plan| plan.source);
        let source = of_products.fold(self.modelled_source(cell_kernel, shape.dtype), Source::max);
        Ok(RecurrentPlan { shape, tiling: None, products, cell_kernel, cost, source })
    }

    /// The layer's winner, or else the model's choice.
    pub fn plan_recurrent(&self, shape: RecurrentShape) -> Result<RecurrentPlan> {
        let mut ranked = self.recurrent_candidates(shape)?;
        Ok(match self.recurrent_winner(&shape, &ranked) {
            Some(index) => RecurrentPlan { source: Source::Tuned, ..ranked.swap_remove(index) },
            None => ranked.swap_remove(0),
        })
    }

    /// Fastest first, by the model. The list is never empty.
    pub fn recurrent_candidates(&self, shape: RecurrentShape) -> Result<Vec<RecurrentPlan>> {
        let (stepwise, (_, persistent)) =
            (self.unchecked_stepwise(shape)?, self.recurrent_kernels(shape.dtype));
        let mut all = Vec::new();
        if let Some(gpu) = self.arch.gpu() {
            let tiled = |tiling: Tiling| RecurrentPlan {
                cost: Cost::persistent(gpu, &shape, &tiling, &self.calibration),
                tiling: Some(tiling),
                source: self.modelled_source(tiling.entry, shape.dtype),
                ..stepwise.clone()
            };
            let passed = persistent.iter().filter(|entry| !self.has_failed(entry));
            all.extend(passed.flat_map(|entry| Tiling::all(gpu, &shape, entry)).map(tiled));
        }
        if let (Arch::Cpu(processor), Dtype::F32, false) =
            (&self.arch, shape.dtype, self.has_failed(&PERSISTENT))
        {
            all.extend(Tiling::on_cpu(processor, &shape).into_iter().map(|tiling| RecurrentPlan {
                cost: Cost::on_cpu(processor, &shape, &tiling, &self.calibration),
                tiling: Some(tiling),
                source: self.modelled_source(&PERSISTENT, shape.dtype),
                ..stepwise.clone()
            }));
        }
        if let Err(error) = self.require_passed([stepwise.cell_kernel]) {
            // Blocks that wait for each other fall back on the cell kernel wherever they cannot all be resident.
            all.retain(|plan: &RecurrentPlan| {
                plan.tiling.is_some_and(|tiling| tiling.exchange == Exchange::Block)
            });
            all.first().ok_or(error)?;
        } else {
            all.push(stepwise);
        }
        all.sort_by(|x, y| x.cost.total_us().total_cmp(&y.cost.total_us()));
        Ok(all)
    }
}

impl RecurrentPlan {
    pub fn choice(&self) -> RecurrentChoice {
        self.tiling.map_or(RecurrentChoice::Stepwise, |tiling| RecurrentChoice::Persistent {
            kernel: tiling.entry.name.into(),
            exchange: tiling.exchange,
            units: tiling.units,
            rows: tiling.rows,
        })
    }

    /// The number of blocks in a launch of the cell kernel.
    pub fn cell_blocks(&self) -> u32 {
        (self.shape.directions * self.shape.batch * self.shape.hidden)
            .div_ceil(CELLS_PER_BLOCK.max(self.cell_kernel.threads as usize)) as u32
    }
}
