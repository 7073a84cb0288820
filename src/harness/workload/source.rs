//! Which format a file is in.

use super::log::{self, deepbench};
use super::{Group, Skipped, rnn, suite_csv};
use crate::harness::workload::table::{Header, HeaderSearch, Layout, whole_number};
use crate::harness::workload::text::{Lines, decode, is_comment};
use crate::problem::{Dtype, Gemm};

/// DeepBench's GEMMs have m, n and k too, so they come before the suite.
const LAYOUTS: [&Layout; 5] =
    [&deepbench::GEMMS, &deepbench::CONVOLUTIONS, &suite_csv::SUITE, &rnn::LAYOUTS[0], &rnn::LAYOUTS[1]];

const FORMATS: &str = "wavefill reads a CSV file whose header names m, n and k, or for RNNs cell, hidden, batch and steps; \
    the logs of rocBLAS (ROCBLAS_LAYER=1, 2 or 4), hipBLASLt (HIPBLASLT_LOG_MASK=2, 32 or 64), MIOpen and TunableOp; \
    the GEMM tables of hipblaslt-bench, rocblas-bench, cutlass_profiler, AITER and DeepBench; and a model whose name ends in .onnx";

#[derive(Default)]
pub struct Contents {
    pub groups: Vec<Group>,
    pub skipped: Vec<Skipped>,
    pub convolutions: Vec<Group>,
    pub rnns: Vec<Group>,
}

/// What the lines that were no header had of one.
#[derive(Default)]
struct Misses {
    /// The most required columns that a line has named, its number, and those that it lacks.
    nearest: (usize, usize, Vec<&'static str>),
    first_product: Option<usize>,
}

impl Misses {
    fn note(&mut self, number: usize, cells: &[&str]) {
        for layout in LAYOUTS {
            let missing = layout.missing(cells).count();
            let (found, (most, _, fewest)) = (layout.required.len() - missing, &self.nearest);
            if found > missing && (found > *most || (found == *most && missing < fewest.len())) {
                self.nearest = (found, number, layout.missing(cells).collect());
            }
        }
        if cells.iter().filter(|cell| whole_number(cell, Gemm::LARGEST_SIZE).is_ok()).count() >= 3 {
            self.first_product.get_or_insert(number);
        }
    }
}

/// The first line that is a header or a whole logged call decides the format. A title may name a command.
pub fn parse(
    file: &str,
    bytes: &[u8],
    dtype: Option<Dtype>,
    warn: &mut dyn FnMut(String),
) -> Result<Contents, String> {
    let text = decode(bytes);
    let (mut lines, mut search, mut misses) = (Lines::new(&text), HeaderSearch::new(file), Misses::default());
    let (all, mut has_a_call) = (lines.clone(), false);
    while let Some((number, line)) = lines.next() {
        if log::has_table_header(&mut search, line) {
            return log::parse(file, all, dtype, warn);
        }
        let layout_of = |cells: &[&str]| {
            let found = LAYOUTS.into_iter().find(|layout| layout.fits(cells));
            found.or_else(|| {
                misses.note(number, cells);
                None
            })
        };
        if let Some(header) = (!is_comment(line)).then(|| search.offer(number, line, layout_of)).flatten() {
            let mut warnings = Vec::new();
            let table = match misses.first_product.filter(|&above| above < number) {
                Some(above) => Err(format!(
                    "{file}:{above}:1: this looks like a product, but the header is below it, on line {number}"
                )),
                None => table_under(&header, lines, dtype, &mut |warning| warnings.push(warning)),
            };
            // Programs print tables of their own between their calls.
            let is_command = |(_, line): (_, &str)| {
                !line.contains([',', ';', '\t']) && log::call_at(line, Lines::new("")) == Some(true)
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
    match misses.nearest {
        _ if has_a_call => log::parse(file, all, dtype, warn),
        _ if text.is_empty() && file == "-" => {
            Err("standard input is empty; pipe the suite in, also for --resume".into())
        }
        _ if text.trim().is_empty() => Err(format!("{file}:1:1: the file is empty")),
        _ if text.contains('\0') => Err(format!(
            "{file}:1:1: it is an archive, a workbook, UTF-16 with no byte-order mark, or otherwise not text. {FORMATS}"
        )),
        (1.., number, missing) => {
            Err(format!("{file}:{number}:1: the header has no column {}", missing.join(", ")))
        }
        _ => Err(format!("{file}: it is in no known format. {FORMATS}")),
    }
}

fn table_under(
    header: &Header,
    lines: Lines,
    dtype: Option<Dtype>,
    warn: &mut dyn FnMut(String),
) -> Result<Contents, String> {
    let groups = match header.layout {
        own if *own == suite_csv::SUITE => suite_csv::parse(header, lines, dtype, warn)?,
        own if rnn::LAYOUTS.contains(own) => rnn::parse(header, lines, dtype, warn)?,
        _ => return deepbench::parse(header, lines, dtype, warn),
    };
    Ok(Contents { groups, ..Contents::default() })
}
