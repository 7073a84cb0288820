//! The one reader of tables: suites, other tools' tables and our own results, as people and spreadsheets save them.

mod split;
mod unknown;

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Range;

pub use split::Splitter;

use crate::harness::workload::text::{LONGEST_LINE, Lines, is_comment, printable};
use crate::problem::Gemm;

/// Of a table, or of a log once its repeats are merged.
pub const MOST_ROWS: usize = 2_000_000;

/// One kind of table. A column is known by its index here.
#[derive(PartialEq)]
pub struct Layout {
    pub columns: &'static [&'static str],
    pub required: Range<usize>,
}

impl Layout {
    fn places(&self, cells: &[&str]) -> Vec<Option<usize>> {
        self.columns.iter().map(|column| cells.iter().position(|cell| is_named(cell, column))).collect()
    }

    pub fn missing(&self, cells: &[&str]) -> impl Iterator<Item = &'static str> {
        let required = self.columns[self.required.clone()].iter().copied();
        required.filter(|column| !names(cells, column))
    }

    pub fn fits(&self, cells: &[&str]) -> bool {
        self.missing(cells).next().is_none()
    }
}

/// Whether a header has the column.
pub fn names(cells: &[&str], column: &str) -> bool {
    cells.iter().any(|cell| is_named(cell, column))
}

/// For any cell but a name, which may hold the sign.
fn without_remark(cell: &str) -> &str {
    cell.split_once('#')
        .filter(|(before, _)| before.ends_with(' '))
        .map_or(cell, |(before, _)| before.trim_end())
}

/// Whatever its case, and so `transA` too.
fn is_named(cell: &str, column: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| !matches!(byte, b'_' | b' ' | b'-')).map(|byte| byte.to_ascii_lowercase())
    }
    let cell = without_remark(cell);
    cell.eq_ignore_ascii_case(column) || (column.contains('_') && letters(cell).eq(letters(column)))
}

pub fn whole_number(text: &str, limit: u64) -> Result<usize, String> {
    if let Ok(size) = text.parse::<usize>()
        && size as u64 <= limit
    {
        return Ok(size);
    }
    // Spreadsheets write 64 as 64.0 or 64,00. Three zeros would be ambiguous: 1.000 is also a thousand.
    let digits = [".0", ".00", ",0", ",00"].iter().find_map(|zeros| text.strip_suffix(zeros)).unwrap_or(text);
    let digits = digits.strip_prefix('+').unwrap_or(digits);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(
            "is not a whole number of 0 or more; write digits alone, with no separator or exponent".into()
        );
    }
    let size = digits.parse().ok().filter(|&size| size as u64 <= limit);
    size.ok_or_else(|| format!("is over the limit of {limit}"))
}

/// Looks for a header, with commas, semicolons or tabs between its names.
pub struct HeaderSearch<'a> {
    pub file: &'a str,
    splitters: [Splitter; 3],
}

impl<'a> HeaderSearch<'a> {
    pub fn new(file: &'a str) -> Self {
        Self { file, splitters: b",;\t".map(Splitter::new) }
    }

    /// `layout_of` is shown the line's cells under each delimiter, until it knows them.
    pub fn offer(
        &mut self,
        number: usize,
        text: &str,
        mut layout_of: impl FnMut(&[&str]) -> Option<&'static Layout>,
    ) -> Option<Header<'a>> {
        let could_split = |splitter: &&mut Splitter| {
            text.len() <= LONGEST_LINE
                && (splitter.delimiter == b',' || text.as_bytes().contains(&splitter.delimiter))
        };
        self.splitters.iter_mut().filter(could_split).find_map(|splitter| {
            let (delimiter, (cells, _)) = (splitter.delimiter, splitter.split(text));
            let layout = layout_of(&cells)?;
            let (places, names) = (layout.places(&cells), cells.into_iter().map(printable).collect());
            Some(Header { file: self.file, number, layout, delimiter, names, places })
        })
    }
}

pub struct Header<'a> {
    pub file: &'a str,
    pub number: usize,
    pub layout: &'static Layout,
    delimiter: u8,
    pub names: Vec<String>,
    /// Where each of the layout's columns is.
    places: Vec<Option<usize>>,
}

