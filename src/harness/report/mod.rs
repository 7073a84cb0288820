//! Rows to tables and figures. It needs no device.

mod answer;
mod captions;
mod compare;
mod document;
mod draw;
mod figures;
mod install;
mod margin;
mod overrides;
mod publish;
mod sections;
mod table;
pub mod terminal;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use answer::Answer;
pub use compare::{Comparing, Pair, Verdict};
use draw::Heading;
use margin::{around, repeat_margin};
pub use publish::{is_report, publish, report_directory};
use statrs::statistics::Statistics;
pub use table::{aligned_table, csv_figure, csv_table, plain_table, suite_table};

use crate::arch::Isa;
use crate::harness::implementation::cpu::{Drive, LIBRARIES};
use crate::harness::store::{Basis, Comparison, LaunchFacts, MODELLED_GPU, Row, Run, Status, SuiteScope};
use crate::problem::Dtype;

pub const OURS: &str = "wavefill";
/// More groups than this are not all drawn or printed, but only the heaviest.
const MOST_LISTED: usize = 216;
/// More than this would not be legible on a page.
const GROUPS_PER_PAGE: usize = 36;

/// One suite's rows, by group and implementation in the order that they ran.
pub struct SuiteResults<'a> {
    pub name: &'a str,
    groups: Vec<&'a [Row]>,
    /// The rows for a GPU that was not there. They have their own figures, and are in no comparison.
    modelled_gpu: Vec<&'a [Row]>,
    /// The name of the run's device, if that is known to be a GPU.
    gpu: Option<&'a str>,
    implementations: Vec<&'a str>,
    comparison: &'a Comparison,
    pub scope: Option<&'a SuiteScope>,
    /// Where our kernels are not timed, and either nothing is or our rules are set against each other, the model's
    /// times stand in. They are never compared with a measured one.
    basis: Basis,
}

/// One row's time over another's.
struct Ratio<'a> {
    value: f64,
    /// Where a repeated run's would be. The two are sampled in turn, so what slows both cancels.
    interval: Option<(f64, f64)>,
    peer: &'a str,
}

pub struct Summary {
    /// Geometric.
    mean: f64,
    least: f64,
    groups: usize,
}

impl<'a> SuiteResults<'a> {
    pub fn of(run: &'a Run, comparison: &'a Comparison) -> Vec<Self> {
        let device = &run.provenance.device;
        let gpu = device.is_gpu().then_some(device.name.as_str());
        Self::split(&run.rows, comparison)
            .map(|suite| Self { scope: run.suite_scope(suite.name), gpu, ..suite })
            .collect()
    }

    pub fn split(rows: &'a [Row], comparison: &'a Comparison) -> impl Iterator<Item = Self> {
        rows.chunk_by(|x, y| x.suite == y.suite).map(move |rows| {
            let is_for_gpu = |row: &Row| row.implementation == MODELLED_GPU && row.outcome.timing.is_none();
            let parts = rows.chunk_by(|x, y| x.group.name == y.group.name && is_for_gpu(x) == is_for_gpu(y));
            let (mut modelled_gpu, mut groups): (Vec<_>, Vec<_>) =
                parts.partition(|part| is_for_gpu(&part[0]));
            if groups.is_empty() {
                groups = std::mem::take(&mut modelled_gpu);
            }
            let (name, rows) = (&rows[0].suite, Vec::from_iter(groups.iter().copied().flatten()));
            // An unfinished group lacks some, so the fullest gives the order.
            let mut implementations = Vec::new();
            let fullest = groups.iter().rev().max_by_key(|group| group.len()).copied().unwrap_or_default();
            for name in fullest.iter().chain(rows.iter().copied()).map(|row| row.implementation.as_str()) {
                if !implementations.contains(&name) {
                    implementations.push(name);
                }
            }
            let ours = || rows.iter().filter(|row| row.outcome.launch.is_some());
            let mut timed = rows.iter().filter(|row| row.outcome.timing.is_some()).peekable();
            let is_modelled = (timed.peek().is_none() || ours().any(|row| row.implementation != OURS))
                && ours().next().is_some()
                && timed.all(|row| row.outcome.launch.is_none() && row.implementation != comparison.subject);
            let basis = if is_modelled { Basis::Modelled } else { Basis::Measured };
            Self { name, groups, modelled_gpu, gpu: None, implementations, comparison, scope: None, basis }
        })
    }

