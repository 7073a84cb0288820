//! Finds a table's header, and reads the lines under it.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Range;

use super::cell::{is_named, names_any, whole_number, without_comment};
use super::split::Splitter;
use super::unknown::could_change_the_problem;
use crate::harness::workload::Warn;
use crate::harness::workload::text::{Lines, MAX_LINE_BYTES, is_comment, printable};
use crate::problem::Gemm;

/// The limit on a table's rows, and on a log's distinct products.
pub const MAX_ROWS: usize = 2_000_000;
/// An unknown column is judged by its values in this many lines.
const SAMPLED_LINES: usize = 20;

/// The columns of one kind of table. Code refers to a column by its index in `columns`.
#[derive(PartialEq)]
pub struct Layout {
    pub columns: &'static [&'static str],
    pub required: Range<usize>,
}

impl Layout {
    fn positions(&self, cells: &[&str]) -> Vec<Option<usize>> {
        self.columns.iter().map(|column| cells.iter().position(|cell| is_named(cell, column))).collect()
    }

    pub fn missing(&self, cells: &[&str]) -> impl Iterator<Item = &'static str> {
        let required = self.columns[self.required.clone()].iter().copied();
        required.filter(|column| !names_any(cells, &[column]))
    }

    pub fn fits(&self, cells: &[&str]) -> bool {
        self.missing(cells).next().is_none()
    }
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

    /// Tries the line as a header. `layout_of` is shown its cells under each delimiter in turn, until it recognises
    /// them.
    pub fn try_line(
        &mut self,
        number: usize,
        text: &str,
        mut layout_of: impl FnMut(&[&str]) -> Option<&'static Layout>,
    ) -> Option<Header<'a>> {
        let could_split = |splitter: &&mut Splitter| {
            text.len() <= MAX_LINE_BYTES
                && (splitter.delimiter == b',' || text.as_bytes().contains(&splitter.delimiter))
        };
        self.splitters.iter_mut().filter(could_split).find_map(|splitter| {
            let (delimiter, (cells, _)) = (splitter.delimiter, splitter.split(text));
            let layout = layout_of(&cells)?;
            let (positions, names) = (layout.positions(&cells), cells.into_iter().map(printable).collect());
            Some(Header { file: self.file, number, layout, delimiter, names, positions })
        })
    }
}

pub struct Header<'a> {
    pub file: &'a str,
    pub number: usize,
    pub layout: &'static Layout,
    delimiter: u8,
    pub names: Vec<String>,
    /// The position in this table of each of the layout's columns.
    positions: Vec<Option<usize>>,
}

