//! What the environment chooses. docs/reference/opencl.md lists the variables.

use std::env;
use std::path::PathBuf;

use crate::arch::{GpuArch, OPENCL_CPU, OPENCL_GPU};
use crate::error::{Error, Result};

pub struct Settings {
    /// In place of the kind that suits the device.
    pub kernels: Option<GpuArch>,
    pub is_pooled: bool,
    pub most_bytes: usize,
    pub program_cache: Option<PathBuf>,
}

/// None where it is not set.
fn variable<T>(name: &str, wanted: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let set = env::var(name).unwrap_or_default();
    let wrong = || Error::Invalid(format!("{name} is `{}`, and not {wanted}", set.trim()));
    (!set.trim().is_empty()).then(|| parse(set.trim()).ok_or_else(wrong)).transpose()
}

fn one_of<T: Copy>(name: &str, choices: [(&str, T); 2]) -> Result<Option<T>> {
    let wanted = choices.map(|(word, _)| word).join(" or ");
    variable(name, &wanted, |set| Some(choices.iter().find(|(word, _)| *word == set)?.1))
}

impl Settings {
    pub fn read() -> Result<Self> {
        let most_bytes = variable("WAVEFILL_OPENCL_MEMORY", "a number of bytes", |set| set.parse().ok())?;
        Ok(Self {
            kernels: one_of("WAVEFILL_OPENCL_KERNELS", [("gpu", OPENCL_GPU), ("cpu", OPENCL_CPU)])?,
            is_pooled: one_of("WAVEFILL_OPENCL_POOL", [("on", true), ("off", false)])?.unwrap_or(true),
            most_bytes: most_bytes.unwrap_or(usize::MAX),
            program_cache: match env::var_os("WAVEFILL_OPENCL_CACHE").filter(|named| !named.is_empty()) {
                Some(named) => (named != "off").then(|| named.into()),
                None => dirs::cache_dir().map(|folder| folder.join("wavefill/opencl")),
            },
        })
    }
}
