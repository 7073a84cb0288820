//! Settings from environment variables, which docs/reference/opencl.md lists.

use std::env;
use std::path::PathBuf;

use crate::arch::{GpuArch, OPENCL_CPU, OPENCL_GPU};
use crate::error::{Error, Result};

pub struct Settings {
    /// Overrides the kernels that the device would get by default.
    pub kernels: Option<GpuArch>,
    pub is_pooled: bool,
    pub max_bytes: usize,
    pub program_cache: Option<PathBuf>,
}

/// Parses a variable, or returns `None` if it is unset or empty.
fn variable<T>(name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let text = env::var(name).unwrap_or_default();
    let invalid = || Error::Invalid(format!("{name} is `{}`, and not {expected}", text.trim()));
    (!text.trim().is_empty()).then(|| parse(text.trim()).ok_or_else(invalid)).transpose()
}

fn one_of<T: Copy>(name: &str, choices: [(&str, T); 2]) -> Result<Option<T>> {
    let expected = choices.map(|(word, _)| word).join(" or ");
    variable(name, &expected, |text| Some(choices.iter().find(|(word, _)| *word == text)?.1))
}

impl Settings {
    pub fn read() -> Result<Self> {
        let max_bytes = variable("WAVEFILL_OPENCL_MEMORY", "a number of bytes", |text| text.parse().ok())?;
        Ok(Self {
            kernels: one_of("WAVEFILL_OPENCL_KERNELS", [("gpu", OPENCL_GPU), ("cpu", OPENCL_CPU)])?,
            is_pooled: one_of("WAVEFILL_OPENCL_POOL", [("on", true), ("off", false)])?.unwrap_or(true),
            max_bytes: max_bytes.unwrap_or(usize::MAX),
            program_cache: match env::var_os("WAVEFILL_OPENCL_CACHE").filter(|named| !named.is_empty()) {
                Some(named) => (named != "off").then(|| named.into()),
                None => dirs::cache_dir().map(|folder| folder.join("wavefill/opencl")),
            },
        })
    }
}
