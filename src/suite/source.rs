//! From bytes to groups: the limits, the lines, and which format they are in.

use std::io::{self, Read};

use super::log::{self, deepbench};
use super::sheet::{Header, Layout, Search};
use super::{Group, Skipped, rnn, table};
use crate::problem::Dtype;

pub const MOST_BYTES: u64 = 2 << 30;
/// Of a table, or of a log once its repeats are merged.
pub const MOST_ROWS: usize = 2_000_000;
pub const LONGEST_LINE: usize = 1 << 20;

/// DeepBench's GEMMs have m, n and k too, so they come before the suite. That may name the RNNs that its
/// products come from, and so comes before those.
const LAYOUTS: [&Layout; 5] =
    [&deepbench::GEMMS, &deepbench::CONVOLUTIONS, &table::SUITE, &rnn::LAYOUTS[0], &rnn::LAYOUTS[1]];

#[derive(Default)]
pub struct Contents {
    pub groups: Vec<Group>,
    pub skipped: Vec<Skipped>,
    pub convolutions: Vec<Group>,
    pub rnns: Vec<Group>,
}

/// None if there are more than `limit` bytes. A pipe gives its `size` as 0.
pub fn read_within(source: impl Read, size: u64, limit: u64) -> io::Result<Option<Vec<u8>>> {
    if size > limit {
        return Ok(None);
    }
    let (mut bytes, mut source) = (Vec::new(), source.take(limit));
    bytes.try_reserve_exact(size as usize)?;
    source.read_to_end(&mut bytes)?;
    Ok((source.into_inner().read(&mut [0])? == 0).then_some(bytes))
}

pub fn too_large(file: &str) -> String {
    format!(
        "{file}: it is over the limit of {} GiB; split it, or keep only its lines of calls",
        MOST_BYTES >> 30
    )
}

/// The first line that is a header or a whole logged call decides the format. A title may name a command.
pub fn parse(
    file: &str,
    bytes: &[u8],
    dtype: Option<Dtype>,
    warn: &mut dyn FnMut(String),
) -> Result<Contents, String> {
    if bytes.len() as u64 > MOST_BYTES {
        return Err(too_large(file));
    }
    // UTF-8, or what a byte-order mark says.
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    let (mut lines, mut search) =
        (Lines { rest: &text, number: 0 }, Search::new(file, &LAYOUTS, &table::SUITE));
    let (all, mut has_a_call) = (lines.clone(), false);
    while let Some((number, line)) = lines.next() {
        if is_comment(line) {
            continue;
        }
        if let Some(header) = search.offer(number, line).transpose() {
            let mut warnings = Vec::new();
            let table =
                header.and_then(|header| table_under(&header, lines, dtype, &mut |own| warnings.push(own)));
            // The benchmarks print tables of their own between their commands.
            let is_command = |(_, line): (_, &str)| {
                !line.contains([',', ';', '\t'])
                    && log::call_at(line, Lines { rest: "", number: 0 }) == Some(true)
            };
            if table.is_err() && all.clone().any(is_command) {
                return log::parse(file, all, dtype, warn);
            }
            warnings.into_iter().for_each(warn);
            return table;
        }
        match log::call_at(line, lines.clone()) {
            Some(is_whole) if is_whole || has_a_call => return log::parse(file, all, dtype, warn),
            call => has_a_call |= call.is_some(),
        }
    }
    if has_a_call {
        return log::parse(file, all, dtype, warn);
    }
    let cause = if text.trim().is_empty() {
        format!("{file}:1:1: the file is empty")
    } else if text.contains('\0') {
        format!(
            "{file}:1:1: it is compressed, a workbook, UTF-16 with no byte-order mark, or otherwise not text (a model's name must end in .onnx)"
        )
    } else {
        search.nearest_miss()
    };
    let optional = table::SUITE.columns.iter().filter(|column| !["m", "n", "k"].contains(column));
    Err(format!(
        "{cause}. A suite is UTF-8 text with commas, semicolons or tabs, whose header names m, n and k, and \
         optionally {}; or, for RNNs, cell, hidden, batch and steps. Nor has the file a call as rocBLAS (ROCBLAS_LAYER=2 or 4), hipBLASLt \
         (HIPBLASLT_LOG_MASK=32 or 64), MIOpen or TunableOp log them",
        Vec::from_iter(optional.copied()).join(", ")
    ))
}

fn table_under(
    header: &Header,
    lines: Lines,
    dtype: Option<Dtype>,
    warn: &mut dyn FnMut(String),
) -> Result<Contents, String> {
    let groups = match header.layout {
        own if *own == table::SUITE => table::parse(header, lines, dtype, warn)?,
        own if rnn::LAYOUTS.contains(own) => rnn::parse(header, lines, dtype, warn)?,
        _ => return deepbench::parse(header, lines, dtype, warn),
    };
    Ok(Contents { groups, ..Contents::default() })
}

pub fn is_comment(line: &str) -> bool {
    // A table that was copied from Markdown keeps its fence.
    line.trim_start().starts_with('#') || line.starts_with("```")
}

/// Numbered from 1, and ended by LF, CRLF or CR.
#[derive(Clone)]
pub struct Lines<'t> {
    rest: &'t str,
    number: usize,
}

impl Lines<'_> {
    pub fn has_final_newline(&self) -> bool {
        self.rest.ends_with(['\n', '\r'])
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }
}

impl<'t> Iterator for Lines<'t> {
    type Item = (usize, &'t str);

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_at_end() {
            return None;
        }
        let end = memchr::memchr2(b'\n', b'\r', self.rest.as_bytes()).unwrap_or(self.rest.len());
        let (line, rest) = self.rest.split_at(end);
        self.rest = rest.strip_prefix("\r\n").or(rest.get(1..)).unwrap_or_default();
        self.number += 1;
        Some((self.number, line))
    }
}
