//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use crate::arch::{GpuArch, OPENCL_CPU, OPENCL_GPU};
use crate::backend::DeviceId;
use crate::backend::cpu::MOST_THREADS;
use crate::harness::measure::WORKER_COMMAND;
use crate::harness::store::{Cache, Scope, Shard};
use crate::problem::Dtype;

/// Ragged batches of GEMMs in one launch, verified and timed beside the vendors' libraries.
#[derive(Parser)]
#[command(
    name = "wavefill",
    version,
    after_help = "\
Examples:
  wavefill run googlenet vgg16     Verify, time and plot two built-in suites
  wavefill check my-layers.csv     Only verify, on your own shapes
  wavefill run rocblas.log         See where your model's time goes, and what to change
  wavefill run resnet18.onnx       Time a whole network, launch by launch
  wavefill compare before after --fail-above 5
                                   See whether anything got slower
  wavefill plan googlenet --arch gfx942
                                   See which tiles that GPU would get, and why
  wavefill devices                 See which GPUs and libraries were found

Exit status: 0 done, 1 a wrong result, a device fault or a slowdown, 2 bad input or usage."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// The CPU's threads, for wavefill and every baseline alike [default: WAVEFILL_NUM_THREADS, or all that the process may use]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_THREADS as i64))]
    pub threads: Option<u32>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Verify and time every implementation, print a table, and write CSV, figures and a report
    #[command(mut_arg("suites", |suites| suites.required(false).required_unless_present("resume")))]
    #[command(after_help = "\
Examples:
  wavefill run googlenet vgg16
  wavefill run rocblas.log --out before
  wavefill run --resume --out before
  wavefill run sweep --shard 2/8 --out sweep/2
  wavefill run googlenet experts --dtype bf16
  wavefill run googlenet-net model.onnx --batch 1,8
  wavefill run googlenet --batch 1,8,32 --out sweep
  wavefill run ragged --device gpu --group 'b32.*' --impl 'wavefill,*-streams'
  wavefill run sweep --impl 'wavefill*' --baseline magma
  wavefill run ragged --plugin mine=./libmine.so --subject mine")]
    Run(Box<RunOptions>),
    /// Run an ONNX model once, from .npy files to .npy files
    #[command(after_help = "\
Examples:
  wavefill infer resnet18.onnx --input image.npy --output logits.npy
  wavefill infer two.onnx --input left=a.npy --input right=b.npy --output y.npy --dtype f16")]
    Infer(InferOptions),
    /// Verify every implementation against f64, with no timing and no files
    #[command(after_help = "\
Examples:
  wavefill check hard-cases
  wavefill check my-layers.csv --impl wavefill --device host:sm_90a")]
    Check(Selection),
    /// Show each product's tile and split, and the reasons. It needs no GPU
    #[command(after_help = "\
Examples:
  wavefill plan googlenet --arch gfx942
  wavefill plan my-layers.csv --arch sm_90a --csv")]
    Plan {
        #[command(flatten)]
        workloads: Workloads,
        #[command(flatten)]
        listing: Listing,
        /// Plan for this device, as `run` names it [default: a GPU, or with none, cpu]
        #[arg(long, value_parser = device_choice, conflicts_with = "arch")]
        device: Option<DeviceChoice>,
        /// Also measure how long planning takes on this CPU
        #[arg(long)]
        time: bool,
    },
    /// Print what one log, suite or model holds, as a suite CSV
    #[command(
        after_help = "Examples:\n  wavefill shapes rocblas.log > model.csv\n  wavefill shapes vgg16 --batch 8"
    )]
    Shapes(Workloads),
    /// Write figures, tables and an HTML page of finished runs, merging shards. It needs no device
    #[command(
        after_help = "Examples:\n  wavefill report runs/2026-01-31-120000\n  wavefill report sweep/* --out merged"
    )]
    Report {
        /// A run's directory, or a directory of its shards
        #[arg(required = true, value_name = "DIR")]
        runs: Vec<PathBuf>,
        /// Where to write [default: the first directory]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Give the ratio of B's times to A's, and what changed between them. It needs no device
    #[command(
        after_help = "Examples:\n  wavefill compare before after\n  wavefill compare before after --fail-above 5"
    )]
    Compare {
        /// A run's directory, its results.csv, or a directory of its shards
        a: PathBuf,
        /// The same
        b: PathBuf,
        /// Exit with 1 if a time is surely longer in B, and by more than this many percent, or is now wrong or failed
        #[arg(long, value_name = "PCT", value_parser = percentage)]
        fail_above: Option<f64>,
        /// Print every pair as CSV, and the rest to standard error
        #[arg(long)]
        csv: bool,
    },
    /// Time the planner's candidates, and keep each group's fastest for later runs
    #[command(
        after_help = "Examples:\n  wavefill tune googlenet\n  wavefill tune my-layers.csv --tuning mine.json"
    )]
    Tune {
        #[command(flatten)]
        workloads: Workloads,
        /// hip:N, cuda:N, opencl:N or cpu [default: a GPU, or with none, cpu]
        #[arg(long, value_parser = device_choice)]
        device: Option<DeviceChoice>,
        #[arg(long, value_name = "FILE", help = TUNING_HELP)]
        tuning: Option<PathBuf>,
    },
    /// List an architecture's kernels, with their registers, LDS and occupancy. It needs no GPU
    #[command(
        after_help = "Examples:\n  wavefill kernels --arch gfx942\n  wavefill kernels --arch sm_90a --csv"
    )]
    Kernels(Listing),
    /// List the built-in suites
    #[command(after_help = "Example:\n  wavefill suites")]
    Suites,
    /// List the devices and libraries that were found, and how to get those that were not
    #[command(after_help = "Example:\n  ROCM_PATH=/opt/rocm-6.4.0 wavefill devices")]
    Devices {
        /// List instead the baselines that a run would have, and how to get those that it would lack
        #[arg(long)]
        peers: bool,
        /// Whose baselines [default: the device that `run` would choose]
        #[arg(long, value_parser = device_choice, requires = "peers")]
        device: Option<DeviceChoice>,
    },
    #[command(name = WORKER_COMMAND, hide = true)]
    Worker { device: DeviceId },
}

