//! Where a suite's time goes, and what would save some of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::{SuiteResults, duration, fastest_by, percent, ratio_text};
use crate::harness::store::{Basis, Row, is_ablation};
use crate::harness::workload::{Logger, is_as_logged};

const AS_LOGGED: &str = "as-logged";
/// Of a call's time. Less is within what a card's clocks do from day to day.
const LEAST_GAIN: f64 = 0.03;

/// The table has the rest.
const MOST_ADVISED: usize = 2;

/// An answer, for programs.
#[derive(Serialize)]
pub struct Brief {
    suite: String,
    standard: String,
    basis: Basis,
    weighted_time_us: f64,
    calls_covered: u64,
    calls: u64,
    saved_us: f64,
    changes: Vec<Measure>,
}

pub struct Answer<'a> {
    /// What savings are against.
    pub standard: String,
    /// Whether that is the calls as logged, and not the speed-up's baseline.
    pub is_as_logged: bool,
    pub basis: Basis,
    /// Every group that has a time, heaviest first.
    pub items: Vec<Item<'a>>,
    pub time_us: f64,
    /// Those that were timed as they were made, and those that ran without something.
    calls: u64,
    incomplete_calls: u64,
    /// Of the suite's whole file.
    all_calls: u64,
}

/// Times are of all the group's calls.
pub struct Item<'a> {
    pub standard: &'a Row,
    pub time_us: f64,
    /// The best first.
    pub changes: Vec<Change<'a>>,
    /// Against the library's own choice, whatever the standard is.
    pub faster_solutions: Vec<Change<'a>>,
    /// The fastest of the others that could take the standard's place.
    rival: Option<&'a Row>,
    /// Whether that would save enough, if only it were sure.
    is_unsure: bool,
}

pub struct Change<'a> {
    pub row: &'a Row,
    pub saved_us: f64,
    /// Whether the program goes on calling the same library, which only picks another of its kernels.
    is_override: bool,
}

/// One change, made in every group where it helps.
#[derive(Serialize)]
pub struct Measure {
    pub change: String,
    pub groups: usize,
    pub saved_us: f64,
}

impl Change<'_> {
    pub fn wording(&self) -> String {
        let library = match self.row.implementation.strip_suffix("-searched") {
            Some("rocblas") => "rocBLAS",
            Some("hipblaslt") => "hipBLASLt",
            Some("cublaslt") => "cuBLASLt",
            _ => return format!("Use {}", self.row.implementation),
        };
        match self.is_override {
            true => format!("Use another of {library}'s solutions"),
            false => format!("Call {library} with its fastest solutions"),
        }
    }
}

impl Item<'_> {
    pub fn saved_us(&self) -> f64 {
        self.changes.first().map_or(0.0, |best| best.saved_us)
    }

    /// What to do about its group. Nothing is said where nothing was measured against it.
    pub fn wording(&self) -> String {
        match self.changes.first() {
            Some(best) => best.wording(),
            None if !self.has_measured_rival() => String::new(),
            _ if self.is_unsure => format!("Inconclusive: {} was faster", self.rival_name()),
            _ => self.staying(),
        }
    }

    fn has_measured_rival(&self) -> bool {
        self.rival.is_some_and(|rival| rival.outcome.timing.is_some())
    }

    fn rival_name(&self) -> &str {
        self.rival.map_or("", |rival| &rival.implementation)
    }

    /// Only a log says what a program calls now.
    fn staying(&self) -> String {
        match &*self.standard.implementation {
            AS_LOGGED => "Change nothing".into(),
            name => format!("Use {name}"),
        }
    }
}

impl<'a> SuiteResults<'a> {
    /// The speed-up's baseline in this group.
    fn fastest_baseline(&self, group: &'a [Row]) -> Option<&'a Row> {
        self.fastest_of(self.comparison.baselines.iter().filter_map(|name| self.timed(group, name)))
    }

    fn fastest_of(&self, rows: impl Iterator<Item = &'a Row>) -> Option<&'a Row> {
        fastest_by(rows, |row| self.time_us(row))
    }

    /// None if nothing has a time.
    pub fn answer(&self) -> Option<Answer<'a>> {
        let item = |group: &'a [Row]| {
            let standard = self.timed(group, AS_LOGGED).or(self.fastest_baseline(group));
            self.item(
                group,
                standard.or(self.timed(group, self.subject())).or(self.fastest_of(group.iter()))?,
            )
        };
        let mut items = Vec::from_iter(self.groups.iter().copied().filter_map(item));
        items.first()?;
        items.sort_by(|x, y| y.time_us.total_cmp(&x.time_us));

        let is_used = |name: &&str| items.iter().any(|item| item.standard.implementation == *name);
        let (logged, others): (Vec<_>, Vec<_>) =
            self.implementations.iter().copied().filter(is_used).partition(|&name| name == AS_LOGGED);
        let elsewhere = match others.len() {
            ..=3 => format!("on {}", others.join(" or ")),
            _ => "on each group's fastest baseline".into(),
        };
        let total = |calls: &mut dyn Iterator<Item = u64>| calls.fold(0, u64::saturating_add);
        let listed = total(&mut self.groups.iter().map(|group| group[0].group.calls));
        let [calls, incomplete_calls] = [true, false].map(|is_whole| {
            let groups = items.iter().map(|item| &item.standard.group);
            total(
                &mut groups.filter(|group| is_as_logged(&group.dropped) == is_whole).map(|group| group.calls),
            )
        });
        Some(Answer {
            standard: match (logged.is_empty(), others.is_empty()) {
                (true, _) => elsewhere,
                (_, true) => "as logged".into(),
                _ => format!("as logged (or where that cannot run, {elsewhere})"),
            },
            is_as_logged: !logged.is_empty(),
            basis: self.basis,
            time_us: items.iter().map(|item| item.time_us).sum(),
            calls,
            incomplete_calls,
            all_calls: self.scope.map_or(0, |scope| scope.calls).max(listed),
            items,
        })
    }

