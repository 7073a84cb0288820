//! A plan in a form that can be stored.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Plan, RecurrentChoice, Tiling};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Choice {
    pub(super) kernel: String,
    pub(super) threads: u32,
    pub(super) tilings: Vec<Tiling>,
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
