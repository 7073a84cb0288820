//! Reads a run's CSV files: as they were written, as a crash left them, or as a spreadsheet saved them again.

use std::fs;
use std::path::Path;

use csv::StringRecord;
use serde::de::DeserializeOwned;

use crate::harness::workload::Warn;
use crate::harness::workload::table::{HeaderSearch, Layout};
use crate::harness::workload::text::{Lines, decode, read_file};

/// Room for about five million rows.
const MAX_FILE_BYTES: u64 = 1 << 30;
/// The header is recognised by `impl`, which all of a run's tables have. Serde matches the other columns.
const STORED: Layout = Layout { columns: &["impl"], required: 0..1 };
const TEXT_COLUMNS: [&str; 7] = ["suite", "group", "impl", "device", "note", "layers", "dropped"];

pub fn read_text(path: &Path) -> Result<String, String> {
    let cannot = |error| format!("cannot read {}: {error}", path.display());
    if path != Path::new("-") && !fs::metadata(path).map_err(cannot)?.is_file() {
        return Err(format!("{} is not a regular file", path.display()));
    }
    Ok(decode(&read_file(path, MAX_FILE_BYTES).map_err(cannot)?).into())
}

/// One line of a table, as the file has it.
pub struct Cells<'a> {
    pub number: usize,
    /// The column names as the file spells them, and normalised to wavefill's spelling.
    pub header: &'a [String],
    pub names: &'a StringRecord,
    pub cells: &'a [&'a str],
}

/// Calls `take` on each line, and returns the header's line number. A last line that was cut short is skipped with a
/// warning.
pub fn read_lines<T: DeserializeOwned>(
    path: &Path,
    mut take: impl FnMut(T, Cells) -> Result<(), String>,
    warn: Warn,
) -> Result<usize, String> {
    let (text, file) = (read_text(path)?, path.display().to_string());
    // A crash can leave the file empty.
    if text.is_empty() {
        return Ok(0);
    }
    let (mut lines, mut search) = (Lines::new(&text), HeaderSearch::new(&file));
    let layout_of = |cells: &[&str]| STORED.fits(cells).then_some(&STORED);
    let header = lines.find_map(|(number, line)| search.try_line(number, line, layout_of));
    let header = header.ok_or_else(|| format!("{file}:1: no header has the column `impl`"))?;
    let names =
        StringRecord::from_iter(header.names.iter().map(|name| name.to_lowercase().replace([' ', '-'], "_")));
    let named = names.iter().filter(|name| !name.is_empty()).count();
    header.for_each_line(lines, true, |line| {
        let (at, cells) = (format!("{file}:{}", line.number), &line.cells[..]);
        let value = match cells.len() {
            count if count < named => Err(format!("it has {count} cells, but the header has {named}")),
            _ => {
                let plain = cells.iter().zip(&names).map(|(cell, name)| normalised_cell(name, cell));
                let plain = StringRecord::from_iter(plain);
                plain.deserialize(Some(&names)).map_err(|error| describe(&error, &names, cells))
            }
        };
        if value.is_err() && line.lacks_newline {
            warn(format!("{at}: the last line was cut short, and is left out"));
            return Ok(());
        }
        let cells = Cells { number: line.number, header: &header.names, names: &names, cells };
        value.and_then(|value| take(value, cells)).map_err(|why| format!("{at}: {why}"))
    })?;
    Ok(header.number)
}

/// Respells a number as wavefill writes it. pandas saves a count as `15.0`, and many spreadsheets save 1.5 as `1,5`.
/// `1,500` is ambiguous, so it is left to fail.
pub fn normalised_cell(name: &str, cell: &str) -> String {
    if TEXT_COLUMNS.contains(&name) {
        return cell.into();
    }
    let could_be_thousands =
        |(before, after): (&str, &str)| after.len() == 3 && before.len() <= 3 && before != "0";
    let is_ambiguous = cell.split_once(',').is_some_and(could_be_thousands);
    let cell = if is_ambiguous { cell.into() } else { cell.replace(',', ".") };
    cell.strip_suffix(".0").map(String::from).unwrap_or(cell)
}

fn describe(error: &csv::Error, names: &StringRecord, record: &[&str]) -> String {
    let csv::ErrorKind::Deserialize { err, .. } = error.kind() else { return error.to_string() };
    match err.field().and_then(|index| names.get(index as usize).zip(record.get(index as usize))) {
        Some((name, cell)) => {
            format!("column `{name}`: {cell:?} is not a valid number for it, such as 15 or 2.5")
        }
        None => err.kind().to_string().replace("field", "column"),
    }
}
