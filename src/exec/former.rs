//! The former names of `Executable::bind_gemms` and `Executable::bind_network`.

use std::sync::Arc;

use super::{Executable, Views};
use crate::backend::{Buffer, Queue};
use crate::error::Result;
use crate::plan::{Plan, SequencePlan};

pub struct GroupedGemm;
pub type Sequence = Executable;

#[allow(dead_code)]
impl GroupedGemm {
    pub fn bind(
        plan: &Plan,
        queue: &Arc<Queue>,
        problems: Vec<Views>,
        row_counts: Option<&Buffer<i32>>,
    ) -> Result<Executable> {
        Executable::bind_gemms(plan, queue, problems, row_counts)
    }
}

impl Executable {
    pub fn bind(plan: &SequencePlan, queue: &Arc<Queue>, storages: &[Buffer<u8>]) -> Result<Self> {
        Self::bind_network(plan, queue, storages)
    }
}
