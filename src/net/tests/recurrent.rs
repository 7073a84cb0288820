//! Recurrent layers in every kind of plan, against the f64 reference.

use std::collections::HashSet;

use super::super::recurrent::RecurrentLayer;
use super::*;
use crate::arch::{CpuArch, GpuArch};
use crate::error::Error;
use crate::exec::tests::devices::is_opencl;
use crate::plan::{Exchange, RecurrentPlan};
use crate::problem::Cell;

const CELLS: [Cell; 5] = [Cell::Lstm, Cell::Gru, Cell::GruResetBefore, Cell::Tanh, Cell::Relu];

device_tests!(
    every_cell_is_right_in_both_directions_on_unequal_sequences_by_every_exchange,
    weights_of_large_k_are_split_and_streamed_where_they_do_not_fit,
    many_rows_take_several_multiplies_and_several_rounds_of_polls,
    layers_follow_each_other_with_the_batch_first,
    a_reversed_layer_with_peepholes_is_right,
);

/// The properties of a plan that make the kernel take different branches.
fn code_path(plan: &RecurrentPlan, arch: &GpuArch) -> impl std::hash::Hash + Eq + use<> {
    plan.tiling.map(|tiling| {
        let (streams, has_rows) = (tiling.streamed_tasks(arch) > 0, tiling.rows > 1);
        let takes_turns = tiling.launched_block_groups < tiling.block_groups;
        (tiling.entry.name, tiling.exchange, streams, has_rows, takes_turns)
    })
}

/// Every plan for the CPU's own threads, and those for more threads than it has.
fn on_any_threads(program: &Program, arch: &Arch) -> Vec<SequencePlan> {
    let &Arch::Cpu(cpu) = arch else { unreachable!("it is not a GPU") };
    let plans = |threads| {
        let planner = Planner::new(Arch::Cpu(CpuArch { threads, ..cpu }));
        let default = program.plan(&planner).unwrap();
        let all = planner.recurrent_candidates(default.recurrences().next().unwrap().shape).unwrap();
        assert_eq!(all.iter().any(|plan| plan.tiling.is_some()), program.dtype == F32);
        Vec::from_iter(
            all.iter().map(|plan| planner.with_recurrent_choice(&default, &plan.choice()).unwrap()),
        )
    };
    [cpu.threads, 8].into_iter().flat_map(plans).collect()
}

/// For each code path among the plans that `admits` accepts, the configuration with the fewest threads, on a GPU
/// limited to `cus`. OpenCL has no persistent kernel. The CPU's plans are few, so it runs them all.
fn for_each_code_path(
    cus: u32,
    admits: impl Fn(&RecurrentPlan, &GpuArch) -> bool,
) -> impl Fn(&Program, &Arch) -> Vec<SequencePlan> {
    move |program, arch| {
        let Some(arch) = arch.gpu() else { return on_any_threads(program, arch) };
        let (arch, mut seen) = (&GpuArch { cus: cus.min(arch.cus), ..*arch }, HashSet::new());
        let planner = Planner::new(arch);
        let default = program.plan(&planner).unwrap();
        let mut all = planner.recurrent_candidates(default.recurrences().next().unwrap().shape).unwrap();
        all.sort_by_key(|plan| {
            plan.tiling.map(|tiling| tiling.block_groups * tiling.blocks * tiling.threads)
        });
        all.retain(|plan| admits(plan, arch) && seen.insert(code_path(plan, arch)));
        assert!(!all.is_empty() || arch.family.is_opencl(), "{}", arch.name);
        all.iter().map(|plan| planner.with_recurrent_choice(&default, &plan.choice()).unwrap()).collect()
    }
}

fn every_cell_is_right_in_both_directions_on_unequal_sequences_by_every_exchange(devices: Devices) {
    let narrow = [(Cell::Lstm, F16), (Cell::GruResetBefore, Bf16)];
    for (cell, dtype) in CELLS.map(|cell| (cell, F32)).into_iter().chain(narrow) {
        // More hidden units than one tile has, and not a whole number of vectors.
        let hidden = if cell.gates() == 1 { 67 } else { 23 };
        let graph =
            seeded_rnn(Rnn::new(cell, 3, hidden).bidirectional(true), 5, 3, &[2, 5, 0]).graph().unwrap();
        let plans = for_each_code_path(4, |plan, _| plan.tiling.is_none_or(|tiling| tiling.rows > 1));
        assert_right(devices, &graph, dtype, &plans);
    }
}

fn weights_of_large_k_are_split_and_streamed_where_they_do_not_fit(devices: Devices) {
    for (cell, dtype) in [(Cell::Lstm, F32), (Cell::GruResetBefore, F32), (Cell::Gru, F16)] {
        let graph = seeded_rnn(Rnn::new(cell, 1, 270), 3, 1, &[]).graph().unwrap();
        let streams = |plan: &RecurrentPlan, arch: &GpuArch| {
            plan.tiling.is_some_and(|tiling| tiling.streamed_tasks(arch) > 0 && tiling.slices > 1)
        };
        assert_right(devices, &graph, dtype, &for_each_code_path(2, streams));
    }
}

