//! The operators that the PyTorch layer can run, by number.

mod activations;
mod arithmetic;
mod checks;
mod layers;
mod movement;
mod operator;
mod pointwise;
mod random;
mod reductions;
mod scans;
mod sorting;
mod statistics;

use std::sync::LazyLock;

pub use operator::{Form, Operator};

use crate::error::{Error, Result};

const TABLES: &[&[Operator]] = &[
    activations::OPERATORS,
    arithmetic::OPERATORS,
    layers::attention::OPERATORS,
    layers::cells::OPERATORS,
    layers::convolution::OPERATORS,
    layers::indexing::OPERATORS,
    layers::losses::OPERATORS,
    layers::norms::OPERATORS,
    layers::pools::OPERATORS,
    layers::products::OPERATORS,
    layers::resampling::OPERATORS,
    movement::OPERATORS,
    random::OPERATORS,
    reductions::OPERATORS,
    scans::OPERATORS,
    sorting::OPERATORS,
    statistics::OPERATORS,
];

pub fn numbered(number: u32) -> Result<&'static Operator> {
    static ALL: LazyLock<Vec<Operator>> = LazyLock::new(|| TABLES.concat());
    ALL.get(number as usize).ok_or_else(|| Error::Invalid(format!("there is no operator {number}")))
}
