//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::arch::Arch;
use crate::bench::WORKER_COMMAND;
use crate::device::DeviceId;
use crate::problem::Dtype;

/// Ragged batches of GEMMs in one GPU launch, verified and timed beside the vendor's BLAS.
#[derive(Parser)]
#[command(
    name = "wavefill",
    version,
    after_help = "\
Examples:
  wavefill run googlenet vgg16     Verify, time and plot two built-in suites
  wavefill check my-layers.csv     Only verify, on your own shapes
  wavefill plan googlenet --arch gfx942
                                   See which tiles that GPU would get, and why
  wavefill devices                 See which GPUs and libraries were found

Exit status: 0 done, 1 a wrong result or a device fault, 2 bad input or usage."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Verify and time every implementation, print a table, and write CSV and figures
    #[command(after_help = "\
Examples:
  wavefill run googlenet vgg16
  wavefill run googlenet experts --dtype bf16
  wavefill run googlenet --batch 1,8,32 --out sweep
  wavefill run ragged --device gpu --group 'b32.*' --impl 'wavefill,*-streams'
  wavefill run sweep --impl 'wavefill*' --baseline magma
  wavefill run ragged --plugin mine=./libmine.so --subject mine")]
    Run {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        sides: Sides,
        /// Where to write. It must not hold a run already [default: a new directory under runs/]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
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
        /// Also measure how long planning takes on this CPU
        #[arg(long)]
        time: bool,
    },
    /// Time the planner's candidates on a GPU, and keep each group's fastest for later runs
    #[command(
        after_help = "Examples:\n  wavefill tune googlenet\n  wavefill tune my-layers.csv --tuning mine.json"
    )]
    Tune {
        #[command(flatten)]
        workloads: Workloads,
        /// hip:N or cuda:N [default: a GPU]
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
        /// List instead the peers that a run would have, and how to get those that it would lack
        #[arg(long)]
        peers: bool,
        /// Whose peers [default: the device that `run` would choose]
        #[arg(long, value_parser = device_choice, requires = "peers")]
        device: Option<DeviceChoice>,
    },
    #[command(name = WORKER_COMMAND, hide = true)]
    Worker { device: DeviceId },
}

const TUNING_HELP: &str = "The tuning cache [default: wavefill/tuning.json under XDG_CACHE_HOME or ~/.cache]";

#[derive(Args)]
pub struct Workloads {
    /// A built-in suite, or a CSV file with the columns m,n,k and optionally group,name,count,
    /// dtype,trans_a,trans_b,alpha,beta,lda,ldb,ldc
    #[arg(required = true, value_name = "SUITE")]
    pub suites: Vec<PathBuf>,
    /// Only these groups, separated by commas; * and ? are wildcards
    #[arg(long = "group", value_name = "NAMES")]
    pub groups: Vec<String>,
    /// Images in a batch, for googlenet and vgg16. Above 1, groups are named GROUP.bN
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
    /// hip:N, cuda:N, gpu (fails if there is none), host, or host:ARCH for that GPU's kernels on the CPU
    /// [default: a GPU, or with none, host]
    #[arg(long, value_parser = device_choice)]
    pub device: Option<DeviceChoice>,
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

/// What speed-ups compare. Both sides run, whether or not `--impl` names them.
#[derive(Args, Default)]
pub struct Sides {
    /// The implementation that speed-ups are of [default: wavefill]
    #[arg(long, value_name = "NAME")]
    pub subject: Option<String>,
    /// What it is compared with: in each group, the fastest of these [default: all its peers]
    #[arg(long = "baseline", value_name = "NAMES")]
    pub baselines: Vec<String>,
}

#[derive(Args)]
pub struct Listing {
    /// Such as gfx906, gfx942, gfx1100 or sm_90a [default: that of this machine's GPU]
    #[arg(long, value_parser = architecture)]
    pub arch: Option<Arch>,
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

fn batch_size(text: &str) -> Result<u32, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|&size| size > 0)
        .ok_or("a batch is a whole number of images, 1 or more".into())
}

/// Takes a name with its features too, as `rocminfo` prints it.
fn architecture(text: &str) -> Result<Arch, String> {
    let name = text.split(':').next().unwrap_or_default().trim().to_lowercase();
    Arch::named(&name).ok_or_else(|| format!("wavefill knows {}", Arch::names()))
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
