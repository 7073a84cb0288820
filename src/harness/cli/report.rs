//! The `report` command.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Tell, say, warn};
use crate::harness::report::{SuiteResults, publish};
use crate::harness::store::Run;

pub fn report(paths: &[PathBuf], out: Option<&Path>) -> Result<(), String> {
    let runs = Run::open_all(paths, &mut warn)?;
    if runs.iter().all(|run| run.rows.is_empty()) {
        return Err(format!("{} has no finished rows", paths[0].display()));
    }
    let directory = out.unwrap_or(if paths[0].is_dir() { &paths[0] } else { &runs[0].paths[0] });
    let cannot = |error| {
        format!("cannot make the directory {}: {error}; choose another with --out", directory.display())
    };
    let place = fs::create_dir_all(directory).and_then(|()| fs::canonicalize(directory)).map_err(cannot)?;
    let is_reported = runs
        .iter()
        .flat_map(|run| &run.paths)
        .any(|path| fs::canonicalize(path).is_ok_and(|own| own == place));
    if Run::is_in(directory) && !is_reported {
        return Err(format!(
            "{} holds another run, whose report this would replace; choose another with --out",
            directory.display()
        ));
    }

    let published = publish(&runs, directory)?;
    for (number, run) in (1..).zip(&runs) {
        run.caveats().into_iter().for_each(warn);
        if runs.len() > 1 {
            say(format!("\nRun {number} ({}):", run.name()));
        }
        let instructions = if number == runs.len() { &published.instructions[..] } else { &[] };
        tell_answers(&SuiteResults::of(run, &run.comparison()), instructions, say);
    }
    if runs.len() > 1 {
        say(
            "These runs are no parts of one whole, so each has sections of its own. `wavefill compare` pairs two.",
        );
    }
    say(format!(
        "Wrote report.html, report.md, report.tex and {} figures to {}",
        published.figures,
        directory.display()
    ));
    Ok(())
}

pub fn tell_answers(suites: &[SuiteResults], instructions: &[String], tell: Tell) {
    for (suite, answer) in suites.iter().filter_map(|suite| Some((suite, suite.answer()?))) {
        let headline = suite.headline().map(|text| text + "\n").unwrap_or_default();
        tell(format!("\n{}: {headline}{}\n{}", suite.name, answer.finding(), answer.advice()));
    }
    instructions.iter().cloned().for_each(tell);
    tell(String::new());
}
