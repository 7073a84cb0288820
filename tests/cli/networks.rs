//! Whole networks in the harness. `tests/onnx/check_onnx.py` checks `infer`.
//!
//! `data/branches.onnx` has seeded weights and an open batch of 3x9x9 images. After a 3x3 convolution come three
//! branches: a 1x1; a 1x1 and a 3x3 in two groups; a max pool and a 1x1. Their concatenation is added to a 1x1 of
//! itself, averaged, and given to a dense layer.

use std::fs;

use predicates::str::contains;

use crate::sandbox::{Sandbox, cells, number, printed_rows, rows_of};

const LOG: &str = "\
MIOpenDriver conv -n 2 -c 4 -H 7 -W 6 -k 8 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2 -F 1
MIOpenDriver conv -n 2 -c 4 -H 7 -W 6 -k 8 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2 -F 1
MIOpenDriver convfp16 -n 1 -c 16 -H 5 -W 5 -k 16 -y 3 -x 3 -g 2 -b 1 --in_layout NHWC --out_layout NHWC -F 1
MIOpenDriver convint8 -n 1 -c 16 -H 5 -W 5 -k 16 -y 1 -x 1 -F 1
";

pub fn with_model() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("net.onnx"), include_bytes!("../data/branches.onnx")).unwrap();
    sandbox
}

#[test]
fn with_no_gpu_each_batch_is_verified_and_its_launches_are_modelled_and_drawn_again_by_report() {
    let sandbox = with_model();
    sandbox.wavefill("run net.onnx --batch 3,1 --dtype bf16 --device host --out out").assert().success();
    let expected = ["b1 wavefill verified", "b1 cpu ok", "b3 wavefill verified", "b3 cpu ok"];
    let rows = sandbox.results();
    assert_eq!(cells(&rows, "group impl status"), expected);
    assert_eq!(number(&rows[2], "flop"), 3.0 * number(&rows[0], "flop"));

    let launches = rows_of(sandbox.read("out/launches.csv").as_bytes());
    let batch_1 = Vec::from_iter(launches.iter().filter(|row| row["group"] == "b1"));
    assert_eq!(batch_1[2]["layers"], "one + reduce + pool");
    let sum: f64 = batch_1.iter().map(|row| number(row, "time_us")).sum();
    assert!((sum / number(&rows[0], "modelled_us") - 1.0).abs() < 1e-4);
    sandbox.wavefill("report out --out again").assert().success();
    let figure = sandbox.read("again/net-launches-2.svg");
    assert!(
        figure.contains("net: time of wavefill by layer (b3) (modelled)")
            && figure == sandbox.read("out/net-launches-2.svg")
    );
}

#[test]
fn a_networks_shapes_are_a_suite_with_a_group_for_each_set_of_independent_convolutions() {
    let sandbox = with_model();
    let rows = printed_rows(sandbox.wavefill("shapes net.onnx --batch 2"));
    let expected =
        ["b2.2 one 8 162 8 1", "b2.2 reduce 16 162 8 1", "b2.3 three 16 162 72 2", "b2.3 project 8 162 8 1"];
    assert_eq!(cells(&rows[1..5], "group name m n k count"), expected);
    fs::write(sandbox.path("net.csv"), sandbox.wavefill("shapes net.onnx").output().unwrap().stdout).unwrap();
    sandbox.wavefill("check net.csv --device host").assert().success();
    let plans = printed_rows(sandbox.wavefill("plan net.onnx --arch gfx942 --csv"));
    assert!(plans.len() == rows.len() && plans.iter().all(|row| row["kernel"].starts_with("conv_")));
}

#[test]
#[ignore = "needs kernels for gfx942 and sm_90a"]
fn on_a_gpu_a_network_is_timed_beside_miopen_or_cudnn_at_its_best_and_beside_each_blas() {
    for (arch, library, fused, batch) in [("gfx942", "miopen", 3, 1), ("sm_90", "cudnn", 6, 2)] {
        let sandbox = with_model();
        sandbox.on_fake(arch, &format!("run net.onnx --batch {batch} --out out")).assert().success();
        let rows = sandbox.results();
        let row = |name: &str| rows.iter().find(|row| row["impl"] == name).unwrap();
        assert!(
            rows.len() == 8 + usize::from(arch == "gfx942") && rows.iter().all(|row| row["status"] == "ok"),
            "{:?}",
            cells(&rows, "impl status note")
        );
        // The fake clock takes 5 us for a launch, or 4 where it overlaps.
        let ours = if library == "cudnn" { "29.0 launches: 7, overlapped" } else { "35.0 launches: 7" };
        // A busy machine adds a remark on the host's time.
        assert_eq!(cells(&rows[..1], "time_us note")[0].split(';').next(), Some(ours));
        assert!(row("wavefill")["occupancy_basis"].starts_with("measured"));
        let note = &row(library)["note"];
        assert!(note.starts_with("NHWC") && note.contains(&format!("convolutions: {fused}")), "{note}");
        assert!(number(row("magma"), "time_us") < number(&rows[1], "time_us"));
    }
}

