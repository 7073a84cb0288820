//! Reads a run's CSV files: as they were written, as a crash left them, or as a spreadsheet saved them again.

use std::fs;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};
use serde::de::DeserializeOwned;

/// Some five million rows.
const LARGEST_FILE: u64 = 1 << 30;
const TEXTS: [&str; 6] = ["suite", "group", "impl", "device", "note", "layers"];

pub fn read_text(path: &Path) -> Result<String, String> {
    let cannot = |error| format!("cannot read {}: {error}", path.display());
    let found = fs::metadata(path).map_err(cannot)?;
    if !found.is_file() || found.len() > LARGEST_FILE {
        return Err(format!("{} is not a regular file of up to 1 GiB", path.display()));
    }
    Ok(encoding_rs::UTF_8.decode(&fs::read(path).map_err(cannot)?).0.into())
}

/// Hands `take` each line. A last one that was cut short is left out, with a warning.
pub fn read_lines<T: DeserializeOwned>(
    path: &Path,
    mut take: impl FnMut(T) -> Result<(), String>,
    warn: &mut dyn FnMut(String),
) -> Result<(), String> {
    let (text, file) = (read_text(path)?, path.display());
    let names_impl = |line: &str, delimiter: u8| {
        line.split(char::from(delimiter))
            .any(|cell| cell.trim().trim_matches('"').eq_ignore_ascii_case("impl"))
    };
    let header = text.split_inclusive(['\n', '\r']).find_map(|line| {
        let delimiter = b",;\t".iter().find(|&&delimiter| names_impl(line, delimiter))?;
        Some((line.as_ptr().addr() - text.as_ptr().addr(), *delimiter))
    });
    let Some((start, delimiter)) = header else {
        // The first release wrote the header with the first row.
        return if text.is_empty() {
            Ok(())
        } else {
            Err(format!("{file}:1: no header has the column `impl`"))
        };
    };
    let (lines_above, body) = (text[..start].matches('\n').count() as u64, &text[start..]);
    let mut reader = ReaderBuilder::new();
    reader.delimiter(delimiter).trim(Trim::All).flexible(true).has_headers(false);
    let mut records = reader.from_reader(body.as_bytes()).into_records().flatten().peekable();
    let as_names = |record: &StringRecord| -> StringRecord {
        record.iter().map(|name| name.to_lowercase().replace([' ', '-'], "_")).collect()
    };
    let names = records.next().as_ref().map(as_names).unwrap_or_default();
    let named = names.iter().filter(|name| !name.is_empty()).count();

    while let Some(record) = records.next() {
        let is_comment = record.iter().skip(1).all(str::is_empty) && record[0].starts_with('#');
        let is_header = record[0].eq_ignore_ascii_case(&names[0]) && as_names(&record) == names;
        if is_comment || is_header || record.iter().all(str::is_empty) {
            continue;
        }
        let at = format!("{file}:{}", lines_above + record.position().map_or(0, csv::Position::line));
        let line = match record.len() {
            cells if cells < named => Err(format!("it has {cells} cells, and the header {named}")),
            _ => {
                let cells = record.iter().zip(&names).map(|(cell, name)| match TEXTS.contains(&name) {
                    true => cell.into(),
                    false => plain_number(cell),
                });
                let cells = StringRecord::from_iter(cells);
                cells.deserialize(Some(&names)).map_err(|error| describe(&error, &names, &record))
            }
        };
        match line {
            Err(_) if records.peek().is_none() && !body.ends_with(['\n', '\r']) => {
                warn(format!("{at}: the last line was cut short, and is left out"))
            }
            line => line.and_then(&mut take).map_err(|why| format!("{at}: {why}"))?,
        }
    }
    Ok(())
}

/// pandas saves a count as `15.0`, and many spreadsheets 1.5 as `1,5`. `1,500` could be either of two numbers.
fn plain_number(cell: &str) -> String {
    let could_be_thousands =
        |(before, after): (&str, &str)| after.len() == 3 && before.len() <= 3 && before != "0";
    let cell = if cell.split_once(',').is_some_and(could_be_thousands) {
        cell.into()
    } else {
        cell.replace(',', ".")
    };
    cell.strip_suffix(".0").map(String::from).unwrap_or(cell)
}

fn describe(error: &csv::Error, names: &StringRecord, record: &StringRecord) -> String {
    let csv::ErrorKind::Deserialize { err, .. } = error.kind() else { return error.to_string() };
    match err.field().and_then(|place| names.get(place as usize).zip(record.get(place as usize))) {
        Some((name, cell)) => {
            format!("column `{name}`: {cell:?} is no plain number of its kind, such as 15 or 2.5")
        }
        None => err.kind().to_string().replace("field", "column"),
    }
}
