//! A stage that measures what `tune` gains. Its winners stay out of the cache that the timed stages plan with.

use super::device;
use super::record::{TUNED_CACHE, Tuned};
use super::session::Session;
use super::timed::RunFlags;
use crate::harness::measure::Tuner;
use crate::harness::store::{Outcome, Status, TuningCache};
use crate::harness::workload::{groups, suites};

/// Returns whether every group has now been searched.
pub fn run(session: &Session, stage: &str, arguments: &[String]) -> Result<bool, String> {
    let (path, warn) = (session.file(TUNED_CACHE), &mut |warning| session.warn(warning));
    let current = device::entry(session);
    TuningCache::at(Some(&path))?.update(&session.target.info, warn, |entry| {
        (entry.floors, entry.calibration) = (current.floors, current.calibration);
        entry.failed_kernels = current.failed_kernels;
    })?;
    let suites = suites(&RunFlags::of(arguments)?.arguments.suite_arguments, warn)?;
    let (mut tuner, mut is_whole) = (Tuner::new(&suites, &session.target, Some(&path), warn)?, true);
    tuner.worker.timeout = session.timeout;
    for (suite, group) in groups(&suites) {
        let name = format!("{} {}", suite.name, group.name);
        if session.read(|record| record.tuned.iter().any(|tuned| tuned.stage == stage && tuned.name == name))
        {
            continue;
        }
        if !session.begin(format!("{stage} {name}")) {
            is_whole = false;
            continue;
        }
        let (Outcome { status, note, .. }, times_us) = match tuner.search(group) {
            Ok(Some(search)) => {
                tuner.keep(group, &search, warn)?;
                (Outcome::new(Status::Ok, search.best.to_string()), Some([search.planner_us, search.best_us]))
            }
            Ok(None) => (Outcome::new(Status::Unsupported, "nothing to compute"), None),
            Err(error) => (error.into(), None),
        };
        session
            .save(|record| record.tuned.push(Tuned { stage: stage.into(), name, status, times_us, note }))?;
    }
    Ok(is_whole)
}
