//! The command on the GPU that `WAVEFILL_TEST_DEVICE` names, with the vendor's real libraries.

use std::env;

use assert_cmd::Command;
use predicates::prelude::*;
use predicates::str::contains;

use crate::fake_gpu::missing_baselines;
use crate::general::{GENERAL_SUITE, TYPES};
use crate::sandbox::{Sandbox, cells, number};

fn on_the_gpu(sandbox: &Sandbox, arguments: &str) -> Command {
    let device = env::var("WAVEFILL_TEST_DEVICE").expect("scripts/test-gpu sets WAVEFILL_TEST_DEVICE");
    sandbox.wavefill(&format!("{arguments} --device {device}"))
}

/// Fails if a baseline is missing, or else a test could pass without running any. The vendor's BLAS cannot be excused.
fn assert_baselines_ran(sandbox: &Sandbox, arguments: &str) -> assert_cmd::assert::Assert {
    let excused = env::var("WAVEFILL_TEST_WITHOUT").unwrap_or_default();
    let missing = missing_baselines(on_the_gpu(sandbox, "devices --peers"), &excused);
    assert!(missing.is_empty(), "install {missing:?}, or name them in WAVEFILL_TEST_WITHOUT");
    on_the_gpu(sandbox, arguments).assert().success().stdout(contains("blas-loop"))
}

#[test]
#[ignore = "needs a GPU: run scripts/test-gpu"]
fn every_rule_tile_and_baseline_is_right() {
    let all_ran = contains("tile-*").and(contains("wavefill-threshold"));
    assert_baselines_ran(&Sandbox::new(), "check small.csv --impl *").stdout(all_ran);
}

#[test]
#[ignore = "needs a GPU: run scripts/test-gpu"]
fn a_tuned_launch_is_timed_in_a_graph_and_its_blocks_are_traced() {
    let sandbox = Sandbox::new();
    sandbox.write("one.csv", "m,n,k\n16,16,64\n");
    on_the_gpu(&sandbox, "tune one.csv").assert().success();
    on_the_gpu(&sandbox, "run one.csv --impl wavefill --out out").assert().success();
    let rows = sandbox.results();
    assert_eq!(cells(&rows, "status timing"), ["ok graph"]);
    assert!(rows[0]["note"].starts_with("tuned"), "{:?}", rows[0]);
    assert!(
        0.0 < number(&rows[0], "occupancy")
            && number(&rows[0], "occupancy") <= number(&rows[0], "occupancy_ceiling")
    );
    assert!(sandbox.files_in("out").contains(&"one-timeline.svg".into()));
}

#[test]
#[ignore = "needs a GPU: run scripts/test-gpu"]
fn every_baseline_is_right_in_every_type_and_layout() {
    let sandbox = Sandbox::new();
    sandbox.write("full.csv", GENERAL_SUITE);
    for dtype in TYPES {
        assert_baselines_ran(&sandbox, &format!("check full.csv --dtype {dtype}"));
    }
}
