//! Plans a launch as `tune` found it fastest.

use super::{
    Choice, LaunchKey, Plan, Planner, Problems, RecurrentKey, RecurrentPlan, RecurrentShape, Source,
    TunedChoice,
};

/// The search splits K only until the device is full a few times over, which takes less. A damaged winner must not
/// exhaust the device's memory.
const MAX_WORKSPACE_BYTES: usize = 512 << 20;

impl Planner {
    /// None unless these kernels can run `choice` on these problems.
    pub(super) fn restored(&self, problems: &Problems, choice: &Choice) -> Option<Plan> {
        let plan = self.checked(self.tiler.restore(problems, choice)?).ok()?;
        let is_valid = plan.choice() == *choice && plan.workspace().bytes <= MAX_WORKSPACE_BYTES;
        is_valid.then_some(Plan { source: Source::Tuned, ..plan })
    }

    pub(super) fn winner(&self, problems: &Problems) -> Option<Plan> {
        if self.winners.is_empty() {
            return None;
        }
        let TunedChoice::Launch(choice) = self.winners.get(&LaunchKey::of(problems))? else { return None };
        self.restored(problems, choice)
    }

    /// The index of the layer's winner, if it has one among its candidates.
    pub(super) fn recurrent_winner(&self, shape: &RecurrentShape, ranked: &[RecurrentPlan]) -> Option<usize> {
        let key = LaunchKey::Recurrence(RecurrentKey::of(shape));
        let TunedChoice::Recurrence(choice) = self.winners.get(&key)? else { return None };
        ranked.iter().position(|plan| plan.choice() == *choice)
    }
}
