//! The cases of the recurrent kernels: each cell, and for a persistent kernel each exchange. The projection is given,
//! so that no convolution is launched.

use super::case::Case;
use super::networks::{input, network_case};
use crate::error::Result;
use crate::kernels::{Entry, Loop};
use crate::net::{Graph, ImageLayout};
use crate::plan::{Exchange, Planner, RecurrentPlan};
use crate::problem::{Cell, Dtype, Filters, Recurrence, Tensor};

const STEPS: usize = 4;
const LENGTHS: [i32; 3] = [2, 4, 1];

fn layer(cell: Cell, hidden: usize, directions: usize) -> Result<Graph> {
    let (mut graph, gates, batch) = (Graph::default(), cell.gates(), LENGTHS.len());
    let projected = input(&mut graph, &[STEPS, batch, directions, hidden, gates]);
    let states = (0..cell.states()).map(|_| input(&mut graph, &[directions, batch, hidden]));
    let inputs = [projected].into_iter().chain(states).collect::<Result<_>>()?;
    let weights = Tensor::seeded(&[directions * gates * hidden, hidden], 0, (hidden as f32).sqrt().recip());
    let candidate_bias = |unit: usize| if gates == 3 { (unit % 5) as f32 / 8.0 } else { 0.0 };
    let recurrence = Recurrence {
        cell,
        weights: Filters::new(weights, 1)?,
        extras: (0..directions * hidden).map(|unit| [candidate_bias(unit), 0.0, 0.0, 0.0]).collect(),
        is_reversed: false,
        lengths: Some(LENGTHS.into()),
    };
    let (output, states) = graph.add_recurrence(recurrence, inputs)?;
    [output].into_iter().chain(states).try_for_each(|id| graph.output("y", id))?;
    Ok(graph)
}

/// For each exchange, the plan with the fewest threads among those that use the kernel.
fn smallest_plans<'a>(entry: &Entry, candidates: &'a [RecurrentPlan]) -> Vec<&'a RecurrentPlan> {
    if entry.main_loop == Loop::Cells {
        return candidates.iter().filter(|plan| plan.tiling.is_none()).collect();
    }
    let smallest = |exchange| {
        let tiled = candidates.iter().filter_map(|plan| Some((plan, plan.tiling?)));
        let matching = tiled.filter(|(_, tiling)| tiling.entry == entry && tiling.exchange == exchange);
        matching
            .min_by_key(|(_, tiling)| tiling.block_groups * tiling.blocks * tiling.threads)
            .map(|(plan, _)| plan)
    };
    [Exchange::Block, Exchange::Cluster, Exchange::Memory].into_iter().filter_map(smallest).collect()
}

pub fn cases(entry: &'static Entry, dtypes: &[Dtype], planner: &Planner) -> Result<Vec<Case>> {
    // Each has more weights than one tile, and a state that fills no vector. The last splits the weights' K.
    let layers = [
        (Cell::Lstm, 23, 2),
        (Cell::Gru, 23, 2),
        (Cell::GruResetBefore, 35, 1),
        (Cell::Tanh, 67, 1),
        (Cell::Relu, 67, 1),
        (Cell::Gru, entry.largest_tile().cols as usize + 6, 1),
    ];
    let mut all = Vec::new();
    for (cell, hidden, directions) in layers {
        let graph = layer(cell, hidden, directions)?;
        for &dtype in dtypes {
            let program = graph.lower(ImageLayout::Vectorized, dtype)?;
            let planned = program.plan(planner)?;
            let shape = planned.recurrences().next().expect("its one layer is recurrent").shape;
            for choice in
                smallest_plans(entry, &planner.recurrent_candidates(shape)?).iter().map(|plan| plan.choice())
            {
                let plan = planner.with_recurrent_choice(&planned, &choice).expect("it is a candidate");
                let name = format!("{cell:?} cell of {hidden} units, {choice}");
                all.push(network_case(name, graph.clone(), program.clone(), plan));
            }
        }
    }
    Ok(all)
}
