//! The suite CSV format, as people and spreadsheets save it.

use std::fmt::Display;

use csv::{ReaderBuilder, StringRecord, Trim};
use unicode_normalization::UnicodeNormalization;

use super::cells::{is_transposed, scalar, whole_number};
use super::grouping::{Row, gather};
use super::{Group, printable};
use crate::problem::{Dtype, Gemm, Product};

const COLUMNS: [&str; 14] = [
    "m", "n", "k", "count", "group", "name", "dtype", "trans_a", "trans_b", "alpha", "beta", "lda", "ldb",
    "ldc",
];
/// What the vendors' libraries take.
const LARGEST_LEADING: u64 = i32::MAX as u64;
const REQUIRED: usize = 3;

type Places = [Option<usize>; COLUMNS.len()];

struct Line {
    number: usize,
    cells: StringRecord,
    is_comment: bool,
}

struct Header<'a> {
    file: &'a str,
    line: Line,
    delimiter: u8,
    /// Where each of `COLUMNS` is.
    places: Places,
}

pub fn parse(
    file: &str,
    bytes: &[u8],
    dtype: Option<Dtype>,
    warn: &mut dyn FnMut(String),
) -> Result<Vec<Group>, String> {
    // UTF-8, or what a byte-order mark says.
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']));
    let header = Header::find(file, &mut lines)?;
    header.check(warn)?;

    let mut rows = Vec::new();
    for (number, text) in lines {
        let line = Line::split(number, text, header.delimiter);
        if line.is_comment {
            if header.read(&line, dtype).is_ok() {
                warn(format!(
                    "{file}:{number}:1: skipped as a comment; if it is a product, put its first cell in quotes"
                ));
            }
        } else if line.cells.iter().any(|cell| !cell.is_empty()) && line.places() != header.places {
            let is_quote_open = text.matches('"').count() % 2 == 1;
            let hint =
                if is_quote_open { " (a quote is left open here; a cell cannot span lines)" } else { "" };
            rows.push(header.read(&line, dtype).map_err(|fault| fault + hint)?);
        }
    }
    if rows.is_empty() {
        return Err(format!("{file}:{}:1: no products follow this header", header.line.number));
    }
    gather(file, rows, warn)
}

impl Line {
    /// Lines are split one by one, so that a stray quote in a title or a comment cannot swallow the rows below.
    fn split(number: usize, text: &str, delimiter: u8) -> Self {
        let mut reader = ReaderBuilder::new();
        reader.has_headers(false).delimiter(delimiter).trim(Trim::All).buffer_capacity(text.len() + 1);
        let cells = reader
            .from_reader(text.as_bytes())
            .into_records()
            .next()
            .and_then(Result::ok)
            .unwrap_or_default();
        // A space before an opening quote hides it from the CSV reader.
        let unquoted = cells
            .iter()
            .map(|cell| cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')).unwrap_or(cell));
        Self { number, cells: unquoted.collect(), is_comment: text.trim_start().starts_with('#') }
    }

    fn places(&self) -> Places {
        COLUMNS.map(|column| self.cells.iter().position(|cell| is_named(cell, column)))
    }
}

impl<'a> Header<'a> {
    /// The first line that names m, n and k, with commas, semicolons or tabs between them.
    fn find<'t>(file: &'a str, lines: &mut impl Iterator<Item = (usize, &'t str)>) -> Result<Self, String> {
        let mut nearest = (0, 1, COLUMNS[..REQUIRED].join(", "));
        let mut first_product = None;
        for (number, text) in lines {
            for delimiter in *b",;\t" {
                let line = Line::split(number, text, delimiter);
                if line.is_comment {
                    break;
                }
                let places = line.places();
                let missing: Vec<_> =
                    (0..REQUIRED).filter(|&i| places[i].is_none()).map(|i| COLUMNS[i]).collect();
                if missing.is_empty() {
                    return match first_product {
                        Some(above) => Err(format!(
                            "{file}:{above}:1: this looks like a product, but the header is below it, on line {number}"
                        )),
                        None => Ok(Self { file, line, delimiter, places }),
                    };
                }
                if REQUIRED - missing.len() > nearest.0 {
                    nearest = (REQUIRED - missing.len(), number, missing.join(", "));
                }
                if line.cells.iter().filter(|cell| whole_number(cell, Gemm::LARGEST_SIZE).is_ok()).count()
                    >= REQUIRED
                {
                    first_product.get_or_insert(number);
                }
            }
        }
        let (_, number, missing) = nearest;
        Err(format!(
            "{file}:{number}:1: the header has no column {missing}. A suite is UTF-8 text whose header names m, n and k, \
             and optionally {}",
            COLUMNS[REQUIRED..].join(", ")
        ))
    }

    fn fault(&self, line: &Line, place: usize, what: impl Display) -> String {
        let column = self.line.cells.get(place).filter(|name| !name.is_empty());
        let column = column.map(|name| format!("column `{}`: ", printable(name))).unwrap_or_default();
        format!("{}:{}:{}: {column}{what}", self.file, line.number, place + 1)
    }

