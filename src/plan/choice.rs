//! A plan's decisions, in the form that the tuning cache stores.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Exchange, LaunchKey, Plan};
use crate::problem::Winograd;

/// The choices come from a file, so each is checked when it is used.
pub type Winners = HashMap<LaunchKey, TunedChoice>;

/// A problem's tile rows, tile columns and number of split-K slices. Zeros if the problem is empty.
pub type Tiling = [u32; 3];

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Choice {
    pub(super) kernel: String,
    pub(super) threads: u32,
    pub(super) tilings: Vec<Tiling>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_chunked: bool,
}

/// A recurrent layer's plan. `units` and `rows` are a block's hidden units and sequences.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "way", rename_all = "lowercase")]
pub enum RecurrentChoice {
    Stepwise,
    Persistent { kernel: String, exchange: Exchange, units: u32, rows: u32 },
}

impl fmt::Display for RecurrentChoice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stepwise => out.write_str("a GEMM for each step"),
            Self::Persistent { kernel, exchange, units, rows } => {
                write!(out, "{kernel}, {units} hidden units x batch {rows} per block, exchange {exchange}")
            }
        }
    }
}

/// The result of tuning a group.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum TunedChoice {
    Launch(Choice),
    /// Applies to every layer of an RNN.
    Recurrence(RecurrentChoice),
    /// None for the direct convolution.
    Algorithm(Option<Winograd>),
    /// The launches of a network that are not left to the planner.
    Network(Vec<(LaunchKey, TunedChoice)>),
}

impl fmt::Display for TunedChoice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Launch(choice) => choice.fmt(out),
            Self::Recurrence(choice) => choice.fmt(out),
            Self::Algorithm(Some(winograd)) => winograd.fmt(out),
            Self::Algorithm(None) => out.write_str("a direct convolution"),
            Self::Network(winners) if winners.is_empty() => out.write_str("the planner's launches"),
            Self::Network(winners) => write!(out, "{} of its launches tuned", winners.len()),
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { kernel, threads, tilings, is_chunked } = self;
        let max = |at: usize| tilings.iter().map(|tiling| tiling[at]).max().unwrap_or(0);
        let [rows, cols, slices] = [0, 1, 2].map(max);
        let order = if *is_chunked { ", in chunks" } else { "" };
        write!(
            out,
            "{kernel} with {threads} threads, tiles up to {rows}x{cols}, split-K up to {slices}{order}"
        )
    }
}

impl Plan {
    /// One tiling for each problem, in the group's order.
    pub fn tilings(&self) -> Vec<Tiling> {
        let mut tilings = vec![[0; 3]; self.group.len()];
        for problem in &self.problems {
            tilings[problem.index] = [problem.block.rows(), problem.block.cols(), problem.split.slices];
        }
        tilings
    }

    pub fn choice(&self) -> Choice {
        Choice {
            kernel: self.entry.name.into(),
            threads: self.threads,
            tilings: self.tilings(),
            is_chunked: self.is_chunked(),
        }
    }
}