const DEVICE_HELP: &str = "hip:N, cuda:N, opencl:N, gpu (fails if there is none), cpu, cpu:ISA such as cpu:avx2, or \
    host and host:ARCH, which emulate a GPU's kernels [default: a GPU, or with none, cpu]";
const TUNING_HELP: &str = "The tuning cache [default: wavefill/tuning.json under XDG_CACHE_HOME or ~/.cache]";

#[derive(Args)]
pub struct RunOptions {
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub measuring: Measuring,
    /// Where to write. It must not hold a run already [default: a new directory under runs/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Complete the run in --out, or the newest under runs/, and try its failed rows again. With no SUITE, it
    /// repeats that run's command
    #[arg(long)]
    pub resume: bool,
    /// Print the results as JSON, and the rest to standard error
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct InferOptions {
    /// An ONNX file, or a built-in network
    pub model: PathBuf,
    /// One for each of the model's inputs, in its order or by name
    #[arg(long = "input", value_name = "[NAME=]X.npy")]
    pub inputs: Vec<PathBuf>,
    /// The same for its outputs, of which some may be left out
    #[arg(long = "output", value_name = "[NAME=]Y.npy", required = true)]
    pub outputs: Vec<PathBuf>,
    #[arg(long, value_parser = device_choice, help = DEVICE_HELP)]
    pub device: Option<DeviceChoice>,
    /// What to compute in: f32, f16 or bf16 [default: the type of the model's input]
    #[arg(long, value_name = "TYPE")]
    pub dtype: Option<Dtype>,
}

#[derive(Args)]
pub struct Workloads {
    /// A built-in suite; a CSV file with the columns m,n,k; an .onnx model; or a log of rocBLAS, hipBLASLt,
    /// MIOpenDriver or TunableOp, or a DeepBench table
    #[arg(required = true, value_name = "SUITE")]
    pub suites: Vec<PathBuf>,
    /// Only these groups, separated by commas; * and ? are wildcards
    #[arg(long = "group", value_name = "NAMES")]
    pub groups: Vec<String>,
    /// Images in a batch, for networks, whose groups are bN, and for googlenet and vgg16, whose groups above 1
    /// are GROUP.bN
    #[arg(long = "batch", value_name = "SIZES", value_delimiter = ',', value_parser = batch_size)]
    pub batches: Vec<u32>,
    /// The type of every product: f32, tf32, f16, bf16 or f64 [default: the suite's own, or f32]
    #[arg(long, value_name = "TYPE")]
    pub dtype: Option<Dtype>,
}

#[derive(Args)]
pub struct Selection {
    #[command(flatten)]
    pub workloads: Workloads,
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
pub struct Measuring {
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

#[derive(Args)]
pub struct Listing {
    /// Such as gfx906, gfx942, gfx1100 or sm_90a [default: that of this machine's GPU]
    #[arg(long, value_parser = architecture)]
    pub arch: Option<GpuArch>,
    /// Print CSV, and nothing else
    #[arg(long)]
    pub csv: bool,
}

#[derive(Clone, Copy)]
pub enum DeviceChoice {
    AnyGpu,
    Named(DeviceId),
}

fn device_choice(text: &str) -> Result<DeviceChoice, String> {
    match text.trim().to_lowercase().as_str() {
        "gpu" => Ok(DeviceChoice::AnyGpu),
        text => text.parse().map(DeviceChoice::Named),
    }
}

fn percentage(text: &str) -> Result<f64, String> {
    let value =
        text.trim().trim_end_matches('%').trim_end().parse().ok().filter(|value| (0.0..1e9).contains(value));
    value.ok_or("write a number of percent, 0 or more, such as 5 or 2.5".into())
}

fn seconds(text: &str) -> Result<Duration, String> {
    let value = text.trim().trim_end_matches('s').parse().ok().filter(|value| (1e-3..1e9).contains(value));
    value.map(Duration::from_secs_f64).ok_or("write a number of seconds, more than 0".into())
}

fn batch_size(text: &str) -> Result<u32, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|&size| size > 0)
        .ok_or("a batch is a whole number of images, 1 or more".into())
}

/// Takes a name with its features too, as `rocminfo` prints it.
fn architecture(text: &str) -> Result<GpuArch, String> {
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
