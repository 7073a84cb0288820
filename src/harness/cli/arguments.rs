//! The command line. The flags that choose suites and implementations are declared beside the code that reads them.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use crate::arch::GpuArch;
use crate::backend::DeviceId;
use crate::backend::cpu::MAX_THREADS;
use crate::harness::measure::WORKER_COMMAND;
use crate::harness::measure::arguments::{
    DEVICE_HELP, DeviceChoice, RunArguments, TUNING_HELP, TimingArguments, TuningArguments, architecture,
    device_choice, seconds,
};
use crate::harness::qualify::{CHECK_KERNELS_COMMAND, QualifyArguments};
use crate::harness::report::PlotArguments;
use crate::harness::store::Cache;
use crate::harness::workload::SuiteArguments;
use crate::problem::Dtype;

/// Ragged batches of GEMMs in one launch, verified and timed beside the vendors' libraries.
#[derive(Parser)]
#[command(
    name = "wavefill",
    version,
    after_help = "\
Examples:
  wavefill run googlenet vgg16     Verify, time and plot two built-in suites
  wavefill qualify                 Check, calibrate and time this GPU in ten minutes
  wavefill check my-layers.csv     Only verify, on your own shapes
  wavefill run rocblas.log         See where your model's time goes, and what to change
  wavefill run resnet18.onnx       Time a whole network, launch by launch
  wavefill compare before after --fail-above 5
                                   See whether anything got slower
  wavefill plot mi100 --style acm  Draw a run's figures for a paper
  wavefill plan config.json --arch mi300x
                                   See which of a model's GEMMs waste that GPU, with no card
  wavefill devices                 See which GPUs and libraries were found

Exit status: 0 done, 1 a wrong result, a device fault or a slowdown, 2 bad input or usage,
3 a comparison too noisy to pass --fail-above."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// CPU threads, for wavefill and every baseline alike [default: WAVEFILL_NUM_THREADS, or all available]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_THREADS as i64))]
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
  wavefill run vgg16 --dtype bf16 --init zeros
  rocprofv3 --kernel-trace --marker-trace -- wavefill run vgg16 --group conv3_1 --profile
  wavefill run sweep --impl 'wavefill*' --baseline magma
  wavefill run ragged --plugin mine=mine.py --subject mine")]
    Run(Box<RunOptions>),
    /// Check every kernel, calibrate the planner and time the suites on one device, and leave an archive to share
    #[command(after_help = "\
Examples:
  wavefill qualify
  wavefill qualify --device hip:1 --budget 60 --out mi300x
  wavefill qualify --plugin cutlass-grouped=./libcutlass_grouped.so
  wavefill qualify --steps 1,2,3
  wavefill qualify --steps kernels --retry")]
    Qualify(QualifyArguments),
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
    Check(RunArguments),
    /// Rank the GEMMs by the time at stake, and say what would help. Runs nothing, and needs no GPU
    #[command(after_help = "\
