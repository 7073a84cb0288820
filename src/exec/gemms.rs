//! Binds a group of GEMMs, or a layer of experts.

use std::sync::Arc;

use super::executable::{Executable, require_arch};
use super::launch::{Kernel, KernelArgument};
use super::operands::{self, ProblemBuffers};
use crate::backend::{Buffer, Queue};
use crate::error::Result;
use crate::kernels::EXPERTS;
use crate::plan::Plan;

impl Executable {
    /// `problems` has the operands of each of the plan's problems. Only a plan of experts reads `row_counts`.
    pub fn bind_gemms(
        plan: &Plan,
        queue: &Arc<Queue>,
        problems: Vec<ProblemBuffers>,
        row_counts: Option<&Buffer<i32>>,
    ) -> Result<Self> {
        require_arch(&plan.arch, queue)?;
        let addresses = operands::check(plan, queue, &problems, row_counts)?;
        queue.require_no_capture()?;
        let layout = plan.workspace();
        let mut bound = Self::new(queue, queue.take_workspace(layout.bytes)?, layout);
        bound.is_pooled = true;
        let descriptors = bound.descriptors(plan, &addresses);
        let mut argument = plan.kernel_argument(&descriptors, bound.add_table(&descriptors));
        if let (Some(_), Some(row_counts)) = (plan.experts, row_counts) {
            argument.row_counts = row_counts.as_ptr();
            bound.memory.push(row_counts.bytes());
            // One block rewrites the table, if the GEMM has any. Whatever the row counts are, the table stays within the
            // operands and the grid.
            let threads = plan.blocks().min(1);
            bound.kernels.push(Kernel::setup(&EXPERTS, &plan.arch, threads, KernelArgument::Table(argument)));
        }
        bound.kernels.push(Kernel::gemm(plan, argument));
        bound.memory.reserve(3 * problems.len());
        for ProblemBuffers { operands, bias } in problems {
            bound.memory.extend(operands.into_array().into_iter().chain(bias));
        }
        bound.upload_tables().map(|()| bound)
    }
}