    /// Its rows for a GPU that was not there, as a suite of their own.
    fn on_modelled_gpu(&self) -> Option<Self> {
        let (groups, implementations) = (self.modelled_gpu.clone(), vec![MODELLED_GPU]);
        (!groups.is_empty()).then_some(Self {
            groups,
            modelled_gpu: Vec::new(),
            implementations,
            basis: Basis::Modelled,
            ..*self
        })
    }

    fn is_on_gpu(&self, row: &Row) -> bool {
        !row.is_timed_by_wall() || self.gpu == Some(&row.device)
    }

    /// Those that a speed-up is over, and those that it lacks.
    fn peers_remark(&self, peers: &[&str]) -> String {
        let lacking = self.comparison.missing_names();
        captions::peers(peers)
            + &if lacking.is_empty() { lacking } else { format!(" Not installed: {lacking}.") }
    }

    fn subject(&self) -> &'a str {
        &self.comparison.subject
    }

    fn rows(&self) -> impl Iterator<Item = &'a Row> {
        self.groups.iter().copied().flatten()
    }

    /// An implementation's row, if that has a time.
    fn timed<'r>(&self, group: &'r [Row], implementation: &str) -> Option<&'r Row> {
        find(group, implementation).filter(|row| self.time_us(row).is_some())
    }

    fn time_us(&self, row: &Row) -> Option<f64> {
        match self.basis {
            Basis::Measured => Some(row.outcome.timing?.median_us),
            Basis::Modelled => {
                Some(row.outcome.launch.as_ref()?.modelled_us).filter(|&us| us > 0.0 && row.group.bytes > 0.0)
            }
        }
    }

    fn ratio<'r>(&self, peer: &'r Row, subject: &Row) -> Option<Ratio<'r>> {
        let value = self.time_us(peer)? / self.time_us(subject)?;
        Some(Ratio {
            value,
            interval: repeat_margin(peer).zip(repeat_margin(subject)).map(|(x, y)| around(value, x.max(y))),
            peer: &peer.implementation,
        })
    }

    fn speed_up<'r>(&self, group: &'r [Row], peers: &[&str]) -> Option<Ratio<'r>> {
        self.least_ratio(group, peers, self.subject())
    }

    fn least_ratio<'r>(&self, group: &'r [Row], peers: &[&str], subject: &str) -> Option<Ratio<'r>> {
        let subject = find(group, subject)?;
        let ratios = peers.iter().filter_map(|peer| self.ratio(find(group, peer)?, subject));
        ratios.min_by(|x, y| x.value.total_cmp(&y.value))
    }

    /// Those with a time in any group.
    fn timed_baselines(&self) -> Vec<&'a str> {
        let is_timed = |name: &&str| self.groups.iter().any(|group| self.timed(group, name).is_some());
        self.comparison.baselines.iter().map(String::as_str).filter(is_timed).collect()
    }

    /// Of the groups that have a value.
    fn summarise(&self, value: impl Fn(&[Row]) -> Option<f64>) -> Option<Summary> {
        let values: Vec<_> = self.groups.iter().filter_map(|group| value(group)).collect();
        let least = values.iter().copied().reduce(f64::min)?;
        Some(Summary { least, groups: values.len(), mean: values.geometric_mean() })
    }

    /// Of the groups' speed-ups.
    pub fn summary(&self) -> Option<Summary> {
        let peers = self.timed_baselines();
        self.summarise(|group| Some(self.speed_up(group, &peers)?.value))
    }

    /// The same, where each of the subject's calls plans and binds anew and the baselines' do not.
    fn summary_with_planning(&self) -> Option<Summary> {
        let peers = self.timed_baselines();
        self.summarise(|group| {
            let subject = find(group, self.subject())?;
            Some(self.speed_up(group, &peers)?.value * self.time_us(subject)? / subject.with_planning_us()?)
        })
    }

    fn dtypes(&self) -> BTreeSet<Dtype> {
        self.groups.iter().map(|group| group[0].group.dtype).collect()
    }

    fn types(&self) -> String {
        self.dtypes().iter().map(Dtype::to_string).collect::<Vec<_>>().join(" and ")
    }

    fn conditions(&self) -> String {
        format!("{}, {} caches", self.types(), self.groups[0][0].cache)
    }

    fn was_only_modelled(&self) -> bool {
        self.rows().any(|row| row.outcome.status == Status::Modelled)
    }

    /// All its groups, or of very many the heaviest by their work and calls, and then a remark that says so.
    fn listed(&self) -> (Vec<&'a [Row]>, String) {
        let mut groups = self.groups.clone();
        if groups.len() <= MOST_LISTED {
            return (groups, String::new());
        }
        let weight = |group: &[Row]| {
            let fastest = group.iter().filter_map(|row| self.time_us(row)).reduce(f64::min);
            [fastest.unwrap_or(0.0), group[0].group.flop].map(|cost| cost * group[0].group.calls as f64)
        };
        groups.sort_by(|x, y| weight(y).partial_cmp(&weight(x)).expect("weights are numbers"));
        groups.truncate(GROUPS_PER_PAGE);
        (groups, format!("The {GROUPS_PER_PAGE} heaviest of {} groups.", self.groups.len()))
    }

    /// A search's winner must not pass for the planner's own choice.
    fn tuning_remark(&self) -> String {
        let launches = self.groups.iter().filter_map(|group| our_launch(group));
        match launches.filter(|launch| launch.is_tuned).count() {
            0 => String::new(),
            tuned => format!(" {OURS} ran as tuned in {tuned} of {} groups.", self.groups.len()),
        }
    }

    /// Says whether the figure's times were measured or modelled, and on what: the device of `implementation`.
    fn heading(&self, what: &str, implementation: &str, remark: &str) -> Heading {
        let arch = self.rows().find_map(|row| Some(&row.outcome.launch.as_ref()?.arch));
        let (basis, source) = match arch.filter(|_| self.basis == Basis::Modelled) {
            Some(arch) => (Basis::Modelled, captions::by_cost_model(arch)),
            None => {
                let rows = self.groups.iter().filter_map(|group| find(group, implementation));
                let devices = BTreeSet::from_iter(rows.map(|row| row.device.as_str()));
                let device = Vec::from_iter(devices).join(" and ");
                (
                    Basis::Measured,
                    format!("Measured on {device}. {}.{}", self.conditions(), self.tuning_remark()),
                )
            }
        };
        captions::heading(format!("{}: {what}", self.name), basis, format!("{source} {remark}"))
    }
}

