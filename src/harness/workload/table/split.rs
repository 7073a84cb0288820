//! Splits a line into cells.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

/// Lines are split one by one, so that a stray quote in a title or a comment cannot swallow the rows below.
pub struct Splitter {
    pub(super) delimiter: u8,
    reader: Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Splitter {
    pub(super) fn new(delimiter: u8) -> Self {
        let reader = ReaderBuilder::new().delimiter(delimiter).build();
        Self { delimiter, reader, bytes: vec![], ends: vec![] }
    }

    /// The cells without the spaces around them, and whether the last one's quote is left open.
    pub(super) fn split(&mut self, text: &str) -> (Vec<&str>, bool) {
        self.bytes.resize(self.bytes.len().max(text.len() + 1), 0);
        self.ends.clear();
        self.reader.reset();
        let (mut rest, mut end) = (text.as_bytes(), 0);
        loop {
            let start = rest.iter().position(|&byte| byte != b' ').unwrap_or(rest.len());
            let (result, read, written) = self.reader.read_field(&rest[start..], &mut self.bytes[end..]);
            (rest, end) = (&rest[start + read..], end + written);
            self.ends.push(end);
            if result != (ReadFieldResult::Field { record_end: false }) {
                break;
            }
        }
        // The reader copies a newline to its output only inside quotes.
        let is_open = self.reader.read_field(b"\n", &mut self.bytes[end..]).2 > 0;
        let (joined, mut start) = (str::from_utf8(&self.bytes[..end]).unwrap_or_default(), 0);
        let cell =
            |&end: &usize| joined.get(std::mem::replace(&mut start, end)..end).unwrap_or_default().trim();
        (self.ends.iter().map(cell).collect(), is_open)
    }
}
