//! The flags of `qualify`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::harness::measure::arguments::{DEVICE_HELP, DeviceChoice, device_choice, plugin, seconds};

#[derive(Args)]
pub struct QualifyArguments {
    #[arg(long, value_parser = device_choice, help = DEVICE_HELP)]
    pub device: Option<DeviceChoice>,
    /// End within this time. Run the command again to go on
    #[arg(long, value_name = "MINUTES", default_value = "10", value_parser = minutes, allow_negative_numbers = true)]
    pub budget: Duration,
    /// The directory to work in [default: one under runs/, named after the device, the build and the driver]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Only these steps, separated by commas: 1 or kernels, 2 or floors, 3 or calibration, and 4 or its stages by
    /// name, such as f32 or 'cold-*'
    #[arg(long, value_name = "NAMES")]
    pub steps: Vec<String>,
    /// In step 4, only these groups, separated by commas; * and ? are wildcards
    #[arg(long = "group", value_name = "NAMES")]
    pub groups: Vec<String>,
    /// Also time this baseline, such as CUTLASS: a .py file, or a library built against include/wavefill_plugin.h
    #[arg(long = "plugin", value_name = "NAME=FILE", value_parser = plugin)]
    pub plugins: Vec<(String, PathBuf)>,
    /// Draw the new shapes from this seed [default: a fresh one]
    #[arg(long, value_name = "N")]
    pub seed: Option<u32>,
    /// Fail whatever makes no progress for this long [default: 5 for a kernel, and 30 or more for the rest]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
    /// Try again whatever hung or failed before
    #[arg(long)]
    pub retry: bool,
}

fn minutes(text: &str) -> Result<Duration, String> {
    let value = text.trim().parse::<f64>().ok().filter(|value| (0.0..1e6).contains(value));
    value
        .map(|value| Duration::from_secs_f64(60.0 * value.abs()))
        .ok_or("write a number of minutes, such as 10 or 0.5".into())
}
