//! Where a network's time goes.

use super::style::{self, BLUE};
use crate::harness::report::draw::{Mark, Page, Rows};
use crate::harness::report::{OURS, SuiteResults, captions, drawable_launch, duration};
use crate::harness::store::{Basis, Row};

/// In a network with more launches than this, only the slowest get bars of their own.
const MAX_NAMED: usize = 48;

/// A page for each batch size. Logged convolutions and RNNs are left out, since other figures cover them.
pub fn launches(suite: &SuiteResults) -> Vec<Option<Page>> {
    let ours = suite.rows_of(OURS).filter(|row| row.group.origin.is_none() && row.group.rnn.is_none());
    ours.filter_map(|row| page(suite, row)).map(Some).collect()
}

fn page(suite: &SuiteResults, row: &Row) -> Option<Page> {
    let facts = drawable_launch(row).filter(|facts| !facts.stages.is_empty())?;
    let total: f64 = facts.stages.iter().map(|stage| stage.time_us).sum();
    let mut stages = Vec::from_iter((1..).zip(&facts.stages));
    stages.sort_by(|x, y| y.1.time_us.total_cmp(&x.1.time_us));
    let others = stages.split_off(stages.len().min(MAX_NAMED));
    stages.sort_by_key(|&(number, _)| number);
    let bar = |name, us: f64, kernel: &str| (name, us, format!("{:.1}% {kernel}", 100.0 * us / total));
    let named = stages.iter().map(|(number, stage)| {
        let name = match Vec::from_iter(stage.layers.split(" + "))[..] {
            [first, ref fused @ ..] if !fused.is_empty() => format!("{number}. {first} +{}", fused.len()),
            _ => format!("{number}. {}", stage.layers),
        };
        bar(name, stage.time_us, &stage.kernel)
    });
    let rest = (!others.is_empty()).then(|| {
        bar(format!("the other {}", others.len()), others.iter().map(|(_, stage)| stage.time_us).sum(), "")
    });
    let device = &row.device;
    let source = match facts.basis {
        Basis::Modelled => captions::by_cost_model(&facts.arch),
        Basis::Measured => {
            format!("Measured on {device} by the blocks' clocks, in a warm, untimed run with no overlap.")
        }
    };
    let heading = captions::heading(
        format!("{} {}: where the time goes", suite.name, row.group.name),
        facts.basis,
        format!("{source} {} launches take {} in {}.", facts.stages.len(), duration(total), row.group.dtype),
    );
    let key = style::key("one launch, with the gap before it", BLUE, Mark::Bar);
    Some(Rows::of_bars(heading, "Time (us)", key, named.chain(rest).collect()).draw())
}
