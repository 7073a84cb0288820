//! Writes a run's directory, and never over another's.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{Method, Provenance, Row, Status};
use crate::plan::Timeline;
use crate::problem::Dtype;

const RESULTS: &str = "results.csv";
const PROVENANCE: &str = "run.json";
const BLOCKS: &str = "blocks.csv";
const DEFAULT_PARENT: &str = "runs";

pub struct RunDirectory {
    path: PathBuf,
    results: csv::Writer<File>,
    /// Made with its first line.
    blocks: Option<csv::Writer<File>>,
}

/// A line of `results.csv`. Released columns keep their names and meanings.
#[derive(Serialize)]
struct Line<'a> {
    suite: Cow<'a, str>,
    group: Cow<'a, str>,
    r#impl: &'a str,
    device: &'a str,
    dtype: Dtype,
    cache: &'a str,
    status: Status,
    time_us: Option<f64>,
    gflops: Option<f64>,
    time_low_us: Option<f64>,
    time_high_us: Option<f64>,
    error: Option<f64>,
    timing: Option<Method>,
    samples: Option<usize>,
    calls_per_sample: Option<usize>,
    products: usize,
    flop: u64,
    occupancy: Option<f64>,
    occupancy_ceiling: Option<f64>,
    occupancy_basis: Option<&'a str>,
    note: Cow<'a, str>,
    bytes: u64,
    modelled_us: Option<f64>,
    time_with_planning_us: Option<f64>,
}

/// A line of `blocks.csv`.
#[derive(Serialize)]
struct BlockLine<'a> {
    suite: Cow<'a, str>,
    group: Cow<'a, str>,
    r#impl: &'a str,
    basis: &'a str,
    block: usize,
    product: String,
    unit: u32,
    start_us: f64,
    end_us: f64,
}

