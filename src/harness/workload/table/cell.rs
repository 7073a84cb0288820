//! Reads one cell as a column's name or as a number.

/// Whether a header with these cells has any of the columns.
pub fn names_any(cells: &[&str], columns: &[&str]) -> bool {
    columns.iter().any(|column| cells.iter().any(|cell| is_named(cell, column)))
}

/// Strips a trailing ` # comment`. It is not used on names of problems, which may contain `#`.
pub fn without_comment(cell: &str) -> &str {
    let split = cell.split_once('#').filter(|(before, _)| before.ends_with(' '));
    split.map_or(cell, |(before, _)| before.trim_end())
}

/// Ignores case, and separators too, so that `transA` matches `trans_a`.
pub fn is_named(cell: &str, column: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| !matches!(byte, b'_' | b' ' | b'-')).map(|byte| byte.to_ascii_lowercase())
    }
    let cell = without_comment(cell);
    cell.eq_ignore_ascii_case(column) || (column.contains('_') && letters(cell).eq(letters(column)))
}

pub fn whole_number(text: &str, limit: u64) -> Result<usize, String> {
    if let Ok(size) = text.parse::<usize>()
        && size as u64 <= limit
    {
        return Ok(size);
    }
    // Spreadsheets write 64 as 64.0 or 64,00. Three zeros would be ambiguous: 1.000 is also a thousand.
    let digits = [".0", ".00", ",0", ",00"].iter().find_map(|zeros| text.strip_suffix(zeros)).unwrap_or(text);
    let digits = digits.strip_prefix('+').unwrap_or(digits);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        let why = "is not a whole number of 0 or more; write digits alone, with no separator or exponent";
        return Err(why.into());
    }
    let size = digits.parse().ok().filter(|&size| size as u64 <= limit);
    size.ok_or_else(|| format!("is over the limit of {limit}"))
}
