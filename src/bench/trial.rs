//! One implementation on one group: verify, time, and verify what was timed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::reference::Reference;
use super::timer::Timer;
use super::workload::{Resident, Workload};
use crate::contender::{Clock, Contender, Implementation, Preferences, Venue, race};
use crate::error::{Error, Result};
use crate::problem::Gemm;
use crate::record::{Outcome, Status};

/// Long enough for work on another stream to have written some of C.
const HEAD_START: Duration = Duration::from_millis(20);

/// A group's operands and their right answer, which all of its implementations share.
pub struct Trial {
    pub workload: Workload,
    reference: Reference,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Wishes {
    pub is_timed: bool,
    pub wants_timeline: bool,
    pub preferences: Preferences,
}

impl Trial {
    pub fn new(group: &[Gemm]) -> Self {
        let workload = Workload::new(group);
        Self { reference: Reference::new(&workload), workload }
    }

    /// The memory that a group needs: on a GPU, and on the host.
    pub fn bytes(group: &[Gemm]) -> (u64, u64) {
        let lens = Workload::lay_out(group)
            .1
            .zip(Workload::types(group))
            .map(|(len, dtype)| (len * dtype.bytes()) as u64);
        let operands = lens.a + lens.b + lens.c;
        // The host has all three, a copy of them for `cpu`, and two outputs to compare.
        (operands, 2 * operands + 2 * lens.c + Reference::bytes(group) as u64)
    }

    pub fn run(&self, venue: &Venue, implementation: &Implementation, wishes: &Wishes) -> Result<Outcome> {
        let resident = self.workload.upload(venue.memory_for(implementation)?)?;
        let variants =
            venue.prepare(implementation, &self.workload.group, resident.members()?, &wishes.preferences)?;
        self.judge(&variants.iter().map(Box::as_ref).collect::<Vec<_>>(), &resident, wishes)
    }

    /// Every variant must be right. The fastest is the one that is timed.
    pub fn judge(
        &self,
        variants: &[&dyn Contender],
        resident: &Resident,
        wishes: &Wishes,
    ) -> Result<Outcome> {
        let is_empty = self.workload.c.len() == 0;
        let wrong = |contender: &dyn Contender, error, fault: String| {
            let note = contender.note().map(|note| format!(" ({note})")).unwrap_or_default();
            Ok(Outcome { error, ..Outcome::bare(Status::Wrong, fault + &note) })
        };
        let (mut outcome, mut first) = (Outcome::bare(Status::Verified, ""), None);
        for &variant in variants {
            let verdict =
                self.reference.check(&self.workload, first.insert(resident.output_of(|| variant.call())?));
            if let Some(fault) = verdict.fault {
                return wrong(variant, verdict.error, fault);
            }
            if let Clock::Gpu { gpu, .. } = variant.clock()
                && variant.may_ignore_the_stream()
            {
                // The stream poisons C only once the gate opens by itself, and so spoils work that ran on any other.
                let _gate = gpu.stream.gate(HEAD_START)?;
                if self
                    .reference
                    .check(&self.workload, &resident.output_of(|| variant.call())?)
                    .fault
                    .is_some()
                {
                    return wrong(
                        variant,
                        None,
                        "its work did not wait for the stream that it was given".into(),
                    );
                }
            }
            outcome.error = outcome.error.into_iter().chain(verdict.error).reduce(f64::max);
        }

        let mut timers = Vec::new();
        for &variant in variants.iter().filter(|_| wishes.is_timed && !is_empty) {
            timers.extend(Timer::new(variant)?.map(|timer| (variant, timer)));
        }
        let fastest = race(timers, |(_, timer), samples| timer.least_us(samples).map(Some))?;
        let shown =
            fastest.as_ref().map(|&(contender, _)| contender).or((variants.len() == 1).then(|| variants[0]));
        let mut notes = Vec::from_iter(shown.and_then(Contender::note));
        notes.extend(self.reference.is_folded().then(|| "checked by weighted sums of columns".to_owned()));
        notes.extend(self.reference.is_sampled().then(|| "checked on a sample of columns".to_owned()));
        notes.extend(is_empty.then(|| "nothing to compute".to_owned()));

        if let Some((contender, timer)) = fastest {
            let (timing, caveats) = timer.measure()?;
            // A graph that lost its work, or a kernel that is right only once, would otherwise post a record.
            let mut again = resident.output_of(|| timer.sample().map(drop))?;
            // A sample's calls build on each other there, so only a sample that changed nothing is sure to be wrong.
            if self.workload.accumulates() && again != self.workload.c {
                again = resident.output_of(|| contender.call())?;
            }
            if Some(&again) != first.as_ref() {
                let verdict = self.reference.check(&self.workload, &again);
                let broken_promise =
                    contender.repeats_exactly().then(|| "its bits differ from the first call's".into());
                if let Some(fault) = verdict.fault.or(broken_promise) {
                    return wrong(contender, verdict.error, format!("when timed, {fault}"));
                }
            }
            (outcome.status, outcome.timing) = (Status::Ok, Some(timing));
            outcome.with_planning_us = contender.with_planning_us()?;
            notes.extend(caveats);
        }
        let launch = shown.map_or(Ok(None), |contender| contender.launch_facts(wishes.wants_timeline))?;
        Ok(Outcome { note: notes.join("; "), launch, ..outcome })
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        let status =
            if matches!(error, Error::Unsupported(_)) { Status::Unsupported } else { Status::Failed };
        Self::bare(status, error.to_string())
    }
}
