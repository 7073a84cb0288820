//! What a check of an output found.

#[derive(Debug, PartialEq)]
pub struct Verdict {
    /// The largest error as a multiple of its tolerance, unless it is infinite.
    pub error: Option<f64>,
    /// A description of what is wrong, if anything is.
    pub fault: Option<String>,
}
