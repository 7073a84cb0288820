//! The names of a run's files, and helpers for writing files.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub const RESULTS: &str = "results.csv";
pub const PROVENANCE: &str = "run.json";
pub const BLOCKS: &str = "blocks.csv";
pub const LAUNCHES: &str = "launches.csv";
pub const SUITES: &str = "run-suites";

/// The stem of the names of a suite's files.
pub fn file_stem(suite: &str) -> String {
    suite.replace('/', "_")
}

pub fn suite_path(directory: &Path, name: &str) -> PathBuf {
    directory.join(SUITES).join(file_stem(name) + ".csv")
}

pub fn cannot_write(path: &Path, error: impl Display) -> String {
    format!("cannot write {}: {error}", path.display())
}

/// Replaces a file atomically, so that neither a reader nor a crash can see half of it.
pub fn replace(path: &Path, text: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    file.write_all(text)?;
    file.as_file().sync_all()?;
    Ok(_ = file.persist(path)?)
}
