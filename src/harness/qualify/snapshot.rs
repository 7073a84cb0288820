//! Makes the archive and the summary from what the directory holds now.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::qualification::Qualification;
use super::record::{CACHE, CALIBRATION_TIMINGS, LOGS, RECORD, Record, TUNED_CACHE, to_json};
use super::scrub::Private;
use super::summary::Summary;
use crate::harness::store::archive::{self, Files};
use crate::harness::store::{RunDirectory, cannot_write, replace};

pub struct Snapshot {
    summary: Summary,
    /// The archive and the summary's files.
    files: Files,
}

/// Replaces the directory's archive and summary.
pub fn write(directory: &Path, record: &Record) -> Result<Summary, String> {
    take(directory, record)?.install(directory)
}

/// The summary is made from the archive's own files, so the two agree even while a step goes on.
pub fn take(directory: &Path, record: &Record) -> Result<Snapshot, String> {
    let (mut packed, archive_name) = (public_files(directory, record)?, record.archive_name());
    let cannot = |error| cannot_write(&directory.join(&archive_name), error);
    let copy = tempfile::tempdir_in(directory).map_err(cannot)?;
    archive::write_all(copy.path(), &packed).map_err(cannot)?;
    let summary = Summary::of(&Qualification::in_directory(copy.path(), directory, &mut drop)?);
    let mut files = Files::from([
        ("summary.txt".into(), format!("{summary}\n").into_bytes()),
        ("summary.json".into(), to_json(&summary)),
    ]);
    packed.extend(files.clone());
    files
        .insert(PathBuf::from(&archive_name), archive::pack(&record.device_stem(), &packed).map_err(cannot)?);
    Ok(Snapshot { summary, files })
}

impl Snapshot {
    pub fn install(self, directory: &Path) -> Result<Summary, String> {
        for (name, contents) in &self.files {
            let path = directory.join(name);
            replace(&path, contents).map_err(|error| cannot_write(&path, error))?;
        }
        Ok(self.summary)
    }
}

/// Only files that the steps write are taken, so nothing that the user put in the directory is published.
fn public_files(directory: &Path, record: &Record) -> Result<Files, String> {
    let mut paths = Vec::from([CACHE, TUNED_CACHE, CALIBRATION_TIMINGS].map(|name| directory.join(name)));
    for step in &record.steps {
        paths.push(directory.join(LOGS).join(format!("{step}.txt")));
        paths.extend(RunDirectory::files(&directory.join(step)));
    }
    let public = to_json(&Record { private: Private::default(), ..record.clone() });
    let mut files = Files::from([(RECORD.into(), scrubbed(&record.private, RECORD.as_ref(), &public)?)]);
    for path in paths {
        let contents = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            read => read.map_err(|error| format!("cannot read {}: {error}", path.display()))?,
        };
        let name = path.strip_prefix(directory).expect("it was joined to that");
        files.insert(name.into(), scrubbed(&record.private, &path, &contents)?);
    }
    Ok(files)
}

fn scrubbed(private: &Private, path: &Path, contents: &[u8]) -> Result<Vec<u8>, String> {
    // A step may be in the middle of a line.
    let lines = &contents[..contents.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1)];
    let json = |text: &[u8]| {
        let mut value = serde_json::from_slice(text)?;
        private.json(&mut value);
        Ok::<serde_json::Value, serde_json::Error>(value)
    };
    let damaged = |why: String| format!("{} is damaged: {why}", path.display());
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("json") => {
            json(contents).map(|value| to_json(&value)).map_err(|error| damaged(error.to_string()))
        }
        Some("jsonl") => {
            let values = lines.split(|&byte| byte == b'\n').flat_map(json);
            Ok(values.flat_map(|value| format!("{value}\n").into_bytes()).collect())
        }
        Some("csv") => private.csv(lines).map_err(|error| damaged(error.to_string())),
        _ => Ok(private.text(&String::from_utf8_lossy(lines)).into_bytes()),
    }
}
