//! The shared library, from C and C++.

use std::env;
use std::path::{Path, PathBuf};

use assert_cmd::Command;

use crate::opencl;
use crate::sandbox::{FAKE_ROOT, Sandbox, has_kernels_for};

/// Cargo leaves the library beside the tests.
fn built(sandbox: &Sandbox, compiler: &str, arguments: &str, also: Option<&Path>) -> PathBuf {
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
    command.args(arguments.split(' ')).arg(library).args(also).arg("-o").arg(&program).assert().success();
    program
}

#[test]
fn the_examples_build_and_are_right() {
    let sandbox = Sandbox::new();
    Command::new(built(&sandbox, "cc", "-std=c99 examples/c/grouped.c", None)).assert().success().stdout(
        "A B: 4 -1 10 -1\nrelu(bias - A B'): 9 0 6 0\nexperts: 1 -1 -1\nvbatched: 2 4 -2 0\nvbatched: 2 4 6\n",
    );
    Command::new(built(&sandbox, "cc", "-std=c99 examples/c/rnn.c", None))
        .assert()
        .success()
        .stdout("4 4 8\n4 4 0\n");
}

#[test]
fn it_keeps_its_promises_on_the_callers_own_runtime() {
    let sandbox = Sandbox::new();
    let runtime = FAKE_ROOT.join("lib/libamdhip64.so.7");
    let program = built(&sandbox, "c++", "-std=c++17 tests/cli/c_api.cpp", Some(&runtime));
    for (platform, arch) in
        [("hip", "gfx942"), ("cuda", "sm_90")].into_iter().filter(|(_, arch)| has_kernels_for(arch))
    {
        let mut command = Command::new(&program);
        command
            .arg(platform)
            .env("LD_LIBRARY_PATH", FAKE_ROOT.join("lib"))
            .env("FAKE_ARCH", format!("{arch},{arch}"));
        command.assert().success();
    }
}

#[test]
fn what_would_pass_the_end_of_our_own_allocation_is_refused_as_is_opencl_after_a_fork() {
    let opencl = opencl::sandbox();
    let sandbox = Sandbox::new();
    let program = built(&sandbox, "c++", "-std=c++17 tests/cli/c_api_memory.cpp", None);
    for device in ["cpu", "host"].into_iter().chain(opencl.map(|_| "opencl:0")) {
        Command::new(&program).arg(device).env("XDG_CACHE_HOME", sandbox.path("cache")).assert().success();
    }
}
