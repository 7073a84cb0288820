//! Writes a run's directory: never over another's, and so that whatever stops it leaves whole rows.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::line::{BlockLine, LaunchLine, Line, to_csv};
use super::rewrite::{AddedColumns, rewritten};
use super::run::read_provenance;
use super::table::read_text;
use super::{Provenance, Row, Run, Scope, Status};
use crate::harness::workload::Suite;

pub const RESULTS: &str = "results.csv";
pub const PROVENANCE: &str = "run.json";
pub const BLOCKS: &str = "blocks.csv";
pub const LAUNCHES: &str = "launches.csv";
const SUITES: &str = "run-suites";
const DEFAULT_PARENT: &str = "runs";
/// Waiting for the disk after each of thousands of modelled rows would take longer than making them.
const MOST_UNSYNCED: Duration = Duration::from_millis(100);

pub struct RunDirectory {
    path: PathBuf,
    results: File,
    synced: Instant,
    /// The keys of the rows that it had when it was resumed.
    finished: HashSet<[String; 3]>,
    added: AddedColumns,
    /// `run.json`, locked so that two processes cannot write one run.
    _claim: File,
}

/// How a suite's files are named.
pub fn file_stem(suite: &str) -> String {
    suite.replace('/', "_")
}

pub fn suite_path(directory: &Path, name: &str) -> PathBuf {
    directory.join(SUITES).join(file_stem(name) + ".csv")
}

pub fn cannot_write(path: &Path, error: impl Display) -> String {
    format!("cannot write {}: {error}", path.display())
}

