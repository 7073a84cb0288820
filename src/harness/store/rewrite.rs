//! Rewrites a resumed run's `results.csv` in the current layout. It drops the rows that are to be retried, and
//! keeps the user's comments and columns.

use std::collections::HashMap;
use std::path::Path;

use super::line::{Line, to_csv};
use super::table::{Cells, normalised_cell, read_lines, read_text};
use super::{Row, Status};
use crate::harness::workload::text::{Lines, is_comment};

/// What resuming a run does with its failed rows.
#[derive(Clone, Copy, PartialEq)]
pub enum FailedRows {
    Retry,
    Keep,
}

impl FailedRows {
    pub(super) fn retries(self, status: Status) -> bool {
        self == Self::Retry && status == Status::Failed
    }
}

/// The columns that the user added, which follow wavefill's.
#[derive(Default)]
pub struct AddedColumns {
    names: Vec<String>,
    /// The added cells of the failed rows, to be put back when those rows are retried.
    failed_cells: HashMap<[String; 3], Vec<String>>,
}

impl AddedColumns {
    pub fn line_of(&self, row: &Row) -> Vec<u8> {
        let cells = self.failed_cells.get(&row.key().map(String::from)).cloned();
        to_csv([(Line::of(row).escaped(), cells.unwrap_or(vec![String::new(); self.names.len()]))], false)
    }
}

pub fn rewritten(path: &Path, failed: FailedRows) -> Result<(Vec<u8>, AddedColumns), String> {
    let header = String::from_utf8_lossy(&Line::header()).trim_end().to_owned();
    let (known, mut added) = (Vec::from_iter(header.split(',')), AddedColumns::default());
    let (mut rows, mut line_numbers) = (Vec::new(), Vec::new());
    let take = |line: Line, Cells { number, header, names, cells }: Cells| {
        let known_cell = |&column: &&str| {
            let named = names.iter().zip(cells).find(|(name, _)| *name == column);
            named.map(|(_, cell)| normalised_cell(column, cell)).unwrap_or_default()
        };
        let added_columns = (0..names.len()).filter(|&index| !known.contains(&&names[index]));
        let added_cell = |index| cells.get(index).map_or(String::new(), |&cell: &&str| cell.into());
        let added_cells = Vec::from_iter(added_columns.clone().map(added_cell));
        added.names = added_columns.map(|index| header[index].clone()).collect();
        line_numbers.push(number);
        match line.unescaped().key_and_status() {
            (key, status) if failed.retries(status) => _ = added.failed_cells.insert(key, added_cells),
            _ => rows.push(Vec::from_iter(known.iter().map(known_cell).chain(added_cells))),
        }
        Ok(())
    };
    let header_number = read_lines(path, take, &mut drop)?;
    let text = read_text(path)?;
    let is_kept_text = |&(number, line): &(usize, &str)| {
        number < header_number || (is_comment(line) && line_numbers.binary_search(&number).is_err())
    };
    let comments =
        String::from_iter(Lines::new(&text).filter(is_kept_text).flat_map(|(_, line)| [line, "\n"]));
    let names = Vec::from_iter(known.into_iter().map(String::from).chain(added.names.clone()));
    Ok(([comments.into_bytes(), to_csv([names].into_iter().chain(rows), false)].concat(), added))
}
