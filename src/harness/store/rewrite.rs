//! A resumed run's `results.csv`: in our layout again and without its failed rows, but with all that the user added.

use std::collections::HashMap;
use std::path::Path;

use super::line::{Line, to_csv};
use super::table::{Cells, plain_cell, read_lines, read_text};
use super::{Row, Status};
use crate::harness::workload::text::{Lines, is_comment};

/// The user's own columns, which stand after ours.
#[derive(Default)]
pub struct AddedColumns {
    names: Vec<String>,
    /// Their cells in the failed rows, for when those are tried again.
    of_failed: HashMap<[String; 3], Vec<String>>,
}

impl AddedColumns {
    pub fn line_of(&self, row: &Row) -> Vec<u8> {
        let cells = self.of_failed.get(&row.key().map(String::from)).cloned();
        to_csv([(Line::of(row).stored(), cells.unwrap_or(vec![String::new(); self.names.len()]))], false)
    }
}

pub fn rewritten(path: &Path) -> Result<(Vec<u8>, AddedColumns), String> {
    let header = String::from_utf8_lossy(&Line::header()).trim_end().to_owned();
    let (ours, mut added) = (Vec::from_iter(header.split(',')), AddedColumns::default());
    let (mut rows, mut numbers) = (Vec::new(), Vec::new());
    let take = |line: Line, Cells { number, header, names, cells }: Cells| {
        let of_ours = |&column: &&str| {
            names
                .iter()
                .zip(cells)
                .find(|(name, _)| *name == column)
                .map(|(_, cell)| plain_cell(column, cell))
        };
        let places = (0..names.len()).filter(|&place| !ours.contains(&&names[place]));
        let others = Vec::from_iter(
            places.clone().map(|place| cells.get(place).copied().unwrap_or_default().to_owned()),
        );
        added.names = places.map(|place| header[place].clone()).collect();
        numbers.push(number);
        match line.restored().key_and_status() {
            (key, Status::Failed) => _ = added.of_failed.insert(key, others),
            _ => rows.push(Vec::from_iter(
                ours.iter().map(|column| of_ours(column).unwrap_or_default()).chain(others),
            )),
        }
        Ok(())
    };
    let header_number = read_lines(path, take, &mut drop)?;
    let text = read_text(path)?;
    let is_remark = |&(number, line): &(usize, &str)| {
        number < header_number || (is_comment(line) && numbers.binary_search(&number).is_err())
    };
    let remarks = String::from_iter(Lines::new(&text).filter(is_remark).flat_map(|(_, line)| [line, "\n"]));
    let names = Vec::from_iter(ours.into_iter().map(String::from).chain(added.names.clone()));
    Ok(([remarks.into_bytes(), to_csv([names].into_iter().chain(rows), false)].concat(), added))
}
