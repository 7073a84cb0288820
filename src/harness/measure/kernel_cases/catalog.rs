//! An architecture's kernels, and which cases each one gets.

use super::case::Case;
use super::{experts, gemms, networks, recurrent, setup};
use crate::arch::{Arch, Precision};
use crate::error::Result;
use crate::kernels::{self, EXPERT_TABLE_BUILDER, EXPERTS, Element, Entry, Loop, TABLE_UPLOAD, cpu};
use crate::plan::Planner;
use crate::problem::Dtype;

/// Every kernel, each after those that its cases also launch.
pub fn entries_of(arch: &Arch) -> Vec<&'static Entry> {
    let mut all = arch.gpu().map_or_else(cpu_entries, kernels::entries);
    all.sort_by_key(|entry| match entry.main_loop {
        Loop::Experts | Loop::TableUpload | Loop::ExpertTableBuilder | Loop::Biases => 1,
        Loop::Map | Loop::Channelwise | Loop::Winograd => 2,
        _ if entry.is_convolution => 3,
        Loop::Cells | Loop::Persistent => 4,
        _ => 0,
    });
    all
}

fn cpu_entries() -> Vec<&'static Entry> {
    let products = [(Precision::F32, false), (Precision::F64, false), (Precision::F32, true)];
    let products = products.map(|(precision, is_convolution)| cpu::gemm_entry(precision, is_convolution));
    let others = [&cpu::CELLS, &cpu::PERSISTENT, &EXPERTS, &TABLE_UPLOAD, &EXPERT_TABLE_BUILDER];
    products.into_iter().chain(&cpu::LAYERS).chain(others).collect()
}

/// The types that one kernel serves.
fn dtypes_of(entry: &Entry, arch: &Arch) -> Vec<Dtype> {
    let serves_all = arch.gpu().is_none() && entry.precision == Precision::F32 && *entry != cpu::PERSISTENT;
    if entry.main_loop == Loop::Biases || serves_all {
        return vec![Dtype::F32, Dtype::F16, Dtype::Bf16];
    }
    let elements = Element::ALL.into_iter().filter(|element| element.precision == entry.precision);
    elements.map(|element| element.dtype).collect()
}

/// The planner chooses the other kernels that a case needs.
pub fn cases_of(entry: &'static Entry, arch: &Arch, planner: &Planner) -> Result<Vec<Case>> {
    let dtypes = &dtypes_of(entry, arch);
    match entry.main_loop {
        _ if entry.is_convolution => networks::convolutions(entry, dtypes, arch, planner),
        Loop::Direct
        | Loop::Staged
        | Loop::Warpgroup
        | Loop::Pipelined
        | Loop::Interleaved
        | Loop::Core
        | Loop::Skinny => gemms::cases(entry, dtypes, arch, planner),
        Loop::Channelwise => networks::channelwise(dtypes, planner),
        Loop::Winograd => networks::winograd(planner),
        Loop::Map => networks::maps(dtypes, planner),
        Loop::Persistent | Loop::Cells => recurrent::cases(entry, dtypes, planner),
        Loop::Experts => experts::from_row_counts(planner),
        Loop::ExpertTableBuilder => experts::from_offsets(planner),
        Loop::TableUpload => Ok(vec![setup::table_upload()]),
        Loop::Biases => Ok(setup::biases(dtypes)),
    }
}
