//! What `plan` says of a recurrent layer.

use crate::arch::Arch;
use crate::harness::report::{number_text, plain_table};
use crate::plan::{RecurrentPlan, Source, TUNED_REASON};

const COLUMNS: &str = "configuration,block_groups,blocks_per_group,weights_on_chip,exchange_us,gemm_us,streaming_us,\
    cell_us,rounds,modelled_us";
const SHOWN: usize = 5;

/// A table of the first few plans in `ranked`, and the best of each other kind.
pub fn ranking(arch: &Arch, ranked: &[RecurrentPlan]) -> String {
    let row = |plan: &RecurrentPlan| {
        let tiling_cells = plan.tiling.map(|tiling| {
            let held = match arch {
                Arch::Gpu(gpu) => 1.0 - f64::from(tiling.streamed_tasks(gpu)) / f64::from(tiling.tasks()),
                Arch::Cpu(cpu) => (cpu.l2_bytes as f64 / tiling.weight_bytes(&plan.shape)).min(1.0),
            };
            [tiling.block_groups.to_string(), tiling.blocks.to_string(), format!("{:.0}%", 100.0 * held)]
        });
        let cost = plan.cost;
        let mut cells = vec![plan.choice().to_string()];
        cells.extend(tiling_cells.unwrap_or_default());
        cells.extend([cost.exchange, cost.products, cost.streaming, cost.cell].map(|us| format!("{us:.2}")));
        cells.extend([cost.rounds.to_string(), number_text(cost.total_us())]);
        cells
    };
    let rows = RecurrentPlan::shortlist(ranked, SHOWN).map(row).collect();
    plain_table(&Vec::from_iter(COLUMNS.split(',')), rows)
        + "\nThe times from exchange_us to cell_us are those of one time step."
}

/// The product columns after `name`, for one time step's GEMM: the weights times the state.
pub fn product_cells(ranked: &[RecurrentPlan]) -> Vec<String> {
    let RecurrentPlan { shape, tiling, cost, .. } = &ranked[0];
    let gates = shape.cell.gates();
    let tile = tiling.map_or([0; 3], |tiling| [tiling.units * gates as u32, tiling.rows, tiling.slices]);
    let steps = shape.steps * cost.rounds as usize;
    let mut reason = format!("{}: {steps} steps of {:.2} us", ranked[0].choice(), cost.step_us());
    if ranked[0].source == Source::Tuned {
        reason += &format!("; {TUNED_REASON}");
    } else if let Some(next) = ranked.get(1) {
        let slowdown = 100.0 * (next.cost.total_us() / cost.total_us() - 1.0);
        reason += &format!("; rejected {}: {slowdown:.0}% slower", next.choice());
    }
    let sizes =
        [gates * shape.hidden, shape.batch, shape.hidden, shape.directions].map(|size| size.to_string());
    [&sizes[..], &tile.map(|size| size.to_string()), &[reason]].concat()
}
