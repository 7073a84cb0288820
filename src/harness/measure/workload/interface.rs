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
use crate::plan::{Chosen, Planner, Rule};
use crate::problem::{Dtype, Numbers};

/// One group's work. Making one is cheap: its operands and its f64 reference are computed when first needed, and so
/// only in the worker process.
pub trait Workload {
    fn dtype(&self) -> Dtype;

    /// The memory that it needs with warm caches: on a GPU, and on the host.
    fn memory_bytes(&self) -> [u64; 2];

    /// How its operands are kept out of a cache of this size. With none, caches are warm.
    fn rotation(&self, cache_bytes: Option<u64>) -> Rotation;

    /// The least time that the hardware could take.
    fn floor_us(&self, limits: &Limits) -> f64;

    /// What the cost model says of our launch, with nothing run.
    fn model(&self, planner: &Planner, rule: Rule, wants_timeline: bool) -> Result<LaunchFacts>;

    fn operands(&self) -> Result<&RandomOperands>;

    fn check(&self, output: &Numbers) -> Result<Verdict>;

    /// Where `check` does not compare each element, what it does instead.
    fn check_notes(&self) -> Vec<String> {
        Vec::new()
    }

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
    pub choice: Chosen,
    pub modelled_us: f64,
    /// Its fastest sample, once it has been timed.
    pub fastest_us: Option<f64>,
}

impl Candidate {
    /// None for a launch that the model puts over four times behind the planner's choice.
    pub fn unless_hopeless(choice: Chosen, modelled_us: f64, planners_us: f64) -> Option<Self> {
        (modelled_us <= 4.0 * planners_us).then_some(Self { choice, modelled_us, fastest_us: None })
    }
}
