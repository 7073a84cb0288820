//! Groups of products, and experts by their offsets.

use super::{Lent, Loan, require_start};
use crate::backend::Argument;
use crate::error::Result;
use crate::kernels::EXPERT_TABLE_BUILDER;
use crate::plan::{Addresses, Plan, Planner, Workspace};
use crate::problem::{Gemm, Operands};
use crate::sys::kernel::ExpertTable;

/// Its operands are each problem's A, B and C.
pub struct LentGroup {
    plan: Plan,
    layout: Workspace,
}

/// Its operands are A, B, C and the experts' ends, which are 32-bit and on the device.
///
/// Each expert takes the next rows: as many as its end lies past the one before, while there are any.
pub struct LentExperts {
    plan: Plan,
    layout: Workspace,
    experts: usize,
    rows: usize,
    is_ragged_k: bool,
}

fn located(gemm: &Gemm, &[a, b, c]: &[*mut u8; 3]) -> Result<Addresses> {
    let (operands, bytes) = (Operands { a, b, c }, gemm.dtype().bytes());
    for ((name, start), elements) in Operands::NAMES.zip(operands).zip(gemm.elements()).into_array() {
        require_start(name, start, elements > 0, bytes)?;
    }
    Ok(Addresses { operands, bias: std::ptr::null() })
}

impl LentGroup {
    pub fn new(plan: Plan) -> Self {
        Self { layout: plan.workspace(), plan }
    }
}

impl Lent for LentGroup {
    fn scratch_bytes(&self) -> usize {
        self.layout.bytes
    }

    fn operands(&self) -> usize {
        3 * self.plan.group.len()
    }

    unsafe fn enqueue(&self, loan: Loan, operands: &[*mut u8]) -> Result<()> {
        let &Self { ref plan, layout } = self;
        let problems = plan.group.iter().zip(operands.as_chunks().0).enumerate();
        let problems =
            problems.map(|(index, (gemm, own))| located(gemm, own).map_err(|why| why.in_product(index)));
        let records = plan.records(layout, loan.scratch, &problems.collect::<Result<Vec<_>>>()?);
        if records.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe {
            loan.deliver(bytemuck::cast_slice(&records), layout.partials)?;
            loan.multiply(plan, &plan.argument(&records, loan.scratch.cast()))
        }
    }
}

impl LentExperts {
    /// They share out the rows of A and C, and each has a B. Rows of C that none takes become zeros.
    pub fn of_rows(planner: &Planner, layer: &Gemm, experts: usize) -> Result<Self> {
        let plan = planner.plan_experts(layer, experts + 1)?;
        Ok(Self { layout: plan.workspace(), plan, experts, rows: layer.m(), is_ragged_k: false })
    }

    /// They share out the columns of A and the rows of B, and each has a C, of A's type.
    pub fn of_depth(planner: &Planner, layer: &Gemm, experts: usize) -> Result<Self> {
        let plan = planner.plan_ragged_k(layer, experts)?;
        Ok(Self { layout: plan.workspace(), plan, experts, rows: layer.k(), is_ragged_k: true })
    }
}

impl Lent for LentExperts {
    fn scratch_bytes(&self) -> usize {
        self.layout.bytes
    }

    fn operands(&self) -> usize {
        4
    }

    unsafe fn enqueue(&self, loan: Loan, operands: &[*mut u8]) -> Result<()> {
        let (&Self { ref plan, layout, experts, rows, is_ragged_k }, &[a, b, c, ends]) = (self, operands)
        else {
            unreachable!("they were counted")
        };
        // With no experts, there is no B to be read.
        let problem = located(&plan.group[0], &[a, if experts == 0 { a } else { b }, c])?;
        require_start("the list of offsets", ends, experts > 0, size_of::<i32>())?;
        let [counters, partials] = [layout.counters, layout.partials].map(|at| loan.scratch.wrapping_add(at));
        let Some(pattern) = plan.runs_with(counters, partials, &[problem]).next() else { return Ok(()) };
        let routing = ExpertTable {
            pattern,
            descriptors: loan.scratch.cast(),
            ends: ends.cast(),
            experts: experts as u32,
            rows: rows as u32,
            counters: (layout.counter_bytes() / size_of::<u32>()) as u32,
            is_ragged_k: is_ragged_k.into(),
            ..ExpertTable::default()
        };
        // SAFETY: the caller's promise. Whatever the ends are, the table stays within the operands and the grid.
        unsafe {
            loan.prepare(&EXPERT_TABLE_BUILDER, 1, Argument::ExpertTable(&routing))?;
            loan.multiply(plan, &plan.argument(&[pattern], routing.descriptors))
        }
    }
}
