//! A run, read back from its directory, and shards merged into one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::files::{BLOCKS, LAUNCHES, PROVENANCE, RESULTS, suite_path};
use super::line::{BlockLine, LaunchLine, Line, one_line, unescape_formula};
use super::table::{Cells, read_lines, read_text};
use super::{Comparison, FORMAT_VERSION, GroupRecord, Provenance, Row, Shard, SuiteScope, is_ablation};
use crate::harness::workload::{Group, Suite, Warn, groups};
use crate::plan::Timeline;

pub struct Run {
    /// The run's directory, or several if shards were merged. The first gives the provenance.
    pub paths: Vec<PathBuf>,
    pub provenance: Provenance,
    /// Sorted by suite, group and implementation, in the order that they were requested.
    pub rows: Vec<Row>,
    suites: Vec<Suite>,
    shards: Vec<Shard>,
    missing_rows: usize,
    /// How the environments of the merged shards differ.
    disagreements: Vec<String>,
}

pub fn read_provenance(path: &Path) -> Result<Provenance, String> {
    let damaged = |error| format!("{} is damaged: {error}", path.display());
    let value: serde_json::Value = serde_json::from_str(&read_text(path)?).map_err(damaged)?;
    match value["format_version"].as_u64() {
        Some(newer) if newer > FORMAT_VERSION.into() => {
            Err(format!("{} has format {newer}, which needs a newer wavefill", path.display()))
        }
        _ => serde_json::from_value(value).map_err(damaged),
    }
}

impl Run {
    /// Each path is a run's directory, its `results.csv`, or a directory of runs. Runs that are parts of one sweep are
    /// merged.
    pub fn open_all(paths: &[PathBuf], warn: Warn) -> Result<Vec<Self>, String> {
        let (mut runs, mut seen) = (Vec::<Self>::new(), HashSet::new());
        for path in paths {
            for results in results_under(path)? {
                if !seen.insert(fs::canonicalize(&results).unwrap_or(results.clone())) {
                    continue;
                }
                let run = Self::read(&results, warn)?;
                match runs.iter_mut().find(|earlier| earlier.is_completed_by(&run)) {
                    Some(earlier) => earlier.merge(run),
                    None => runs.push(run),
                }
            }
        }
        runs.iter_mut().filter(|run| run.paths.len() > 1).for_each(Self::sort);
        Ok(runs)
    }

    pub fn is_in(directory: &Path) -> bool {
        directory.join(RESULTS).exists()
    }

    pub fn open(directory: &Path, warn: Warn) -> Result<Self, String> {
        Self::read(&directory.join(RESULTS), warn)
    }

    fn read(results: &Path, warn: Warn) -> Result<Self, String> {
        let directory = results.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        // A file that is not named `results.csv` may have been copied from anywhere, so its neighbours are ignored.
        let beside =
            |name| Some(directory.join(name)).filter(|path| path.exists() && results.ends_with(RESULTS));
        let provenance =
            beside(PROVENANCE).map(|path| read_provenance(&path)).transpose()?.unwrap_or_default();
        let mut suites = Vec::new();
        for SuiteScope { name, .. } in provenance.scope.iter().flat_map(|scope| &scope.suites) {
            let path = suite_path(directory, name);
            if path.exists() {
                let (file, text) = (path.display().to_string(), read_text(&path)?);
                suites.push(Suite::read(name, &file, text.as_bytes(), None, &mut drop)?);
            }
        }

        let record = |(suite, group): (&Suite, &Group)| {
            ((suite.name.clone(), group.name.clone()), Rc::new(GroupRecord::of(group)))
        };
        let mut groups: HashMap<_, _> = groups(&suites).map(record).collect();
        let (mut rows, mut keys) = (Vec::new(), HashSet::new());
        let take = |line: Line, _: Cells| {
            let line = line.unescaped();
            let group = groups.entry((line.suite.clone(), line.group.clone()));
            let group = group.or_insert_with(|| Rc::new(line.group())).clone();
            let row = line.into_row(group)?;
            if !keys.insert(row.key().map(String::from)) {
                return Err(format!("a row above is also for {}; keep one of them", row.key().join(" ")));
            }
            rows.push(row);
            Ok(())
        };
        read_lines(results, take, warn)?;
        if let Some(Err(why)) = beside(BLOCKS).map(|path| add_timelines(&mut rows, &path, warn)) {
            warn(format!("{why}. A timeline may lack blocks"));
        }
        if let Some(Err(why)) = beside(LAUNCHES).map(|path| add_stages(&mut rows, &path, warn)) {
            warn(format!("{why}. A network's figure may lack launches"));
        }

        let scope = provenance.scope.as_ref();
        let mut run = Self {
            paths: vec![directory.into()],
            shards: Vec::from_iter(scope.and_then(|scope| scope.shard)),
            missing_rows: scope.map_or(0, |scope| scope.rows.saturating_sub(rows.len())),
            disagreements: Vec::new(),
            provenance,
            rows,
            suites,
        };
        run.sort();
        Ok(run)
    }

