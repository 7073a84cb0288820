//! The former name of `Executable::bind_gemms`.

use std::sync::Arc;

use super::{Executable, Views};
use crate::backend::{Buffer, Queue};
use crate::error::Result;
use crate::plan::Plan;

pub struct GroupedGemm;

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
