//! Judges the columns that a layout lacks. One that could change the problem is refused, and the rest are ignored.

use super::cell::whole_number;
use crate::problem::Dtype;

/// A heading that contains one of these describes a product or a layer.
const PROBLEM_NAME_PARTS: &str = "batch trans type prec layout major stride scale bias activ epilog alpha count repeat \
    heads expert quant swizzle shuffle sparsity direction proj";
/// A heading with one of these as a whole word is a label or a measurement.
const LABEL_WORDS: &str = "id index idx no nr number row line rank layer block stage step model network net source \
    label tag set comment description version year date time us ms ns s sec seconds latency runtime duration cycles \
    flop flops mflop mflops gflop gflops tflop tflops mac macs params bytes kb mb gb bw bandwidth speedup percent \
    share total error iters iterations";
/// Values that describe a product, as do whole numbers and the names of types.
const PROBLEM_VALUES: &str = "n t c nn nt tn tt row col column row_major col_major column_major true false yes no relu gelu silu \
    rowmajor colmajor columnmajor bias s d h sgemm dgemm hgemm";

/// Splits a heading into lower-case words: `tflopsPerCU` gives `tflops`, `per` and `cu`.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut follows_lowercase) = (String::new(), false);
    for c in name.chars() {
        spaced.extend((c.is_uppercase() && follows_lowercase).then_some(' '));
        spaced.extend(c.to_lowercase());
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

/// Judges a column by its heading and by a sample of its values.
pub fn could_change_the_problem(heading: &str, values: &[String]) -> bool {
    let name = heading.to_lowercase();
    // pandas calls its index `Unnamed: 0`.
    if values.is_empty() || name.starts_with("note") || name.starts_with("unnamed") {
        return false;
    }
    let is_label = |word: &String| LABEL_WORDS.split(' ').any(|label| label == word);
    let is_problem_value = |value: &String| describes_a_problem(value);
    if !PROBLEM_NAME_PARTS.split(' ').any(|part| name.contains(part)) {
        return !words(heading).iter().any(is_label) && values.iter().all(is_problem_value);
    }
    // A column such as `layer_type` is a label, unless it holds data types.
    !name.contains("type") || !words(&name).iter().any(is_label) || values.iter().any(is_problem_value)
}
