//! The flags that say what is run, and how it is timed.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;

use crate::arch::{GpuArch, OPENCL_CPU, OPENCL_GPU};
use crate::backend::{DeviceId, DeviceInfo};
use crate::harness::implementation::is_script;
use crate::harness::store::{Cache, DeviceEntry, Init, Scope, Shard, TuningCache};
use crate::harness::workload::{SuiteArguments, Warn};

pub const DEVICE_HELP: &str = "hip:N, cuda:N, opencl:N, gpu (fails if there is none), cpu, cpu:ISA such as cpu:avx2, or \
    host and host:ARCH, which emulate a GPU's kernels [default: a GPU if there is one, otherwise cpu]";
pub const TUNING_HELP: &str =
    "The tuning cache [default: WAVEFILL_TUNING, or wavefill/tuning.json under XDG_CACHE_HOME or ~/.cache]";

#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub suite_arguments: SuiteArguments,
    #[arg(long, value_parser = device_choice, help = DEVICE_HELP)]
    pub device: Option<DeviceChoice>,
    /// Use a GPU of this architecture or card, such as gfx90a or mi300x, or emulate its kernels if there is none
    #[arg(long, value_parser = architecture)]
    pub arch: Option<GpuArch>,
    /// Without a GPU, emulate the kernels, even for a large log that would otherwise only be modelled
    #[arg(long)]
    pub emulate: bool,
    /// Split the groups into N shards of equal work, and run only the I-th, counted from 1
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Fail a row that makes no progress for this long [default: 120, and more for a large group]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
    /// Run only these implementations, separated by commas; * and ? are wildcards. wavefill-fixed, wavefill-threshold,
    /// wavefill-experts and tile-* run only when named here
    #[arg(long = "impl", value_name = "NAMES")]
    pub implementations: Vec<String>,
    /// Also run your own implementation: a .py file, or a library built against include/wavefill_plugin.h
    #[arg(long = "plugin", value_name = "NAME=FILE", value_parser = plugin)]
    pub plugins: Vec<(String, PathBuf)>,
    /// The Python that runs .py plug-ins, or its environment's folder [default: python3 on PATH]
    #[arg(long, value_name = "PYTHON")]
    pub python: Option<PathBuf>,
    /// Search at most this many of a library's kernels for each shape, and skip MIOpen's exhaustive search
    /// [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub solutions: Option<u32>,
    #[command(flatten)]
    pub tuning: TuningArguments,
}

#[derive(Args, Default)]
pub struct TuningArguments {
    #[arg(long = "tuning", id = "tuning", value_name = "FILE", help = TUNING_HELP)]
    pub path: Option<PathBuf>,
    /// Plan with the default constants, and no tuned launch. Kernels that failed their check are still avoided
    #[arg(long, conflicts_with = "tuning")]
    pub no_tuning: bool,
}

impl TuningArguments {
    /// What the command takes from the device's entry in the tuning cache.
    pub fn load(&self, info: &DeviceInfo, warn: Warn) -> Result<DeviceEntry, String> {
        if let Some(named) = self.path.as_ref().filter(|path| !path.exists()) {
            return Err(format!("--tuning: there is no file {}; `wavefill tune` makes it", named.display()));
        }
        Ok(match TuningCache::at(self.path.as_deref()) {
            Ok(cache) if self.no_tuning => cache.load(info, &mut drop).untuned(),
            Ok(cache) => cache.load(info, warn),
            Err(_) => DeviceEntry::default(),
        })
    }
}

/// The flags that `run` has and `check` lacks. The subject and baselines run even if `--impl` does not name them.
#[derive(Args, Default)]
pub struct TimingArguments {
    /// Whether operands are in cache when a timed call starts [default: cold for a log, otherwise warm]
    #[arg(long, ignore_case = true)]
    pub cache: Option<Cache>,
    /// The size of the last-level cache to flush for --cache cold [default: the device's]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..=1 << 16))]
    pub cache_mib: Option<u32>,
    /// The operands' values in timed calls, or a network's inputs. Verification always uses uniform ones
    #[arg(long, alias = "initialization", value_name = "VALUES", ignore_case = true, default_value_t = Init::Uniform)]
    pub init: Init,
    /// The implementation whose speed-up is reported [default: wavefill]
    #[arg(long, value_name = "NAME")]
    pub subject: Option<String>,
    /// Compare the subject with the fastest of these in each group [default: all baselines]
    #[arg(long = "baseline", value_name = "NAMES")]
    pub baselines: Vec<String>,
    /// The scope of the run that is being resumed.
    #[arg(skip)]
    pub resumed_scope: Option<Scope>,
    #[arg(skip)]
    pub resumes_emulated_run: bool,
    /// The value of `--profile`.
    #[arg(skip)]
    pub profiled_calls: Option<usize>,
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

pub fn seconds(text: &str) -> Result<Duration, String> {
    let value = text.trim().trim_end_matches('s').parse().ok().filter(|value| (1e-3..1e9).contains(value));
    value.map(Duration::from_secs_f64).ok_or("write a number of seconds, more than 0".into())
}

/// Also accepts a name with feature suffixes, as `rocminfo` prints it.
pub fn architecture(text: &str) -> Result<GpuArch, String> {
    let name = text.split(':').next().unwrap_or_default().trim().to_lowercase();
    let of_opencl = [OPENCL_GPU, OPENCL_CPU].into_iter().find(|arch| arch.name == name);
    GpuArch::named(&name).or(of_opencl).ok_or_else(|| format!("wavefill knows {}", GpuArch::names()))
}

pub fn plugin(text: &str) -> Result<(String, PathBuf), String> {
    let named_by_file =
        || Some((Path::new(text).file_stem()?.to_str()?, text)).filter(|_| is_script(text.as_ref()));
    let pair = text.split_once('=').filter(|(_, file)| !file.is_empty()).or_else(named_by_file);
    let (name, file) = pair.ok_or("write NAME=FILE, such as mine=mine.py or mine=./libmine.so")?;
    // Exclude characters that a wildcard pattern or a spreadsheet would interpret.
    let is_allowed = |c: char| c.is_alphanumeric() || "-_.+".contains(c);
    if !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_allowed) {
        return Err("a name starts with a letter or digit, and has only those and - _ . +".into());
    }
    // A shell does not expand a tilde after `NAME=`.
    let in_home = file.strip_prefix("~/").zip(dirs::home_dir()).map(|(rest, home)| home.join(rest));
    let path = in_home.unwrap_or(file.into()).canonicalize().map_err(|error| format!("{file}: {error}"))?;
    Ok((name.into(), path))
}
