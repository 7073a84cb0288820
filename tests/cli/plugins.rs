//! Users' own implementations.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Instant;

use assert_cmd::assert::Assert;
use predicates::str::contains;

use crate::general::GENERAL_SUITE;
use crate::sandbox::{FAKE_ROOT, Sandbox, cells, compiled};

pub static CPU_PLUGIN: LazyLock<PathBuf> =
    LazyLock::new(|| compiled("cc", "-std=c99 -pedantic -Werror tests/cli/cpu_plugin.c"));

/// A sandbox that holds the library as `plugin.so`.
pub fn with_plugin(library: &PathBuf) -> Sandbox {
    let sandbox = Sandbox::new();
    symlink(library, sandbox.path("plugin.so")).unwrap();
    sandbox
}

fn run_with_fault(fault: &str) -> (Sandbox, Assert) {
    let sandbox = with_plugin(&CPU_PLUGIN);
    let arguments = "run small.csv --group mixed --device host --impl cpu,wavefill-fixed --plugin Custom=plugin.so --subject custom --out out";
    let outcome = sandbox.wavefill(arguments).env("PLUGIN_FAULT", fault).assert();
    (sandbox, outcome)
}

#[test]
fn a_plugin_is_verified_timed_and_plotted_like_any_baseline() {
    let (sandbox, outcome) = run_with_fault("picky");
    outcome.success().stdout(contains("Speed-up of Custom over the best of cpu"));
    let rows = sandbox.results();
    assert_eq!(
        cells(&rows, "impl status timing"),
        ["wavefill-fixed verified ", "Custom ok wall", "cpu ok wall"]
    );
    assert!(rows[1]["note"].starts_with("variant 1") && rows[1]["device"] == rows[2]["device"]);
    assert!(sandbox.read("out/run.json").contains("\"plug-in Custom\": \"plain loops\""));
    assert!(sandbox.read("out/small-throughput.svg").contains("\nCustom\n"));
}

#[test]
fn a_plugin_that_goes_wrong_loses_its_own_row_and_no_other() {
    for (fault, code, status, note) in [
        ("spoil", 1, "wrong", "(variant 1)"),
        ("scribble", 1, "wrong", "it changed A or B"),
        ("abort", 1, "failed", "SIGABRT"),
        ("fail", 1, "failed", "`prepare` returned status 2: not today"),
        ("unsupported", 0, "unsupported", "not today"),
    ] {
        let (sandbox, outcome) = run_with_fault(fault);
        outcome.code(code);
        let rows = sandbox.results();
        assert!(rows[1]["note"].contains(note) && rows[1]["time_us"].is_empty(), "{:?}", rows[1]);
        assert_eq!(cells(&rows, "status"), ["verified", status, "ok"]);
    }
}

#[test]
fn a_plugin_that_ignores_its_stream_is_wrong() {
    let sandbox = with_plugin(&CPU_PLUGIN);
    let mut command =
        sandbox.on_fake("gfx942", "run small.csv --impl custom --plugin custom=plugin.so --out out");
    command.env("PLUGIN_FAULT", "stream").assert().code(1).stderr(contains("did not wait for the stream"));
    assert_eq!(cells(&sandbox.results(), "status time_us"), ["wrong "; 2]);
}

#[test]
fn a_plugin_that_cannot_be_used_is_refused_before_anything_is_written() {
    for (fault, cause) in [("version", "for version 99"), ("null", "is null"), ("load", "SIGABRT")] {
        let (sandbox, outcome) = run_with_fault(fault);
        outcome.code(2).stderr(contains(cause));
        assert_eq!(sandbox.files_in(""), ["plugin.so", "small.csv"]);
    }
    let sandbox = with_plugin(&FAKE_ROOT.join("library.so"));
    for (plugin, cause) in [
        ("plugin.so", "write NAME=FILE"),
        ("a=lost.so", "lost.so: No such file"),
        ("a=small.csv", "a shared library or a .py file"),
        ("a=plugin.so", "does not define `wavefill_plugin`"),
        ("@a=plugin.so", "a name starts with a letter"),
        ("MAGMA=plugin.so", "has that name"),
        ("a=plugin.so --plugin A=plugin.so", "has that name"),
        ("wavefill-2=plugin.so", "wavefill's own"),
    ] {
        sandbox
            .wavefill(&format!("check small.csv --device host --plugin {plugin}"))
            .assert()
            .code(2)
            .stderr(contains(cause));
    }
}

#[test]
fn the_hip_example_computes_right_results_and_is_timed_in_a_graph() {
    let source = "-std=c++17 -Itests/cli/fake -x c++ examples/plugins/tiled.hip -x none";
    let sandbox =
        with_plugin(&compiled("c++", &format!("{source} {}", FAKE_ROOT.join("library.so").display())));
    let flags = "--impl tiled --plugin tiled=plugin.so";
    sandbox
        .on_fake("gfx942", &format!("check small.csv {flags}"))
        .assert()
        .success()
        .stdout(contains("verified").count(2));
    sandbox.write("tiny.csv", "m,n,k\n3,3,3\n");
    sandbox.on_fake("gfx942", &format!("run tiny.csv {flags} --out out")).assert().success();
    assert_eq!(
        cells(&sandbox.results(), "impl device status timing time_us"),
        ["tiled Fake GPU ok graph 5.0"]
    );
}

