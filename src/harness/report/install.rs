//! Moves a finished report into its directory. It replaces only the files of an earlier report.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use super::document::Document;
use super::figures::is_figure;
use super::overrides::is_override;
use crate::harness::store::{cannot_write, replace};

/// The hash and the name of each file that the last report wrote.
const MANIFEST: &str = ".wavefill-report";

/// Whether a report could write a file of this name.
pub fn is_report(file_name: &str) -> bool {
    is_figure(file_name) || Document::FILE_NAMES.contains(&file_name) || is_override(file_name)
}

fn names_in(directory: &Path) -> BTreeSet<String> {
    let files = fs::read_dir(directory).into_iter().flatten().flatten();
    files.filter_map(|file| file.file_name().into_string().ok()).filter(|name| is_report(name)).collect()
}

fn manifest_line(directory: &Path, name: &str) -> Option<String> {
    Some(format!("{:016x} {name}", xxh3_64(&fs::read(directory.join(name)).ok()?)))
}

/// The files in `directory` that wavefill wrote and nobody has changed since.
fn ours(directory: &Path) -> BTreeSet<String> {
    let (read, mut names) = (|name: &str| fs::read_to_string(directory.join(name)).ok(), names_in(directory));
    match (read(MANIFEST), read("report.html").filter(|page| page.contains("<title>wavefill: "))) {
        (Some(manifest), _) => {
            let listed = BTreeSet::from_iter(manifest.lines());
            names.retain(|name| manifest_line(directory, name).is_some_and(|line| listed.contains(&*line)));
        }
        // With no manifest, as after `cp dir/* elsewhere`, the HTML page identifies our files: it embeds each figure,
        // and names each override file.
        (None, Some(page)) => names.retain(|name| match name.rsplit_once('.') {
            Some((stem, "svg" | "png")) => {
                read(&format!("{stem}.svg")).is_some_and(|svg| svg.len() > 100 && page.contains(&svg))
            }
            Some(("report", _)) => read(name).is_some_and(|text| {
                let title_marks = ["<title>", "\\section*{", "# "];
                title_marks.iter().any(|mark| text.contains(&format!("{mark}wavefill: ")))
            }),
            _ => page.contains(name),
        }),
        (None, None) => names.clear(),
    }
    names
}

/// Moves the report in `draft` to `directory`. It changes nothing if that would overwrite a file of the user's.
pub fn install(draft: &Path, directory: &Path) -> Result<(), String> {
    let (new, ours) = (names_in(draft), ours(directory));
    let is_in_the_way = |name: &&String| {
        let is_there = fs::symlink_metadata(directory.join(name)).is_ok();
        is_there && !ours.contains(*name) && manifest_line(directory, name) != manifest_line(draft, name)
    };
    let in_the_way = Vec::from_iter(new.iter().filter(is_in_the_way).map(String::as_str));
    if !in_the_way.is_empty() {
        return Err(format!(
            "{} has files that wavefill did not write, or that were changed since: {}. Move them, or give `wavefill report` another --out",
            directory.display(),
            in_the_way.join(", ")
        ));
    }
    let list = |lines: Vec<String>| {
        let path = directory.join(MANIFEST);
        replace(&path, (lines.join("\n") + "\n").as_bytes()).map_err(|error| cannot_write(&path, error))
    };
    let lines = |place, names: &BTreeSet<String>| {
        Vec::from_iter(names.iter().filter_map(|name| manifest_line(place, name)))
    };
    // The manifest lists both reports during the move, so that an interrupted report can be written again.
    let of_new = lines(draft, &new);
    list([lines(directory, &ours), of_new.clone()].concat())?;
    for name in &new {
        fs::rename(draft.join(name), directory.join(name))
            .map_err(|error| cannot_write(&directory.join(name), error))?;
    }
    // Remove the earlier report's other files: a stale override file would still steer a program.
    ours.difference(&new).for_each(|name| _ = fs::remove_file(directory.join(name)));
    list(of_new)
}
