//! ONNX Runtime and OpenVINO, from the Python packages that `WAVEFILL_TEST_SITE_PACKAGES` names.

use std::io::Write;
use std::{env, fs};

use assert_cmd::Command;
use flate2::write::GzEncoder;
use predicates::prelude::*;
use predicates::str::contains;

use crate::cpu::without_gpu;
use crate::networks::with_model;
use crate::sandbox::{Sandbox, cells};

const RNNS: &str = "\
name,cell,hidden,batch,steps,input,layers,bidirectional,bias,lengths
lstm,lstm,8,2,3,5,1,no,yes,
stacked,lstm,8,3,4,5,2,yes,yes,4 1 2
gru,gru,8,2,3,5,2,yes,yes,3 1
reset-before,gru-reset-before,8,2,3,5,1,no,yes,
tanh,tanh,8,2,3,5,2,no,no,
relu,relu,8,2,3,5,1,yes,yes,2 3
";
const LOG: &str = "\
MIOpenDriver conv -n 2 -c 4 -H 7 -W 6 -k 8 -y 3 -x 2 -p 1 -q 0 -u 2 -v 1 -l 1 -j 2 -F 1
MIOpenDriver conv -n 1 -c 16 -H 5 -W 5 -k 16 -y 3 -x 3 -g 2 -b 1 --in_layout NHWC --out_layout NHWC -F 1
MIOpenDriver convfp16 -n 1 -c 16 -H 5 -W 5 -k 16 -y 3 -x 3 -F 1
";
const CAVEAT: &str = "is only cpu, which is untuned";

pub fn site_packages() -> String {
    env::var("WAVEFILL_TEST_SITE_PACKAGES").expect("scripts/test sets WAVEFILL_TEST_SITE_PACKAGES")
}

fn with_engines(sandbox: &Sandbox, arguments: &str) -> Command {
    let mut command = without_gpu(sandbox, arguments);
    command.env("PYTHONPATH", site_packages());
    command
}

fn assert_all_verified(sandbox: &Sandbox, arguments: &str, groups: usize) {
    let mut command = with_engines(sandbox, &format!("check {arguments} --impl onnxruntime,openvino"));
    let said = String::from_utf8(command.assert().success().get_output().stdout.clone()).unwrap();
    let rows = said.lines().filter(|line| line.matches(" verified").count() == 2);
    assert_eq!(rows.count(), groups, "{said}");
}

#[test]
#[ignore = "needs ONNX Runtime and OpenVINO"]
fn both_engines_are_baselines_of_a_model_at_each_batch_size() {
    let sandbox = with_model();
    let run = with_engines(&sandbox, "run net.onnx --batch 1,3 --threads 2 --out out").assert().success();
    run.stdout(contains(CAVEAT).not());
    let mut over_cpu =
        with_engines(&sandbox, "run net.onnx --impl wavefill,onnxruntime --baseline cpu --out cpu");
    over_cpu.assert().success().stdout(contains(CAVEAT));
    let mut rows = sandbox.results();
    rows.retain(|row| row["note"].starts_with("threads: "));
    assert_eq!(
        cells(&rows, "group impl status timing"),
        ["b1 onnxruntime ok wall", "b1 openvino ok wall", "b3 onnxruntime ok wall", "b3 openvino ok wall"]
    );
    let record = sandbox.record("out");
    assert!(record["libraries"]["ONNX Runtime"].as_str().unwrap().starts_with("1."));
    assert!(record["libraries"]["OpenVINO"].as_str().unwrap().starts_with("20"));
    assert_eq!(
        record["scope"]["comparison"]["baselines"],
        serde_json::json!(["onnxruntime", "openvino", "cpu"])
    );
}

#[test]
#[ignore = "needs ONNX Runtime and OpenVINO"]
fn networks_that_have_no_file_are_written_as_onnx() {
    let sandbox = with_model();
    sandbox.write("rnns.csv", RNNS);
    sandbox.write("calls.log", LOG);
    let mut zipped = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(&fs::read(sandbox.path("net.onnx")).unwrap()).unwrap();
    fs::write(sandbox.path("zipped.onnx.gz"), zipped.finish().unwrap()).unwrap();
    assert_all_verified(&sandbox, "rnns.csv calls.log zipped.onnx.gz googlenet-net", 6 + 3 + 1 + 1);
}

#[test]
#[ignore = "needs ONNX Runtime and OpenVINO"]
fn integer_inputs_are_bound_in_their_declared_types() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("net.onnx"), include_bytes!("../data/embedding.onnx")).unwrap();
    assert_all_verified(&sandbox, "net.onnx --batch 2 --size length=7", 1);
}

#[test]
#[ignore = "needs ONNX Runtime and OpenVINO"]
fn an_engine_is_never_timed_in_another_type_than_the_runs() {
    let sandbox = with_model();
    let mut command =
        with_engines(&sandbox, "run net.onnx --dtype bf16 --impl onnxruntime,openvino,cpu --out out");
    command.assert().success();
    let rows = sandbox.results();
    assert_eq!(cells(&rows, "status"), ["unsupported", "unsupported", "ok"]);
    assert!(rows[..2].iter().all(|row| row["note"].ends_with("is not bf16")));
}

#[test]
#[ignore = "needs ONNX Runtime and OpenVINO"]
fn an_engine_is_found_in_a_virtual_environment_or_under_its_variable() {
    let (sandbox, site) = (Sandbox::new(), site_packages());
    fs::create_dir_all(sandbox.path("release")).unwrap();
    std::os::unix::fs::symlink(format!("{site}/onnxruntime/capi"), sandbox.path("release/lib")).unwrap();
    let mut command = without_gpu(&sandbox, "devices --peers");
    command.env("VIRTUAL_ENV", format!("{site}/../../..")).env("ONNXRUNTIME_ROOT", sandbox.path("release"));
    let said = command.assert().success();
    said.stdout(contains("release/lib/libonnxruntime.so")).stdout(contains("openvino/libs/libopenvino_c.so"));
}

#[test]
fn a_missing_engine_says_how_to_install_it() {
    let sandbox = with_model();
    for engine in ["onnxruntime", "openvino"] {
        let mut command = without_gpu(&sandbox, &format!("check net.onnx --impl {engine}"));
        command.env("PATH", "").assert().code(2).stderr(contains(format!("Run `pip install {engine}`")));
    }
}

#[test]
fn a_speed_up_over_only_the_cpu_row_says_so_for_networks_and_rnns() {
    let sandbox = with_model();
    sandbox.write("rnn.csv", "cell,hidden,batch,steps\ngru,8,2,3\n");
    let mut command = without_gpu(&sandbox, "run net.onnx rnn.csv small.csv --impl wavefill,cpu --out out");
    command
        .assert()
        .success()
        .stdout(contains(CAVEAT).count(2).and(contains("pip install onnxruntime openvino")));
    assert!(sandbox.read("out/report.md").contains(CAVEAT));
    for (suite, has_caveat) in [("net", true), ("rnn", true), ("small", false)] {
        assert_eq!(
            sandbox.svg_text(&format!("out/{suite}-speedup.svg")).contains(CAVEAT),
            has_caveat,
            "{suite}"
        );
    }
}