#[test]
#[ignore = "needs hipcc and the HIP runtime"]
fn the_hip_example_builds_with_hipcc_and_loads_with_the_real_runtime() {
    let sandbox =
        with_plugin(&compiled("hipcc", "-Wall -Werror --offload-arch=gfx906 examples/plugins/tiled.hip"));
    let arguments = "check small.csv --impl tiled --plugin tiled=plugin.so";
    sandbox
        .wavefill(&format!("{arguments} --device host"))
        .assert()
        .code(2)
        .stderr(contains("it needs an AMD GPU"));
    sandbox.on_fake("gfx942", arguments).assert().code(2).stderr(contains("built for another HIP runtime"));
}

#[test]
fn only_a_plugin_that_asks_for_them_is_given_other_types_and_layouts() {
    let general = compiled("cc", "-std=c99 -pedantic -Werror -DGENERAL tests/cli/cpu_plugin.c");
    for (library, dtype, status) in [
        (&*CPU_PLUGIN, "f32", "unsupported"),
        (&general, "f64", "verified"),
        (&general, "f16", "unsupported"),
    ] {
        let sandbox = with_plugin(library);
        sandbox.write("full.csv", GENERAL_SUITE);
        let arguments =
            format!("check full.csv --dtype {dtype} --device host --impl custom --plugin custom=plugin.so");
        let code = if status == "verified" { 0 } else { 2 };
        sandbox.wavefill(&arguments).assert().code(code).stdout(contains(format!("  {status}")));
    }
}

/// The groups of `fused.csv` that a plug-in leaves with this status.
fn fused_groups(library: &PathBuf, fault: &str, status: &str) -> Vec<String> {
    let sandbox = with_plugin(library);
    sandbox.write("fused.csv", include_str!("fused.csv"));
    let mut command =
        sandbox.wavefill("check fused.csv --device cpu --impl custom --plugin custom=plugin.so");
    let printed = String::from_utf8(command.env("PLUGIN_FAULT", fault).output().unwrap().stdout).unwrap();
    let lines = printed.lines().filter(|line| line.to_lowercase().ends_with(&format!("  {status}")));
    lines.map(|line| line.split(' ').next().unwrap().into()).collect()
}

#[test]
fn a_fused_plugin_gets_every_group_and_must_apply_its_bias_and_scales() {
    let fused = compiled("cc", "-std=c99 -pedantic -Werror tests/cli/fused_plugin.c -lm");
    let scaled = ["tensor", "row", "block", "mx", "nv", "awq", "swizzled"];
    let all = [&["plain", "general", "epilogue", "wide-c"][..], &scaled].concat();
    assert_eq!(fused_groups(&fused, "", "verified"), all);
    assert_eq!(fused_groups(&fused, "bias", "wrong"), ["epilogue", "wide-c", "row"]);
    assert_eq!(fused_groups(&fused, "scales", "wrong"), scaled);
}

#[test]
fn a_plugin_built_on_version_1_loads_and_gets_only_what_that_describes() {
    let old = compiled("cc", "-include tests/cli/plugin_header_1.h -DGENERAL tests/cli/cpu_plugin.c");
    assert_eq!(fused_groups(&old, "", "verified"), ["plain"]);
    assert_eq!(fused_groups(&old, "", "unsupported").len(), 10);
    let sandbox = with_plugin(&old);
    sandbox.write("full.csv", GENERAL_SUITE);
    let arguments = "check full.csv --dtype f64 --device host --impl custom --plugin custom=plugin.so";
    sandbox.wavefill(arguments).assert().success().stdout(contains("  verified"));
}

#[test]
fn a_python_that_cannot_be_used_is_refused_and_is_not_needed_otherwise() {
    let sandbox = with_plugin(&CPU_PLUGIN);
    sandbox.write("k.py", "");
    let with_no_python = |flags: &str| {
        let mut command = sandbox.wavefill(&format!("check small.csv --device cpu --impl k {flags}"));
        command.env("PATH", sandbox.path("")).assert()
    };
    with_no_python("--plugin k=plugin.so").success();
    for (python, cause) in [
        ("", "--plugin k: python3: No such file"),
        (" --python lost", "--python lost: No such file"),
        (" --python /bin/true", "it is not a Python"),
        (" --python /bin/false", "exit status: 1"),
    ] {
        with_no_python(&format!("--plugin k=k.py{python}")).code(2).stderr(contains(cause));
    }
}

#[test]
fn the_timeout_covers_loading_and_no_child_outlives_the_run() {
    let sandbox = with_plugin(&CPU_PLUGIN);
    for (fault, code, said) in [("load-hang", 2, "it hung"), ("child", 0, "")] {
        let mut command = sandbox
            .wavefill("check small.csv --device host --impl custom --plugin custom=plugin.so --timeout 3");
        // The plug-in's child shares standard error, so this returns only after the child has exited too.
        let began = Instant::now();
        command.env("PLUGIN_FAULT", fault).assert().code(code).stderr(contains(said));
        assert!(began.elapsed().as_secs() < 500, "the child slept to its end");
    }
}
