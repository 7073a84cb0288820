//! Turns a group of problems and an architecture into one launch: an entry point, a block size, and each problem's tile
//! and split-K. A network's steps become a sequence of such launches, and recurrent layers have a separate cost model.
//! Plans are pure data and hold no addresses.

#[cfg(test)]
mod calibration;
mod choice;
mod cpu;
mod experts;
mod gpu;
mod launch;
mod layer_records;
mod mapping;
mod packing;
mod planner;
mod problems;
mod records;
mod recurrent;
mod sequence;
mod shape;
#[cfg(test)]
pub mod tests;
mod tiler;
mod tiling;
mod timeline;

pub use choice::{Choice, Chosen, Exchange, RecurrentChoice};
pub use gpu::cost::cold_us;
use launch::{Estimate, PlannedProblem, fastest, too_large};
pub use launch::{Occupancy, Plan};
pub use layer_records::{Bases, Parameters};
pub use packing::Packing;
pub use planner::Planner;
use problems::Problems;
pub use records::{Addresses, Workspace};
pub use recurrent::{RecurrentPlan, RecurrentShape};
pub use sequence::{LayerLaunch, SequencePlan, require_network_type};
use shape::Shape;
use tiler::Tiler;
pub use tiler::{Rule, TileKind};
use tiling::{BlockTile, Edges, Split, ThreadSplit};
pub use timeline::{Span, Timeline};
