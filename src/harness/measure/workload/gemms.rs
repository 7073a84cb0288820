//! A group of independent GEMMs.

use std::cell::OnceCell;
use std::collections::HashSet;

use super::interface::{Candidate, Workload};
use crate::error::{Error, Result};
use crate::exec::BoundProblem;
use crate::harness::implementation::{
    Context, GemmTask, Implementation, Preferences, Role, WholeGroup, modelled_facts,
};
use crate::harness::measure::floor::Limits;
use crate::harness::measure::rotation::{Copies, Rotation};
use crate::harness::measure::timer::Variant;
use crate::harness::reference::operands::{DeviceOperands, RandomOperands};
use crate::harness::reference::{Reference, Verdict};
use crate::harness::store::LaunchFacts;
use crate::kernels::Element;
use crate::plan::{Planner, Rule, TunedChoice};
use crate::problem::{Dtype, Gemm, Numbers};

pub struct GemmWorkload {
    gemms: Vec<Gemm>,
    data: OnceCell<(RandomOperands, Reference)>,
}

impl GemmWorkload {
    pub fn new(gemms: Vec<Gemm>) -> Self {
        Self { gemms, data: OnceCell::new() }
    }

    fn data(&self) -> &(RandomOperands, Reference) {
        self.data.get_or_init(|| {
            let operands = RandomOperands::new(&self.gemms);
            let reference = Reference::new(&operands);
            (operands, reference)
        })
    }

    /// Whether `compute` gives the right output, for all problems or `only` one. A library's search checks one problem
    /// at a time, so only that problem's C is read back.
    fn passes(
        &self,
        resident: &DeviceOperands,
        only: Option<&BoundProblem>,
        compute: &dyn Fn() -> Result<()>,
    ) -> Result<bool> {
        let (operands, reference) = self.data();
        let Some(located) = only else {
            return Ok(reference.check(operands, &resident.output_of(compute)?).fault.is_none());
        };
        let first = (located.product(0).c.addr() - resident.arenas.c.as_ptr().addr())
            / located.gemm.stored_dtypes().c.bytes();
        let is_located =
            |&problem: &usize| operands.offsets[problem].c == first && self.gemms[problem] == located.gemm;
        let problem = (0..self.gemms.len()).find(is_located).expect("it was located in this copy");
        let output = resident.part_of_output(first..first + located.gemm.elements().c, compute)?;
        Ok(reference.check_problems(operands, [(problem, 0)], &output).fault.is_none())
    }
}

impl Workload for GemmWorkload {
    fn dtype(&self) -> Dtype {
        self.gemms.first().map(Gemm::dtype).unwrap_or_default()
    }

    fn memory_bytes(&self) -> [u64; 2] {
        let output = RandomOperands::lay_out(&self.gemms).1.c * RandomOperands::types(&self.gemms).c.bytes();
        let operands = RandomOperands::bytes(&self.gemms);
        // The host has all three operands, a copy of them for `cpu`, and two outputs to compare.
        [operands, 2 * operands + 2 * output + Reference::bytes(&self.gemms)].map(|bytes| bytes as u64)
    }

    fn rotation(&self, cache_bytes: Option<u64>) -> Rotation {
        Rotation::of(&self.gemms, cache_bytes)
    }

    fn floor_us(&self, limits: &Limits) -> f64 {
        limits.floor_us(&self.gemms)
    }

    fn model(&self, planner: &Planner, rule: Rule, wants_timeline: bool) -> Result<LaunchFacts> {
        Ok(modelled_facts(&planner.plan_with_rule(rule, &self.gemms)?, wants_timeline))
    }

    fn operands(&self) -> Result<&RandomOperands> {
        Ok(&self.data().0)
    }

    fn check(&self, output: &Numbers) -> Result<Verdict> {
        let (operands, reference) = self.data();
        Ok(reference.check(operands, output))
    }

    fn check_notes(&self) -> Vec<String> {
        let reference = &self.data().1;
        let folded = reference.is_folded().then(|| "checked by weighted sums of columns".into());
        let sampled = reference.is_sampled().then(|| "checked on a sample of columns".into());
        folded.into_iter().chain(sampled).collect()
    }

    fn prepare<'a>(
        &self,
        context: &'a Context,
        implementation: &dyn Implementation,
        copies: &'a Copies<'a>,
        preferences: &Preferences,
    ) -> Result<Vec<Variant<'a>>> {
        if let Some(gemm) =
            self.gemms.first().filter(|gemm| gemm.is_quantised() && !implementation.takes_quantised())
        {
            let what = if gemm.scaling().is_none() { gemm.type_label() } else { "scales or swizzles".into() };
            return Err(Error::Unsupported(format!("it takes no {what}")));
        }
        let (first, flush) = (&copies.all[0], || copies.flush(0));
        let group = WholeGroup {
            gemms: &self.gemms,
            buffers: copies.all.iter().map(DeviceOperands::problems).collect::<Result<_>>()?,
            flush_caches: copies.rotation.is_needed().then_some(&flush),
            verify: &|only, compute| self.passes(first, only, compute),
        };
        let located =
            group.buffers.iter().map(|buffers| BoundProblem::all(&self.gemms, &first.queue, buffers));
        let task = GemmTask { copies: located.collect::<Result<_>>()?, preferences, group: Some(&group) };
        let prepare = || implementation.prepare_gemms(context, task);
        let is_plugin = matches!(implementation.role(), Role::Plugin(_));
        let variants = if is_plugin { first.with_inputs_hidden(prepare) } else { prepare() }?;
        Ok(variants.into_iter().map(|each| Variant { each, copies }).collect())
    }

    fn tuning_candidates(&self, planner: &Planner) -> Result<Vec<Candidate>> {
        Element::of_group(&self.gemms)?;
        let planned = planner.plan(&self.gemms)?;
        if planned.blocks() == 0 {
            return Ok(Vec::new());
        }
        let (planner_us, mut seen) = (planned.modelled_us(), HashSet::new());
        let plans = [planned].into_iter().chain(planner.candidates(&self.gemms));
        let candidates = plans.filter(|plan| seen.insert(plan.choice())).filter_map(|plan| {
            Candidate::unless_hopeless(TunedChoice::Launch(plan.choice()), plan.modelled_us(), planner_us)
        });
        Ok(candidates.collect())
    }
}
