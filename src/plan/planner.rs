//! One planner for any architecture.

use super::cpu::CpuPlanner;
use super::{Choice, GpuPlanner, Plan, Problems, Rule, too_large};
use crate::arch::Arch;
use crate::error::{Error, Result};
use crate::problem::Gemm;

/// It holds all that does not depend on the group. Each group has one type.
pub struct Planner {
    pub(super) arch: Arch,
    pub(super) tiler: Box<dyn Tiler>,
}

/// How one kind of processor gives each product its tile and split. None is a group that no launch can hold.
pub(super) trait Tiler: Send + Sync {
    fn best(&self, problems: &Problems) -> Option<Plan>;

    /// The same, where every block must have just one tile.
    fn best_tiled(&self, problems: &Problems) -> Option<Plan>;

    fn by_rule(&self, rule: Rule, problems: &Problems) -> Result<Plan>;

    fn candidates(&self, problems: &Problems) -> Vec<Plan>;

    /// Plans for `whole`, each with the tile that suits the `expected` experts, and with their modelled time.
    fn for_experts(&self, whole: &Problems, expected: &Problems) -> Vec<Plan>;

    /// It need not check that the plan is the one that was chosen.
    fn restore(&self, problems: &Problems, choice: &Choice) -> Option<Plan>;

    /// For each of the plan's runs.
    fn reasons(&self, problems: &Problems, plan: &Plan) -> Vec<String>;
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

    /// The same, with a block for each tile.
    pub fn plan_tiled(&self, group: &[Gemm]) -> Result<Plan> {
        self.tiler.best_tiled(&self.problems(group)?).ok_or_else(|| self.too_large())
    }

    pub fn plan_by(&self, rule: Rule, group: &[Gemm]) -> Result<Plan> {
        match rule {
            Rule::Planner => self.plan(group),
            Rule::Experts => Err(Error::Invalid("experts are planned as a layer".into())),
            _ => self.tiler.by_rule(rule, &self.problems(group)?),
        }
    }

    /// The launches that `plan` chooses among: what `tune` times.
    pub fn candidates(&self, group: &[Gemm]) -> Vec<Plan> {
        self.problems(group).map(|problems| self.tiler.candidates(&problems)).unwrap_or_default()
    }

    /// None unless the choice is one that these kernels can run on this group. Files can say anything.
    pub fn restore(&self, group: &[Gemm], choice: &Choice) -> Option<Plan> {
        self.tiler.restore(&self.problems(group).ok()?, choice).filter(|plan| plan.choice() == *choice)
    }

    /// For each problem of a group that `plan` planned. Percentages are of the launch's modelled time.
    pub fn reasons(&self, plan: &Plan) -> Vec<String> {
        let problems = self.problems(&plan.group).expect("it was planned");
        let problems = Problems { bytes: plan.bytes, convolves: plan.entry.convolves, ..problems };
        let mut reasons = vec!["nothing to compute".to_owned(); plan.group.len()];
        for (run, reason) in plan.runs.iter().zip(self.tiler.reasons(&problems, plan)) {
            reasons[run.index] = reason;
        }
        reasons
    }
}
