//! How a recurrent layer runs: every tiling of the persistent kernel that fits, and a GEMM for each step, ranked by a model.

mod cost;
mod record;
mod tiling;

use std::fmt;

pub use cost::Cost;
use serde::{Deserialize, Serialize};
pub use tiling::{Exchange, Tiling};

use super::{Plan, Planner};
use crate::error::Result;
use crate::kernels::{Element, Entry, cpu, recurrent_entries};
use crate::problem::{Cell, Dtype, Gemm, Op, Product, Step};

/// The least that a block takes, where its threads are fewer, as on a CPU.
const CELLS_PER_BLOCK: usize = 256;

/// All of a layer that bears on its plan.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RecurrentShape {
    pub cell: Cell,
    pub steps: usize,
    pub batch: usize,
    pub directions: usize,
    pub hidden: usize,
    /// From one row of the packed weights to the next.
    pub weight_row: usize,
    pub dtype: Dtype,
}

#[derive(Debug, Clone)]
pub struct RecurrentPlan {
    pub shape: RecurrentShape,
    /// None where each step takes launches of its own.
    pub tiling: Option<Tiling>,
    /// One for each phase. They also serve where a device cannot keep a tiling's blocks together.
    pub products: Vec<Plan>,
    pub cells: &'static Entry,
    pub cost: Cost,
}

/// A plan in a form that can be stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "way", rename_all = "lowercase")]
pub enum RecurrentChoice {
    Stepwise,
    Persistent { kernel: String, exchange: Exchange, units: u32, rows: u32 },
}

impl fmt::Display for RecurrentChoice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stepwise => out.write_str("a GEMM for each step"),
            Self::Persistent { kernel, exchange, units, rows } => {
                write!(out, "{kernel}, {units} units x {rows} rows a block, {exchange}")
            }
        }
    }
}

impl RecurrentShape {
    /// None for a step that is no recurrence.
    pub fn of(step: &Step, dtype: Dtype) -> Option<Self> {
        let (Op::Recur(layer), &[steps, batch, directions, hidden]) = (&step.op, step.output.sizes()) else {
            return None;
        };
        let weight_row = super::Packing::dense(&layer.weights, dtype).row();
        Some(Self { cell: layer.cell, steps, batch, directions, hidden, weight_row, dtype })
    }

    /// A step's, one for each phase: rows of the state times the phase's weights, into its columns of all gates' sums.
    fn products(&self) -> Result<Vec<Gemm>> {
        let (&Self { batch, hidden, weight_row, .. }, lines) = (self, self.cell.gates() * self.hidden);
        let of_phase = |gates: std::ops::Range<usize>| {
            let product =
                Product::new(batch, gates.len() * hidden, hidden).count(self.directions).trans_b(true);
            let spaced = product.lda(weight_row).ldb(weight_row).ldc(lines);
            let apart =
                spaced.stride_a(batch * weight_row).stride_b(lines * weight_row).stride_c(batch * lines);
            Gemm::writing(apart, self.dtype, Dtype::F32)
        };
        self.cell.phases().into_iter().map(of_phase).collect()
    }
}

impl Planner {
    /// The cell alone, and the persistent kernels.
    fn recurrent_kernels(&self, dtype: Dtype) -> (&'static Entry, &'static [Entry]) {
        let Some(gpu) = self.arch.gpu() else { return (&cpu::CELLS, &[]) };
        let entries = recurrent_entries(gpu.family, Element::planned(dtype).precision);
        entries.split_last().expect("each type of network has them")
    }

    /// A GEMM for each step.
    pub fn stepwise(&self, shape: RecurrentShape) -> Result<RecurrentPlan> {
        let (cells, _) = self.recurrent_kernels(shape.dtype);
        let products =
            shape.products()?.iter().map(|gemm| self.plan(&[*gemm])).collect::<Result<Vec<_>>>()?;
        Ok(RecurrentPlan { shape, tiling: None, cost: Cost::stepwise(&shape, &products), products, cells })
    }

    /// The fastest by the model first. There is always one.
    pub fn recurrent_candidates(&self, shape: RecurrentShape) -> Result<Vec<RecurrentPlan>> {
        let (stepwise, (_, persistent)) = (self.stepwise(shape)?, self.recurrent_kernels(shape.dtype));
        let mut all = Vec::new();
        if let Some(gpu) = self.arch.gpu() {
            let tiled = |tiling: Tiling| RecurrentPlan {
                cost: Cost::persistent(gpu, &shape, &tiling),
                tiling: Some(tiling),
                ..stepwise.clone()
            };
            all.extend(persistent.iter().flat_map(|entry| Tiling::all(gpu, &shape, entry)).map(tiled));
        }
        all.push(stepwise);
        all.sort_by(|x, y| x.cost.total_us().total_cmp(&y.cost.total_us()));
        Ok(all)
    }
}

impl RecurrentPlan {
    /// The first `count` of `ranked`, and the best of each exchange that those lack: the model is least sure between them.
    pub fn shortlist(ranked: &[Self], count: usize) -> impl Iterator<Item = &Self> {
        let kind = |plan: &Self| plan.tiling.map(|own| own.exchange);
        let is_listed = move |&(at, plan): &(usize, &Self)| {
            at < count || ranked[..at].iter().all(|own| kind(own) != kind(plan))
        };
        ranked.iter().enumerate().filter(is_listed).map(|(_, plan)| plan)
    }

    pub fn choice(&self) -> RecurrentChoice {
        self.tiling.map_or(RecurrentChoice::Stepwise, |Tiling { entry, exchange, units, rows, .. }| {
            RecurrentChoice::Persistent { kernel: entry.name.into(), exchange, units, rows }
        })
    }

    /// The blocks of one launch of the cell alone.
    pub fn cell_blocks(&self) -> u32 {
        (self.shape.directions * self.shape.batch * self.shape.hidden)
            .div_ceil(CELLS_PER_BLOCK.max(self.cells.threads as usize)) as u32
    }
}
