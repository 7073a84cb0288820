//! A group of GEMMs, and a layer of experts that is described by offsets.

use super::call::{Call, require_aligned};
use crate::error::{Error, Result};
use crate::exec::Executable;
use crate::exec::launch::{Kernel, KernelArgument};
use crate::kernels::EXPERT_TABLE_BUILDER;
use crate::plan::{Addresses, Plan, Planner};
use crate::problem::{Gemm, Operands};
use crate::sys::kernel::ExpertTable;

/// Each expert takes the next rows, while any are left: as many as its end offset exceeds the previous one.
pub struct ExpertsPlan {
    pub plan: Plan,
    experts: usize,
    /// The size that the experts divide.
    rows: usize,
    is_ragged_k: bool,
}

fn checked_addresses(gemm: &Gemm, operands: Operands<*mut u8>) -> Result<Addresses> {
    for ((name, start), elements) in Operands::NAMES.zip(operands).zip(gemm.elements()).into_array() {
        require_aligned(name, start, elements > 0, gemm.dtype().bytes())?;
    }
    Ok(Addresses { operands, bias: std::ptr::null() })
}

#[cfg(feature = "torch")]
impl Call<'_> {
    /// # Safety
    /// See `Call`.
    pub unsafe fn run_gemms(self, plan: &Plan, operands: &[Operands<*mut u8>]) -> Result<()> {
        let (planned, given) = (plan.group.len(), operands.len());
        if planned != given {
            return Err(Error::Invalid(format!("the plan has {planned} products, and {given} were given")));
        }
        let check = |(index, (gemm, &operands))| {
            checked_addresses(gemm, operands).map_err(|error| error.in_product(index))
        };
        let problems = plan.group.iter().zip(operands).enumerate().map(check).collect::<Result<Vec<_>>>()?;
        let build = |executable: &mut Executable| {
            let gemm = executable.gemm(plan, &executable.descriptors(plan, &problems));
            executable.kernels.push(gemm);
        };
        // SAFETY: the caller's promise.
        unsafe { self.run(&plan.arch, plan.workspace(), build) }
    }
}

impl ExpertsPlan {
    /// The experts divide the rows of A and C, and each has a B. Rows of C that no expert takes become zeros. With
    /// `is_ragged_k`, they divide the columns of A and the rows of B instead, and each has a C, of A's type.
    pub fn new(planner: &Planner, layer: &Gemm, experts: usize, is_ragged_k: bool) -> Result<Self> {
        let (plan, rows) = match is_ragged_k {
            // The table builder steps through A and B by the size of C's elements.
            true if layer.dtypes().c != layer.dtype().stored() => {
                return Err(Error::Invalid("experts that divide K must write their inputs' type".into()));
            }
            true => (planner.plan_ragged_k(layer, experts)?, layer.k()),
            // The extra expert writes the zeros.
            false => (planner.plan_ragged_m(layer, experts + 1)?, layer.m()),
        };
        planner.require_passed([&EXPERT_TABLE_BUILDER])?;
        Ok(Self { plan, experts, rows, is_ragged_k })
    }

    /// # Safety
    /// See `Call`. `ends` is on the device too, and has each expert's end offset.
    pub unsafe fn run(&self, call: Call, mut operands: Operands<*mut u8>, ends: *const i32) -> Result<()> {
        let (&Self { ref plan, experts, rows, is_ragged_k }, layout) = (self, self.plan.workspace());
        // With no experts, there is no B to read.
        if experts == 0 {
            operands.b = operands.a;
        }
        let problem = [checked_addresses(&plan.group[0], operands)?];
        require_aligned("the list of offsets", ends.cast(), experts > 0, size_of::<i32>())?;
        let build = |executable: &mut Executable| {
            let [descriptors, counters, partials] =
                [0, layout.counters, layout.partials].map(|at| executable.at(at));
            let Some(pattern) = plan.descriptors(counters, partials, &problem).next() else { return };
            let table = ExpertTable {
                pattern,
                descriptors: descriptors.cast(),
                ends,
                experts: experts as u32,
                rows: rows as u32,
                counters: (layout.counter_bytes() / size_of::<u32>()) as u32,
                is_ragged_k: is_ragged_k.into(),
                ..ExpertTable::default()
            };
            let argument = KernelArgument::ExpertTable(table.into());
            executable.kernels.push(Kernel::setup(&EXPERT_TABLE_BUILDER, &plan.arch, 1, argument));
            executable.kernels.push(Kernel::gemm(plan, plan.kernel_argument(&[pattern], descriptors.cast())));
        };
        // SAFETY: the caller's promise. Whatever the offsets are, the table stays within the operands and the grid.
        unsafe { call.run(&plan.arch, layout, build) }
    }
}
