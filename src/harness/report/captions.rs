//! What figures and sections say of where their numbers come from, in the same words everywhere.

use super::draw::Heading;
use crate::harness::store::Basis;

/// No modelled figure may pass for a measured one, even by its title alone.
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

pub fn peers(peers: &[&str]) -> String {
    format!("Peers: {}.", peers.join(", "))
}

/// What a speed-up is over.
pub fn best_of<'a>(peers: &[&'a str]) -> &'a str {
    if let [only] = peers { only } else { "the best peer" }
}
