//! Other tools' logs and lists of calls, with a module for each format. Formats may mix, line by line.

mod blas;
mod convolution;
pub mod deepbench;
mod entries;
mod fields;
mod hipblaslt;
mod miopen;
mod miopen_rnn;
mod rocblas;
mod tally;
#[cfg(test)]
mod tests;
mod tunableop;
mod yaml;

use std::collections::HashMap;

use entries::{Format, entry_at};
use fields::Fields;
use tally::Tally;

use super::source::{Contents, LONGEST_LINE, Lines, MOST_ROWS};
use super::{Logger, Origin};
use crate::net::{SeededRnn, Single};
use crate::problem::{Dtype, Operands, Product};

/// How many distinct lines are parsed only once. A program's log repeats far fewer.
const REMEMBERED: usize = 1 << 16;
const RUN_TOGETHER: &str = "two calls run together, as when processes share one log";

/// One call as its line describes it. A line that gives none gives the reason, which lines can share.
struct Call {
    /// In the logger's order, by rows or by columns.
    products: Vec<Product>,
    types: Operands<Dtype>,
    origin: Origin,
    /// What it is run without.
    caveat: Option<&'static str>,
    /// Whether the line has what its logger always writes, up to the end.
    is_whole: bool,
    /// What its product stands for, where that can run as such.
    convolution: Option<Single>,
    /// What it is in place of any products.
    rnn: Option<SeededRnn>,
}

impl Call {
    fn new(logged_by: Logger, products: Vec<Product>, types: Operands<Dtype>) -> Self {
        let origin = Origin { logged_by, solution: None };
        Self { products, types, origin, caveat: None, is_whole: true, convolution: None, rnn: None }
    }

    /// No index, 0 and -1 all leave the choice to the library. Only rocBLAS has kernels below those.
    fn solved_by(mut self, index: Option<i32>) -> Self {
        let is_rocblas = self.origin.logged_by == Logger::Rocblas;
        self.origin.solution = index.filter(|&index| index > 0 || (is_rocblas && index < -1));
        self
    }
}

fn usual_types(dtype: Dtype) -> Operands<Dtype> {
    Operands { a: dtype, b: dtype, c: dtype.usual_output() }
}

/// If a call starts on this line, whether it is whole.
pub fn call_at<'t>(line: &'t str, mut below: Lines<'t>) -> Option<bool> {
    let (format, text) = entry_at(line, &mut below)?;
    Some(format == Format::Template || read(format, &text).1.is_ok_and(|call| call.is_whole))
}

pub fn parse(
    file: &str,
    mut lines: Lines,
    dtype: Option<Dtype>,
    warn: &mut dyn FnMut(String),
) -> Result<Contents, String> {
    let (mut tally, mut remembered) = (Tally::new(file, dtype, MOST_ROWS), HashMap::new());
    let (has_final_newline, mut whole, mut short, mut first_short) = (lines.has_final_newline(), 0, 0, None);
    while let Some((number, line)) = lines.next() {
        let Some((format, text)) = entry_at(line, &mut lines) else { continue };
        if format == Format::Template {
            return Err(format!(
                "{file}:{number}: this is {}. Run it with rocblas-bench under ROCBLAS_LAYER=2, and give that log",
                yaml::TEMPLATE
            ));
        }
        let (calls, slot, is_whole) = match remembered.get(&text) {
            Some(&known) => known,
            None => {
                let (calls, call) = read(format, &text);
                let is_whole = call.as_ref().map_or(true, |call| call.is_whole);
                let known = (calls, tally.slot(number, call, warn)?, is_whole);
                if remembered.len() < REMEMBERED {
                    remembered.insert(text, known);
                }
                known
            }
        };
        tally.count(number, slot, calls);
        if !is_whole && !has_final_newline && lines.is_at_end() {
            warn(format!(
                "{file}:{number}: the last line looks cut short, and what it lacks has taken its default"
            ));
        } else if is_whole {
            whole += 1;
        } else {
            short += 1;
            first_short.get_or_insert(number);
        }
    }
    // A list that was written by hand leans on defaults here and there. A logger never does.
    if let Some(number) = first_short.filter(|_| 10 * short <= whole) {
        warn(format!(
            "{file}:{number}: lines that look cut short: {short}, of which this is the first. What they lack has taken its default"
        ));
    }
    tally.finish(warn)
}

/// How often the call was made, which also counts where it cannot be run, and the call.
fn read(format: Format, text: &str) -> (u64, Result<Call, String>) {
    if text.len() > LONGEST_LINE {
        return (1, Err(format!("the line is over the limit of {LONGEST_LINE} bytes")));
    }
    let call = match format {
        Format::RocblasBench => Fields::of_command(text).and_then(|fields| rocblas::bench(&fields)),
        Format::HipblasltBench => Fields::of_command(text).and_then(|fields| hipblaslt::call(&fields)),
        Format::Miopen => miopen::call(text),
        Format::TunableOp => tunableop::call(text),
        Format::Yaml | Format::Template => return read_yaml(text).unwrap_or_else(|why| (1, Err(why))),
    };
    (1, call)
}

fn read_yaml(text: &str) -> Result<(u64, Result<Call, String>), String> {
    if text.starts_with('{') && text[1..].contains('{') {
        return Err(RUN_TOGETHER.into());
    }
    let fields = yaml::fields(text)?;
    let calls = fields.whole(&["call_count"], u64::MAX)?.unwrap_or(1) as u64;
    if calls == 0 {
        return Ok((0, Err("call_count is 0".into())));
    }
    let is_hipblaslt = fields.text(&["function"]) == Some("matmul");
    Ok((calls, if is_hipblaslt { hipblaslt::call(&fields) } else { rocblas::yaml(&fields) }))
}
