//! The values in a suite's cells, as people and spreadsheets write them. A fault follows the cell's text.

pub fn whole_number(text: &str, limit: u64) -> Result<usize, String> {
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

/// With a decimal point or comma.
pub fn scalar(text: &str) -> Result<f64, String> {
    let plain = text.replace('\u{2212}', "-");
    if let Some((whole, rest)) = plain.trim_start_matches(['+', '-']).split_once(',')
        && rest.len() == 3
        && (1..=3).contains(&whole.len())
        && whole != "0"
    {
        return Err(
            "could have a decimal comma or a thousands separator; write it with a point, or with neither"
                .into(),
        );
    }
    let value = plain.replacen(',', ".", 1).parse().ok().filter(|value: &f64| value.is_finite());
    // Adding zero turns -0 into 0, so that equal rows merge.
    value.map(|value| value + 0.0).ok_or("is not a finite number, such as 1, -0.5 or 2e-3".into())
}

/// BLAS's `C` is `T` for real numbers.
pub fn is_transposed(text: &str) -> Result<bool, String> {
    match text.to_ascii_uppercase().as_str() {
        "N" => Ok(false),
        "T" | "C" => Ok(true),
        _ => Err("is neither N nor T".into()),
    }
}
