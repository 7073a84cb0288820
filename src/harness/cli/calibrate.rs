//! The `calibrate` command.

use std::path::PathBuf;

use clap::Args;

use super::output::{Failure, print_line, progress_bar, warn};
use crate::error::Error;
use crate::harness::measure::arguments::{DeviceChoice, TUNING_HELP, device_choice};
use crate::harness::measure::{Calibrator, Progress, Target};
use crate::harness::report::terminal::{self, calibration};
use crate::harness::store::TuningCache;
use crate::harness::workload::{SuiteArguments, groups, suites};

#[derive(Args)]
#[command(mut_arg("suites", |suites| suites.required(false).help(
    "Afterwards, time every configuration of these suites' launches, and compare the planner's choices with the best"
)))]
#[command(after_help = "\
Examples:
  wavefill calibrate
  wavefill calibrate googlenet ragged --device opencl:0")]
pub struct CalibrateOptions {
    #[command(flatten)]
    suite_arguments: SuiteArguments,
    /// hip:N, cuda:N, opencl:N or cpu [default: a GPU if there is one, otherwise cpu]
    #[arg(long, value_parser = device_choice)]
    device: Option<DeviceChoice>,
    #[arg(long, value_name = "FILE", help = TUNING_HELP)]
    tuning: Option<PathBuf>,
    /// Keep the timings in this file, and go on from those that it has
    #[arg(long, value_name = "FILE")]
    timings: Option<PathBuf>,
    /// Test the method: start with each constant three times too large or too small, at random, and store nothing
    #[arg(long, value_name = "SEED")]
    distort: Option<u64>,
}

pub fn calibrate(options: &CalibrateOptions) -> Result<(), Failure> {
    let chosen = &options.suite_arguments;
    let suites = if chosen.suites.is_empty() { Vec::new() } else { suites(chosen, &mut warn)? };
    let target = Target::choose(options.device, &mut warn)?;
    let cache = TuningCache::at(options.tuning.as_deref())
        .map_err(|why| format!("{why}; name a file with --tuning"))?;
    let mut calibrator =
        Calibrator::new(&target, &cache, options.timings.as_deref(), options.distort, &mut warn)?;
    print_line(terminal::run::device(&target) + "\n");
    let progress = progress_bar(100);
    let report = calibrator
        .run(None, &|share| progress.set_position((100.0 * share) as u64))?
        .expect("it has no deadline");
    progress.finish_and_clear();
    print_line(calibration::fits(&report));
    if options.distort.is_none() {
        calibrator.store(&target, &cache, &mut warn)?;
        print_line(format!("What was kept is in {}, for the command and the library.", cache.path.display()));
    }
    let (progress, mut faults) = (progress_bar(groups(&suites).count()), 0);
    for fault in report.faults() {
        faults += 1;
        progress.fault(fault);
    }
    for suite in &suites {
        let mut launches = Vec::new();
        for group in &suite.groups {
            progress.begin(suite, group);
            match calibrator.search(group) {
                Ok(searched) => launches.extend(searched),
                Err(error) => {
                    faults += usize::from(!matches!(error, Error::Unsupported(_)));
                    progress.fault(format!("{} {}: not searched: {error}", suite.name, group.name));
                }
            }
            progress.advance(1);
        }
        let table = if launches.is_empty() {
            "No launch has a choice to make.".into()
        } else {
            calibration::searches(&launches)
        };
        progress.suspend(|| print_line(format!("\n{}\n{table}", suite.name)));
    }
    match faults {
        0 => Ok(()),
        _ => Err(Failure::Fault("some launches failed; `wavefill qualify` checks each kernel".into())),
    }
}
