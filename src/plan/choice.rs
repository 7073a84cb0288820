//! A plan in a form that can be stored.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::shape::Shape;
use super::tiling::Split;
use super::{Members, Plan, Planner, RecurrentChoice, Tiling};
use crate::kernels::Tile;
use crate::problem::Gemm;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Choice {
    kernel: String,
    threads: u32,
    tilings: Vec<Tiling>,
}

/// What a search settles for a group.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Chosen {
    Launch(Choice),
    /// For all of an RNN's layers.
    Recurrence(RecurrentChoice),
}

impl fmt::Display for Chosen {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Launch(choice) => choice.fmt(out),
            Self::Recurrence(choice) => choice.fmt(out),
        }
    }
}

/// The kernel and its block, the largest tile and the most parts.
impl fmt::Display for Choice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [rows, cols, parts] =
            [0, 1, 2].map(|at| self.tilings.iter().map(|own| own[at]).max().unwrap_or(0));
        write!(
            out,
            "{} with {} threads, tiles to {rows}x{cols}, k in up to {parts}",
            self.kernel, self.threads
        )
    }
}

impl Plan {
    pub fn choice(&self) -> Choice {
        Choice { kernel: self.entry.name.into(), threads: self.threads, tilings: self.tilings() }
    }
}

impl Planner {
    /// None unless the choice is one that this GPU's kernels can run on this group. Files can say anything.
    pub fn restore(&self, group: &[Gemm], choice: &Choice) -> Option<Plan> {
        let members = Members::of(group, &self.arch);
        let (kernels, is_it) = (self.kernels(members.precision), |plan: &Plan| plan.choice() == *choice);
        if choice.kernel == kernels.thin.entry.name {
            let parts = |index: usize, _| choice.tilings.get(index).map_or(1, |tiling| tiling[2]);
            return self.on_threads(&members, parts).filter(is_it);
        }
        let kernel = kernels
            .tiled
            .iter()
            .find(|own| own.entry.name == choice.kernel && own.threads == choice.threads)?;
        let pick = |(index, shape): &(usize, Shape)| {
            let &[rows, cols, parts] = choice.tilings.get(*index)?;
            let offer = kernel.offers.iter().position(|offer| offer.block.size() == Tile { rows, cols })?;
            Some((offer, Split::into_parts(shape, parts)))
        };
        let picks: Option<Vec<_>> = members.list.iter().map(pick).collect();
        self.assemble(kernel, &members, picks?).filter(is_it)
    }
}