#[test]
#[ignore = "needs kernels for gfx942 and sm_90a"]
fn on_a_gpu_every_baseline_runs_an_encoder_on_tokens() {
    for arch in ["gfx942", "sm_90"] {
        let sandbox = Sandbox::new();
        fs::write(sandbox.path("net.onnx"), include_bytes!("../data/encoder.onnx")).unwrap();
        sandbox.on_fake(arch, "run net.onnx --size sequence=6 --batch 2 --out out").assert().success();
        let rows = sandbox.results();
        let are_ok = rows.len() > 4 && rows.iter().all(|row| row["status"] == "ok");
        assert!(are_ok, "{:?}", cells(&rows, "impl status note"));
    }
}

/// `data/uneven.onnx` pads its convolution only at the ends, and then has a dilated pool.
#[test]
#[ignore = "needs kernels for gfx942 and sm_90a"]
fn a_window_that_a_library_lacks_does_not_cost_it_the_row() {
    for (arch, library) in [("gfx942", "miopen"), ("sm_90", "cudnn")] {
        let sandbox = Sandbox::new();
        fs::write(sandbox.path("net.onnx"), include_bytes!("../data/uneven.onnx")).unwrap();
        sandbox.on_fake(arch, &format!("run net.onnx --impl {library} --out out")).assert().success();
        assert_eq!(cells(&sandbox.results(), "impl status"), [format!("{library} ok")]);
    }
}

#[test]
#[ignore = "needs kernels for gfx942 and sm_90a"]
fn a_dense_layer_runs_on_the_classic_blas_where_that_is_faster() {
    for (arch, library) in [("gfx942", "miopen"), ("sm_90", "cudnn")] {
        let [usual, slowed] = ["", "vector"].map(|fault| {
            let sandbox = with_model();
            let mut command = sandbox.on_fake(arch, &format!("run net.onnx --impl {library} --out out"));
            command.env("FAKE_FAULT", fault).assert().success();
            number(&sandbox.results()[0], "time_us")
        });
        // The classic call and our epilogue take 10 us, and the Lt library 2 or 52.
        assert!(usual < slowed && slowed < usual + 10.0, "{usual} {slowed}");
    }
}

#[test]
#[ignore = "needs kernels for gfx942 and sm_90a"]
fn miopen_and_cudnn_are_compared_with_each_other() {
    let sandbox = with_model();
    sandbox.on_fake("gfx942", "run net.onnx --impl miopen --out amd").assert().success();
    sandbox.on_fake("sm_90", "run net.onnx --impl cudnn --out nvidia").assert().success();
    let rows = printed_rows(sandbox.wavefill("compare amd nvidia --csv"));
    assert_eq!(cells(&rows, "impl"), ["miopen / cudnn"]);
}

#[test]
#[ignore = "needs kernels for gfx942 and sm_90a"]
fn a_broken_first_algorithm_does_not_cost_a_library_the_others() {
    for (arch, library) in [("gfx942", "miopen"), ("sm_90", "cudnn")] {
        let [usual, broken] = ["", "first"].map(|fault| {
            let sandbox = with_model();
            let mut command = sandbox.on_fake(arch, &format!("run net.onnx --impl {library} --out out"));
            command.env("FAKE_FAULT", fault).assert().success();
            cells(&sandbox.results(), "status time_us")
        });
        assert_eq!(usual, broken);
    }
}

#[test]
#[ignore = "needs kernels for sm_90a"]
fn a_library_that_spoils_a_layer_is_wrong() {
    let sandbox = with_model();
    let mut command = sandbox.on_fake("sm_90", "check net.onnx --impl cudnn");
    command.env("FAKE_FAULT", "spoil").assert().code(1).stderr(contains("cudnn: wrong: element"));
}

#[test]
fn a_logs_convolutions_also_run_as_such_in_their_own_layouts() {
    let sandbox = Sandbox::new();
    sandbox.write("model.log", LOG);
    sandbox.wavefill("run model.log --device host --impl wavefill --out out").assert().success();
    let rows = sandbox.results();
    let expected = [
        "model-conv 2x4x7x6.k8.3x3.s2 2 verified launches: 3",
        "model-conv 1x16x5x5.k16.3x3.g2.nhwc.bias.f16 1 verified launches: 1",
    ];
    assert_eq!(cells(&rows[3..], "suite group calls status note"), expected);
    assert_eq!(printed_rows(sandbox.wavefill("shapes model.log")).len(), 3);
}

#[test]
fn what_cannot_be_done_with_a_network_is_refused_with_its_cause() {
    let sandbox = with_model();
    fs::write(sandbox.path("cut.onnx"), &include_bytes!("../data/branches.onnx")[..999]).unwrap();
    fs::copy(sandbox.path("net.onnx"), sandbox.path("net.pb")).unwrap();
    for (arguments, cause) in [
        ("run cut.onnx", "cut.onnx: it is cut short"),
        ("run net.pb", "name ends in .onnx"),
        ("run net.onnx --dtype tf32", "networks run in f32, f16 and bf16"),
        ("run net.onnx --impl wavefill-fixed", "none of the chosen implementations"),
        ("run net.onnx --batch 100000000", "over the limit"),
    ] {
        sandbox.wavefill(arguments).assert().code(2).stderr(contains(cause));
    }
}
