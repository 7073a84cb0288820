//! Where a suite's time goes, and what would save some of it.

use serde::Serialize;

use super::{SuiteResults, duration, percent};
use crate::record::{Basis, Row, is_ablation};
use crate::suite::Logger;

const AS_LOGGED: &str = "as-logged";
/// Of a call's time. Less is within what a card's clocks do from day to day.
const LEAST_GAIN: f64 = 0.03;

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
    pub basis: Basis,
    /// The groups that have such a time, heaviest first.
    pub items: Vec<Item<'a>>,
    pub time_us: f64,
    pub calls: u64,
    /// Of the suite's whole file.
    pub all_calls: u64,
    /// Whether anything else has a time.
    pub has_rivals: bool,
}

/// Times are of all the group's calls.
pub struct Item<'a> {
    pub standard: &'a Row,
    pub time_us: f64,
    /// The best first.
    pub changes: Vec<Change<'a>>,
}

pub struct Change<'a> {
    pub row: &'a Row,
    pub saved_us: f64,
    /// Whether the program goes on calling the same library, which only picks another of its kernels.
    pub is_override: bool,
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
}

impl<'a> SuiteResults<'a> {
    /// None if nothing has a time.
    pub fn answer(&self) -> Option<Answer<'a>> {
        let fastest_peer = |group: &'a [Row]| {
            let peers = self.comparison.baselines.iter().filter_map(|name| self.timed(group, name));
            peers.min_by(|x, y| self.time_us(x).partial_cmp(&self.time_us(y)).expect("times are numbers"))
        };
        // Nobody who has cuDNN or MIOpen runs an RNN as a loop of GEMMs.
        let plainly = |group: &'a [Row]| {
            group[0].group.rnn.is_none().then_some(())?;
            let names = ["rocblas-batched", "cublas-batched", "rocblas-loop", "cublas-loop", "clblast-loop"];
            names.into_iter().find_map(|name| self.timed(group, name))
        };
        let standards: [&dyn Fn(&'a [Row]) -> Option<&'a Row>; 5] = [
            &|group| self.timed(group, AS_LOGGED),
            &|group| fastest_peer(group).filter(|_| self.comparison.is_chosen),
            &plainly,
            &fastest_peer,
            &|group| self.timed(group, self.subject()),
        ];
        let standard =
            standards.into_iter().find(|of| self.groups.iter().any(|group| of(group).is_some()))?;
        let mut items: Vec<_> =
            self.groups.iter().filter_map(|group| self.item(group, standard(group)?)).collect();
        items.sort_by(|x, y| y.time_us.total_cmp(&x.time_us));

        let is_used = |name: &&str| items.iter().any(|item| item.standard.implementation == *name);
        let names: Vec<_> = self.implementations.iter().copied().filter(is_used).collect();
        let total = |calls: &mut dyn Iterator<Item = u64>| calls.fold(0, u64::saturating_add);
        let listed = total(&mut self.groups.iter().map(|group| group[0].group.calls));
        Some(Answer {
            standard: if names == [AS_LOGGED] {
                "as logged".into()
            } else if names.len() > 3 {
                "on each group's fastest baseline".into()
            } else {
                format!("on {}", names.join(" or "))
            },
            basis: self.basis,
            time_us: items.iter().map(|item| item.time_us).sum(),
            calls: total(&mut items.iter().map(|item| item.standard.group.calls)),
            all_calls: self.scope.map_or(0, |scope| scope.calls).max(listed),
            has_rivals: self.groups.iter().any(|group| {
                standard(group).is_some() && group.iter().filter_map(|row| self.time_us(row)).count() > 1
            }),
            items,
        })
    }

    fn item(&self, group: &'a [Row], standard: &'a Row) -> Option<Item<'a>> {
        let (calls, own_us) = (standard.group.calls as f64, self.time_us(standard)?);
        let change = |row: &'a Row| {
            let ratio = self.ratio(standard, row)?;
            let is_sure =
                ratio.interval.is_none_or(|(low, _)| low > 1.0) && 1.0 - 1.0 / ratio.value >= LEAST_GAIN;
            let is_offered = !is_ablation(&row.implementation) || row.implementation == self.subject();
            // Leaving a GPU would take copies, which are not in the time.
            let leaves_gpu = self.is_on_gpu(standard) && !self.is_on_gpu(row);
            // A plain call has no index, and 0 is rocBLAS's for its own choice.
            let is_same_kernel = row.outcome.solution == standard.outcome.solution.or(Some(0))
                && library_of(row) == library_of(standard);
            (is_sure && is_offered && !leaves_gpu && !is_same_kernel).then(|| Change {
                row,
                saved_us: calls * (own_us - own_us / ratio.value),
                is_override: row.implementation.ends_with("-searched")
                    && row.outcome.solution.is_some()
                    && library_of(row) == library_of(standard),
            })
        };
        let mut changes: Vec<_> = group.iter().filter_map(change).collect();
        changes.sort_by(|x, y| y.saved_us.total_cmp(&x.saved_us));
        Some(Item { standard, time_us: calls * own_us, changes })
    }
}

/// Which of AMD's libraries a row ran on.
pub fn library_of(row: &Row) -> Option<Logger> {
    let says = |start: &str| row.implementation.starts_with(start);
    let ran_on = |library| says(AS_LOGGED) && row.outcome.note.split("; ").any(|part| part == library);
    let of_rocblas = (says("rocblas-") || ran_on("on rocBLAS")).then_some(Logger::Rocblas);
    of_rocblas.or((says("hipblaslt-") || ran_on("on hipBLASLt")).then_some(Logger::Hipblaslt))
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

    /// The best first.
    pub fn measures(&self) -> Vec<Measure> {
        let mut measures = Vec::<Measure>::new();
        for change in self.items.iter().flat_map(|item| &item.changes) {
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

    /// What to change.
    pub fn advice(&self) -> String {
        let saving = |us: f64| format!("{} ({})", duration(us), percent(self.share(us)));
        match self.measures().first() {
            None if !self.has_rivals => {
                "Nothing else has a time to set against that, so no change can be ranked.".into()
            }
            None => format!(
                "Change nothing: in no group is anything else on the same device surely {:.0}% faster.",
                100.0 * LEAST_GAIN
            ),
            Some(Measure { change, groups, saved_us }) => {
                let mut text = format!(
                    "{change} in {groups} of {} groups: it saves {}.",
                    self.items.len(),
                    saving(*saved_us)
                );
                if self.saved_us() > 1.001 * saved_us {
                    text += &format!(" The best change for each group saves {}.", saving(self.saved_us()));
                }
                text
            }
        }
    }
}
