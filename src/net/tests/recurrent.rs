//! Recurrent layers in every kind of plan, against the f64 loop.

use std::collections::HashSet;

use super::super::recurrent::RecurrentLayer;
use super::*;
use crate::arch::GpuArch;
use crate::plan::{Exchange, RecurrentPlan};
use crate::problem::{Cell, Rnn};

const CELLS: [Cell; 5] = [Cell::Lstm, Cell::Gru, Cell::GruResetBefore, Cell::Tanh, Cell::Relu];

fn seeded(rnn: Rnn, steps: usize, batch: usize, lengths: &[i32]) -> SeededRnn {
    SeededRnn { rnn, has_bias: true, steps, batch, lengths: lengths.into() }
}

/// What makes the kernel take other branches.
fn kind(plan: &RecurrentPlan, arch: &GpuArch) -> impl std::hash::Hash + Eq + use<> {
    plan.tiling.map(|own| {
        (
            own.entry.name,
            own.exchange,
            own.streamed_tasks(arch) > 0,
            own.rows > 1,
            own.launched_block_groups < own.block_groups,
        )
    })
}

/// Of each kind that `admits`, the way with the fewest threads. The GPU is cut to so many units. OpenCL and the CPU
/// have no persistent kind.
fn of_each_kind(
    units: u32,
    admits: impl Fn(&RecurrentPlan, &GpuArch) -> bool,
) -> impl Fn(&Program, &Arch) -> Vec<SequencePlan> {
    move |program, arch| {
        let Some(arch) = arch.gpu() else { return planned(program, arch) };
        let (arch, mut seen) = (&GpuArch { cus: units.min(arch.cus), ..*arch }, HashSet::new());
        let planner = Planner::new(arch);
        let own = program.plan(&planner).unwrap();
        let mut all = planner.recurrent_candidates(own.recurrences().next().unwrap().shape).unwrap();
        all.sort_by_key(|plan| plan.tiling.map(|own| own.block_groups * own.blocks * own.threads));
        all.retain(|plan| admits(plan, arch) && seen.insert(kind(plan, arch)));
        assert!(!all.is_empty() || arch.family.is_opencl(), "{}", arch.name);
        all.iter().map(|plan| planner.recurring_by(&own, &plan.choice()).unwrap()).collect()
    }
}

#[test]
fn every_cell_is_right_in_both_directions_on_unequal_sequences_by_every_exchange() {
    for (cell, dtype) in CELLS
        .into_iter()
        .zip([Dtype::F32; 5])
        .chain([(Cell::Lstm, Dtype::F16), (Cell::GruResetBefore, Dtype::Bf16)])
    {
        // More units than one tile has, and no whole number of pieces.
        let hidden = if cell.gates() == 1 { 67 } else { 23 };
        let graph = seeded(Rnn::new(cell, 3, hidden).bidirectional(true), 5, 3, &[2, 5, 0]).graph().unwrap();
        assert_right(&graph, dtype, of_each_kind(4, |plan, _| plan.tiling.is_none_or(|own| own.rows > 1)));
    }
}

#[test]
fn deep_weights_are_summed_in_parts_and_streamed_where_they_do_not_fit() {
    for (cell, dtype) in
        [(Cell::Lstm, Dtype::F32), (Cell::GruResetBefore, Dtype::F32), (Cell::Gru, Dtype::F16)]
    {
        let graph = seeded(Rnn::new(cell, 1, 270), 3, 1, &[]).graph().unwrap();
        let streams = |plan: &RecurrentPlan, arch: &GpuArch| {
            plan.tiling.is_some_and(|own| own.streamed_tasks(arch) > 0 && own.slices > 1)
        };
        assert_right(&graph, dtype, of_each_kind(2, streams));
    }
}

#[test]
fn many_rows_take_several_multiplies_and_several_rounds_of_polls() {
    let graph = seeded(Rnn::new(Cell::Lstm, 1, 60), 2, 17, &[]).graph().unwrap();
    let has_all = |plan: &RecurrentPlan, _: &GpuArch| {
        plan.tiling.is_some_and(|own| own.rows == 17 && own.exchange == Exchange::Memory)
    };
    [Dtype::F32, Dtype::Bf16]
        .into_iter()
        .for_each(|dtype| assert_right(&graph, dtype, of_each_kind(8, has_all)));
}

#[test]
fn layers_follow_each_other_with_the_batch_first() {
    let rnn = Rnn::new(Cell::Lstm, 5, 6).layers(3).bidirectional(true).batch_first(true);
    assert_right(&seeded(rnn, 4, 2, &[3, 4]).graph().unwrap(), Dtype::F32, planned);
}

#[test]
fn a_reversed_layer_with_peepholes_is_right() {
    let ((mut graph, x), weights) =
        (with_input(&[4, 2, 3]), seeded(Rnn::new(Cell::Lstm, 3, 5), 4, 2, &[]).weights());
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
    assert_right(&finished(graph, &[states[1], output]), Dtype::F32, planned);
}

#[test]
fn a_wait_that_cannot_end_is_an_error_and_the_stream_goes_on() {
    let graph = seeded(Rnn::new(Cell::Gru, 4, 40), 50, 1, &[]).graph().unwrap();
    let program = graph.lower(Style::Pieces, Dtype::F32).unwrap();
    for (arch, queue) in devices_for(Dtype::F32)
        .into_iter()
        .filter(|(arch, _)| arch.gpu().is_some_and(|gpu| !gpu.family.is_opencl()))
    {
        let waits = |plan: &RecurrentPlan, _: &GpuArch| {
            plan.tiling.is_some_and(|own| own.exchange == Exchange::Memory)
        };
        let plan = &of_each_kind(2, waits)(&program, &arch)[0];
        let buffers = |ids: &[Id]| {
            Vec::from_iter(
                ids.iter().map(|&id| queue.zeros(4 * graph.sizes(id).iter().product::<usize>()).unwrap()),
            )
        };
        let memory = program.allocate(&queue, &buffers(&graph.inputs), &buffers(&graph.outputs)).unwrap();
        let bind = || Executable::bind_network(plan, &queue, &memory.storages).unwrap();
        let (mut broken, sound) = (bind(), bind());
        broken.lose_a_block();
        let outcome = broken.run().and_then(|()| queue.synchronize());
        assert!(
            matches!(outcome, Err(Error::Device(why)) if why.contains("gave up waiting")),
            "{}",
            arch.name()
        );
        assert_eq!(sound.run().and_then(|()| queue.synchronize()), Ok(()));
    }
}

#[test]
fn small_layers_stay_in_a_block_or_cluster_and_no_more_blocks_wait_than_there_are_units() {
    let ranked = |arch: &GpuArch, cell, hidden, batch| {
        let program = seeded(Rnn::new(cell, 8, hidden), 100, batch, &[])
            .graph()
            .unwrap()
            .lower(Style::Pieces, Dtype::F32)
            .unwrap();
        Planner::new(arch)
            .recurrent_candidates(planned(&program, &arch.into())[0].recurrences().next().unwrap().shape)
            .unwrap()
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
            for own in ranked(arch, cell, hidden, batch).iter().filter_map(|plan| plan.tiling) {
                assert!(own.exchange != Exchange::Memory || own.launched_blocks() <= arch.cus);
                assert!(own.lds_bytes <= arch.block_lds_bytes() && own.rows * own.units <= own.threads);
                assert!(
                    own.blocks * own.units >= hidden as u32 && own.block_groups * own.rows >= batch as u32
                );
            }
        }
    }
}