    /// The rows that could take the standard's place.
    fn rivals(&self, group: &'a [Row], standard: &'a Row) -> impl Iterator<Item = &'a Row> {
        group.iter().filter(move |row| {
            let is_offered = !is_ablation(&row.implementation) || row.implementation == self.subject();
            // Leaving a GPU would take copies, which are not in the time.
            let leaves_gpu = self.is_on_gpu(standard) && !self.is_on_gpu(row);
            row.implementation != standard.implementation
                && is_offered
                && !leaves_gpu
                && self.time_us(row).is_some()
        })
    }

    /// All that would save enough, the best first, and how many of them count. One that is ahead of a sure one does.
    fn changes(&self, group: &'a [Row], standard: &'a Row) -> (Vec<Change<'a>>, usize) {
        let change = |row: &'a Row| {
            let (standard_us, ratio) = (self.time_us(standard)?, self.ratio(standard, row)?);
            let is_same_library = library_of(row).is_some() && library_of(row) == library_of(standard);
            // A plain call has no index, and 0 is rocBLAS's for its own choice.
            let is_same_kernel =
                is_same_library && row.outcome.solution == standard.outcome.solution.or(Some(0));
            let change = Change {
                row,
                saved_us: standard.group.calls as f64 * (standard_us - standard_us / ratio.value),
                is_override: row.implementation.ends_with("-searched")
                    && row.outcome.solution.is_some()
                    && is_same_library,
            };

            (1.0 - 1.0 / ratio.value >= LEAST_GAIN && !is_same_kernel)
                .then_some((change, ratio.interval.is_none_or(|(low, _)| low > 1.0)))
        };
        let mut all = Vec::from_iter(self.rivals(group, standard).filter_map(change));
        all.sort_by(|x, y| y.0.saved_us.total_cmp(&x.0.saved_us));
        let sure = all.iter().rposition(|&(_, is_sure)| is_sure).map_or(0, |last| last + 1);
        (all.into_iter().map(|(change, _)| change).collect(), sure)
    }

    fn item(&self, group: &'a [Row], standard: &'a Row) -> Option<Item<'a>> {
        let (mut changes, sure) = self.changes(group, standard);
        let is_unsure = sure == 0 && !changes.is_empty();
        changes.truncate(sure);
        let library_default = [AS_LOGGED, "rocblas-batched", "rocblas-loop"]
            .into_iter()
            .find_map(|name| self.timed(group, name));
        let (solutions, sure) = library_default.map(|row| self.changes(group, row)).unwrap_or_default();
        Some(Item {
            standard,
            time_us: standard.group.calls as f64 * self.time_us(standard)?,
            changes,
            faster_solutions: solutions.into_iter().take(sure).filter(|change| change.is_override).collect(),
            rival: self.fastest_of(self.rivals(group, standard)),
            is_unsure,
        })
    }

    /// The speed-up, and who is the fastest in how many groups. None without a speed-up.
    pub fn headline(&self) -> Option<String> {
        let (summary, baselines, subject) = (self.summary()?, self.timed_baselines(), self.subject());
        let fastest = |&group: &&'a [Row]| {
            self.fastest_of(self.timed(group, subject).into_iter().chain(self.fastest_baseline(group)))
        };
        let wins = tallied(self.groups.iter().filter_map(fastest).map(|row| &*row.implementation));
        let baseline = if let [only] = baselines[..] { only } else { "each group's fastest baseline" };
        Some(format!(
            "{subject} is {}x as fast as {baseline}, as the geometric mean of {} groups ({}). The fastest is {wins}.",
            ratio_text(summary.mean),
            summary.groups,
            self.basis
        ))
    }
}

/// Such as `magma in 3, wavefill in 1`.
fn tallied<'n>(names: impl Iterator<Item = &'n str>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    Vec::from_iter(counts.iter().map(|(name, count)| format!("{name} in {count}"))).join(", ")
}

