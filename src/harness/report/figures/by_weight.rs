//! The figures that weigh groups by their calls. However many there are, these have the same few rows.

use super::style::{self, BLUE, ORANGE};
use crate::harness::report::answer::GroupAnswer;
use crate::harness::report::draw::{LegendEntry, Mark, Page, Rows};
use crate::harness::report::{Answer, SuiteResults, duration};

const NAMED: usize = 20;

/// A bar for each of the first items, and one for all the others. `measure` gives an item's time and label.
fn chart(
    suite: &SuiteResults,
    answer: &Answer,
    (what, key): (&str, LegendEntry),
    items: &[&GroupAnswer],
    measure: for<'a> fn(&'a GroupAnswer) -> (f64, &'a str),
) -> Page {
    let bar = |name, (us, label): (f64, &str)| {
        (name, 100.0 * answer.share(us), format!("{} {label}", duration(us)))
    };
    let (named, others) = items.split_at(if items.len() > NAMED + 1 { NAMED } else { items.len() });
    let mut bars =
        Vec::from_iter(named.iter().map(|item| bar(item.reference.group.name.clone(), measure(item))));
    if !others.is_empty() {
        let us = others.iter().map(|item| measure(item).0).sum();
        bars.push(bar(format!("the other {} groups", others.len()), (us, "")));
    }
    let remark = format!("All calls take {} {}.", duration(answer.time_us), answer.reference);
    let heading = suite.heading(what, &answer.items[0].reference.implementation, &remark);
    Rows::of_bars(heading, &format!("Share of the time {} (%)", answer.reference), key, bars).draw()
}

pub fn time(suite: &SuiteResults, answer: &Answer) -> Option<Page> {
    let items = Some(Vec::from_iter(&answer.items)).filter(|items| items.len() > 1)?;
    let key = style::key("time of one call × calls", ORANGE, Mark::Bar);
    Some(chart(suite, answer, ("where the time goes", key), &items, |item| (item.time_us, "")))
}

pub fn savings(suite: &SuiteResults, answer: &Answer) -> Option<Page> {
    let mut items = answer.by_saving();
    items.retain(|item| !item.changes.is_empty());
    items.first()?;
    let key = style::key("time saved × calls", BLUE, Mark::Bar);
    Some(chart(suite, answer, ("what the best change saves", key), &items, |item| {
        (item.saved_us(), &item.changes[0].row.implementation)
    }))
}
