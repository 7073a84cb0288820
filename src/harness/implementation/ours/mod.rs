//! Our own kernels.

mod gemms;
mod implementations;
mod network;

pub use gemms::modelled_facts;
pub use implementations::WAVEFILL;
pub(super) use implementations::{ModelledGpu, implementations};
pub use network::{BoundNetwork, modelled_network_facts};
