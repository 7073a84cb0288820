use std::fs;
use std::path::Path;

use super::*;
use crate::harness::workload::Suite;

const HEADER: &str = "suite,group,impl,device,dtype,cache,status,time_us";

/// Opens a run that has only a `results.csv`.
fn open(results: &str) -> Result<Run, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("results.csv"), results).unwrap();
    Run::open(folder.path(), &mut drop)
}

fn with_cells(columns: &str, cells: &str) -> Result<Row, String> {
    Ok(open(&format!("{HEADER},{columns}\ns,g,wavefill,card,f32,warm,ok,5,{cells}\n"))?.rows.remove(0))
}

#[test]
fn a_stored_shard_is_one_that_the_flag_would_take() {
    let open = |index, count| {
        let folder = tempfile::tempdir().unwrap();
        let scope = Scope { shard: Some(Shard { index, count }), ..Scope::default() };
        let provenance = Provenance { scope: Some(scope), ..Provenance::default() };
        RunDirectory::create(Some(folder.path()), &provenance, &[], |_| false).unwrap();
        Run::open(folder.path(), &mut drop)
    };
    assert_eq!(open(2, 2).unwrap().caveats(), ["Shards that are missing: 1/2."]);
    for (index, count) in [(1, u32::MAX), (0, 0), (3, 2)] {
        assert!(open(index, count).err().unwrap().contains(&format!("{index}/{count} is not a valid shard")));
    }
}

#[test]
fn no_number_that_is_read_can_make_a_sum_or_a_ratio_infinite() {
    assert!(with_cells("calls", "0").unwrap_err().ends_with(":2: column `calls`: it must be at least 1"));
    for time in ["1e308", "1e-320", "-1", "NaN"] {
        let columns = "occupancy,occupancy_ceiling,occupancy_basis,modelled_us,cpu_pace_us";
        let outcome = with_cells(columns, &format!("1,1,modelled on gfx942,{time},{time}")).unwrap().outcome;
        assert_eq!((outcome.launch.unwrap().modelled_us, outcome.timing.unwrap().pace_us), (0.0, None));
    }
}

#[test]
fn no_number_that_is_read_is_too_small_or_large_for_an_axis() {
    for extreme in ["1e-320", "1e308", "-1"] {
        let cells = format!("modelled on gfx942,{}", [extreme; 4].join(","));
        let row = with_cells("occupancy_basis,flop,bytes,occupancy,occupancy_ceiling", &cells).unwrap();
        assert_eq!((row.group.flop, row.group.bytes), (0.0, 0.0));
        assert!(row.outcome.launch.is_none_or(|launch| [launch.occupancy, launch.ceiling] == [0.0; 2]));
    }
}

#[test]
fn names_that_would_be_written_alike_are_one_name() {
    for suite in ["s\0", "' s"] {
        let rows = ["s", suite].map(|suite| format!("{suite},g,cpu,card,f32,warm,ok,5\n")).concat();
        assert!(open(&format!("{HEADER}\n{rows}")).err().unwrap().contains("is also for s g cpu"));
    }
}

fn version_0_1_0_run() -> Run {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/v0.1.0/run");
    Run::open(&path, &mut |warning| panic!("{warning}")).unwrap()
}

#[test]
fn version_0_1_0_notes_become_the_tuned_and_library_columns() {
    let rows = version_0_1_0_run().rows;
    let tuned = rows.iter().filter(|row| row.outcome.launch.as_ref().is_some_and(|launch| launch.is_tuned));
    assert_eq!(Vec::from_iter(tuned.map(|row| &row.group.name)), ["8x24x16.NT", "mixed"]);
    assert_eq!(
        Vec::from_iter(rows.iter().filter_map(|row| row.outcome.library.as_deref())),
        ["rocBLAS", "rocBLAS", "hipBLASLt", "hipBLASLt", "hipBLASLt", "hipBLASLt", "rocBLAS"]
    );
}

#[test]
fn a_note_never_overrides_a_column() {
    let columns = "occupancy,occupancy_ceiling,occupancy_basis,note,tuned";
    let outcome = with_cells(columns, "1,1,modelled on gfx942,tuned; on rocBLAS,no").unwrap().outcome;
    assert_eq!((outcome.launch.unwrap().is_tuned, outcome.library), (false, None));
}

#[test]
fn version_0_1_0_rows_survive_being_written_again_without_their_notes() {
    let Run { mut rows, provenance, paths, .. } = version_0_1_0_run();
    let launches = || rows.iter().filter_map(|row| row.outcome.launch.as_ref());
    assert_eq!(launches().filter(|launch| launch.timeline.is_some()).count(), 2);
    assert_eq!((rows.len(), launches().map(|launch| launch.stages.len()).sum()), (40, 2));

    let suites = ["model", "small", "rnn"]
        .map(|name| Suite::open(files::suite_path(&paths[0], name).as_ref(), None, &[], &mut drop).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let mut directory = RunDirectory::create(Some(folder.path()), &provenance, &suites, |_| false).unwrap();
    for row in &mut rows {
        row.outcome.note.clear();
        directory.append(row).unwrap();
    }
    assert_eq!(Run::open(folder.path(), &mut |warning| panic!("{warning}")).unwrap().rows, rows);
}
