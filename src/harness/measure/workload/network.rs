//! A whole network: a model, one logged convolution, or an RNN.

use std::cell::OnceCell;

use super::interface::{Candidate, Workload};
use crate::error::{Error, Result};
use crate::harness::implementation::{
    Context, Implementation, NetworkTask, Preferences, modelled_network_facts,
};
use crate::harness::measure::floor::Limits;
use crate::harness::measure::rotation::{Copies, Rotation};
use crate::harness::measure::timer::Variant;
use crate::harness::reference::Verdict;
use crate::harness::reference::network::Network;
use crate::harness::reference::operands::RandomOperands;
use crate::harness::store::LaunchFacts;
use crate::harness::workload::NetworkSpec;
use crate::plan::{Planner, RecurrentPlan, Rule, TunedChoice};
use crate::problem::{Dtype, Gemm, Numbers};

pub struct NetworkWorkload {
    spec: NetworkSpec,
    /// The GEMMs of its convolutions, dense layers and recurrent layers.
    gemms: Vec<Gemm>,
    data: OnceCell<Result<(Network, RandomOperands)>>,
}

impl NetworkWorkload {
    pub fn new(spec: NetworkSpec, gemms: Vec<Gemm>) -> Self {
        Self { spec, gemms, data: OnceCell::new() }
    }

    pub fn task(&self, copies: &Copies) -> Result<NetworkTask<'_>> {
        let (network, resident) = (&self.data()?.0, &copies.all[0]);
        let [inputs, outputs] = network.buffers(resident)?;
        Ok(NetworkTask {
            spec: &self.spec,
            graph: &network.graph,
            rnn: self.spec.rnn(),
            dtype: self.dtype().stored(),
            queue: resident.queue.clone(),
            inputs,
            outputs,
            layer_tolerance: network.layer_tolerance(),
        })
    }

    fn data(&self) -> Result<&(Network, RandomOperands)> {
        let data = self.data.get_or_init(|| Network::new(&self.spec, self.dtype().stored()));
        data.as_ref().map_err(Error::clone)
    }
}

impl Workload for NetworkWorkload {
    fn dtype(&self) -> Dtype {
        self.gemms.first().map(Gemm::dtype).unwrap_or_default()
    }

    /// An estimate from its GEMMs.
    fn memory_bytes(&self) -> [u64; 2] {
        let weights: usize = self.gemms.iter().map(|gemm| gemm.m() * gemm.k() * gemm.count()).sum();
        let elements = weights + 3 * self.gemms.iter().map(Gemm::outputs).max().unwrap_or(0);
        [elements * self.dtype().bytes(), 12 * elements].map(|bytes| bytes as u64)
    }

    fn rotation(&self, cache_bytes: Option<u64>) -> Rotation {
        Rotation::flush_only(cache_bytes)
    }

    fn floor_us(&self, limits: &Limits) -> f64 {
        limits.network_floor_us(&self.gemms)
    }

    fn model(&self, planner: &Planner, _: Rule, _: bool) -> Result<LaunchFacts> {
        Ok(modelled_network_facts(&self.spec.plan(planner, self.dtype())?))
    }

    fn operands(&self) -> Result<&RandomOperands> {
        Ok(&self.data()?.1)
    }

    fn check(&self, output: &Numbers) -> Result<Verdict> {
        Ok(self.data()?.0.check(output))
    }

    fn prepare<'a>(
        &self,
        context: &'a Context,
        implementation: &dyn Implementation,
        copies: &'a Copies<'a>,
        preferences: &Preferences,
    ) -> Result<Vec<Variant<'a>>> {
        let variants = implementation.prepare_network(context, &self.task(copies)?, preferences)?;
        Ok(variants.into_iter().map(|only| Variant { each: vec![only], copies }).collect())
    }

    fn tuning_candidates(&self, planner: &Planner) -> Result<Vec<Candidate>> {
        let planned = self.spec.plan(planner, self.dtype())?;
        let ranked = planner.recurrent_candidates(
            planned.recurrences().next().expect("other networks are tuned launch by launch").shape,
        )?;
        let candidates = RecurrentPlan::shortlist(&ranked, RecurrentPlan::TUNED_TILINGS).filter_map(|plan| {
            let modelled_us = planner.with_recurrent_choice(&planned, &plan.choice())?.modelled_us();
            let choice = TunedChoice::Recurrence(plan.choice());
            Candidate::unless_hopeless(choice, modelled_us, planned.modelled_us())
        });
        Ok(candidates.collect())
    }
}
