//! The shared library, from C and C++.

use std::env;
use std::path::{Path, PathBuf};

use assert_cmd::Command;

use crate::sandbox::{FAKE_ROOT, Sandbox};

/// Builds a program and links it to the shared library, which cargo leaves beside the tests.
pub fn build_program(sandbox: &Sandbox, compiler: &str, arguments: &str, runtime: Option<&Path>) -> PathBuf {
    let (program, library) =
        (sandbox.path("program"), env::current_exe().unwrap().with_file_name("libwavefill.so"));
    let mut command = Command::new(compiler);
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args([
        "-Wall",
        "-Wextra",
        "-pedantic",
        "-Werror",
        "-Iinclude",
    ]);
    command.args(arguments.split(' ')).arg(library).args(runtime).arg("-o").arg(&program).assert().success();
    program
}

#[test]
fn the_examples_build_and_are_right() {
    let sandbox = Sandbox::new();
    Command::new(build_program(&sandbox, "cc", "-std=c99 examples/c/grouped.c", None)).assert().success().stdout(
        "A B: 4 -1 10 -1\nrelu(bias - A B'): 9 0 6 0\nexperts: 1 -1 -1\nvbatched: 2 4 -2 0\nvbatched: 2 4 6\n",
    );
    Command::new(build_program(&sandbox, "cc", "-std=c99 examples/c/rnn.c", None))
        .assert()
        .success()
        .stdout("4 4 8\n4 4 0\n");
    // ONNX Runtime gives 8.966506.
    Command::new(build_program(&sandbox, "cc", "-std=c99 examples/c/network.c", None))
        .arg("tests/data/branches.onnx")
        .assert()
        .success()
        .stdout("x 1x3x9x9\ngemm17 1x16 starts with 8.967\n");
}

#[test]
fn a_network_takes_integers_and_given_shapes_and_refuses_mistakes() {
    let sandbox = Sandbox::new();
    let program = build_program(&sandbox, "c++", "-std=c++17 tests/cli/c_api_networks.cpp", None);
    for device in ["cpu", "host"] {
        Command::new(&program).arg(device).env("WAVEFILL_TUNING", "off").assert().success();
    }
}

#[test]
#[ignore = "needs kernels for gfx942 and sm_90a"]
fn the_c_api_works_on_the_runtime_that_the_caller_links() {
    let sandbox = Sandbox::new();
    let runtime = FAKE_ROOT.join("lib/libamdhip64.so.7");
    let program = build_program(&sandbox, "c++", "-std=c++17 tests/cli/c_api.cpp", Some(&runtime));
    for (platform, arch) in [("hip", "gfx942"), ("cuda", "sm_90")] {
        let mut command = Command::new(&program);
        command
            .arg(platform)
            .env("LD_LIBRARY_PATH", FAKE_ROOT.join("lib"))
            .env("FAKE_ARCH", format!("{arch},{arch}"));
        command.assert().success();
    }
}

fn check_memory_mistakes(devices: &[&str]) {
    let sandbox = Sandbox::new();
    let program = build_program(&sandbox, "c++", "-std=c++17 tests/cli/c_api_memory.cpp", None);
    for device in devices {
        Command::new(&program).arg(device).env("XDG_CACHE_HOME", sandbox.path("cache")).assert().success();
    }
}

#[test]
fn an_access_past_the_end_of_an_allocation_is_refused() {
    check_memory_mistakes(&["cpu", "host"]);
}

#[test]
#[ignore = "needs PoCL"]
fn opencl_refuses_accesses_out_of_bounds_and_any_use_after_a_fork() {
    check_memory_mistakes(&["opencl:0"]);
}