fn find<'a>(group: &'a [Row], implementation: &str) -> Option<&'a Row> {
    group.iter().find(|row| row.implementation == implementation)
}

/// Of those that were timed.
fn fastest<'a>(rows: impl Iterator<Item = &'a Row>) -> Option<&'a Row> {
    fastest_by(rows, |row| Some(row.outcome.timing?.median_us))
}

fn fastest_by<'a>(
    rows: impl Iterator<Item = &'a Row>,
    time_us: impl Fn(&Row) -> Option<f64>,
) -> Option<&'a Row> {
    rows.filter_map(|row| Some((time_us(row)?, row))).min_by(|x, y| x.0.total_cmp(&y.0)).map(|(_, row)| row)
}

fn our_launch(group: &[Row]) -> Option<&LaunchFacts> {
    find(group, OURS).or(find(group, MODELLED_GPU))?.outcome.launch.as_ref()
}

/// Then its occupancy is the share of the threads' time in which they had a block.
pub fn is_for_cpu(launch: &LaunchFacts) -> bool {
    Isa::named(&launch.arch).is_ok()
}

/// Whether its launches and blocks have only modelled times, which would pass for parts of its measured one.
fn is_model_of_a_timed(row: &Row) -> bool {
    row.outcome.timing.is_some()
        && row.outcome.launch.as_ref().is_some_and(|launch| launch.basis == Basis::Modelled)
}

fn cpu_library_drive(implementation: &str) -> Option<Drive> {
    LIBRARIES.iter().find_map(|library| {
        library.drives.iter().copied().find(|&drive| library.name_of(drive) == implementation)
    })
}

fn is_cpu_library(implementation: &str) -> bool {
    cpu_library_drive(implementation).is_some()
}

fn is_tile(implementation: &str) -> bool {
    implementation.starts_with("tile-")
}

/// At least three significant digits, and no exponent.
pub fn figure(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 6.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

/// In the unit that suits it.
pub fn duration(us: f64) -> String {
    let (unit, scale) =
        [("s", 1e6), ("ms", 1e3)].into_iter().find(|&(_, scale)| us >= scale).unwrap_or(("us", 1.0));
    format!("{} {unit}", figure(us / scale))
}

/// With two decimals, unless those would say nothing.
pub fn ratio_text(ratio: f64) -> String {
    if ratio < 0.1 { figure(ratio) } else { format!("{ratio:.2}") }
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
