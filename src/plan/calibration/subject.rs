//! What calibration times: one launch, in each of the configurations that the planner chooses among.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::constants::{Calibration, Constants, key, used};
use crate::arch::Arch;
use crate::error::Result;
use crate::kernels::{self, Element, Entry};
use crate::plan::recurrent::{self, Cost};
use crate::plan::sequence::LayerLaunch;
use crate::plan::{
    Choice, Plan, Planner, Problems, RecurrentPlan, RecurrentShape, SequencePlan, TunedChoice, cpu, gpu,
};
use crate::problem::{Dtype, Gemm};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    Gemms,
    Convolutions,
    Rnns,
}

/// Kernels that compete for the same work. Their constants are fitted together, and kept or dropped together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelSet {
    pub work: Work,
    pub dtype: Dtype,
}

/// A launch that has yet to be configured.
pub enum Subject {
    Products(Problems),
    Recurrence(RecurrentShape),
}

#[derive(Clone)]
pub enum Configuration {
    Products(Plan, Choice),
    Recurrence(RecurrentPlan),
}

impl fmt::Display for KernelSet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {}", self.dtype, ["GEMMs", "convolutions", "RNNs"][self.work as usize])
    }
}

impl KernelSet {
    /// Every set of an architecture. RNNs come last, since a step's GEMMs use the GEMMs' constants.
    pub fn all(arch: &Arch) -> Vec<Self> {
        use Dtype::*;
        let mut seen = HashSet::new();
        let of_work = |work| {
            let dtypes: &[_] =
                if work == Work::Gemms { &[F32, Bf16, F16, F64, Tf32] } else { &[F32, F16, Bf16] };
            dtypes.iter().map(move |&dtype| Self { work, dtype })
        };
        let all = [Work::Gemms, Work::Convolutions, Work::Rnns].into_iter().flat_map(of_work);
        all.filter(|set| set.defaults(arch).0.into_keys().next().is_some_and(|first| seen.insert(first)))
            .collect()
    }

    /// The default constants of its kernels.
    pub fn defaults(self, arch: &Arch) -> Calibration {
        let (precision, mut all) = (Element::planned(self.dtype).precision, Calibration::default());
        let mut add = |entry: &Entry, constants: &mut dyn Constants| {
            all.0.insert(key(entry, self.dtype), used(constants));
        };
        match (arch, self.work) {
            (Arch::Cpu(_), Work::Rnns) => {
                add(&kernels::cpu::CELLS, &mut recurrent::Costs::new(arch));
                if self.dtype == Dtype::F32 {
                    add(&kernels::cpu::PERSISTENT, &mut recurrent::Costs::on_cpu());
                }
            }
            (Arch::Cpu(processor), work) => {
                let convolves = work == Work::Convolutions;
                let mut costs = cpu::cost::Core::new(processor.isa, self.dtype, convolves).costs;
                add(kernels::cpu::gemm_entry(precision, convolves), &mut costs);
            }
            (Arch::Gpu(card), Work::Rnns) => {
                let entries = kernels::recurrent_entries(card.family, precision).iter();
                entries.for_each(|entry| add(entry, &mut recurrent::Costs::new(arch)));
            }
            (Arch::Gpu(card), work) => {
                let entries = match work {
                    Work::Gemms => kernels::tiled_entries(card.family, precision),
                    _ => kernels::convolution_entries(card.family, precision),
                };
                // tf32 uses f32's skinny kernel, which is fitted with f32.
                let skinny = Some(kernels::skinny_entry(precision))
                    .filter(|skinny| work == Work::Gemms && skinny.precision == precision);
                if card.effective_precision(precision) == precision {
                    entries
                        .iter()
                        .filter(|entry| entry.is_built_for(card))
                        .chain(skinny)
                        .for_each(|entry| add(entry, &mut gpu::constants::costs(card, entry)));
                }
            }
        }
        all
    }
}

impl Configuration {
    fn of(plan: Plan) -> Self {
        let choice = plan.choice();
        Self::Products(plan, choice)
    }

    pub fn choice(&self) -> TunedChoice {
        match self {
            Self::Products(_, choice) => TunedChoice::Launch(choice.clone()),
            Self::Recurrence(plan) => TunedChoice::Recurrence(plan.choice()),
        }
    }

