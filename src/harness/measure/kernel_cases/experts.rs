//! The cases of the two kernels that build a table of experts. Only the GEMM that reads a table shows it to be right.

use super::case::{Case, run_twice};
use crate::backend::Buffer;
use crate::error::Result;
use crate::exec::Executable;
use crate::exec::caller_workspace::{Call, ExpertsPlan};
use crate::harness::reference::Reference;
use crate::harness::reference::operands::RandomOperands;
use crate::kernels::{EXPERT_TABLE_BUILDER, EXPERTS};
use crate::plan::Planner;
use crate::problem::{Dtype, Gemm, Operands, Product};

const N: usize = 24;
/// A layer's K, or its M where the experts divide K.
const FIXED_SIDE: usize = 40;

/// Each expert's rows. The first load has empty experts and several tiles, and the second more experts than threads.
fn loads() -> [Vec<usize>; 2] {
    [vec![40, 0, 1, 70, 0], (0..300).map(|expert| usize::from(expert % 9 == 0)).collect()]
}

/// The sum of the counts before each, and last the sum of all.
fn starts(counts: &[usize]) -> Vec<usize> {
    (0..=counts.len()).map(|expert| counts[..expert].iter().sum()).collect()
}

/// Operands that hold `lens` elements, and the experts' products, each with its offsets in them.
fn operands_of(lens: Operands<usize>, experts: Vec<(Product, Operands<usize>)>) -> Result<RandomOperands> {
    let gemms = experts.iter().map(|&(product, _)| Gemm::of(product, Dtype::F32));
    let offsets = experts.iter().map(|&(_, offsets)| offsets).collect();
    Ok(RandomOperands::within(lens, gemms.collect::<Result<_>>()?, offsets))
}

/// Each expert takes the next rows of A and C. The `spare` rows after them are zeros: a product with no K.
fn divided_rows(counts: &[usize], spare: usize) -> Result<RandomOperands> {
    let (starts, k) = (starts(counts), FIXED_SIDE);
    let at = |expert: usize| Operands { a: starts[expert] * k, b: expert * k * N, c: starts[expert] * N };
    let experts = counts.iter().enumerate().map(|(expert, &rows)| (Product::new(rows, N, k), at(expert)));
    let end = at(counts.len());
    let lens = Operands { a: end.a + spare * k, b: end.b, c: end.c + spare * N };
    operands_of(lens, experts.chain([(Product::new(spare, N, 0), end)]).collect())
}

/// Each expert takes the next columns of A and rows of B, and has its own C.
fn divided_k(counts: &[usize]) -> Result<RandomOperands> {
    let (starts, m) = (starts(counts), FIXED_SIDE);
    let at = |expert: usize| Operands { a: starts[expert], b: starts[expert] * N, c: expert * m * N };
    let end = at(counts.len());
    let experts =
        counts.iter().enumerate().map(|(expert, &k)| (Product::new(m, N, k).lda(end.a), at(expert)));
    operands_of(Operands { a: m * end.a, ..end }, experts.collect())
}

fn as_i32(numbers: &[usize]) -> Vec<i32> {
    numbers.iter().map(|&number| number as i32).collect()
}

pub fn from_row_counts(planner: &Planner) -> Result<Vec<Case>> {
    let case = |counts: Vec<usize>| {
        let layer = Gemm::of(Product::new(counts.iter().sum(), N, FIXED_SIDE), Dtype::F32)?;
        let plan = planner.plan_experts(&layer, counts.len())?;
        Ok(Case::new(
            (Dtype::F32, format!("{} experts", counts.len())),
            [&EXPERTS, plan.entry],
            move |queue| {
                let operands = divided_rows(&counts, 0)?;
                let (reference, resident) = (Reference::new(&operands), operands.upload(queue.clone())?);
                let (first, counts) = (resident.problems()?.swap_remove(0), queue.upload(&as_i32(&counts))?);
                let bound = Executable::bind_gemms(&plan, queue, vec![first], Some(&counts))?;
                run_twice(&resident, || bound.run(), |c| reference.check(&operands, c))
            },
        ))
    };
    loads().into_iter().map(case).collect()
}

pub fn from_offsets(planner: &Planner) -> Result<Vec<Case>> {
    const SPARE_ROWS: usize = 3;
    let case = |counts: Vec<usize>, is_ragged_k: bool| {
        let (total, side) = (counts.iter().sum(), if is_ragged_k { "K" } else { "M" });
        let [m, k] = if is_ragged_k { [FIXED_SIDE, total] } else { [total + SPARE_ROWS, FIXED_SIDE] };
        let layer = Gemm::of(Product::new(m, N, k), Dtype::F32)?;
        let experts = ExpertsPlan::new(planner, &layer, counts.len(), is_ragged_k)?;
        let name = format!("{} experts that divide {side}", counts.len());
        Ok(Case::new((Dtype::F32, name), [&EXPERT_TABLE_BUILDER, experts.plan.entry], move |queue| {
            let operands = if is_ragged_k { divided_k(&counts) } else { divided_rows(&counts, SPARE_ROWS) }?;
            let (reference, resident) = (Reference::new(&operands), operands.upload(queue.clone())?);
            let (ends, layout) = (queue.upload(&as_i32(&starts(&counts)[1..]))?, experts.plan.workspace());
            let workspace = queue.zeros::<u8>(layout.bytes)?;
            let compute = || {
                // The kernel must clear the split-K counters.
                queue.write(
                    &workspace.slice(layout.counters..)?,
                    &vec![0xff; layout.bytes - layout.counters],
                )?;
                let call = Call { queue, stream: queue.stream(), workspace: workspace.as_ptr() };
                // SAFETY: the buffers are separate, on this device and as large as planned, and freeing one waits.
                unsafe { experts.run(call, resident.arenas.as_ref().map(Buffer::as_ptr), ends.as_ptr()) }
            };
            run_twice(&resident, compute, |c| reference.check(&operands, c))
        }))
    };
    let [few, many] = loads();
    [case(few.clone(), false), case(many, false), case(few, true)].into_iter().collect()
}