impl Header<'_> {
    /// Those of the layout that it has, each with its place.
    pub fn known_columns(&self) -> impl Iterator<Item = (&'static str, usize)> {
        self.layout.columns.iter().zip(&self.places).filter_map(|(&column, &place)| Some((column, place?)))
    }

    pub fn splitter(&self) -> Splitter {
        Splitter::new(self.delimiter)
    }

    pub fn line<'l>(&'l self, splitter: &'l mut Splitter, number: usize, text: &str) -> Line<'l> {
        let (cells, is_open) = splitter.split(text);
        Line { header: self, number, cells, is_open, is_comment: is_comment(text), is_unended: false }
    }

    /// Hands `take` each line that is not empty or the header again. Where `cells_span_lines`, a line that leaves a
    /// quote open goes on in the next.
    pub fn for_each_line(
        &self,
        mut lines: Lines,
        cells_span_lines: bool,
        mut take: impl FnMut(Line) -> Result<(), String>,
    ) -> Result<(), String> {
        let (mut splitter, has_final_newline) = (self.splitter(), lines.has_final_newline());
        while let Some((number, text)) = lines.next() {
            let mut text = Cow::from(text);
            let mut is_open = cells_span_lines && text.contains('"') && splitter.split(&text).1;
            while is_open && let Some((_, more)) = lines.next() {
                text.to_mut().extend(["\n", more]);
                is_open = more.matches('"').count().is_multiple_of(2) && text.len() <= LONGEST_LINE;
            }
            if text.len() > LONGEST_LINE {
                return Err(format!(
                    "{}:{number}:1: the line is over the limit of {LONGEST_LINE} bytes",
                    self.file
                ));
            }
            let line = Line {
                is_unended: lines.is_at_end() && !has_final_newline,
                ..self.line(&mut splitter, number, &text)
            };
            if !line.is_blank() && !line.repeats_the_header() {
                take(line)?;
            }
        }
        Ok(())
    }

    /// What `read` makes of each row of a table of problems.
    pub fn rows<T>(
        &self,
        lines: Lines,
        warn: &mut dyn FnMut(String),
        read: impl Fn(&Line) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        let file = self.file;
        for place in self.ignored_columns(lines.clone())? {
            warn(self.fault(
                self.number,
                place,
                format!("ignored; the columns are {}", self.layout.columns.join(", ")),
            ));
        }
        let has_sizes = |text: &str| !is_comment(text) && text.bytes().any(|byte| byte.is_ascii_digit());
        let count = lines.clone().filter(|(_, text)| has_sizes(text)).count();
        if count > MOST_ROWS {
            return Err(format!("{file}: it has {count} rows, over the limit of {MOST_ROWS}; split it"));
        }
        let mut rows = Vec::with_capacity(count);
        self.for_each_line(lines, false, |line| {
            let (number, row) = (line.number, line.check().and_then(|()| read(&line)));
            match row {
                Ok(_) if line.is_comment => warn(format!(
                    "{file}:{number}:1: skipped as a comment; if it is a product, put its first cell in quotes"
                )),
                _ if line.is_comment => {}
                _ if line.is_open => {
                    let fault = row.err().unwrap_or(self.fault(number, line.cells.len() - 1, "it is cut"));
                    return Err(fault + " (a quote is left open here; a cell cannot span lines)");
                }
                _ => rows.push(row?),
            }
            Ok(())
        })?;
        if rows.is_empty() {
            return Err(format!("{file}:{}:1: no rows follow this header", self.number));
        }
        Ok(rows)
    }

    fn fault(&self, number: usize, place: usize, what: impl Display) -> String {
        let column = self.names.get(place).filter(|name| !name.is_empty());
        let column = column.map(|name| format!("column `{name}`: ")).unwrap_or_default();
        format!("{}:{number}:{}: {column}{what}", self.file, place + 1)
    }
}

pub struct Line<'a> {
    header: &'a Header<'a>,
    pub number: usize,
    pub cells: Vec<&'a str>,
    /// Whether its last cell's quote is left open.
    pub is_open: bool,
    is_comment: bool,
    /// Whether the file stops within it, with no newline.
    pub is_unended: bool,
}

impl Line<'_> {
    /// The first cell stands in for a column that the table lacks.
    pub fn place(&self, column: impl Into<usize>) -> usize {
        self.header.places[column.into()].unwrap_or(0)
    }

    pub fn fault(&self, column: impl Into<usize>, what: impl Display) -> String {
        self.header.fault(self.number, self.place(column), what)
    }

    /// None where the column is missing or the cell is empty.
    pub fn cell(&self, column: impl Into<usize>) -> Option<&str> {
        self.cells.get(self.header.places[column.into()]?).copied().filter(|cell| !cell.is_empty())
    }

    pub fn value<T>(
        &self,
        column: impl Into<usize> + Copy,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let Some(text) = self.cell(column).map(without_remark) else { return Ok(None) };
        parse(text).map(Some).map_err(|why| self.fault(column, format!("`{}` {why}", printable(text))))
    }

    pub fn whole(&self, column: impl Into<usize> + Copy, limit: u64) -> Result<Option<usize>, String> {
        let follows_thousands = || {
            let before = self.place(column).checked_sub(1).map_or("", |place| self.cells[place]);
            self.header.delimiter == b',' && !before.starts_with('0') && matches!(before.parse(), Ok(1..1000))
        };
        self.value(column, |text| match whole_number(text, limit)? {
            _ if text.len() == 3 && text.starts_with('0') && !text.contains('.') && follows_thousands() => {
                Err("could be the end of a number with a thousands separator; write neither that nor a leading 0".into())
            }
            number => Ok(number),
        })
    }

    pub fn size(&self, column: impl Into<usize> + Copy) -> Result<usize, String> {
        self.whole(column, Gemm::LARGEST_SIZE)?.ok_or_else(|| self.fault(column, "the size is missing"))
    }

    /// Also a comment that a spreadsheet has put in quotes.
    fn is_blank(&self) -> bool {
        let mut filled = self.cells.iter().filter(|cell| !cell.is_empty());
        filled.next().is_none_or(|first| is_comment(first) && filled.next().is_none())
    }

    fn repeats_the_header(&self) -> bool {
        let Header { layout, places, .. } = self.header;
        let first = layout.required.start;
        self.cell(first).is_some_and(|cell| is_named(cell, layout.columns[first]))
            && layout.places(&self.cells) == *places
    }

    /// A shifted row would otherwise be read as other sizes.
    fn check(&self) -> Result<(), String> {
        let named = self.header.names.iter().rposition(|name| !name.is_empty()).map_or(0, |place| place + 1);
        let mut past = self.cells.iter().enumerate().skip(named).take_while(|(_, cell)| !is_comment(cell));
        let Some((place, extra)) = past.find(|(_, cell)| !cell.is_empty()) else {
            return Ok(());
        };
        let what = format!(
            "`{}` is past the header's last column; is there a separator in a number or an unquoted name?",
            printable(extra)
        );
        Err(self.header.fault(self.number, place, what))
    }
}