Examples:
  wavefill plan config.json --arch mi300x --tokens 1,32,4096 --tp 8
  wavefill plan trace.json.gz
  wavefill plan googlenet --arch gfx942 --detail
  wavefill plan my-layers.csv --arch sm_90a --csv")]
    Plan {
        #[command(flatten)]
        suite_arguments: SuiteArguments,
        #[command(flatten)]
        listing: ListingOptions,
        /// Plan for this device, named as for `run` [default: a GPU if there is one, otherwise cpu, or for a model
        /// or a log a modelled GPU]
        #[arg(long, value_parser = device_choice, conflicts_with = "arch")]
        device: Option<DeviceChoice>,
        /// Whether operands are in cache when a call starts [default: cold for a log, otherwise warm]
        #[arg(long, ignore_case = true)]
        cache: Option<Cache>,
        /// Also show each product's tile and split-K, and why, as --group and --time do
        #[arg(long)]
        detail: bool,
        /// Print the rankings as JSON, and nothing else
        #[arg(long, conflicts_with_all = ["csv", "detail", "time"])]
        json: bool,
        /// Also measure how long planning takes on this CPU
        #[arg(long)]
        time: bool,
        #[command(flatten)]
        tuning: TuningArguments,
    },
    /// Print the shapes in one log, suite or model, as a suite CSV
    #[command(
        after_help = "Examples:\n  wavefill shapes rocblas.log > model.csv\n  wavefill shapes vgg16 --batch 8"
    )]
    Shapes(SuiteArguments),
    /// Write figures, tables and an HTML page for finished runs, merging shards. Needs no device
    #[command(
        after_help = "Examples:\n  wavefill report runs/2026-01-31-120000\n  wavefill report sweep/* --out merged"
    )]
    Report {
        /// A run's directory, a directory of its shards, or the archive or directory of `qualify`
        #[arg(required = true, value_name = "DIR")]
        runs: Vec<PathBuf>,
        /// The output directory [default: the first DIR, or NAME-report beside an archive]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Draw a paper's figures and tables from finished runs, at their printed size, with their LaTeX. Needs no device
    #[command(after_help = "\
Figures:
  By default   setup-table, throughput, speedup, speedup-table, scaling, latency, occupancy, ablation, roofline, launches
  Also         time-table, time, savings, distribution, grid, tiles, timeline, cores, cost

Examples:
  wavefill plot mi100 --style acm --out paper/figures
  wavefill plot mi50 mi100 --figure speedup --baseline magma --name wavefill=Ours
  wavefill plot before after --runs-as series --impl wavefill --group '3*,4*' --height 1.6in
  wavefill plot --config paper/figures.toml")]
    Plot(Box<PlotArguments>),
    /// Show the ratio of B's times to A's, and what changed between the two runs. Needs no device
    #[command(
        after_help = "Examples:\n  wavefill compare before after\n  wavefill compare before after --fail-above 5"
    )]
    Compare {
        /// A run's directory, its results.csv, a directory of its shards, or the archive or directory of `qualify`
        a: PathBuf,
        /// The run to compare with A, in any of the same forms
        b: PathBuf,
        /// Exit with 1 if a time in B is significantly longer, by more than this percentage, or a row is now wrong,
        /// failed or unsupported; exit with 3 if the runs are too noisy to tell
        #[arg(long, value_name = "PCT", value_parser = percentage)]
        fail_above: Option<f64>,
        /// Print every pair as CSV, and everything else to standard error
        #[arg(long)]
        csv: bool,
    },
    /// Fit the planner's cost model to this device, from under a minute of timings
    Calibrate(super::calibrate::CalibrateOptions),
    /// Time the planner's candidates, and keep each group's or network's fastest for the library and later runs
    #[command(
        after_help = "Examples:\n  wavefill tune googlenet\n  wavefill tune resnet18.onnx --batch 1,8\n  wavefill tune my-layers.csv --tuning mine.json"
    )]
    Tune {
        #[command(flatten)]
        suite_arguments: SuiteArguments,
        /// hip:N, cuda:N, opencl:N or cpu [default: a GPU if there is one, otherwise cpu]
        #[arg(long, value_parser = device_choice)]
        device: Option<DeviceChoice>,
        #[arg(long, value_name = "FILE", help = TUNING_HELP)]
        tuning: Option<PathBuf>,
    },
    /// List an architecture's kernels, with their registers, LDS and occupancy. Needs no GPU
    #[command(
        after_help = "Examples:\n  wavefill kernels --arch gfx942\n  wavefill kernels --arch sm_90a --csv"
    )]
    Kernels(ListingOptions),
    /// List the built-in suites
    #[command(after_help = "Example:\n  wavefill suites")]
    Suites,
    /// List the devices and libraries that were found, and how to install the missing ones
    #[command(after_help = "Example:\n  ROCM_PATH=/opt/rocm-6.4.0 wavefill devices")]
    Devices {
        /// Only list the baselines that a run would use, and how to install the missing ones
        #[arg(long)]
        peers: bool,
        /// The device whose baselines to list [default: the one that `run` would choose]
        #[arg(long, value_parser = device_choice, requires = "peers")]
        device: Option<DeviceChoice>,
    },
    #[command(name = WORKER_COMMAND, hide = true)]
    Worker { device: DeviceId },
    #[command(name = CHECK_KERNELS_COMMAND, hide = true)]
    CheckKernels {
        kernels: Vec<String>,
        #[arg(long, value_parser = device_choice)]
        device: Option<DeviceChoice>,
        #[arg(long, value_parser = seconds)]
        timeout: Duration,
    },
}

#[derive(Args)]
pub struct RunOptions {
    #[command(flatten)]
    pub arguments: RunArguments,
    #[command(flatten)]
    pub timing: TimingArguments,
    /// The output directory, which must not already hold a run [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Complete the run in --out, or the newest under runs/, and retry its failed rows. Without a SUITE, repeat that
    /// run's command
    #[arg(long)]
    pub resume: bool,
    /// Print the results as JSON, and everything else to standard error
    #[arg(long)]
    pub json: bool,
    /// Print every group's rank, and its time on every implementation
    #[arg(long)]
    pub detail: bool,
    /// For rocprofv3, ncu or nsys: make only one group's calls, this many for each implementation, in one process.
    /// Nothing is timed or written [default: 10]
    #[arg(
        long,
        value_name = "CALLS",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "10",
        value_parser = clap::value_parser!(u32).range(1..),
        conflicts_with_all = ["out", "resume", "json", "detail", "shard", "timeout"]
    )]
    pub profile: Option<u32>,
}

#[derive(Args)]
pub struct InferOptions {
    /// An ONNX file, or a built-in network
    pub model: PathBuf,
    /// A file for each of the model's inputs, in order or by name
    #[arg(long = "input", value_name = "[NAME=]X.npy")]
    pub inputs: Vec<PathBuf>,
    /// A file for each output to save, in order or by name
    #[arg(long = "output", value_name = "[NAME=]Y.npy", required = true)]
    pub outputs: Vec<PathBuf>,
    #[arg(long, value_parser = device_choice, help = DEVICE_HELP)]
    pub device: Option<DeviceChoice>,
    /// The type to compute in: f32, f16 or bf16 [default: the types that the model declares]
    #[arg(long, value_name = "TYPE")]
    pub dtype: Option<Dtype>,
    #[command(flatten)]
    pub tuning: TuningArguments,
}

#[derive(Args)]
pub struct ListingOptions {
    /// The architecture or card, such as gfx942, sm_90a, mi300x or h100 [default: that of this machine's GPU]
    #[arg(long, value_parser = architecture)]
    pub arch: Option<GpuArch>,
    /// Print CSV, and nothing else
    #[arg(long)]
    pub csv: bool,
}

fn percentage(text: &str) -> Result<f64, String> {
    let value =
        text.trim().trim_end_matches('%').trim_end().parse().ok().filter(|value| (0.0..1e9).contains(value));
    value.ok_or("write a percentage, 0 or more, such as 5 or 2.5".into())
}
