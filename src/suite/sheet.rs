//! Tables as people and spreadsheets save them, whatever their columns.

use std::fmt::Display;
use std::ops::Range;

use super::cells::whole_number;
use super::printable;
use super::source::{LONGEST_LINE, Lines, MOST_ROWS, is_comment};
use crate::problem::Gemm;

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

    fn missing(&self, cells: &[&str]) -> impl Iterator<Item = &'static str> {
        let required = self.columns[self.required.clone()].iter().copied();
        required.filter(|column| !cells.iter().any(|cell| is_named(cell, column)))
    }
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

/// Lines are split one by one, so that a stray quote in a title or a comment cannot swallow the rows below.
struct Splitter {
    delimiter: u8,
    reader: csv_core::Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Splitter {
    fn new(delimiter: u8) -> Self {
        let reader = csv_core::ReaderBuilder::new().delimiter(delimiter).build();
        Self { delimiter, reader, bytes: vec![], ends: vec![] }
    }

    fn split(&mut self, text: &str) -> Vec<&str> {
        // A space before an opening quote hides it from the CSV reader.
        let delimiter = char::from(self.delimiter);
        let tightened = (text.contains(" \"") && !text.contains("\"\""))
            .then(|| text.replace(&format!("{delimiter} \""), &format!("{delimiter}\"")));
        let text = tightened.as_deref().unwrap_or(text);
        if self.bytes.len() <= text.len() {
            self.bytes.resize(text.len() + 1, 0);
            self.ends.resize(text.len() + 1, 0);
        }
        self.reader.reset();
        let (_, _, bytes, cells) = self.reader.read_record(text.as_bytes(), &mut self.bytes, &mut self.ends);
        // The end of the input closes the last cell.
        let (_, _, _, last) = self.reader.read_record(&[], &mut self.bytes[bytes..], &mut self.ends[cells..]);
        let (joined, mut start) = (str::from_utf8(&self.bytes[..bytes]).unwrap_or_default(), 0);
        let cells = self.ends[..cells + last].iter().map(|&end| {
            let cell = joined.get(std::mem::replace(&mut start, end)..end).unwrap_or_default().trim();
            // Quotes that the reader still missed, as after two spaces.
            cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')).unwrap_or(cell)
        });
        cells.collect()
    }
}

/// For the first line that names a layout's required columns, with commas, semicolons or tabs between them.
pub struct Search<'a> {
    file: &'a str,
    /// The first that fits is taken.
    layouts: &'a [&'a Layout],
    splitters: [Splitter; 3],
    /// The most required columns that a line has named, its number, and those that it lacks.
    nearest: (usize, usize, Vec<&'static str>),
    first_product: Option<usize>,
}

impl<'a> Search<'a> {
    pub fn new(file: &'a str, layouts: &'a [&'a Layout], expected: &Layout) -> Self {
        let nearest = (0, 1, expected.missing(&[]).collect());
        Self { file, layouts, splitters: b",;\t".map(Splitter::new), nearest, first_product: None }
    }

    pub fn offer(&mut self, number: usize, text: &str) -> Result<Option<Header<'a>>, String> {
        let file = self.file;
        for splitter in &mut self.splitters {
            let delimiter = splitter.delimiter;
            if text.len() > LONGEST_LINE || (delimiter != b',' && !text.as_bytes().contains(&delimiter)) {
                continue;
            }
            let cells = splitter.split(text);
            for &layout in self.layouts {
                let missing = layout.missing(&cells).count();
                if missing == 0 {
                    if let Some(above) = self.first_product {
                        return Err(format!(
                            "{file}:{above}:1: this looks like a product, but the header is below it, on line {number}"
                        ));
                    }
                    let (places, names) = (layout.places(&cells), cells.into_iter().map(printable).collect());
                    return Ok(Some(Header { file, number, layout, delimiter, names, places }));
                }
                let (found, (most, _, fewest)) = (layout.required.len() - missing, &self.nearest);
                if found > *most || (found > 0 && found == *most && missing < fewest.len()) {
                    self.nearest = (found, number, layout.missing(&cells).collect());
                }
            }
            if cells.iter().filter(|cell| whole_number(cell, Gemm::LARGEST_SIZE).is_ok()).count() >= 3 {
                self.first_product.get_or_insert(number);
            }
        }
        Ok(None)
    }

    pub fn nearest_miss(&self) -> String {
        let (_, number, missing) = &self.nearest;
        format!("{}:{number}:1: the header has no column {}", self.file, missing.join(", "))
    }
}

pub struct Header<'a> {
    pub file: &'a str,
    pub number: usize,
    pub layout: &'a Layout,
    delimiter: u8,
    names: Vec<String>,
    /// Where each of the layout's columns is.
    places: Vec<Option<usize>>,
}

impl Header<'_> {
    /// What `read` makes of each line that is not empty, a comment or the header again.
    pub fn rows<T>(
        &self,
        lines: Lines,
        warn: &mut dyn FnMut(String),
        read: impl Fn(&Line) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        let file = self.file;
        self.check(warn)?;
        let has_sizes = |text: &str| !is_comment(text) && text.bytes().any(|byte| byte.is_ascii_digit());
        let count = lines.clone().filter(|(_, text)| has_sizes(text)).count();
        if count > MOST_ROWS {
            return Err(format!("{file}: it has {count} rows, over the limit of {MOST_ROWS}; split it"));
        }
        let (mut rows, mut splitter) = (Vec::with_capacity(count), Splitter::new(self.delimiter));
        for (number, text) in lines {
            if text.len() > LONGEST_LINE {
                return Err(format!("{file}:{number}:1: the line is over the limit of {LONGEST_LINE} bytes"));
            }
            let line = Line { header: self, number, cells: splitter.split(text) };
            let row = || line.check().and_then(|()| read(&line));
            if is_comment(text) {
                if row().is_ok() {
                    warn(format!(
                        "{file}:{number}:1: skipped as a comment; if it is a product, put its first cell in quotes"
                    ));
                }
            } else if !line.is_blank() && !line.repeats_the_header() {
                let is_open = text.matches('"').count() % 2 == 1
                    && text.split(char::from(self.delimiter)).any(|cell| cell.trim_start().starts_with('"'));
                if is_open {
                    let fault = row().err().unwrap_or(self.fault(number, line.cells.len() - 1, "it is cut"));
                    return Err(fault + " (a quote is left open here; a cell cannot span lines)");
                }
                rows.push(row()?);
            }
        }
        if rows.is_empty() {
            return Err(format!("{file}:{}:1: no rows follow this header", self.number));
        }
        Ok(rows)
    }

    fn check(&self, warn: &mut dyn FnMut(String)) -> Result<(), String> {
        let columns = self.layout.columns;
        for (place, name) in self.names.iter().enumerate() {
            if name.is_empty() || self.places.contains(&Some(place)) {
                continue;
            }
            if columns.iter().any(|column| is_named(name, column)) {
                return Err(self.fault(self.number, place, "it appears twice"));
            }
            warn(self.fault(self.number, place, format!("ignored; the columns are {}", columns.join(", "))));
        }
        Ok(())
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
    cells: Vec<&'a str>,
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
