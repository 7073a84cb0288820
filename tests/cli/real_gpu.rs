//! The command on the GPU that `WAVEFILL_TEST_DEVICE` names, with the vendor's real libraries.

use std::env;

use assert_cmd::Command;
use predicates::prelude::*;
use predicates::str::contains;

use crate::general::{GENERAL_SUITE, TYPES};
use crate::sandbox::{Sandbox, cells, fake_root, number};

fn on_the_gpu(sandbox: &Sandbox, arguments: &str) -> Command {
    let device = env::var("WAVEFILL_TEST_DEVICE").expect("scripts/test-gpu sets WAVEFILL_TEST_DEVICE");
    sandbox.wavefill(&format!("{arguments} --device {device}"))
}

/// The baselines that `devices --peers` lists as missing, but for those named in `excused`.
fn missing_baselines(mut listing: Command, excused: &str) -> Vec<String> {
    let listed = String::from_utf8(listing.assert().success().get_output().stdout.clone()).unwrap();
    let is_excused = |name: &str| excused.split(',').any(|other| other.trim().eq_ignore_ascii_case(name));
    let names = listed.lines().filter_map(|line| Some(line.split_once(" missing: ")?.0.trim()));
    names.filter(|name| !is_excused(name)).map(String::from).collect()
}

/// Without this a test of the baselines would pass on none. The vendor's BLAS cannot be excused.
fn assert_baselines_ran(sandbox: &Sandbox, arguments: &str) -> assert_cmd::assert::Assert {
    let excused = env::var("WAVEFILL_TEST_WITHOUT").unwrap_or_default();
    let missing = missing_baselines(on_the_gpu(sandbox, "devices --peers"), &excused);
    assert!(missing.is_empty(), "install {missing:?}, or name them in WAVEFILL_TEST_WITHOUT");
    on_the_gpu(sandbox, arguments).assert().success().stdout(contains("blas-loop"))
}

#[test]
fn a_missing_baseline_is_noticed_unless_it_is_excused() {
    let sandbox = Sandbox::new();
    let listing = || sandbox.on_fake("gfx942", "devices --peers");
    assert_eq!(missing_baselines(listing(), ""), [""; 0]);
    let (mut bare, root) = (listing(), fake_root(7, "amdhip64.so.7 rocblas.so.5"));
    bare.env("ROCM_PATH", &root).env("MAGMA_HOME", &root);
    assert_eq!(missing_baselines(bare, "magma"), ["hipBLASLt", "MIOpen"]);
}

#[test]
#[ignore = "takes a GPU: run scripts/test-gpu"]
fn every_rule_tile_and_baseline_is_right() {
    let all_ran = contains("tile-*").and(contains("wavefill-threshold"));
    assert_baselines_ran(&Sandbox::new(), "check small.csv --impl *").stdout(all_ran);
}

#[test]
#[ignore = "takes a GPU: run scripts/test-gpu"]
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
#[ignore = "takes a GPU: run scripts/test-gpu"]
fn every_baseline_is_right_in_every_type_and_layout() {
    let sandbox = Sandbox::new();
    sandbox.write("full.csv", GENERAL_SUITE);
    for dtype in TYPES {
        assert_baselines_ran(&sandbox, &format!("check full.csv --dtype {dtype}"));
    }
}
