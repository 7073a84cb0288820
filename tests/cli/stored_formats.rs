//! Files that version 0.1.0 (commit c7206fc) wrote on the stand-in GPU must still open. Never edit or regenerate them.
//! The unit tests of `src/harness/store` check the same rows field by field, and restore the tuned launches.

use std::fs;
use std::os::unix::fs::symlink;

use predicates::prelude::*;
use predicates::str::contains;

use crate::sandbox::{Sandbox, cells, printed_rows, rows_of};

/// A sandbox in which `old` links to the fixtures.
fn with_fixtures() -> Sandbox {
    let sandbox = Sandbox::new();
    symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/v0.1.0"), sandbox.path("old")).unwrap();
    sandbox
}

#[test]
fn a_stored_run_is_reported_with_every_row_and_the_same_answer() {
    let sandbox = with_fixtures();
    let answer = contains("the time as logged is 32.0 us (measured). That covers 7 of 8 calls")
        // This advice needs the library of `as-logged`, which that version stored only in the note.
        .and(contains("Use another of rocBLAS's solutions in 2 of 6 groups: it saves 9.00 us"));
    sandbox.wavefill("report old/run --out out").assert().success().stdout(answer).stderr("");

    let markdown = sandbox.read("out/report.md");
    assert!(markdown.contains("wavefill ran as tuned in 1 of 6 groups."), "{markdown}");
    let mut timed = rows_of(sandbox.read("old/run/results.csv").as_bytes());
    timed.retain(|row| row["status"] == "ok");
    assert_eq!(timed.len(), 35);
    for row in cells(&timed, "group dtype calls impl status") {
        assert!(markdown.contains(&format!("| {} |", row.replace(' ', " | "))), "no {row} in {markdown}");
    }
    for name in ["small-timeline.svg", "rocblas-override.csv", "hipblaslt-override.txt"] {
        assert!(sandbox.path("out").join(name).exists(), "{name}");
    }
}

#[test]
fn a_stored_run_is_the_same_as_itself() {
    let verdict = contains("Of 35 measured pairs").and(contains("35 the same"));
    with_fixtures()
        .wavefill("compare old/run old/run --fail-above 10")
        .assert()
        .success()
        .stdout(verdict)
        .stderr("");
}

#[test]
fn a_stored_suite_reads_to_the_same_groups() {
    let sandbox = with_fixtures();
    let stored = sandbox.read("old/suite.csv");
    let columns = stored.lines().next().unwrap().replace(',', " ");
    let printed = printed_rows(sandbox.wavefill("shapes old/suite.csv"));
    assert_eq!(cells(&printed, &columns), cells(&rows_of(stored.as_bytes()), &columns));
}

#[test]
fn a_run_in_a_newer_format_is_refused() {
    let sandbox = with_fixtures();
    fs::copy(sandbox.path("old/run/results.csv"), sandbox.path("results.csv")).unwrap();
    sandbox.write("run.json", r#"{"format_version": 2}"#);
    sandbox.wavefill("report .").assert().code(2).stderr(contains("needs a newer wavefill"));
}
