//! A report's sentences and tables.

use super::document::{Block, Cell, Table};
use super::table::result;
use super::{Answer, SuiteResults, duration, number_text, percent, repeat_margin};
use crate::harness::store::{Basis, Row, Run, Status};
use crate::harness::workload::Skipped;

/// How many groups the answer's table names. The last table has them all.
const TOP_GROUPS: usize = 20;

fn count(number: impl TryInto<u64>) -> Cell {
    Cell::number(number.try_into().unwrap_or(0) as f64, |number| number.to_string())
}

fn optional(number: Option<f64>, text: impl Fn(f64) -> String) -> Cell {
    number.map(|number| Cell::number(number, text)).unwrap_or_default()
}

/// Where the time goes, and what to change.
pub fn answer(suite: &SuiteResults, answer: Option<&Answer>) -> Vec<Block> {
    let Some(answer) = answer else {
        return vec![Block::Verdict("Nothing has a time, so no change can be ranked.".into())];
    };
    // The verdict is about the subject, wherever there is a speed-up.
    let about =
        if suite.summary().is_some() { suite.subject() } else { &answer.items[0].reference.implementation };
    let heading = suite.heading("", about, "");
    let mut source = heading.subtitle.trim_end().to_owned();
    source.extend(suite.comparison.caveat().map(|caveat| format!(" {caveat}")));
    if suite.was_only_modelled() {
        source += " Nothing was run or verified.";
    }
    match answer
        .items
        .iter()
        .filter(|item| item.reference.outcome.timing.is_some_and(|timing| timing.is_noisy))
        .count()
    {
        0 => {}
        noisy => source += &format!(" Groups whose time is noisy: {noisy} of {}.", answer.items.len()),
    }
    let savings = format!("{} {}", answer.finding(), answer.advice());
    // Savings against the logged calls get their own paragraph, so that the verdict has only one baseline.
    let mut blocks = match suite.headline() {
        Some(headline) if answer.is_as_logged => vec![Block::Verdict(headline), Block::Paragraph(savings)],
        headline => {
            vec![Block::Verdict(headline.map_or(savings.clone(), |headline| format!("{headline} {savings}")))]
        }
    };
    blocks.push(Block::Paragraph(source));
    let saving = |us| [Cell::number(us, duration), Cell::number(answer.share(us), percent)];

    let mut total_savings: Vec<Vec<Cell>> = Vec::new();
    for total in answer.total_savings() {
        total_savings.push([[total.change.into(), count(total.groups)], saving(total.saved_us)].concat());
    }
    if !total_savings.is_empty() {
        let caption = format!("Changes, each made wherever it helps, against the time {}", answer.reference);
        blocks.push(Block::Table(Table::new(
            caption,
            &["change", "groups", "saves", "share"],
            total_savings,
        )));
    }

    let items = answer.by_saving();
    // The heaviest groups are listed even if nothing beats their reference.
    let shown = items.iter().enumerate().filter(|&(rank, item)| {
        (rank < TOP_GROUPS && !item.changes.is_empty())
            || answer.items.get(TOP_GROUPS).is_none_or(|next| item.time_us > next.time_us)
    });
    let rows = shown.map(|(_, item)| {
        let (group, best) = (&item.reference.group, item.changes.first());
        let mut row = vec![group.name.clone().into(), count(group.calls)];
        row.push(Cell::number(item.time_us / group.calls as f64, duration));
        row.extend(saving(item.time_us));
        row.push(item.wording().into());
        row.push(optional(best.map(|best| item.time_us / (item.time_us - best.saved_us)), |ratio| {
            format!("{ratio:.2}x")
        }));
        row.push(optional(best.map(|best| best.saved_us), duration));
        row
    });
    let header = ["group", "calls", "one call", "all calls", "share", "best change", "speed-up", "saves"];
    let caption = format!("The groups that take or could save the most time ({})", answer.basis);
    blocks.push(Block::Table(Table::new(caption, &header, rows.collect())));
    blocks
}