    /// By the planner that made it.
    pub fn modelled_us(&self) -> f64 {
        match self {
            Self::Products(plan, _) => plan.modelled_us(),
            Self::Recurrence(plan) => plan.cost.total_us(),
        }
    }

    pub fn entry(&self) -> &'static Entry {
        match self {
            Self::Products(plan, _) => plan.entry,
            Self::Recurrence(plan) => plan.tiling.map_or(plan.cell_kernel, |tiling| tiling.entry),
        }
    }
}

impl SequencePlan {
    /// Its launches of convolutions, and its recurrent layers.
    pub fn configurable(&self) -> impl Iterator<Item = &LayerLaunch> {
        self.launches.iter().filter(|launch| launch.entry.is_convolution || launch.recurrence.is_some())
    }
}

impl Planner {
    pub fn subject_of_group(&self, group: &[Gemm]) -> Result<Subject> {
        self.problems(group).map(Subject::Products)
    }

    /// `launch` is one of `SequencePlan::configurable`.
    pub fn subject_of_launch(&self, launch: &LayerLaunch) -> Subject {
        match (&launch.products, &launch.recurrence) {
            (Some(plan), _) => Subject::Products(self.problems_of(plan)),
            (_, layer) => Subject::Recurrence(layer.as_ref().expect("it is configurable").shape),
        }
    }

    /// The network's steps with only this launch, so configured. Any pools that shared it are left out.
    pub fn isolate(
        &self,
        network: &SequencePlan,
        launch: &LayerLaunch,
        configuration: Configuration,
    ) -> SequencePlan {
        let only = match configuration {
            Configuration::Products(plan, _) => LayerLaunch::of(plan, launch.product_steps.clone()),
            Configuration::Recurrence(plan) => self.recurrent_launch(plan, launch.steps[0]),
        };
        let mut isolated = network.clone();
        isolated.launches = vec![only];
        isolated
    }

    /// The planner's choice first, and then all the others.
    pub fn configurations(&self, subject: &Subject) -> Vec<Configuration> {
        match subject {
            Subject::Products(problems) => {
                let best = if problems.convolves {
                    self.tiler.best_tiled(problems)
                } else {
                    self.tiler.best(problems)
                };
                let (plans, mut seen) =
                    (best.into_iter().chain(self.tiler.alternatives().candidates(problems)), HashSet::new());
                plans
                    .filter(|plan| !self.has_failed(plan.entry) && seen.insert(plan.choice()))
                    .map(Configuration::of)
                    .collect()
            }
            Subject::Recurrence(shape) => self
                .recurrent_candidates(*shape)
                .into_iter()
                .flatten()
                .map(Configuration::Recurrence)
                .collect(),
        }
    }

    /// None unless the kernels can run `choice`.
    pub fn configuration(&self, subject: &Subject, choice: &TunedChoice) -> Option<Configuration> {
        match (subject, choice) {
            (Subject::Products(problems), TunedChoice::Launch(choice)) => {
                self.tiler.restore(problems, choice).map(Configuration::of)
            }
            _ => self.configurations(subject).into_iter().find(|other| other.choice() == *choice),
        }
    }

    /// The time of a configuration by this planner's constants. A step's GEMMs keep the time that they were given.
    pub(super) fn predict_us(&self, subject: &Subject, configuration: &Configuration) -> f64 {
        match (subject, configuration) {
            (Subject::Products(problems), Configuration::Products(_, choice)) => self
                .tiler
                .restore(problems, choice)
                .expect("constants do not decide what can run")
                .modelled_us(),
            (_, Configuration::Recurrence(RecurrentPlan { shape, tiling, cell_kernel, cost, .. })) => {
                match (tiling, &self.arch) {
                    (Some(tiling), Arch::Gpu(card)) => {
                        Cost::persistent(card, shape, tiling, &self.calibration)
                    }
                    (Some(tiling), Arch::Cpu(processor)) => {
                        Cost::on_cpu(processor, shape, tiling, &self.calibration)
                    }
                    (None, _) => {
                        Cost::stepwise(&self.arch, shape, cost.products, cell_kernel, &self.calibration)
                    }
                }
                .total_us()
            }
            _ => unreachable!("the configuration is of this subject"),
        }
    }
}
