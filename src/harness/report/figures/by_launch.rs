//! Where a network's time goes.

use super::style::{self, BLUE};
use crate::harness::report::draw::{Mark, Page, Point, Rows, Series};
use crate::harness::report::{OURS, SuiteResults, captions, duration, find, has_only_modelled_detail};
use crate::harness::store::{Basis, Row};

/// In a network with more launches than this, only the slowest get bars of their own.
const MAX_NAMED: usize = 48;

/// A page for each batch size. Logged convolutions and RNNs are left out, since other figures cover them.
pub fn launches(suite: &SuiteResults) -> Vec<Option<Page>> {
    let ours = suite
        .groups
        .iter()
        .filter_map(|group| find(group, OURS))
        .filter(|row| row.group.origin.is_none() && row.group.rnn.is_none());
    ours.filter_map(|row| page(suite, row)).map(Some).collect()
}

fn page(suite: &SuiteResults, row: &Row) -> Option<Page> {
    let facts = row
        .outcome
        .launch
        .as_ref()
        .filter(|facts| !facts.stages.is_empty() && !has_only_modelled_detail(row))?;
    let (total, mut stages) = (
        facts.stages.iter().map(|stage| stage.time_us).sum::<f64>(),
        Vec::from_iter((1..).zip(&facts.stages)),
    );
    stages.sort_by(|x, y| y.1.time_us.total_cmp(&x.1.time_us));
    let others = stages.split_off(stages.len().min(MAX_NAMED));
    stages.sort_by_key(|&(number, _)| number);
    let bar = |name: String, value: f64, kernel: &str| {
        (
            name,
            Some(Point {
                value,
                interval: None,
                label: format!("{:.1}% {kernel}", 100.0 * value / total).trim_end().into(),
            }),
        )
    };
    let named = stages.iter().map(|(number, stage)| {
        let (first, more) =
            (stage.layers.split(" + ").next().unwrap_or_default(), stage.layers.matches(" + ").count());
        bar(
            format!("{number}. {first}{}", if more > 0 { format!(" +{more}") } else { String::new() }),
            stage.time_us,
            &stage.kernel,
        )
    });
    let rest = (!others.is_empty()).then(|| {
        bar(format!("the other {}", others.len()), others.iter().map(|(_, stage)| stage.time_us).sum(), "")
    });
    let (rows, points) = named.chain(rest).unzip();
    let source = match facts.basis {
        Basis::Modelled => captions::by_cost_model(&facts.arch),
        Basis::Measured => {
            format!(
                "Measured on {} by the blocks' clocks, in a warm, untimed run with no overlap.",
                row.device
            )
        }
    };
    let heading = captions::heading(
        format!("{} {}: where the time goes", suite.name, row.group.name),
        facts.basis,
        format!("{source} {} launches take {} in {}.", facts.stages.len(), duration(total), row.group.dtype),
    );
    let series =
        vec![Series { key: style::key("one launch, with the gap before it", BLUE, Mark::Bar), points }];
    Some(Rows::new(heading, "Time (us)", rows, series).draw())
}
