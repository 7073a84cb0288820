//! The baselines for whole networks: with their GEMMs on a BLAS, or on a vendor's library of layers.

mod baselines;
mod branches;
mod cudnn;
mod dnn;
mod fallback;
mod layers;
mod miopen;

mod products;
mod rnn;

pub(super) use baselines::{implementations, on_gemms};
use fallback::{FallbackExecutor, epilogue, has_epilogue};

use products::Multiplier;

use super::NetworkTask;