/// Which of AMD's libraries a row ran on.
pub fn library_of(row: &Row) -> Option<Logger> {
    let says = |start: &str| row.implementation.starts_with(start);
    let ran_on = |library| row.outcome.library.as_deref() == Some(library);
    let of_rocblas = (says("rocblas-") || ran_on("rocBLAS")).then_some(Logger::Rocblas);
    of_rocblas.or((says("hipblaslt-") || ran_on("hipBLASLt")).then_some(Logger::Hipblaslt))
}

impl Answer<'_> {
    pub fn saved_us(&self) -> f64 {
        self.items.iter().map(Item::saved_us).fold(0.0, |sum, saved| sum + saved)
    }

    /// The items, with the one that could save most first.
    pub fn by_saving(&self) -> Vec<&Item<'_>> {
        let mut items = Vec::from_iter(&self.items);
        items.sort_by(|x, y| y.saved_us().total_cmp(&x.saved_us()));
        items
    }

    /// Each change wherever it helps, the best first.
    pub fn measures(&self) -> Vec<Measure> {
        Self::ranked(self.items.iter().flat_map(|item| &item.changes))
    }

    fn ranked<'c>(changes: impl Iterator<Item = &'c Change<'c>>) -> Vec<Measure> {
        let mut measures = Vec::<Measure>::new();
        for change in changes {
            let wording = change.wording();
            let place = measures.iter().position(|measure| measure.change == wording).unwrap_or_else(|| {
                measures.push(Measure { change: wording, groups: 0, saved_us: 0.0 });
                measures.len() - 1
            });
            measures[place].groups += 1;
            measures[place].saved_us += change.saved_us;
        }
        measures.sort_by(|x, y| y.saved_us.total_cmp(&x.saved_us));
        measures
    }

    pub fn brief(&self) -> Brief {
        Brief {
            suite: self.items[0].standard.suite.clone(),
            standard: self.standard.clone(),
            basis: self.basis,
            weighted_time_us: self.time_us,
            calls_covered: self.calls,
            calls: self.all_calls,
            saved_us: self.saved_us(),
            changes: self.measures(),
        }
    }

    pub fn share(&self, time_us: f64) -> f64 {
        time_us / self.time_us
    }

    /// Where the time goes.
    pub fn finding(&self) -> String {
        let Self { calls, all_calls, basis, standard, .. } = self;
        // Rounding must not make it seem whole.
        let covered = (1000.0 * *calls as f64 / *all_calls as f64).floor() / 1000.0;
        let mut so_far = 0.0;
        let light = self.items.iter().position(|item| {
            so_far += item.time_us;
            so_far >= 0.8 * self.time_us
        });
        let heaviest = &self.items[0];
        let mut text = format!(
            "Weighted by calls, the time {standard} is {} ({basis}). That covers {calls} of {all_calls} calls ({}).",
            duration(self.time_us),
            percent(covered)
        );
        if self.incomplete_calls > 0 {
            text +=
                &format!(" It also has {} that ran without something that they had.", self.incomplete_calls);
        }
        if self.items.len() > 1 {
            text += &format!(
                " 80% of the time is in {} of {} groups, and {} in {} alone.",
                light.map_or(self.items.len(), |last| last + 1),
                self.items.len(),
                percent(self.share(heaviest.time_us)),
                heaviest.standard.group.name
            );
        }
        text
    }

    /// What to change. Each group is credited to its fastest implementation alone.
    pub fn advice(&self) -> String {
        let (all, saving) =
            (self.items.len(), |us: f64| format!("{} ({})", duration(us), percent(self.share(us))));
        let best = Self::ranked(self.items.iter().filter_map(|item| item.changes.first()));
        let mut sentences =
            Vec::from_iter(best.iter().take(MOST_ADVISED).map(|Measure { change, groups, saved_us }| {
                format!("{change} in {groups} of {all} groups: it saves {}.", saving(*saved_us))
            }));
        sentences.extend(
            (best.len() > 1)
                .then(|| format!("The best change for each group saves {}.", saving(self.saved_us()))),
        );

        let unchanged = || self.items.iter().filter(|item| item.changes.is_empty());
        let alone = unchanged().filter(|item| !item.has_measured_rival()).count();
        let kept = Vec::from_iter(unchanged().filter(|item| !item.is_unsure && item.has_measured_rival()));
        if let Some(first) = kept.first() {
            let what = match kept.iter().all(|item| item.staying() == first.staying()) {
                true => format!("{} in {}", first.staying(), kept.len()),
                false => format!("Use {}", tallied(kept.iter().map(|item| &*item.standard.implementation))),
            };
            let least = 100.0 * LEAST_GAIN;
            sentences.push(format!(
                "{what} of {all} groups: nothing else on the same device is {least:.0}% faster."
            ));
        }
        let unsure = tallied(unchanged().filter(|item| item.is_unsure).map(Item::rival_name));
        if !unsure.is_empty() {
            sentences.push(format!(
                "Inconclusive: the fastest is {unsure} of {all} groups, but by less than a repeated run could differ."
            ));
        }
        sentences.extend((alone > 0).then(|| {
            format!("In {alone} of {all} groups nothing else was measured, so no change can be ranked.")
        }));
        sentences.join(" ")
    }
}