fn many_rows_take_several_multiplies_and_several_rounds_of_polls(devices: Devices) {
    let graph = seeded_rnn(Rnn::new(Cell::Lstm, 1, 60), 2, 17, &[]).graph().unwrap();
    let has_all = |plan: &RecurrentPlan, _: &GpuArch| {
        plan.tiling.is_some_and(|tiling| tiling.rows == 17 && tiling.exchange == Exchange::Memory)
    };
    [F32, Bf16]
        .into_iter()
        .for_each(|dtype| assert_right(devices, &graph, dtype, &for_each_code_path(8, has_all)));
}

fn layers_follow_each_other_with_the_batch_first(devices: Devices) {
    let rnn = Rnn::new(Cell::Lstm, 5, 6).layers(3).bidirectional(true).batch_first(true);
    assert_right(devices, &seeded_rnn(rnn, 4, 2, &[3, 4]).graph().unwrap(), F32, &planned);
}

fn a_reversed_layer_with_peepholes_is_right(devices: Devices) {
    let ((mut graph, x), weights) =
        (with_input(&[4, 2, 3]), seeded_rnn(Rnn::new(Cell::Lstm, 3, 5), 4, 2, &[]).weights());
    let layer = RecurrentLayer {
        cell: Cell::Lstm,
        weights: &weights[0],
        gate_order: &[0, 2, 3, 1],
        peepholes: &Tensor::seeded(&[15], 7, 1.0).values(),
        is_reversed: true,
        is_batch_first: false,
        lengths: Some([4, 1].into()),
    };
    let (output, states) = graph.recur(&layer, x, [None; 2]).unwrap();
    assert_right(devices, &finished(graph, &[states[1], output]), F32, &planned);
}

#[test]
fn passing_the_spin_limit_is_an_error_and_the_stream_goes_on() {
    let graph = seeded_rnn(Rnn::new(Cell::Gru, 4, 40), 50, 1, &[]).graph().unwrap();
    let program = lowered(&graph, F32);
    let polls = |plan: &RecurrentPlan| plan.tiling.is_some_and(|tiling| tiling.exchange == Exchange::Memory);
    let has_exchange = |(arch, _): &(Arch, _)| arch.gpu().is_some() && !is_opencl(arch);
    for (arch, queue) in Devices::Default.open(F32).into_iter().filter(has_exchange) {
        let plan = &for_each_code_path(2, |plan, _| polls(plan))(&program, &arch)[0];
        let zeros = |&id: &Id| queue.zeros(4 * graph.sizes(id).iter().product::<usize>()).unwrap();
        let buffers = |ids: &[Id]| Vec::from_iter(ids.iter().map(zeros));
        let memory = program.allocate(&queue, &buffers(&graph.inputs), &buffers(&graph.outputs)).unwrap();
        let bind = || Executable::bind_network(plan, &queue, &memory.storages).unwrap();
        let (mut broken, intact) = (bind(), bind());
        broken.lose_a_block();
        let outcome = broken.run().and_then(|()| queue.synchronize());
        let gave_up = matches!(outcome, Err(Error::Device(why)) if why.contains("gave up waiting"));
        assert!(gave_up, "{}", arch.name());
        assert_eq!(intact.run().and_then(|()| queue.synchronize()), Ok(()));
    }
}

#[test]
fn small_layers_stay_in_a_block_or_cluster_and_no_more_blocks_wait_than_there_are_cus() {
    let ranked = |arch: &GpuArch, cell, hidden, batch| {
        let program = lowered(&seeded_rnn(Rnn::new(cell, 8, hidden), 100, batch, &[]).graph().unwrap(), F32);
        let shape = planned(&program, &arch.into())[0].recurrences().next().unwrap().shape;
        Planner::new(arch).recurrent_candidates(shape).unwrap()
    };
    let hopper = &GpuArch::named("sm_90a").unwrap();
    for (hidden, exchange) in [(64, Exchange::Block), (256, Exchange::Cluster), (1024, Exchange::Memory)] {
        let best = ranked(hopper, Cell::Lstm, hidden, 10)[0].tiling.unwrap();
        assert_eq!((best.exchange, best.streamed_tasks(hopper)), (exchange, 0));
    }
    for arch in crate::arch::ARCHS {
        for (cell, hidden, batch) in
            [(Cell::Lstm, 1, 1), (Cell::GruResetBefore, 333, 1000), (Cell::Relu, 40_000, 2)]
        {
            for tiling in ranked(arch, cell, hidden, batch).iter().filter_map(|plan| plan.tiling) {
                assert!(tiling.exchange != Exchange::Memory || tiling.launched_blocks() <= arch.cus);
                assert!(tiling.lds_bytes <= arch.max_block_lds_bytes());
                assert!(tiling.rows * tiling.units <= tiling.threads);
                assert!(tiling.blocks * tiling.units >= hidden as u32);
                assert!(tiling.block_groups * tiling.rows >= batch as u32);
            }
        }
    }
}
