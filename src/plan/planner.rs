//! The planner's entry points, for any architecture.

use super::cpu::CpuPlanner;
use super::gpu::GpuPlanner;
use super::{Choice, Plan, Problems, Rule, Tiler, too_large};
use crate::arch::Arch;
use crate::error::{Error, Result};
use crate::problem::Gemm;

/// Caches everything that does not depend on the group. All problems of a group must have the same type.
pub struct Planner {
    pub(super) arch: Arch,
    pub(super) tiler: Box<dyn Tiler>,
}

impl Planner {
    pub fn new(arch: impl Into<Arch>) -> Self {
        let arch = arch.into();
        let tiler: Box<dyn Tiler> = match arch {
            Arch::Gpu(gpu) => Box::new(GpuPlanner::new(&gpu)),
            Arch::Cpu(cpu) => Box::new(CpuPlanner(cpu)),
        };
        Self { arch, tiler }
    }

    pub(super) fn problems(&self, group: &[Gemm]) -> Result<Problems> {
        Problems::of(group, &self.arch)
    }

    pub(super) fn too_large(&self) -> Error {
        too_large(&self.arch)
    }

    pub fn plan(&self, group: &[Gemm]) -> Result<Plan> {
        self.tiler.best(&self.problems(group)?).ok_or_else(|| self.too_large())
    }

    /// Like `plan`, but every block has exactly one tile.
    pub fn plan_tiled(&self, group: &[Gemm]) -> Result<Plan> {
        self.tiler.best_tiled(&self.problems(group)?).ok_or_else(|| self.too_large())
    }

    pub fn plan_by(&self, rule: Rule, group: &[Gemm]) -> Result<Plan> {
        match rule {
            Rule::Planner => self.plan(group),
            Rule::Experts => Err(Error::Invalid("the experts rule takes one layer, not a group".into())),
            _ => self.tiler.by_rule(rule, &self.problems(group)?),
        }
    }

    /// The launches that `plan` chooses among: what `tune` times.
    pub fn candidates(&self, group: &[Gemm]) -> Vec<Plan> {
        self.problems(group).map(|problems| self.tiler.candidates(&problems)).unwrap_or_default()
    }

    /// None unless these kernels can run `choice` on this group. It comes from a file, so it may hold anything.
    pub fn restore(&self, group: &[Gemm], choice: &Choice) -> Option<Plan> {
        self.tiler.restore(&self.problems(group).ok()?, choice).filter(|plan| plan.choice() == *choice)
    }

    /// Explains the tile and split of each problem of the group. Percentages are of the launch's modelled time.
    pub fn reasons(&self, plan: &Plan) -> Vec<String> {
        let problems = self.problems(&plan.group).expect("the group has been planned before");
        let problems = Problems { bytes: plan.bytes, convolves: plan.entry.convolves, ..problems };
        let mut reasons = vec!["nothing to compute".to_owned(); plan.group.len()];
        for (problem, reason) in plan.problems.iter().zip(self.tiler.reasons(&problems, plan)) {
            reasons[problem.index] = reason;
        }
        reasons
    }
}
