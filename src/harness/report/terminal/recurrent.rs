//! What `plan` says of a recurrent layer.

use crate::arch::Arch;
use crate::harness::report::{figure, plain_table};
use crate::plan::RecurrentPlan;

const COLUMNS: [&str; 10] = [
    "configuration",
    "block_groups",
    "blocks_per_group",
    "weights_on_chip",
    "exchange_us",
    "gemm_us",
    "streaming_us",
    "cell_us",
    "rounds",
    "modelled_us",
];
const SHOWN: usize = 5;

/// The first few of `ranked`, and the best of any other kind.
pub fn ranking(arch: &Arch, ranked: &[RecurrentPlan]) -> String {
    let row = |plan: &RecurrentPlan| {
        let of_tiling = plan.tiling.zip(arch.gpu()).map(|(own, arch)| {
            let held = 1.0 - f64::from(own.streamed_tasks(arch)) / f64::from(own.tasks());
            [own.block_groups.to_string(), own.blocks.to_string(), format!("{:.0}%", 100.0 * held)]
        });
        let cost = plan.cost;
        let mut cells = vec![plan.choice().to_string()];
        cells.extend(of_tiling.unwrap_or_default());
        cells.extend([cost.exchange, cost.products, cost.streaming, cost.cell].map(|us| format!("{us:.2}")));
        cells.extend([cost.rounds.to_string(), figure(cost.total_us())]);
        cells
    };
    plain_table(&COLUMNS, RecurrentPlan::shortlist(ranked, SHOWN).map(row).collect())
        + "\nThe times from exchange_us to cell_us are those of one time step."
}

/// Its name aside, as a product's: the weights times the state of one step.
pub fn product_cells(ranked: &[RecurrentPlan]) -> Vec<String> {
    let RecurrentPlan { shape, tiling, cost, .. } = &ranked[0];
    let gates = shape.cell.gates();
    let tile = tiling.map_or([0; 3], |own| [own.units * gates as u32, own.rows, own.slices]);
    let mut reason = format!(
        "{}: {} steps of {:.2} us",
        ranked[0].choice(),
        shape.steps * cost.rounds as usize,
        cost.step_us()
    );
    reason.extend(ranked.get(1).map(|next| {
        format!(
            "; rejected {}: {:.0}% slower",
            next.choice(),
            100.0 * (next.cost.total_us() / cost.total_us() - 1.0)
        )
    }));
    let sizes =
        [gates * shape.hidden, shape.batch, shape.hidden, shape.directions].map(|size| size.to_string());
    [&sizes[..], &tile.map(|size| size.to_string()), &[reason]].concat()
}