impl RunDirectory {
    /// With no `path`, makes a new directory named by the time. What was kept of a run's report is as much that
    /// run's as its table, so a file that `is_report` knows also bars a directory.
    pub fn create(
        path: Option<&Path>,
        provenance: &Provenance,
        suites: &[Suite],
        is_report: fn(&str) -> bool,
    ) -> Result<Self, String> {
        let path = match path {
            Some(path) => fs::create_dir_all(path).map(|()| path.to_owned()).map_err(|error| (path, error)),
            None => new_directory().map_err(|error| (Path::new(DEFAULT_PARENT), error)),
        };
        let path = path.map_err(|(path, error)| {
            format!("cannot make the directory {}: {error}; choose another with --out", path.display())
        })?;
        let refuse = |name: &str| {
            format!(
                "{} already holds a run ({name}); choose another directory with --out, or complete it with --resume",
                path.display()
            )
        };
        let files = fs::read_dir(&path).into_iter().flatten().flatten();
        let names = files.map(|file| file.file_name().to_string_lossy().into_owned());
        let is_ours = |name: &String| {
            is_report(name) || [RESULTS, PROVENANCE, BLOCKS, LAUNCHES, SUITES].contains(&&**name)
        };
        if let Some(name) = names.filter(is_ours).min_by_key(|name| (is_report(name), name != RESULTS)) {
            return Err(match is_report(&name) {
                true => format!(
                    "{} has {name}, which the run's report would replace; choose another directory with --out",
                    path.display()
                ),
                false => refuse(&name),
            });
        }
        // Exclusive creation also settles a race between two runs.
        let claim = File::create_new(path.join(PROVENANCE)).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => refuse(PROVENANCE),
            _ => cannot_write(&path.join(PROVENANCE), error),
        })?;
        Self::begin(lock(claim, &path)?, path, provenance, suites)
    }

    /// `run.json` gets its text last, so an empty one marks a run that never began.
    fn begin(
        mut claim: File,
        path: PathBuf,
        provenance: &Provenance,
        suites: &[Suite],
    ) -> Result<Self, String> {
        let mut write = || {
            fs::create_dir_all(path.join(SUITES))?;
            for suite in suites {
                fs::write(suite_path(&path, &suite.name), suite.to_csv())?;
            }
            fs::write(path.join(RESULTS), Line::header())?;
            append(&mut claim, (serde_json::to_string_pretty(provenance)? + "\n").as_bytes())?;
            claim.sync_all()
        };
        if let Err(error) = write() {
            let own = suites.iter().map(|suite| suite_path(&path, &suite.name));
            own.chain([RESULTS, PROVENANCE].map(|name| path.join(name)))
                .for_each(|file| _ = fs::remove_file(file));
            _ = fs::remove_dir(path.join(SUITES));
            return Err(cannot_write(&path, error));
        }
        Self::appending(claim, path, HashSet::new())
    }

    fn appending(claim: File, path: PathBuf, finished: HashSet<[String; 3]>) -> Result<Self, String> {
        let results = File::options().append(true).open(path.join(RESULTS));
        let results = results.map_err(|error| cannot_write(&path.join(RESULTS), error))?;
        Ok(Self {
            path,
            results,
            synced: Instant::now(),
            finished,
            added: AddedColumns::default(),
            _claim: claim,
        })
    }

    /// The newest under `runs/`.
    pub fn latest() -> Result<PathBuf, String> {
        let all = fs::read_dir(DEFAULT_PARENT).into_iter().flatten().flatten().map(|entry| entry.path());
        let dated =
            all.filter_map(|path| Some((fs::metadata(path.join(PROVENANCE)).ok()?.modified().ok()?, path)));
        let none = || format!("--resume: {DEFAULT_PARENT}/ holds no run; name its directory with --out");
        dated.max().map(|(_, path)| path).ok_or_else(none)
    }

    /// Of the run there.
    pub fn provenance(path: &Path) -> Result<Provenance, String> {
        read_provenance(&path.join(PROVENANCE))
    }

    /// Goes on with the run there, if it is this one. Its failed rows are tried again. None if there is none.
    pub fn resume(
        path: &Path,
        provenance: &Provenance,
        suites: &[Suite],
        warn: &mut dyn FnMut(String),
    ) -> Result<Option<Self>, String> {
        let claim = match File::options().read(true).append(true).open(path.join(PROVENANCE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => lock(opened.map_err(|error| cannot_write(&path.join(PROVENANCE), error))?, path)?,
        };
        let len = |name| fs::metadata(path.join(name)).map_or(0, |found| found.len());
        if len(PROVENANCE) == 0 && len(RESULTS) <= Line::header().len() as u64 {
            return Self::begin(claim, path.into(), provenance, suites).map(Some);
        }
        let run = Run::open(path, warn)?;
        let refuse = |why| {
            format!("--resume: {} is another run: {why}. Start anew with another --out", path.display())
        };
        check_same(path, &run.provenance, provenance, suites, warn).map_err(refuse)?;

        let kept: Vec<_> = run.rows.iter().filter(|row| row.outcome.status != Status::Failed).collect();
        let (text, added) = rewritten(&path.join(RESULTS))?;
        if !fs::read(path.join(RESULTS)).is_ok_and(|stored| stored == text) {
            replace(&path.join(RESULTS), &text).map_err(|error| cannot_write(&path.join(RESULTS), error))?;
        }
        for details in [BLOCKS, LAUNCHES].map(|name| path.join(name)) {
            let Ok(text) = fs::read(&details) else { continue };
            let whole = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            let cut = File::options().write(true).open(&details).and_then(|file| file.set_len(whole as u64));
            cut.map_err(|error| cannot_write(&details, error))?;
        }
        let finished = kept.iter().map(|row| row.key().map(String::from)).collect();
        Ok(Some(Self { added, ..Self::appending(claim, path.into(), finished)? }))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn finished_rows(&self) -> usize {
        self.finished.len()
    }

    pub fn has(&self, key: [&str; 3]) -> bool {
        self.finished.contains(&key.map(String::from))
    }

    pub fn append(&mut self, row: &Row) -> Result<(), String> {
        let lost = |name, error| {
            cannot_write(&self.path.join(name), error)
                + ". The finished rows are whole, and --resume completes the run"
        };
        append(&mut self.results, &self.added.line_of(row)).map_err(|error| lost(RESULTS, error))?;
        if self.synced.elapsed() >= MOST_UNSYNCED {
            self.results.sync_data().map_err(|error| lost(RESULTS, error))?;
            self.synced = Instant::now();
        }
        self.append_details(BLOCKS, BlockLine::all_of(row)).map_err(|error| lost(BLOCKS, error))?;
        self.append_details(LAUNCHES, LaunchLine::all_of(row)).map_err(|error| lost(LAUNCHES, error))
    }

    /// The file is made only once it has lines.
    fn append_details(&self, name: &str, lines: impl Iterator<Item: serde::Serialize>) -> io::Result<()> {
        let mut lines = lines.peekable();
        if lines.peek().is_none() {
            return Ok(());
        }
        let mut file = File::options().create(true).append(true).open(self.path.join(name))?;
        let text = to_csv(lines, file.metadata()?.len() == 0);
        append(&mut file, &text)
    }
}

/// Some network file systems have no locks.
fn lock(claim: File, directory: &Path) -> Result<File, String> {
    match claim.try_lock() {
        Err(TryLockError::WouldBlock) => {
            Err(format!("another process is writing the run in {}", directory.display()))
        }
        _ => Ok(claim),
    }
}

/// All of it or none.
fn append(file: &mut File, text: &[u8]) -> io::Result<()> {
    let len = file.metadata()?.len();
    file.write_all(text).inspect_err(|_| _ = file.set_len(len))
}

/// Renames a new file into place, so that a reader or a crash never meets half of it.
pub fn replace(path: &Path, text: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    file.write_all(text)?;
    file.as_file().sync_all()?;
    Ok(_ = file.persist(path)?)
}

fn check_same(
    directory: &Path,
    before: &Provenance,
    now: &Provenance,
    suites: &[Suite],
    warn: &mut dyn FnMut(String),
) -> Result<(), String> {
    let (Some(then), Some(asked)) = (&before.scope, &now.scope) else {
        return Err("it does not record what it set out to do".into());
    };
    let is_new = |name| now.libraries.contains_key(name) && !before.libraries.contains_key(name);
    let changes = before.changes_to(now);
    let (material, minor): (Vec<_>, Vec<_>) =
        changes.iter().partition(|change| change.is_material && !is_new(&change.what));
    let describe = |scope: &Scope| {
        let suites: Vec<_> =
            scope.suites.iter().map(|suite| format!("{} ({})", suite.name, suite.cache)).collect();
        [
            ("the list of suites", suites.join(", ")),
            ("the list of implementations", scope.implementations.join(", ")),
            ("the subject", scope.comparison.subject.clone()),
            ("the baseline", scope.comparison.baselines.join(", ")),
            ("the shard", scope.shard.map_or("the whole".into(), |shard| shard.to_string())),
        ]
    };
    let mut differences: Vec<_> = material.iter().map(ToString::to_string).collect();
    for ((what, old), (_, new)) in describe(then).into_iter().zip(describe(asked)) {
        differences.extend((old != new).then(|| format!("{what} was {old} and is {new}")));
    }
    for suite in suites {
        let stored = read_text(&suite_path(directory, &suite.name));
        let read = |stored: String| {
            Suite::read("", "", stored.as_bytes(), None, &mut drop).map(|stored| stored.to_csv())
        };
        if stored.is_ok_and(|stored| read(stored) != Ok(suite.to_csv())) {
            differences.push(format!("{} had other groups or products", suite.name));
        }
    }
    if differences.is_empty() && then.rows != asked.rows {
        differences.push(format!("it has {} rows when complete, and this one {}", then.rows, asked.rows));
    }
    if !differences.is_empty() {
        return Err(differences.join("; "));
    }
    minor.iter().for_each(|change| warn(format!("since the run began, {change}")));
    Ok(())
}

fn new_directory() -> io::Result<PathBuf> {
    fs::create_dir_all(DEFAULT_PARENT)?;
    let timestamp = jiff::Timestamp::now().strftime("%Y-%m-%d-%H%M%S").to_string();
    let mut path = Path::new(DEFAULT_PARENT).join(&timestamp);
    for attempt in 2.. {
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                path.set_file_name(format!("{timestamp}-{attempt}"))
            }
            outcome => return outcome.map(|()| path),
        }
    }
    unreachable!("some name is free")
}