    /// Restores the requested order, since rows are saved as they finish.
    fn sort(&mut self) {
        let (mut ranks, scope) = (HashMap::new(), self.provenance.scope.clone().unwrap_or_default());
        let mut rank = |key: (usize, &str, &str)| {
            let next = ranks.len();
            *ranks.entry((key.0, key.1.to_owned(), key.2.to_owned())).or_insert(next)
        };
        scope.implementations.iter().for_each(|name| _ = rank((2, name, "")));
        for suite in &self.suites {
            rank((0, &suite.name, ""));
            suite.groups.iter().for_each(|group| _ = rank((1, &suite.name, &group.name)));
        }
        let mut key = |row: &Row| {
            [(0, &*row.suite, ""), (1, &row.suite, &row.group.name), (2, &row.implementation, "")]
                .map(&mut rank)
        };
        // Names that the scope does not list are ranked in the file's order.
        self.rows.iter().for_each(|row| _ = key(row));
        self.rows.sort_by_cached_key(key);
    }

    /// Whether `other` is another shard of the same sweep, or has other suites from the same environment.
    fn is_completed_by(&self, other: &Self) -> bool {
        match (&self.shards[..], &other.shards[..]) {
            ([first, ..], [shard]) => {
                let groups: HashSet<_> = self.rows.iter().map(|row| (&row.suite, &row.group.name)).collect();
                let fits = |row: &Row| {
                    self.suite_scope(&row.suite).is_none_or(|scope| scope.cache == row.cache)
                        && !groups.contains(&(&row.suite, &row.group.name))
                };
                first.count == shard.count
                    && !self.shards.contains(shard)
                    && self.suites == other.suites
                    && other.rows.iter().all(fits)
            }
            ([], []) => {
                let suites: HashSet<_> = self.rows.iter().map(|row| &row.suite).collect();
                self.provenance.changes_to(&other.provenance).is_empty()
                    && self.comparison() == other.comparison()
                    && other.rows.iter().all(|row| !suites.contains(&row.suite))
            }
            _ => false,
        }
    }

    fn merge(&mut self, other: Self) {
        let changes = self.provenance.changes_to(&other.provenance);
        let name = other.paths[0].file_name().unwrap_or_default().display();
        let significant = changes.iter().filter(|change| change.is_significant);
        self.disagreements.extend(significant.map(|change| format!("In the shard {name}, {change}.")));
        if let (Some(scope), Some(other_scope)) = (&mut self.provenance.scope, other.provenance.scope) {
            if other.shards.is_empty() {
                scope.suites.extend(other_scope.suites);
                self.suites.extend(other.suites);
            } else if scope.implementations != other_scope.implementations {
                let [first, later] = [&*scope, &other_scope].map(|scope| scope.implementations.join(", "));
                self.disagreements.push(format!("The shard {name} ran {later}, but the first ran {first}."));
            }
        }
        self.paths.extend(other.paths);
        self.rows.extend(other.rows);
        self.shards.extend(other.shards);
        self.missing_rows = self.missing_rows.saturating_add(other.missing_rows);
    }

    /// Joins named runs into one, in which each suite is called `NAME/SUITE`. `provenance` gains their libraries.
    pub fn joined(path: &Path, mut provenance: Provenance, parts: Vec<(String, Self)>) -> Self {
        let (mut rows, mut missing_rows) = (Vec::new(), 0usize);
        for (name, part) in parts {
            provenance.libraries.extend(part.provenance.libraries);
            missing_rows = missing_rows.saturating_add(part.missing_rows);
            rows.extend(
                part.rows.into_iter().map(|row| Row { suite: format!("{name}/{}", row.suite), ..row }),
            );
        }
        let (suites, shards, disagreements) = Default::default();
        Self { paths: vec![path.into()], provenance, rows, suites, shards, missing_rows, disagreements }
    }

    /// The suites that the run is to cover, as far as it has copies of them.
    pub fn suites(&self) -> &[Suite] {
        &self.suites
    }

    /// The name of the run's first directory, without its parents.
    pub fn name(&self) -> String {
        let path = fs::canonicalize(&self.paths[0]).unwrap_or(self.paths[0].clone());
        one_line(&path.file_name().unwrap_or_default().to_string_lossy())
    }

