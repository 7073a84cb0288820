//! Formats numbers for people to read.

/// At least three significant digits, and no exponent.
pub fn number_text(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 6.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

/// Formats a time in us, ms or s.
pub fn duration(us: f64) -> String {
    let (unit, scale) =
        [("s", 1e6), ("ms", 1e3)].into_iter().find(|&(_, scale)| us >= scale).unwrap_or(("us", 1.0));
    format!("{} {unit}", number_text(us / scale))
}

/// Formats a ratio with two decimals, or with three significant digits if it is below 0.1.
pub fn ratio_text(ratio: f64) -> String {
    if ratio < 0.1 { number_text(ratio) } else { format!("{ratio:.2}") }
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
