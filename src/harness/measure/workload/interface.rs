//! The trait that hides from the rest of the harness what kind of work a group is.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::harness::implementation::{Context, Implementation, Preferences};
use crate::harness::measure::floor::Limits;
use crate::harness::measure::rotation::{Copies, Rotation};
use crate::harness::measure::timer::Variant;
use crate::harness::reference::Verdict;
use crate::harness::reference::operands::RandomOperands;
use crate::harness::store::LaunchFacts;
use crate::plan::{Planner, Rule, TunedChoice};
use crate::problem::{Dtype, Numbers};

/// One group's work. Creating one is cheap: its operands and f64 reference are computed on first use, which happens
/// only in the worker process.
pub trait Workload {
    fn dtype(&self) -> Dtype;

    /// The memory needed with warm caches, as `[GPU, host]`.
    fn memory_bytes(&self) -> [u64; 2];

    /// How to keep its operands out of a cache of this size. None means warm caches.
    fn rotation(&self, cache_bytes: Option<u64>) -> Rotation;

    /// The shortest time that the hardware allows.
    fn floor_us(&self, limits: &Limits) -> f64;

    /// The cost model's estimate of our launch. Nothing is run.
    fn model(&self, planner: &Planner, rule: Rule, wants_timeline: bool) -> Result<LaunchFacts>;

    fn operands(&self) -> Result<&RandomOperands>;

    fn check(&self, output: &Numbers) -> Result<Verdict>;

    /// Notes that say what `check` does, where it does not compare every element.
    fn check_notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Prepares each of an implementation's variants on every copy of the operands.
    fn prepare<'a>(
        &self,
        context: &'a Context,
        implementation: &dyn Implementation,
        copies: &'a Copies<'a>,
        preferences: &Preferences,
    ) -> Result<Vec<Variant<'a>>>;

    /// The launches worth timing, the planner's choice first. Empty where there is nothing to compute.
    fn tuning_candidates(&self, planner: &Planner) -> Result<Vec<Candidate>>;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Candidate {
    pub choice: TunedChoice,
    pub modelled_us: f64,
    /// Its fastest sample, once it has been timed.
    pub fastest_us: Option<f64>,
}

impl Candidate {
    /// None if the model estimates over four times the time of the planner's choice.
    pub fn unless_hopeless(choice: TunedChoice, modelled_us: f64, planner_us: f64) -> Option<Self> {
        (modelled_us <= 4.0 * planner_us).then_some(Self { choice, modelled_us, fastest_us: None })
    }
}