    pub fn suite_scope(&self, name: &str) -> Option<&SuiteScope> {
        self.provenance.scope.as_ref()?.suites.iter().find(|suite| suite.name == name)
    }

    /// The subject and baselines. For a `results.csv` with no `run.json`, they are inferred from the rows.
    pub fn comparison(&self) -> Comparison {
        if let Some(scope) = &self.provenance.scope {
            return scope.comparison.clone();
        }
        let mut comparison = Comparison { subject: "wavefill".into(), ..Comparison::default() };
        for Row { implementation: name, .. } in &self.rows {
            if *name != comparison.subject && !is_ablation(name) && !comparison.baselines.contains(name) {
                comparison.baselines.push(name.clone());
            }
        }
        comparison
    }

    /// Whether the shards ran in different environments.
    pub fn is_mixed(&self) -> bool {
        !self.disagreements.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        self.missing_rows == 0
            && self.shards.first().is_none_or(|shard| shard.count as usize == self.shards.len())
    }

    /// Sentences that say why the run is incomplete or mixed.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = self.disagreements.clone();
        if let Some(&Shard { count, .. }) = self.shards.first() {
            let absent =
                (1..=count).map(|index| Shard { index, count }).filter(|shard| !self.shards.contains(shard));
            let absent: Vec<_> = absent.map(|shard| shard.to_string()).collect();
            if !absent.is_empty() {
                caveats.push(format!("Shards that are missing: {}.", absent.join(", ")));
            }
        }
        if let count @ 1.. = self.missing_rows {
            caveats.push(format!("Rows that are not finished: {count}. `run --resume` completes them."));
        }
        caveats
    }
}

fn results_under(path: &Path) -> Result<Vec<PathBuf>, String> {
    let entries = match fs::read_dir(path) {
        Ok(_) if path.join(RESULTS).exists() => return Ok(vec![path.join(RESULTS)]),
        Ok(entries) => entries.flatten(),
        Err(_) if path.is_file() || path == Path::new("-") => return Ok(vec![path.into()]),
        Err(error) => return Err(format!("{}: {error}", path.display())),
    };
    let has_begun =
        |run: &PathBuf| !fs::metadata(run.join(PROVENANCE)).is_ok_and(|metadata| metadata.len() == 0);
    let runs = entries.map(|entry| entry.path()).filter(has_begun);
    let mut results: Vec<_> = runs.map(|run| run.join(RESULTS)).filter(|path| path.exists()).collect();
    results.sort();
    if results.is_empty() {
        let path = path.display();
        return Err(format!("{path} holds no run: neither it nor a directory in it has {RESULTS}"));
    }
    Ok(results)
}

/// Returns a function that finds a row's index from its key as a file spells it.
fn row_finder(rows: &[Row]) -> impl Fn([&String; 3]) -> Option<usize> + use<> {
    let indices: HashMap<_, _> = rows.iter().map(|row| row.key().map(String::from)).zip(0..).collect();
    move |key| indices.get(&key.map(|text| unescape_formula(text))).copied()
}

fn add_stages(rows: &mut [Row], path: &Path, warn: Warn) -> Result<(), String> {
    let (find, mut all) = (row_finder(rows), BTreeMap::new());
    let take = |line: LaunchLine, _: Cells| {
        let index = find([&line.suite, &line.group, &line.r#impl]);
        all.extend(index.map(|index| (index, line.launch)).zip(line.stage()));
        Ok(())
    };
    let outcome = read_lines(path, take, warn);
    for ((index, _), stage) in all {
        rows[index].outcome.launch.iter_mut().for_each(|facts| facts.stages.push(stage.clone()));
    }
    outcome.map(drop)
}

fn add_timelines(rows: &mut [Row], path: &Path, warn: Warn) -> Result<(), String> {
    let (find, mut shapes) = (row_finder(rows), HashMap::<usize, HashMap<String, usize>>::new());
    let take = |line: BlockLine, _: Cells| {
        if let Some(index) = find([&line.suite, &line.group, &line.r#impl]) {
            let Row { group, outcome, .. } = &mut rows[index];
            let listed = || group.products.iter().map(ToString::to_string).zip(0..).collect();
            let shapes = shapes.entry(index).or_insert_with(listed);
            let next = shapes.len();
            let span = line.span(*shapes.entry(line.product.clone()).or_insert(next));
            if let Some((launch, span)) = outcome.launch.as_mut().zip(span) {
                launch.timeline.get_or_insert(Timeline(Vec::new())).0.push(span);
            }
        }
        Ok(())
    };
    read_lines(path, take, warn).map(drop)
}