impl Header<'_> {
    /// The layout's columns that this table has, each with its position.
    pub fn known_columns(&self) -> impl Iterator<Item = (&'static str, usize)> {
        let columns = self.layout.columns.iter().zip(&self.positions);
        columns.filter_map(|(&column, &position)| Some((column, position?)))
    }

    /// The number of columns, up to the last that has a name.
    pub fn width(&self) -> usize {
        self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn splitter(&self) -> Splitter {
        Splitter::new(self.delimiter)
    }

    pub fn line<'l>(&'l self, splitter: &'l mut Splitter, number: usize, text: &str) -> Line<'l> {
        let (cells, is_open) = splitter.split(text);
        Line { header: self, number, cells, is_open, is_comment: is_comment(text), lacks_newline: false }
    }

    /// Calls `take` on each line that is neither blank nor a repeat of the header. If `cells_span_lines`, a line that
    /// leaves a quote open continues in the next.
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
                is_open = more.matches('"').count().is_multiple_of(2) && text.len() <= MAX_LINE_BYTES;
            }
            if text.len() > MAX_LINE_BYTES {
                let file = self.file;
                return Err(format!(
                    "{file}:{number}:1: the line is over the limit of {MAX_LINE_BYTES} bytes"
                ));
            }
            let line = Line {
                lacks_newline: lines.is_at_end() && !has_final_newline,
                ..self.line(&mut splitter, number, &text)
            };
            if !line.is_blank() && !line.repeats_the_header() {
                take(line)?;
            }
        }
        Ok(())
    }

    /// Reads each row of a table of problems with `read`.
    pub fn rows<T>(
        &self,
        lines: Lines,
        warn: Warn,
        read: impl Fn(&Line) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        let file = self.file;
        for position in self.ignored_columns(lines.clone())? {
            let why = format!("ignored; the columns are {}", self.layout.columns.join(", "));
            warn(self.error_at(self.number, position, why));
        }
        let has_sizes = |text: &str| !is_comment(text) && text.bytes().any(|byte| byte.is_ascii_digit());
        let count = lines.clone().filter(|(_, text)| has_sizes(text)).count();
        if count > MAX_ROWS {
            return Err(format!("{file}: it has {count} rows, over the limit of {MAX_ROWS}; split it"));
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
                    let error = row.err().unwrap_or(self.error_at(number, line.cells.len() - 1, "it is cut"));
                    return Err(error + " (a quote is left open here; a cell cannot span lines)");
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

    /// The positions of the unknown columns. It fails if any could change the problem. `below` are the lines under
    /// the header.
    pub fn ignored_columns(&self, below: Lines) -> Result<Vec<usize>, String> {
        let is_unknown = |&(position, name): &(usize, &String)| {
            !name.is_empty() && !self.positions.contains(&Some(position))
        };
        let judge = |(position, name): (usize, &String)| {
            if self.layout.columns.iter().any(|column| is_named(name, column)) {
                return Err(self.error_at(self.number, position, "it appears twice"));
            }
            if !could_change_the_problem(name, &self.sample(position, below.clone())) {
                return Ok(position);
            }
            let why = format!(
                "it is not known, and could change the problem. Give it one of these names: {}. Or remove it, or start its name with `note`",
                self.layout.columns.join(", ")
            );
            Err(self.error_at(self.number, position, why))
        };
        self.names.iter().enumerate().filter(is_unknown).map(judge).collect()
    }

    /// The first values of a column.
    fn sample(&self, position: usize, below: Lines) -> Vec<String> {
        let mut splitter = self.splitter();
        let sampled = below.filter(|(_, text)| !is_comment(text)).take(SAMPLED_LINES);
        let values =
            sampled.filter_map(|(_, text)| splitter.split(text).0.get(position).map(|&cell| cell.to_owned()));
        values.filter(|value| !value.is_empty() && *value != self.names[position]).collect()
    }

    fn error_at(&self, number: usize, position: usize, what: impl Display) -> String {
        let column = self.names.get(position).filter(|name| !name.is_empty());
        let column = column.map(|name| format!("column `{name}`: ")).unwrap_or_default();
        format!("{}:{number}:{}: {column}{what}", self.file, position + 1)
    }
}

pub struct Line<'a> {
    header: &'a Header<'a>,
    pub number: usize,
    pub cells: Vec<&'a str>,
    /// Whether its last cell's quote is left open.
    pub is_open: bool,
    is_comment: bool,
    /// Whether the file ends in this line, with no newline.
    pub lacks_newline: bool,
}

impl Line<'_> {
    /// The column's position, for messages. A column that the table lacks gives 0.
    pub fn position(&self, column: impl Into<usize>) -> usize {
        self.header.positions[column.into()].unwrap_or(0)
    }

    pub fn error(&self, column: impl Into<usize>, what: impl Display) -> String {
        self.header.error_at(self.number, self.position(column), what)
    }

    /// None where the column is missing or the cell is empty.
    pub fn cell(&self, column: impl Into<usize>) -> Option<&str> {
        self.cells.get(self.header.positions[column.into()]?).copied().filter(|cell| !cell.is_empty())
    }

    pub fn value<T>(
        &self,
        column: impl Into<usize> + Copy,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let Some(text) = self.cell(column).map(without_comment) else { return Ok(None) };
        parse(text).map(Some).map_err(|why| self.error(column, format!("`{}` {why}", printable(text))))
    }

    pub fn integer(&self, column: impl Into<usize> + Copy, limit: u64) -> Result<Option<usize>, String> {
        let follows_thousands = || {
            let before = self.position(column).checked_sub(1).map_or("", |position| self.cells[position]);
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
        self.integer(column, Gemm::MAX_SIZE)?.ok_or_else(|| self.error(column, "the size is missing"))
    }

    /// A lone comment counts as blank, even if a spreadsheet has put it in quotes.
    fn is_blank(&self) -> bool {
        let mut filled = self.cells.iter().filter(|cell| !cell.is_empty());
        filled.next().is_none_or(|first| is_comment(first) && filled.next().is_none())
    }

    fn repeats_the_header(&self) -> bool {
        let Header { layout, positions, .. } = self.header;
        let first = layout.required.start;
        self.cell(first).is_some_and(|cell| is_named(cell, layout.columns[first]))
            && layout.positions(&self.cells) == *positions
    }

    /// Refuses a row with more cells than the header, since its sizes may have shifted into other columns.
    fn check(&self) -> Result<(), String> {
        let past = self.cells.iter().enumerate().skip(self.header.width());
        let mut past = past.take_while(|(_, cell)| !is_comment(cell));
        let Some((position, extra)) = past.find(|(_, cell)| !cell.is_empty()) else { return Ok(()) };
        let what = format!(
            "`{}` is past the header's last column; is there a separator in a number or an unquoted name?",
            printable(extra)
        );
        Err(self.header.error_at(self.number, position, what))
    }
}
