//! The flags that say what is run, and how it is timed.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::arch::{GpuArch, OPENCL_CPU, OPENCL_GPU};
use crate::backend::DeviceId;
use crate::harness::store::{Cache, Scope, Shard};
use crate::harness::workload::SuiteArguments;

pub const DEVICE_HELP: &str = "hip:N, cuda:N, opencl:N, gpu (fails if there is none), cpu, cpu:ISA such as cpu:avx2, or \
    host and host:ARCH, which emulate a GPU's kernels [default: a GPU, or with none, cpu]";
pub const TUNING_HELP: &str =
    "The tuning cache [default: wavefill/tuning.json under XDG_CACHE_HOME or ~/.cache]";

#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub workloads: SuiteArguments,
    #[arg(long, value_parser = device_choice, help = DEVICE_HELP)]
    pub device: Option<DeviceChoice>,
    /// Without --device, a GPU of this architecture, or with none, its kernels emulated. Such as gfx90a
    #[arg(long, value_parser = architecture)]
    pub arch: Option<GpuArch>,
    /// With no GPU, emulate a GPU's kernels, even on a large log that would only be modelled
    #[arg(long)]
    pub emulate: bool,
    /// Only the I-th of N equal parts of the groups, counted from 1
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Fail a row that makes no progress for this long [default: 120, and more for a large group]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
    /// Only these implementations, separated by commas; * and ? are wildcards. wavefill-fixed,
    /// wavefill-threshold, wavefill-experts and tile-* run only when named here
    #[arg(long = "impl", value_name = "NAMES")]
    pub implementations: Vec<String>,
    /// Also run your own implementation, built against include/wavefill_plugin.h
    #[arg(long = "plugin", value_name = "NAME=FILE", value_parser = plugin)]
    pub plugins: Vec<(String, PathBuf)>,
    /// Search no more than this many of a library's kernels for each shape [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub solutions: Option<u32>,
    #[arg(long, value_name = "FILE", help = TUNING_HELP)]
    pub tuning: Option<PathBuf>,
    /// Use the planner's own choices, even for groups that were tuned
    #[arg(long, conflicts_with = "tuning")]
    pub no_tuning: bool,
}

/// What only timing has. Both sides of a speed-up run, whether or not `--impl` names them.
#[derive(Args, Default)]
pub struct TimingArguments {
    /// Where operands are when a timed call starts [default: cold for a log, and otherwise warm]
    #[arg(long, ignore_case = true)]
    pub cache: Option<Cache>,
    /// The size of the last-level cache, for cold calls [default: the device's]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..=1 << 16))]
    pub cache_mib: Option<u32>,
    /// The implementation that speed-ups are of [default: wavefill]
    #[arg(long, value_name = "NAME")]
    pub subject: Option<String>,
    /// What it is compared with: in each group, the fastest of these [default: all its baselines]
    #[arg(long = "baseline", value_name = "NAMES")]
    pub baselines: Vec<String>,
    /// That of the run that is being resumed.
    #[arg(skip)]
    pub began_with: Option<Scope>,
    #[arg(skip)]
    pub began_emulated: bool,
    /// False for `check`.
    #[arg(skip = true)]
    pub is_timed: bool,
}

#[derive(Clone, Copy)]
pub enum DeviceChoice {
    AnyGpu,
    Named(DeviceId),
}

pub fn device_choice(text: &str) -> Result<DeviceChoice, String> {
    match text.trim().to_lowercase().as_str() {
        "gpu" => Ok(DeviceChoice::AnyGpu),
        text => text.parse().map(DeviceChoice::Named),
    }
}

fn seconds(text: &str) -> Result<Duration, String> {
    let value = text.trim().trim_end_matches('s').parse().ok().filter(|value| (1e-3..1e9).contains(value));
    value.map(Duration::from_secs_f64).ok_or("write a number of seconds, more than 0".into())
}

/// Takes a name with its features too, as `rocminfo` prints it.
pub fn architecture(text: &str) -> Result<GpuArch, String> {
    let name = text.split(':').next().unwrap_or_default().trim().to_lowercase();
    let of_opencl = [OPENCL_GPU, OPENCL_CPU].into_iter().find(|own| own.name == name);
    GpuArch::named(&name).or(of_opencl).ok_or_else(|| format!("wavefill knows {}", GpuArch::names()))
}

fn plugin(text: &str) -> Result<(String, PathBuf), String> {
    let parts = text.split_once('=').filter(|(_, file)| !file.is_empty());
    let (name, file) = parts.ok_or("write NAME=FILE, such as mine=./libmine.so")?;
    // Nothing that a pattern or a spreadsheet would read as anything but text.
    if !name.starts_with(char::is_alphanumeric)
        || !name.chars().all(|c| c.is_alphanumeric() || "-_.+".contains(c))
    {
        return Err("a name starts with a letter or digit, and has only those and - _ . +".into());
    }
    // A shell leaves the tilde alone after `NAME=`.
    let in_home = file.strip_prefix("~/").zip(dirs::home_dir()).map(|(rest, home)| home.join(rest));
    let path = in_home.unwrap_or(file.into()).canonicalize().map_err(|error| format!("{file}: {error}"))?;
    Ok((name.into(), path))
}
