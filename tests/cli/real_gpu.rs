//! The command on the GPU that `WAVEFILL_TEST_DEVICE` names, with the vendor's real libraries.

use std::env;

use assert_cmd::Command;
use predicates::prelude::*;
use predicates::str::contains;

use crate::general::{GENERAL_SUITE, TYPES};
use crate::sandbox::{Sandbox, cells, number};

fn on_the_gpu(sandbox: &Sandbox, arguments: &str) -> Command {
    let device = env::var("WAVEFILL_TEST_DEVICE").expect("scripts/test-gpu sets WAVEFILL_TEST_DEVICE");
    sandbox.wavefill(&format!("{arguments} --device {device}"))
}

#[test]
#[ignore = "takes a GPU: run scripts/test-gpu"]
fn every_rule_tile_and_installed_peer_is_right() {
    let all_ran = contains("tile-*").and(contains("wavefill-threshold"));
    on_the_gpu(&Sandbox::new(), "check small.csv --impl *").assert().success().stdout(all_ran);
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
fn every_installed_peer_is_right_in_every_type_and_layout() {
    let sandbox = Sandbox::new();
    sandbox.write("full.csv", GENERAL_SUITE);
    for dtype in TYPES {
        on_the_gpu(&sandbox, &format!("check full.csv --dtype {dtype}")).assert().success();
    }
}