impl RunDirectory {
    /// With no `path`, makes a new directory named by the time. Figures that were kept from a run are as much
    /// that run's as its table, so one that `is_figure` knows also bars a directory.
    pub fn create(
        path: Option<&Path>,
        provenance: &Provenance,
        is_figure: fn(&str) -> bool,
    ) -> Result<Self, String> {
        let path = match path {
            Some(path) => fs::create_dir_all(path).map(|()| path.to_owned()).map_err(|error| (path, error)),
            None => new_directory().map_err(|error| (Path::new(DEFAULT_PARENT), error)),
        };
        let path = path.map_err(|(path, error)| {
            format!("cannot make the directory {}: {error}; choose another with --out", path.display())
        })?;
        let refuse = |name: &str, error: io::Error| match error.kind() {
            ErrorKind::AlreadyExists => format!(
                "{} already holds a run ({name}); choose another directory with --out",
                path.display()
            ),
            _ => format!("cannot write {}: {error}", path.join(name).display()),
        };
        let files = fs::read_dir(&path).into_iter().flatten().flatten();
        let figure =
            files.map(|file| file.file_name().to_string_lossy().into_owned()).find(|name| is_figure(name));
        if let Some(name) =
            figure.as_deref().or([PROVENANCE, BLOCKS].into_iter().find(|name| path.join(name).exists()))
        {
            return Err(refuse(name, ErrorKind::AlreadyExists.into()));
        }
        // Exclusive creation also settles a race between two runs.
        let create = |name| File::create_new(path.join(name)).map_err(|error| refuse(name, error));
        let results = csv::Writer::from_writer(create(RESULTS)?);
        serde_json::to_writer_pretty(create(PROVENANCE)?, provenance)
            .map_err(|error| refuse(PROVENANCE, error.into()))?;
        Ok(Self { path, results, blocks: None })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Flushed at once, so that an interrupted run keeps its finished rows.
    pub fn append(&mut self, row: &Row) -> Result<(), String> {
        let (timing, launch) = (row.outcome.timing, row.outcome.launch.as_ref());
        let basis = launch.map(|launch| format!("{} on {}", launch.basis, launch.arch));
        let line = Line {
            suite: as_text(&row.suite),
            group: as_text(&row.group.name),
            r#impl: &row.implementation,
            device: &row.device,
            dtype: row.group.dtype(),
            cache: "warm",
            status: row.outcome.status,
            time_us: timing.map(|timing| rounded(timing.median_us)),
            gflops: timing.map(|timing| rounded(row.gflops(timing.median_us))),
            time_low_us: timing.map(|timing| rounded(timing.low_us)),
            time_high_us: timing.map(|timing| rounded(timing.high_us)),
            error: row.outcome.error.map(rounded),
            timing: timing.map(|timing| timing.method),
            samples: timing.map(|timing| timing.samples),
            calls_per_sample: timing.map(|timing| timing.calls_per_sample),
            products: row.group.product_count(),
            flop: row.group.flop() as u64,
            occupancy: launch.map(|launch| rounded(launch.occupancy)),
            occupancy_ceiling: launch.map(|launch| rounded(launch.ceiling)),
            occupancy_basis: basis.as_deref(),
            note: as_text(&row.outcome.note),
            bytes: row.group.bytes() as u64,
            modelled_us: launch.map(|launch| rounded(launch.modelled_us)),
            time_with_planning_us: row.outcome.with_planning_us.map(rounded),
        };
        write_lines(&mut self.results, [line]).map_err(|error| self.cannot_write(RESULTS, error))?;
        match launch.and_then(|launch| launch.timeline.as_ref()).zip(basis) {
            Some((timeline, basis)) => {
                self.append_blocks(row, timeline, &basis).map_err(|error| self.cannot_write(BLOCKS, error))
            }
            None => Ok(()),
        }
    }

    fn append_blocks(&mut self, row: &Row, timeline: &Timeline, basis: &str) -> csv::Result<()> {
        let blocks = match &mut self.blocks {
            Some(blocks) => blocks,
            None => self.blocks.insert(csv::Writer::from_writer(File::create_new(self.path.join(BLOCKS))?)),
        };
        let lines = timeline.0.iter().enumerate().map(|(block, span)| BlockLine {
            suite: as_text(&row.suite),
            group: as_text(&row.group.name),
            r#impl: &row.implementation,
            basis,
            block,
            product: row.group.products[span.member].to_string(),
            unit: span.unit,
            start_us: rounded(span.start_us.into()),
            end_us: rounded(span.end_us.into()),
        });
        write_lines(blocks, lines)
    }

    fn cannot_write(&self, name: &str, error: csv::Error) -> String {
        format!("cannot write {}: {error}", self.path.join(name).display())
    }
}

fn write_lines(file: &mut csv::Writer<File>, lines: impl IntoIterator<Item: Serialize>) -> csv::Result<()> {
    lines.into_iter().try_for_each(|line| file.serialize(line))?;
    Ok(file.flush()?)
}

fn new_directory() -> io::Result<PathBuf> {
    fs::create_dir_all(DEFAULT_PARENT)?;
    let stamp = jiff::Timestamp::now().strftime("%Y-%m-%d-%H%M%S").to_string();
    let mut path = Path::new(DEFAULT_PARENT).join(&stamp);
    for attempt in 2.. {
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                path.set_file_name(format!("{stamp}-{attempt}"))
            }
            outcome => return outcome.map(|()| path),
        }
    }
    unreachable!("some name is free")
}

/// Six significant digits, which is past what any of the figures can claim.
pub fn rounded(value: f64) -> f64 {
    format!("{value:.5e}").parse().unwrap_or(value)
}

/// An apostrophe keeps a spreadsheet from running a name as a formula. A name that starts with one gets another,
/// so dropping the first always gives the name back.
pub fn as_text(cell: &str) -> Cow<'_, str> {
    if cell.starts_with(['=', '+', '-', '@', '\'']) { format!("'{cell}").into() } else { cell.into() }
}
