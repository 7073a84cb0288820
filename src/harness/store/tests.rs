use std::fs;

use super::*;

const HEADER: &str = "suite,group,impl,device,dtype,cache,status,time_us";

fn open(results: &str, provenance: &str) -> Result<Run, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("results.csv"), results).unwrap();
    fs::write(folder.path().join("run.json"), provenance).unwrap();
    Run::open(folder.path(), &mut drop)
}

fn with_cells(columns: &str, cells: &str) -> Result<Row, String> {
    Ok(open(&format!("{HEADER},{columns}\ns,g,wavefill,card,f32,warm,ok,5,{cells}\n"), "{}")?.rows.remove(0))
}

#[test]
fn a_stored_shard_is_one_that_the_flag_would_take() {
    let open = |index: u32, count: u32| {
        open("", &format!(r#"{{"scope": {{"shard": {{"index": {index}, "count": {count}}}}}}}"#))
    };
    assert_eq!(open(2, 2).unwrap().caveats(), ["Shards that are missing: 1/2."]);
    for (index, count) in [(1, u32::MAX), (0, 0), (3, 2)] {
        assert!(open(index, count).err().unwrap().contains(&format!("{index}/{count} is no shard")));
    }
}

#[test]
fn no_figure_that_is_read_can_make_a_sum_or_a_ratio_infinite() {
    assert!(with_cells("calls", "0").unwrap_err().ends_with(":2: column `calls`: it must be at least 1"));
    for time in ["1e308", "1e-320", "-1", "NaN"] {
        let columns = "occupancy,occupancy_ceiling,occupancy_basis,modelled_us,cpu_pace_us";
        let outcome = with_cells(columns, &format!("1,1,modelled on gfx942,{time},{time}")).unwrap().outcome;
        assert_eq!((outcome.launch.unwrap().modelled_us, outcome.timing.unwrap().pace_us), (0.0, None));
    }
}

#[test]
fn no_figure_that_is_read_is_too_small_or_large_for_an_axis() {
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
        assert!(open(&format!("{HEADER}\n{rows}"), "{}").err().unwrap().contains("is also for s g cpu"));
    }
}
