//! Each suite's speed-up, losses and share of the floor, from a stage's rows.

use serde::Serialize;
use statrs::statistics::Statistics;

use super::recorded;
use crate::harness::store::{Cache, Comparison, Row, Run};
use crate::plan::Floors;

/// A baseline that takes longer than this multiple of its record is not being driven well.
const MAX_OVER_RECORD: f64 = 1.1;

#[derive(Clone, Serialize)]
pub struct SuiteSpeed {
    pub stage: String,
    pub suite: String,
    pub dtype: String,
    pub subject: String,
    /// The most kernels that a library's search tried for a shape, if there was a limit.
    pub solutions: Option<u32>,
    pub planned_groups: usize,
    /// The groups in which the subject has a time.
    pub groups: usize,
    pub speed_up: Option<Mean>,
    pub losses: usize,
    pub worst: Option<Worst>,
    /// The floor over the subject's time.
    pub floor_share: Option<Mean>,
    /// The speed-up over the best baseline, whether it was run or recorded.
    pub with_recorded: Option<Mean>,
}

/// A geometric mean over groups.
#[derive(Clone, Copy, Serialize)]
pub struct Mean {
    pub mean: f64,
    pub groups: usize,
}

#[derive(Clone, Serialize)]
pub struct Worst {
    pub group: String,
    pub speed_up: f64,
    pub baseline: String,
}

#[derive(Serialize)]
pub struct SlowBaseline {
    pub stage: String,
    pub suite: String,
    pub group: String,
    pub baseline: String,
    pub time_us: f64,
    pub recorded_us: f64,
}

impl Mean {
    fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let values = Vec::from_iter(values.filter(|value| value.is_normal() && *value > 0.0));
        (!values.is_empty()).then(|| Self { groups: values.len(), mean: values.geometric_mean() })
    }

    fn pooled(parts: impl Iterator<Item = Option<Self>>) -> Option<Self> {
        Self::of(parts.flatten().flat_map(|part| std::iter::repeat_n(part.mean, part.groups)))
    }
}

fn time_us(row: &Row) -> Option<f64> {
    Some(row.outcome.timing?.median_us)
}

fn lowest(all: impl Iterator<Item = Worst>) -> Option<Worst> {
    all.min_by(|x, y| x.speed_up.total_cmp(&y.speed_up))
}

fn speed_up(group: &[Row], ours_us: f64, comparison: &Comparison) -> Option<Worst> {
    let baselines = group.iter().filter(|row| comparison.baselines.contains(&row.implementation));
    lowest(baselines.filter_map(|row| {
        let (group, baseline) = (row.group.name.clone(), row.implementation.clone());
        Some(Worst { group, baseline, speed_up: time_us(row)? / ours_us })
    }))
}

impl SuiteSpeed {
    pub fn all_of(stage: &str, run: &Run, floors: &Floors) -> Vec<Self> {
        let (comparison, scope) = (run.comparison(), run.provenance.scope.clone().unwrap_or_default());
        let all_groups: usize = run.suites().iter().map(|suite| suite.groups.len()).sum();
        let has_records = recorded::applies_to(&run.provenance.device);
        let of_suite = |rows: &[Row]| {
            // A group that was cut off may lack its best baseline, so it does not count.
            let groups = rows.chunk_by(|x, y| x.group.name == y.group.name);
            let whole = groups.filter(|group| group.len() * all_groups >= scope.rows);
            let timed = Vec::from_iter(whole.filter_map(|group| {
                let ours = group.iter().find(|row| row.implementation == comparison.subject)?;
                Some((ours, time_us(ours)?, speed_up(group, time_us(ours)?, &comparison)))
            }));
            let speed_ups = || timed.iter().filter_map(|(.., speed_up)| speed_up.clone());
            let floor_shares = timed.iter().filter_map(|(ours, us, _)| {
                let (group, is_cold) = (&ours.group, ours.cache == Cache::Cold);
                Some(floors.time_us(&group.dtype.to_string(), group.flop, group.bytes, is_cold)? / us)
            });
            let with_recorded = timed.iter().filter(|_| has_records).filter_map(|(ours, us, run)| {
                let recorded =
                    recorded::of(ours).iter().map(|record| record.time_us / us).reduce(f64::min)?;
                Some(run.as_ref().map_or(recorded, |run| run.speed_up.min(recorded)))
            });
            let suite = run.suites().iter().find(|suite| suite.name == rows[0].suite);
            Self {
                stage: stage.into(),
                suite: rows[0].suite.clone(),
                dtype: rows[0].group.dtype.to_string(),
                subject: comparison.subject.clone(),
                solutions: scope.solutions,
                planned_groups: suite.map_or(timed.len(), |suite| suite.groups.len()),
                groups: timed.len(),
                speed_up: Mean::of(speed_ups().map(|group| group.speed_up)),
                losses: speed_ups().filter(|group| group.speed_up < 1.0).count(),
                worst: lowest(speed_ups()),
                floor_share: Mean::of(floor_shares),
                with_recorded: Mean::of(with_recorded),
            }
        };
        run.rows.chunk_by(|x, y| x.suite == y.suite).map(of_suite).collect()
    }

    /// One figure for several suites of a stage. There must be at least one.
    pub fn pooled(suites: &[Self]) -> Self {
        let sum = |count: fn(&Self) -> usize| suites.iter().map(count).sum();
        let mean = |of: fn(&Self) -> Option<Mean>| Mean::pooled(suites.iter().map(of));
        Self {
            suite: if let [only] = suites { only.suite.clone() } else { format!("{} suites", suites.len()) },
            planned_groups: sum(|suite| suite.planned_groups),
            groups: sum(|suite| suite.groups),
            speed_up: mean(|suite| suite.speed_up),
            losses: sum(|suite| suite.losses),
            worst: lowest(suites.iter().filter_map(|suite| suite.worst.clone())),
            floor_share: mean(|suite| suite.floor_share),
            with_recorded: mean(|suite| suite.with_recorded),
            ..suites[0].clone()
        }
    }
}

impl SlowBaseline {
    pub fn all_of(stage: &str, run: &Run) -> Vec<Self> {
        let slow = |row: &Row| {
            let record =
                recorded::of(row).iter().find(|record| record.implementation == row.implementation)?;
            let (time_us, recorded_us) = (time_us(row)?, record.time_us);
            let [suite, group, baseline] = row.key().map(String::from);
            (time_us > MAX_OVER_RECORD * recorded_us).then(|| Self {
                stage: stage.into(),
                suite,
                group,
                baseline,
                time_us,
                recorded_us,
            })
        };
        run.rows.iter().filter(|_| recorded::applies_to(&run.provenance.device)).filter_map(slow).collect()
    }
}
