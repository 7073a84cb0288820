//! From a file's rows to its groups.

use std::collections::{HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;

use super::{Group, ListedRow};
use crate::problem::Gemm;

pub struct Row {
    pub gemm: Gemm,
    pub name: String,
    /// Its group's name, or where it has no group, its own.
    pub label: Option<String>,
    pub is_grouped: bool,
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
    let mut names =
        Names::reserving(rows.iter().filter(|row| row.is_grouped).filter_map(|row| row.label.clone()));
    let mut groups = Vec::<Group>::new();
    let (mut group_places, mut shape_places, mut spellings) =
        (HashMap::new(), HashMap::new(), HashMap::new());
    for row in &rows {
        let label = row.label.clone().unwrap_or_else(|| row.gemm.to_string());
        let name = if row.is_grouped { label } else { names.unused(label) };
        let place = *group_places.entry(name.clone()).or_insert(groups.len());
        if place == groups.len() {
            if row.is_grouped
                && let Some(other) = spellings.insert(loosely(&name), name.clone())
            {
                warn(format!(
                    "{}: group `{name}` is a separate launch from `{other}`; if they are one, spell them alike",
                    at(row)
                ));
            }
            groups.push(Group::new(name, vec![]));
        }
        // Equal shapes are merged, so that a batched call is offered all of them.
        let Group { name, products, rows: listed, .. } = &mut groups[place];
        if let Some(other) = products.first().map(Gemm::dtype).filter(|&other| other != row.gemm.dtype()) {
            return Err(format!(
                "{}: this row is {}, and group `{name}` is {other}. One launch has one type: split the group, or pass --dtype",
                at(row),
                row.gemm.dtype()
            ));
        }
        let own = row.gemm.product();
        let layout =
            (own.trans_a, own.trans_b, own.leading.into_array(), [own.alpha, own.beta].map(f64::to_bits));
        let earlier = *shape_places.entry((place, own.m, own.n, own.k, layout)).or_insert(products.len());
        listed.push(ListedRow { name: row.name.clone(), member: earlier, count: row.gemm.count() });
        match products.get_mut(earlier) {
            None => products.push(row.gemm),
            Some(same) => {
                let merged = Gemm::of(own.count(same.count() + own.count), same.dtype());
                *same = merged.map_err(|error| format!("{}: with the equal rows above, {error}", at(row)))?;
            }
        }
    }
    Ok(groups)
}

/// A name without what people vary by accident: case, width, and a full stop.
fn loosely(name: &str) -> String {
    name.nfkc().collect::<String>().trim_end_matches('.').to_lowercase()
}

fn ends_with_totals(rows: &[Row]) -> bool {
    let [above @ .., last] = rows else { return false };
    let is_sum =
        |size: usize| above.iter().map(|row| row.gemm.sizes()[size]).sum::<u64>() == last.gemm.sizes()[size];
    let says_so = |label: &String| loosely(label).contains("total") || loosely(label) == "sum";
    above.len() > 1 && last.label.as_ref().is_some_and(says_so) && (0..3).all(is_sum)
}

struct Names {
    taken: HashSet<String>,
    repeats: HashMap<String, usize>,
}

impl Names {
    fn reserving(names: impl Iterator<Item = String>) -> Self {
        Self { taken: names.collect(), repeats: HashMap::new() }
    }

    /// `base`, or else `base.2`, `base.3` and so on.
    fn unused(&mut self, base: String) -> String {
        let repeat = self.repeats.entry(base.clone()).or_insert(1);
        let mut name = base.clone();
        while !self.taken.insert(name.clone()) {
            *repeat += 1;
            name = format!("{base}.{repeat}");
        }
        name
    }
}
