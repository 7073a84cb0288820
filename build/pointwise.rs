//! Writes the table of point-wise functions as C, for the HIP, CUDA and OpenCL kernels.

use crate::pointwise_table::with_pointwise_table;

pub const FILE: &str = "pointwise.inc";

/// Gives each literal the suffix `f`, without which C would compute in double.
fn in_f32(formula: &str) -> String {
    let words = formula.split_inclusive(|letter: char| !letter.is_alphanumeric() && letter != '.');
    let suffixed = |word: &str| match word.rfind(|letter: char| letter.is_ascii_digit()) {
        Some(last) if word.contains('.') => format!("{}f{}", &word[..=last], &word[last + 1..]),
        _ => word.into(),
    };
    words.map(suffixed).collect()
}

/// A function that evaluates the formula whose number it is given. The first is the default.
fn function(name: &str, parameters: [&str; 3], formulas: &[&str]) -> String {
    let parameters = parameters.map(|parameter| format!("float {parameter}")).join(", ");
    let case = |(number, formula): (usize, &&str)| {
        let label = if number == 0 { "default".into() } else { format!("case {number}") };
        format!("    {label}: return {};\n", in_f32(formula))
    };
    let cases: String = formulas.iter().enumerate().map(case).collect();
    format!("DEVICE float {name}(unsigned number, {parameters}) {{\n  switch (number) {{\n{cases}  }}\n}}\n")
}

macro_rules! to_c {
    (
        functions of ($($arguments:ident),+) { $($_f:ident $_o:literal $(($($_a:tt)+))? => $formula:expr;)+ }
        arithmetic of ($($inputs:ident),+) { $($_g:ident $_n:literal => $result:expr;)+ }
    ) => {
        pub fn source() -> String {
            function("function", [$(stringify!($arguments)),+], &[$(stringify!($formula)),+])
                + &function("arithmetic", [$(stringify!($inputs)),+], &[$(stringify!($result)),+])
        }
    };
}

with_pointwise_table!(to_c);