    fn check(&self, warn: &mut dyn FnMut(String)) -> Result<(), String> {
        for (place, name) in self.line.cells.iter().enumerate() {
            if name.is_empty() || self.places.contains(&Some(place)) {
                continue;
            }
            if COLUMNS.iter().any(|column| is_named(name, column)) {
                return Err(self.fault(&self.line, place, "it appears twice"));
            }
            warn(self.fault(&self.line, place, format!("ignored; the columns are {}", COLUMNS.join(", "))));
        }
        Ok(())
    }

    /// None where the column is missing or the cell is empty.
    fn cell<'l>(&self, line: &'l Line, column: usize) -> Option<(usize, &'l str)> {
        let place = self.places[column]?;
        line.cells.get(place).filter(|cell| !cell.is_empty()).map(|cell| (place, cell))
    }

    fn value<T>(
        &self,
        line: &Line,
        column: usize,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let parsed = |(place, text)| {
            parse(text).map_err(|why| self.fault(line, place, format!("`{}` {why}", printable(text))))
        };
        self.cell(line, column).map(parsed).transpose()
    }

    fn gemm(&self, line: &Line, overriding: Option<Dtype>) -> Result<Gemm, String> {
        let [m, n, k, count, _, _, dtype, trans_a, trans_b, alpha, beta, lda, ldb, ldc] =
            std::array::from_fn(|column| column);
        let at = |column: usize, what: &dyn Display| self.fault(line, self.places[column].unwrap_or(0), what);
        let number = |column, limit| self.value(line, column, |text| whole_number(text, limit));
        let size =
            |column| number(column, Gemm::LARGEST_SIZE)?.ok_or_else(|| at(column, &"the size is missing"));
        let own_type =
            self.value(line, dtype, |text| text.parse().map_err(|why| format!("is no type; {why}")))?;
        let dtype = overriding.or(own_type).unwrap_or_default();
        let fitting = |text: &str| match scalar(text)? {
            value if dtype != Dtype::F64 && (value as f32).is_infinite() => {
                Err("is too large for f32".into())
            }
            value => Ok(value),
        };
        let tight = Product::new(size(m)?, size(n)?, size(k)?)
            .count(number(count, Gemm::LARGEST_SIZE)?.unwrap_or(1))
            .trans_a(self.value(line, trans_a, is_transposed)?.unwrap_or(false))
            .trans_b(self.value(line, trans_b, is_transposed)?.unwrap_or(false))
            .alpha(self.value(line, alpha, fitting)?.unwrap_or(1.0))
            .beta(self.value(line, beta, fitting)?.unwrap_or(0.0));
        if tight.count == 0 {
            return Err(at(count, &"it must be at least 1"));
        }
        // One leading dimension at a time, so that a fault is laid at its own column.
        let mut gemm = Gemm::of(tight, dtype).map_err(|error| at(m, &error))?;
        for (column, with) in [lda, ldb, ldc].into_iter().zip([Product::lda, Product::ldb, Product::ldc]) {
            if let Some(leading) = number(column, LARGEST_LEADING)? {
                gemm = Gemm::of(with(*gemm.product(), leading), dtype).map_err(|error| at(column, &error))?;
            }
        }
        Ok(gemm)
    }

    fn read(&self, line: &Line, dtype: Option<Dtype>) -> Result<Row, String> {
        // A shifted row would otherwise be read as other sizes.
        let named = self
            .line
            .cells
            .iter()
            .enumerate()
            .filter(|(_, name)| !name.is_empty())
            .last()
            .map_or(0, |(place, _)| place + 1);
        if let Some((place, extra)) = line
            .cells
            .iter()
            .enumerate()
            .skip(named)
            .find(|(_, cell)| !cell.is_empty() && !cell.starts_with('#'))
        {
            let what = format!(
                "`{}` is past the header's last column; is there a separator in a number or an unquoted name?",
                printable(extra)
            );
            return Err(self.fault(line, place, what));
        }
        let cell = |column| self.cell(line, column);
        let label = |column: usize| match cell(column) {
            Some((place, text)) if printable(text).contains('\u{fffd}') => Err(self.fault(
                line,
                place,
                "it has a control character or bytes that are not UTF-8; save the file as UTF-8",
            )),
            found => Ok(found.map(|(_, text)| text.nfc().collect::<String>())),
        };
        let (gemm, [group, name]) = (self.gemm(line, dtype)?, [4, 5]);
        let is_grouped = cell(group).is_some();
        let labelled_by = if is_grouped { group } else { name };
        let column = self.places[labelled_by].unwrap_or(0) + 1;
        let name = cell(name).map(|(_, text)| printable(text).nfc().collect()).unwrap_or_default();
        Ok(Row { line: line.number, column, gemm, name, label: label(labelled_by)?, is_grouped })
    }
}

/// Whatever its case, and so `transA` too.
fn is_named(cell: &str, column: &str) -> bool {
    let letters = |name: &str| name.replace(['_', ' ', '-'], "").to_ascii_lowercase();
    cell.eq_ignore_ascii_case(column) || (column.contains('_') && letters(cell) == letters(column))
}