/// Tables of the calls and rows that the answer leaves out.
pub fn gaps(suite: &SuiteResults) -> Vec<Block> {
    let skipped = suite.scope.iter().flat_map(|scope| &scope.skipped);
    let mut skipped: Vec<_> = skipped
        .map(|Skipped { reason, lines, calls }| {
            vec![
                reason.clone().into(),
                if *lines > 0 { count(*lines) } else { Cell::default() },
                count(*calls),
            ]
        })
        .collect();
    let untimed = suite.groups.iter().filter(|group| {
        group.iter().all(|row| row.outcome.status != Status::Verified && suite.time_us(row).is_none())
    });
    let calls = untimed.map(|group| group[0].group.calls).fold(0, u64::saturating_add);
    skipped.extend(
        (calls > 0).then(|| vec!["no implementation could run it".into(), Cell::default(), count(calls)]),
    );
    let faults = suite.rows().filter(|row| row.outcome.status.is_fault());
    let fault = |row: &Row| {
        [&row.group.name, &row.implementation, &result(row), &row.outcome.note].map(Cell::from).into()
    };
    let incomplete =
        suite.groups.iter().map(|group| &group[0].group).filter(|group| !group.dropped.is_empty());
    let incomplete = incomplete
        .map(|group| vec![group.name.clone().into(), count(group.calls), group.dropped.clone().into()]);
    let tables = [
        Table::new("Calls that are left out", &["why", "lines", "calls"], skipped),
        Table::new(
            "Calls that run with an option dropped",
            &["group", "calls", "dropped"],
            incomplete.collect(),
        ),
        Table::new(
            "Rows that are wrong or failed",
            &["group", "impl", "status", "why"],
            faults.map(fault).collect(),
        ),
    ];
    tables.into_iter().filter(|table| !table.rows.is_empty()).map(Block::Table).collect()
}

pub fn all_rows(suite: &SuiteResults) -> Block {
    let row = |row: &Row| {
        let (outcome, timing) = (&row.outcome, row.outcome.timing);
        let modelled = suite.time_us(row).filter(|_| suite.basis == Basis::Modelled);
        vec![
            row.group.name.clone().into(),
            row.group.dtype.to_string().into(),
            count(row.group.calls),
            row.implementation.clone().into(),
            if timing.is_some_and(|timing| timing.is_noisy) {
                "ok, noisy".into()
            } else {
                outcome.status.to_string()
            }
            .into(),
            optional(timing.map(|timing| timing.median_us), number_text),
            optional(repeat_margin(row), percent),
            optional(modelled, number_text),
            optional(
                timing.and_then(|timing| timing.host_us).filter(|_| !row.is_timed_by_wall()),
                number_text,
            ),
            optional(suite.time_us(row).map(|us| us * row.group.calls as f64), duration),
            optional(timing.map(|timing| row.gflops(timing.median_us)), number_text),
            optional(row.peak_share(), percent),
            optional(outcome.clocks.core_mhz.map(f64::from), |mhz| mhz.to_string()),
            outcome.solution.map(|index| index.to_string()).unwrap_or_default().into(),
            outcome.note.clone().into(),
            row.group.dropped.clone().into(),
        ]
    };
    let header = [
        "group",
        "dtype",
        "calls",
        "impl",
        "status",
        "device us",
        "±",
        "modelled us",
        "host us",
        "all calls",
        "GFLOP/s",
        "of peak",
        "MHz",
        "solution",
        "note",
        "dropped",
    ];
    // Unsupported rows are hidden, unless nothing else ran in their group.
    let informative = suite.groups.iter().flat_map(|group| {
        let applies = |row: &Row| row.outcome.status != Status::Unsupported;
        group.iter().filter(move |row| applies(row) || !group.iter().any(applies))
    });
    Block::Table(Table::new("Every group and implementation", &header, informative.map(row).collect()))
}

pub fn environment(run: &Run) -> Option<Block> {
    let started = Some(("started".into(), run.provenance.started.clone(), false))
        .filter(|(_, time, _)| !time.is_empty());
    let all = started.into_iter().chain(run.provenance.environment());
    let rows: Vec<_> = all.map(|(what, value, _)| vec![what.into(), value.into()]).collect();
    (!rows.is_empty())
        .then(|| Block::Table(Table::new(format!("Environment of {}", run.name()), &["what", "value"], rows)))
}
