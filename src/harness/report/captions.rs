//! The phrases that say where numbers come from, shared by all figures and sections.

use super::draw::Heading;
use crate::harness::store::Basis;

/// Tags a modelled figure's title, so that it cannot be mistaken for a measured one.
pub fn heading(title: String, basis: Basis, subtitle: String) -> Heading {
    let tag = if basis == Basis::Modelled { " (modelled)" } else { "" };
    Heading { title: title + tag, subtitle }
}

pub fn by_cost_model(arch: &str) -> String {
    format!("Modelled for {arch} by the planner's own cost model; not measured.")
}

pub fn by_blocks_clocks(device: &str) -> String {
    format!("Measured on {device} from each block's start and end clocks, in an untimed run.")
}

pub fn baselines(baselines: &[&str]) -> String {
    format!("Baselines: {}.", baselines.join(", "))
}

/// Names what a speed-up is relative to.
pub fn best_of<'a>(baselines: &[&'a str]) -> &'a str {
    if let [only] = baselines { only } else { "the best baseline" }
}
