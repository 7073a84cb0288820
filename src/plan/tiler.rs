//! The interface of the GPU and CPU planners.

use super::{Choice, Plan, Problems};

/// How one kind of processor chooses each problem's tile and split. None means that the group does not fit in a launch.
pub(super) trait Tiler: Send + Sync {
    fn best(&self, problems: &Problems) -> Option<Plan>;

    /// The best plan in which every block has exactly one tile.
    fn best_tiled(&self, problems: &Problems) -> Option<Plan>;

    /// Plans for `whole`, each with the tile that suits the `expected` experts, and with their modelled time.
    fn for_experts(&self, whole: &Problems, expected: &Problems) -> Vec<Plan>;

    /// The caller checks that the resulting plan matches `choice`.
    fn restore(&self, problems: &Problems, choice: &Choice) -> Option<Plan>;

    #[cfg(feature = "harness")]
    fn alternatives(&self) -> &dyn super::Alternatives;
}
