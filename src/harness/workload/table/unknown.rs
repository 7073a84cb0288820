//! Columns that a layout lacks. One that could change the problem is refused, and the rest are ignored.

use super::{Header, is_named, whole_number};
use crate::harness::workload::text::{Lines, is_comment};
use crate::problem::Dtype;

/// Parts of names that describe a product or a layer.
const OF_PROBLEMS: &str = "batch trans type prec layout major stride scale bias activ epilog alpha count repeat \
    heads expert quant swizzle shuffle sparsity direction proj";
/// Whole words of the names of labels and measurements.
const OF_REMARKS: &str = "id index idx no nr number row line rank layer block stage step model network net source \
    label tag set comment description version year date time us ms ns s sec seconds latency runtime duration cycles \
    flop flops mflop mflops gflop gflops tflop tflops mac macs params bytes kb mb gb bw bandwidth speedup percent \
    share total error iters iterations";
/// Values that describe a product, beside whole numbers and types.
const PROBLEM_VALUES: &str = "n t c nn nt tn tt row col column row_major col_major column_major true false yes no relu gelu silu \
    rowmajor colmajor columnmajor bias s d h sgemm dgemm hgemm";
/// A column is judged by its values in this many lines.
const SAMPLED_LINES: usize = 20;

/// `tflopsPerCU` has `tflops`, `per` and `cu`.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut follows_lowercase) = (String::new(), false);
    for c in name.chars() {
        spaced.extend(
            (c.is_uppercase() && follows_lowercase).then_some(' ').into_iter().chain(c.to_lowercase()),
        );
        follows_lowercase = c.is_lowercase();
    }
    spaced.split(|c: char| !c.is_alphabetic()).map(String::from).collect()
}

fn describes_a_problem(value: &str) -> bool {
    let is_known = |part: &str| {
        part.parse::<Dtype>().is_ok()
            || PROBLEM_VALUES.split_whitespace().any(|word| word.eq_ignore_ascii_case(part))
    };
    whole_number(value, u64::MAX).is_ok() || is_known(value) || value.split(['_', '+', ' ']).all(is_known)
}

impl Header<'_> {
    /// Their places. `below` are the lines under the header.
    pub fn ignored_columns(&self, below: Lines) -> Result<Vec<usize>, String> {
        let is_unknown =
            |&(place, name): &(usize, &String)| !name.is_empty() && !self.places.contains(&Some(place));
        let judge = |(place, name): (usize, &String)| {
            if self.layout.columns.iter().any(|column| is_named(name, column)) {
                return Err(self.fault(self.number, place, "it appears twice"));
            }
            if !self.could_change_the_problem(place, below.clone()) {
                return Ok(place);
            }
            let why = format!(
                "it is not known, and could change the problem. Give it one of these names: {}. Or remove it, or start its name with `note`",
                self.layout.columns.join(", ")
            );
            Err(self.fault(self.number, place, why))
        };
        self.names.iter().enumerate().filter(is_unknown).map(judge).collect()
    }

    fn could_change_the_problem(&self, place: usize, below: Lines) -> bool {
        let (name, mut splitter) = (self.names[place].to_lowercase(), self.splitter());
        let sampled = below.filter(|(_, text)| !is_comment(text)).take(SAMPLED_LINES);
        let value = |(_, text)| splitter.split(text).0.get(place).map(|&cell| cell.to_owned());
        let mut values = Vec::from_iter(sampled.filter_map(value));
        values.retain(|value| !value.is_empty() && *value != self.names[place]);
        // pandas calls its index `Unnamed: 0`.
        if values.is_empty() || name.starts_with("note") || name.starts_with("unnamed") {
            return false;
        }
        let is_remark = |word: &String| OF_REMARKS.split(' ').any(|remark| remark == word);
        let is_plain = |value: &String| describes_a_problem(value);
        match OF_PROBLEMS.split(' ').any(|part| name.contains(part)) {
            // A layer's type is a label, and a number's is not.
            true => {
                !name.contains("type") || !words(&name).iter().any(is_remark) || values.iter().any(is_plain)
            }
            false => !words(&self.names[place]).iter().any(is_remark) && values.iter().all(is_plain),
        }
    }
}
