//! From a file's rows to its groups.

use std::collections::{HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;

use super::{Group, ListedRow, Origin};
use crate::problem::{Dtype, Gemm, Operands};

pub struct Row {
    pub gemm: Gemm,
    pub name: String,
    /// Its group's name, or where it has no group, its own.
    pub label: Option<String>,
    pub is_grouped: bool,
    /// Not if it names an output type, which no sum does.
    pub could_be_totals: bool,
    pub calls: u64,
    pub origin: Option<Origin>,
    pub dropped: String,
    /// Where the label is, for messages.
    pub line: usize,
    pub column: usize,
}

/// Rows of one group need not be adjacent. A row with no group is its own, named by its name or its shape.
pub fn gather(file: &str, mut rows: Vec<Row>, warn: &mut dyn FnMut(String)) -> Result<Vec<Group>, String> {
    let at = |row: &Row| format!("{file}:{}:{}", row.line, row.column);
    if let Some(totals) = ends_with_totals(&rows).then(|| rows.pop()).flatten() {
        warn(format!("{}: skipped as a row of totals", at(&totals)));
    }
    let mut names = Names::default();
    if rows.iter().any(|row| !row.is_grouped) {
        names.taken.extend(rows.iter().filter(|row| row.is_grouped).filter_map(|row| row.label.clone()));
    }
    let (mut groups, mut shapes) = (Vec::<Group>::new(), Shapes::default());
    let (mut places, mut spellings) = (HashMap::new(), HashMap::new());
    for row in &rows {
        let group = row.label.as_deref().filter(|_| row.is_grouped);
        let place = group.map_or(groups.len(), |name| *places.entry(name).or_insert(groups.len()));
        if place == groups.len() {
            if let Some(name) = group
                && let Some(other) = spellings.insert(loosely(name), name)
            {
                warn(format!(
                    "{}: group `{name}` is a separate launch from `{other}`; if they are one, spell them alike",
                    at(row)
                ));
            }
            let label = row.label.clone().unwrap_or_else(|| row.gemm.to_string());
            let name = if row.is_grouped { label } else { names.unused(label) };
            groups.push(Group {
                calls: row.calls,
                origin: row.origin,
                dropped: row.dropped.clone(),
                ..Group::new(name, vec![])
            });
        } else if let Some(why) = disagreement(&groups[place], row) {
            return Err(format!("{}: {why}", at(row)));
        }
        let added = shapes.add(place, &mut groups[place], row.name.clone(), row.gemm);
        added.map_err(|error| format!("{}: with the equal rows above, {error}", at(row)))?;
    }
    Ok(groups)
}

fn disagreement(group: &Group, row: &Row) -> Option<String> {
    let (name, theirs, own) = (&group.name, group.products.first()?.dtypes(), row.gemm.dtypes());
    let described = |Operands { a, b, c }: Operands<Dtype>| {
        let inputs = if a == b { a.to_string() } else { format!("{a} by {b}") };
        if c == a.usual_output() { inputs } else { format!("{inputs} written as {c}") }
    };
    if own != theirs {
        Some(format!(
            "this row is {}, and group `{name}` is {}. One launch has one type: split the group, or pass --dtype",
            described(own),
            described(theirs)
        ))
    } else if row.calls != group.calls {
        Some(format!(
            "this row has calls {}, and group `{name}` has {}. A group is called as a whole: give its rows the same calls, or split it",
            row.calls, group.calls
        ))
    } else {
        (row.origin != group.origin || row.dropped != group.dropped).then(|| {
            format!(
                "this row's logged_by, logged_solution or dropped is not that of group `{name}`, which is one call"
            )
        })
    }
}

/// Merges a group's equal shapes, so that a batched call is offered all of them.
#[derive(Default)]
pub struct Shapes {
    /// By the group's place. A group's first shape is left out, since most have no other.
    problems: HashMap<(usize, Gemm), usize>,
}

impl Shapes {
    pub fn add(
        &mut self,
        place: usize,
        group: &mut Group,
        name: String,
        gemm: Gemm,
    ) -> crate::error::Result<()> {
        let (Group { products, rows, .. }, own) = (group, *gemm.product());
        let problem = match products.first() {
            None => {
                products.reserve_exact(1);
                rows.reserve_exact(1);
                0
            }
            // Strides describe one row's operands: two rows that each share a B do not share the same one.
            Some(_) if own.strides != Operands::default() => products.len(),
            Some(first) if first.product().count(own.count) == own => 0,
            Some(_) => *self.problems.entry((place, gemm.with(own.count(1))?)).or_insert(products.len()),
        };
        rows.push(ListedRow { name, problem, count: own.count });
        match products.get_mut(problem) {
            None => products.push(gemm),
            Some(same) => *same = same.with(own.count(same.count() + own.count))?,
        }
        Ok(())
    }
}

/// A name without what people vary by accident: case, width, and a full stop.
fn loosely(name: &str) -> String {
    let plain = if name.is_ascii() { name.into() } else { name.nfkc().collect::<String>() };
    plain.trim_end_matches('.').to_lowercase()
}

pub fn names_totals(label: &str) -> bool {
    loosely(label).contains("total") || loosely(label) == "sum"
}

fn ends_with_totals(rows: &[Row]) -> bool {
    let [above @ .., last] = rows else { return false };
    let is_sum =
        |size: usize| above.iter().map(|row| row.gemm.sizes()[size]).sum::<u64>() == last.gemm.sizes()[size];
    above.len() > 1
        && last.could_be_totals
        && last.label.as_deref().is_some_and(names_totals)
        && (0..3).all(is_sum)
}

#[derive(Default)]
pub struct Names {
    taken: HashSet<String>,
    repeats: HashMap<String, usize>,
}

impl Names {
    /// `base`, or else `base.2`, `base.3` and so on.
    pub fn unused(&mut self, base: String) -> String {
        if self.taken.insert(base.clone()) {
            return base;
        }
        let repeat = self.repeats.entry(base.clone()).or_insert(1);
        loop {
            *repeat += 1;
            let name = format!("{base}.{repeat}");
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}
