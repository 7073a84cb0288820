//! The `tune` command.

use std::path::Path;

use statrs::statistics::Statistics;

use super::agenda::check_memory;
use super::arguments::{DeviceChoice, Workloads};
use super::survey::Target;
use super::workloads::{groups, suites};
use super::{Failure, complain, progress_bar, say, warn};
use crate::error::Error;
use crate::harness::measure::{Tried, Worker};
use crate::harness::report::{figure, plain_table};
use crate::harness::store::{Machine, TuningCache};

const COLUMNS: [&str; 6] = ["group", "launches", "planner_us", "best_us", "planner/best", "best"];

pub fn tune(workloads: &Workloads, device: Option<DeviceChoice>, path: Option<&Path>) -> Result<(), Failure> {
    let (suites, target) = (suites(workloads)?, Target::choose(device, &mut warn)?);
    if let Some(suite) = suites.iter().find(|suite| suite.has_networks() && !suite.has_rnns()) {
        return Err(format!(
            "{} is a network, and only groups of GEMMs and suites of RNNs are tuned",
            suite.name
        )
        .into());
    }
    target.arch.clone()?;
    let (device, planner) = target.tunable().ok_or_else(|| {
        "tuning times launches, and emulated ones are not timed; `wavefill devices` lists the other devices".to_owned()
    })?;
    let memory = [target.record.memory_bytes, Machine::this().memory_bytes];
    groups(&suites).try_for_each(|(suite, group)| check_memory(suite, group, [None; 2], memory))?;
    let cache =
        TuningCache::at(path).ok_or("there is no cache directory; name a file with --tuning".to_owned())?;
    // Before the search, so that a cache that cannot be written costs no time.
    cache.store((&device, &planner), None, &mut warn)?;
    say(target.introduction() + "\n");

    let (mut worker, progress, mut faults) =
        (Worker::new(&target.info), progress_bar(groups(&suites).count()), 0);
    let mut tuned = 0;
    for suite in &suites {
        let (mut rows, mut ratios) = (Vec::new(), Vec::new());
        for group in &suite.groups {
            progress.set_message(format!("{} {}", suite.name, group.name));
            match worker.tune(group) {
                Ok(Some(search)) => {
                    let ratio = search.planner_us / search.best_us;
                    let times = [search.planner_us, search.best_us].map(figure);
                    let rest = [format!("{ratio:.3}"), search.best.to_string()];
                    rows.push([[group.name.clone(), search.tried.len().to_string()], times, rest].concat());
                    ratios.push(ratio);
                    if group.rnn().is_some() {
                        let row = |own: &Tried| {
                            vec![
                                own.choice.to_string(),
                                figure(own.modelled_us),
                                own.least_us.map(figure).unwrap_or_default(),
                            ]
                        };
                        let table = plain_table(
                            &["way", "modelled_us", "fastest_sample_us"],
                            search.tried.iter().map(row).collect(),
                        );
                        progress.suspend(|| say(format!("{} {}\n{table}\n", suite.name, group.name)));
                    }
                    cache.store((&device, &planner), Some((group, search.best)), &mut warn)?;
                }
                Ok(None) => {}
                Err(error) => {
                    faults += usize::from(!matches!(error, Error::Unsupported(_)));
                    progress
                        .suspend(|| complain(format!("{} {}: not tuned: {error}", suite.name, group.name)));
                }
            }
            progress.inc(1);
        }
        tuned += ratios.len();
        if !ratios.is_empty() {
            let (mean, most) = (ratios.iter().geometric_mean(), ratios.iter().copied().fold(1.0, f64::max));
            let summary = format!(
                "The planner's choice takes {mean:.3}x the best's time, as the geometric mean of {} groups; the most is {most:.3}x.",
                ratios.len()
            );
            progress.suspend(|| say(format!("{}\n{}\n{summary}\n", suite.name, plain_table(&COLUMNS, rows))));
        }
    }
    progress.finish_and_clear();
    if tuned + faults == 0 {
        return Err("nothing was tuned: no group has work that wavefill's kernels take".to_owned().into());
    }
    say(format!(
        "Times are measured medians. The winners are in {}, for `run` and `check`.",
        cache.path.display()
    ));
    if faults == 0 {
        Ok(())
    } else {
        Err(Failure::Fault(format!("groups that were wrong or failed: {faults}")))
    }
}
