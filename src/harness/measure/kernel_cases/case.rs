//! One small problem with a known answer, and the kernels that compute it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::backend::Queue;
use crate::error::Result;
use crate::harness::reference::Verdict;
use crate::harness::reference::operands::DeviceOperands;
use crate::kernels::Entry;
use crate::problem::{Dtype, Numbers};

pub struct Case {
    pub name: String,
    pub dtype: Dtype,
    /// Every kernel that its plan launches.
    pub kernels: Vec<&'static Entry>,
    pub run: Box<Run>,
}

type Run = dyn Fn(&Arc<Queue>) -> Result<Finding>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    Right,
    Wrong(String),
    /// The device lacks what the case is about, so the library never runs the kernel in that way.
    Lacking(String),
}

impl Case {
    pub fn new(
        (dtype, name): (Dtype, impl std::fmt::Display),
        kernels: impl IntoIterator<Item = &'static Entry>,
        run: impl Fn(&Arc<Queue>) -> Result<Finding> + 'static,
    ) -> Self {
        Self { name: format!("{dtype}, {name}"), dtype, kernels: Vec::from_iter(kernels), run: Box::new(run) }
    }
}

/// Computes a poisoned output twice. The second run shows a race, or a counter that the first did not reset.
pub fn run_twice(
    resident: &DeviceOperands,
    compute: impl Fn() -> Result<()>,
    check: impl Fn(&Numbers) -> Verdict,
) -> Result<Finding> {
    let first = resident.output_of(&compute)?;
    if let Some(fault) = check(&first).fault {
        return Ok(Finding::Wrong(fault));
    }
    let second = resident.output_of(&compute)?;
    if second == first {
        return Ok(Finding::Right);
    }
    let fault = check(&second).fault.unwrap_or("its bits differ from the first run's".into());
    Ok(Finding::Wrong(format!("when run again, {fault}")))
}
