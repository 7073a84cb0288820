//! Finds other tools' tables of GEMMs, alone or within a log. Like a suite they have columns m, n and k, but with
//! other meanings.

use std::collections::HashSet;

use super::call::{CUT, LogLayer, Parsed};
use super::entries::program_output;
use super::fields::Fields;
use super::format::{Format, Table};
use super::formats::FORMATS;
use crate::harness::workload::table::{Header, HeaderSearch, Splitter, names_any};
use crate::harness::workload::text::Lines;
use crate::problem::Dtype;

const DELIMITERS: [char; 3] = [',', ';', '\t'];
/// Only our suites have these, and a suite may well have copied another column from a tool's table.
const SUITE_COLUMNS: [&str; 4] = ["group", "count", "calls", "logged_by"];

/// The line as the header of a tool's table, with that tool's format.
fn header_in<'f>(
    search: &mut HeaderSearch<'f>,
    number: usize,
    text: &str,
) -> Option<(Header<'f>, &'static Table)> {
    let (file, mut matched) = (search.file, None);
    let header = search.try_line(number, text, |cells| {
        matched = FORMATS.iter().find_map(|&format| match format {
            Format::Table(table) if table.layout.fits(cells) && (table.is_header)(cells, file) => Some(table),
            _ => None,
        });
        let table = matched?;
        (!names_any(cells, &SUITE_COLUMNS)).then_some(&table.layout)
    });
    header.zip(matched)
}

/// Strips what stands before the first cell, such as a time or hipblaslt-bench's `[0]:`.
fn from_first_cell(line: &str) -> Option<&str> {
    let first = line[..line.find(DELIMITERS)?].trim_end();
    let start = first.rfind([' ', ']']).filter(|_| !first.contains('"')).map_or(0, |at| at + 1);
    Some(line[start..].trim_start_matches(':'))
}

pub fn has_table_header(search: &mut HeaderSearch, line: &str) -> bool {
    let header = |text: &str| header_in(search, 0, from_first_cell(text)?);
    program_output(line).as_deref().and_then(header).is_some()
}

/// Follows a log's lines, and reads those that are rows under the last header.
pub struct Tables<'f> {
    search: HeaderSearch<'f>,
    dtype: Option<Dtype>,
    /// The last header, with its text, since the benchmarks print it again above each row.
    current: Option<(String, Header<'f>, &'static Table, Splitter)>,
    /// A problem has a row for each kernel that was tried on it, and counts once.
    seen: HashSet<String>,
}

impl<'f> Tables<'f> {
    pub fn new(file: &'f str, dtype: Option<Dtype>) -> Self {
        Self { search: HeaderSearch::new(file), dtype, current: None, seen: HashSet::new() }
    }

    pub fn read(&mut self, number: usize, line: &str, below: &Lines) -> Result<Option<Parsed>, String> {
        let (file, output) = (self.search.file, program_output(line));
        let Some(text) = output.as_deref().and_then(from_first_cell) else { return Ok(None) };
        if self.current.as_ref().is_some_and(|(header, ..)| header == text) {
            return Ok(None);
        }
        if let Some((header, table)) = header_in(&mut self.search, number, text) {
            header.ignored_columns(below.clone())?;
            let splitter = header.splitter();
            self.current = Some((text.into(), header, table, splitter));
            return Ok(None);
        }
        let Some((_, header, table, splitter)) = &mut self.current else { return Ok(None) };

        let cells = with_lists_joined(&header.line(splitter, number, text).cells);
        let mut fields = Fields::default();
        for (column, position) in header.known_columns() {
            if let Some(cell) = cells.get(position).filter(|cell| !cell.is_empty()) {
                fields.push(column, cell);
            }
        }
        if !(table.is_row)(&fields, &cells) {
            return Ok(None);
        }
        let sizes = [0, 1, 2].map(|index| fields.text(&[header.layout.columns[index]]).map(String::from));
        let call = match cells.get(header.width()..) {
            None => Err(CUT.into()),
            Some(extra) if extra.iter().any(|cell| !cell.is_empty()) => {
                Err("the row has more cells than its header".into())
            }
            Some(_) => (table.read)(fields, file, self.dtype),
        };
        let problem = call.as_ref().map(|call| (&call.products, call.types, &call.dropped));
        let is_new = self.seen.insert(format!("{:?}", (table.library, sizes, problem)));
        // A row that gives no call, as when it lacks a type, cannot be matched with the command that printed it.
        let layer = if call.is_ok() { LogLayer::Results } else { LogLayer::Auxiliary };
        Ok(is_new.then(|| Parsed::new(table.library, layer, call)))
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
