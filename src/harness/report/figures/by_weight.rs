//! The figures that weigh groups by their calls. However many there are, these have the same few rows.

use super::style::{self, BLUE, ORANGE};
use crate::harness::report::answer::GroupAnswer;
use crate::harness::report::draw::{Mark, Page, Point, Rows, Series};
use crate::harness::report::{Answer, SuiteResults, duration};

const NAMED: usize = 20;

/// A bar for each of the first items, and one for all the others.
fn bars(
    answer: &Answer,
    items: &[&GroupAnswer],
    us: fn(&GroupAnswer) -> f64,
    label: fn(&GroupAnswer) -> String,
) -> (Vec<String>, Vec<Option<Point>>) {
    let bar = |name: String, us: f64, label: String| {
        let label = format!("{} {label}", duration(us)).trim_end().into();
        (name, Some(Point { value: 100.0 * answer.share(us), interval: None, label }))
    };
    let (named, others) = items.split_at(if items.len() > NAMED + 1 { NAMED } else { items.len() });
    let rest = (!others.is_empty()).then(|| {
        bar(
            format!("the other {} groups", others.len()),
            others.iter().map(|item| us(item)).sum(),
            String::new(),
        )
    });
    named.iter().map(|item| bar(item.reference.group.name.clone(), us(item), label(item))).chain(rest).unzip()
}

fn chart(suite: &SuiteResults, answer: &Answer, what: &str, rows: Vec<String>, series: Series) -> Page {
    let remark = format!("All calls take {} {}.", duration(answer.time_us), answer.reference);
    let heading = suite.heading(what, &answer.items[0].reference.implementation, &remark);
    Rows::new(heading, &format!("Share of the time {} (%)", answer.reference), rows, vec![series]).draw()
}

pub fn time(suite: &SuiteResults, answer: &Answer) -> Option<Page> {
    let items = Some(Vec::from_iter(&answer.items)).filter(|items| items.len() > 1)?;
    let (rows, points) = bars(answer, &items, |item| item.time_us, |_| String::new());
    let key = style::key("time of one call × calls", ORANGE, Mark::Bar);
    Some(chart(suite, answer, "where the time goes", rows, Series { key, points }))
}

pub fn savings(suite: &SuiteResults, answer: &Answer) -> Option<Page> {
    let mut items = answer.by_saving();
    items.retain(|item| !item.changes.is_empty());
    items.first()?;
    let (rows, points) =
        bars(answer, &items, |item| item.saved_us(), |item| item.changes[0].row.implementation.clone());
    let key = style::key("time saved × calls", BLUE, Mark::Bar);
    Some(chart(suite, answer, "what the best change saves", rows, Series { key, points }))
}
