//! Other tools' tables of GEMMs, alone or within a log. They have m, n and k as a suite does, in other meanings.

use std::collections::HashSet;

use super::entries::program_output;
use super::fields::Fields;
use super::{CUT, Layer, Reading, aiter, cutlass, hipblaslt, rocblas};
use crate::harness::workload::Logger;
use crate::harness::workload::cells::is_transposed;
use crate::harness::workload::table::{Header, HeaderSearch, Layout, Splitter, names, whole_number};
use crate::harness::workload::text::Lines;
use crate::problem::Dtype;

const DELIMITERS: [char; 3] = [',', ';', '\t'];
const TOOLS: [(Logger, &Layout); 4] = [
    (Logger::Hipblaslt, &hipblaslt::TABLE),
    (Logger::Rocblas, &rocblas::TABLE),
    (Logger::Cutlass, &cutlass::TABLE),
    (Logger::Aiter, &aiter::TABLE),
];

fn layout_of(cells: &[&str], file: &str) -> Option<&'static Layout> {
    let has_any = |columns: &str| columns.split(' ').any(|column| names(cells, column));
    let is_its = |tool| match tool {
        Logger::Hipblaslt => has_any("hipblaslt-Gflops grouped_gemm activation_type bias_vector"),
        Logger::Rocblas => {
            has_any("rocblas-Gflops hipblas-Gflops input_type compute_type")
                || cells.starts_with(&["transA", "transB", "M", "N", "K", "alpha", "lda"])
        }
        Logger::Cutlass => has_any("OperationKind gemm_kind"),
        _ => aiter::is_header(cells, file),
    };
    let (_, layout) = TOOLS.into_iter().find(|&(tool, layout)| layout.fits(cells) && is_its(tool))?;
    // A suite of ours may have taken a column from one of them.
    (!has_any("group count calls logged_by")).then_some(layout)
}

/// Without what stands before its first cell, such as a time or hipblaslt-bench's `[0]:`.
fn from_first_cell(line: &str) -> Option<&str> {
    let first = line[..line.find(DELIMITERS)?].trim_end();
    let start = first.rfind([' ', ']']).filter(|_| !first.contains('"')).map_or(0, |at| at + 1);
    Some(line[start..].trim_start_matches(':'))
}

pub fn has_table_header(search: &mut HeaderSearch, line: &str) -> bool {
    let file = search.file;
    let header = |text: &str| search.offer(0, from_first_cell(text)?, |cells| layout_of(cells, file));
    program_output(line).as_deref().and_then(header).is_some()
}

/// Follows a log's lines, and reads those that are rows under the last header.
pub struct Tables<'f> {
    search: HeaderSearch<'f>,
    dtype: Option<Dtype>,
    /// With its text: the benchmarks print it again above each row.
    current: Option<(String, Header<'f>, Splitter)>,
    /// A problem has a row for each kernel that was tried on it, and counts once.
    seen: HashSet<String>,
}

impl<'f> Tables<'f> {
    pub fn new(file: &'f str, dtype: Option<Dtype>) -> Self {
        Self { search: HeaderSearch::new(file), dtype, current: None, seen: HashSet::new() }
    }

    pub fn read(&mut self, number: usize, line: &str, below: &Lines) -> Result<Option<Reading>, String> {
        let (file, output) = (self.search.file, program_output(line));
        let Some(text) = output.as_deref().and_then(from_first_cell) else { return Ok(None) };
        if self.current.as_ref().is_some_and(|(header, ..)| header == text) {
            return Ok(None);
        }
        if let Some(header) = self.search.offer(number, text, |cells| layout_of(cells, file)) {
            header.ignored_columns(below.clone())?;
            let splitter = header.splitter();
            self.current = Some((text.into(), header, splitter));
            return Ok(None);
        }
        let Some((_, header, splitter)) = &mut self.current else { return Ok(None) };
        let (library, _) =
            TOOLS.into_iter().find(|(_, layout)| *layout == header.layout).expect("it is one of them");
        let cells = with_lists_joined(&header.line(splitter, number, text).cells);
        let mut fields = Fields::default();
        for (column, place) in header.known_columns() {
            fields.pairs.extend(
                cells.get(place).filter(|cell| !cell.is_empty()).map(|cell| (column.into(), cell.into())),
            );
        }
        let is_row = match library {
            Logger::Hipblaslt | Logger::Rocblas => {
                fields.text(&["transA"]).is_some_and(|cell| is_transposed(cell).is_ok())
            }
            _ => cells.iter().any(|cell| whole_number(cell, u64::MAX).is_ok()),
        };
        if !is_row {
            return Ok(None);
        }
        let sizes = Vec::from_iter(
            header.layout.columns[..3].iter().map(|&size| fields.text(&[size]).map(String::from)),
        );
        let width = header.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let call = match library {
            _ if cells.len() < width => Err(CUT.into()),
            _ if cells[width..].iter().any(|cell| !cell.is_empty()) => {
                Err("the row has more cells than its header".into())
            }
            Logger::Hipblaslt => hipblaslt::table_row(fields, self.dtype),
            Logger::Rocblas => rocblas::table_row(fields, self.dtype),
            Logger::Cutlass => cutlass::table_row(fields),
            _ => aiter::table_row(fields, file, self.dtype),
        };
        let problem = call.as_ref().map(|call| (&call.products, call.types, &call.dropped));
        let is_new = self.seen.insert(format!("{:?}", (library, sizes, problem)));
        // With no type it cannot be matched with the command that it answers.
        let layer = if call.is_ok() { Layer::Results } else { Layer::Auxiliary };
        Ok(is_new.then(|| Reading::new(library, layer, call)))
    }
}

/// hipblaslt-bench writes a grouped call's sizes as `(48,7)`, with no quotes.
fn with_lists_joined(cells: &[&str]) -> Vec<String> {
    let mut joined = Vec::<String>::new();
    for &cell in cells {
        match joined.last_mut().filter(|last| last.starts_with('(') && !last.ends_with(')')) {
            Some(list) => list.extend([",", cell]),
            None => joined.push(cell.into()),
        }
    }
    joined
}
