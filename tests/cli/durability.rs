//! Whatever stops a run or one of its rows, the finished rows are whole and `--resume` completes it.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};
use std::time::Duration;
use std::{fs, thread};

use predicates::prelude::*;
use predicates::str::contains;

use crate::plugins::{CPU_PLUGIN, with_plugin};
use crate::sandbox::{Sandbox, cells};

/// The plug-in takes only the second group, which is the one in f32.
const RUN: &str = "run three.csv --device host --impl wavefill --plugin custom=plugin.so --out out";

fn sandbox() -> Sandbox {
    let sandbox = with_plugin(&CPU_PLUGIN);
    sandbox.write("three.csv", "name,m,n,k,dtype\na,2,2,2,f16\nb,20,2,2,f32\nc,3,3,3,f16\n");
    sandbox
}

fn assert_complete(sandbox: &Sandbox) {
    let statuses = ["verified", "unsupported", "verified", "ok", "verified", "unsupported"];
    assert_eq!(cells(&sandbox.results(), "status"), statuses);
    assert!(sandbox.path("out/report.html").exists());
}

fn spawn_until_it_hangs(sandbox: &Sandbox) -> Child {
    let mut command = sandbox.process(RUN);
    // Tests that run in the background inherit an ignored SIGINT, so its default action is restored.
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGINT, libc::SIG_DFL))) };
    let child = command
        .env("PLUGIN_FAULT", "hang")
        .process_group(0)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = child.unwrap();
    while !sandbox.path("hanging").exists() {
        assert!(child.try_wait().unwrap().is_none());
        thread::sleep(Duration::from_millis(10));
    }
    child
}

#[test]
fn after_ctrl_c_or_a_kill_the_rows_are_whole_no_worker_is_left_and_resume_completes_the_run() {
    // A terminal signals the whole group of processes, and `kill` one.
    for (signal, sign, resume) in
        [(libc::SIGINT, -1, format!("{RUN} --resume")), (libc::SIGKILL, 1, "run --resume --out out".into())]
    {
        let sandbox = sandbox();
        let child = spawn_until_it_hangs(&sandbox);
        sandbox.wavefill(&resume).assert().code(2).stderr(contains("another process is writing"));
        // SAFETY: it signals only the child that was just started, or that child's own group.
        unsafe { libc::kill(sign * child.id() as i32, signal) };
        // The worker shares its standard error, so this returns only after both have exited.
        assert_eq!(child.wait_with_output().unwrap().status.signal(), Some(signal));
        let finished = sandbox.read("out/results.csv");
        assert_eq!(cells(&sandbox.results(), "group impl"), ["a wavefill", "a custom", "b wavefill"]);

        sandbox.wavefill(&resume).assert().success().stdout(contains("has already: 3 of 6"));
        assert!(sandbox.read("out/results.csv").starts_with(&finished));
        assert_complete(&sandbox);
    }
}

#[test]
fn a_baseline_that_hangs_or_crashes_while_it_is_timed_fails_its_own_row_and_resume_tries_it_again() {
    for (fault, flag, note) in [("hang", " --timeout 3", "it hung"), ("abort-late", "", "SIGABRT")] {
        let sandbox = sandbox();
        sandbox
            .wavefill(&format!("{RUN}{flag}"))
            .env("PLUGIN_FAULT", fault)
            .assert()
            .code(1)
            .stderr(contains(note));
        let statuses = ["verified", "unsupported", "verified", "failed", "verified", "unsupported"];
        assert_eq!(cells(&sandbox.results(), "status"), statuses);
        if fault == "hang" {
            sandbox.wavefill(&format!("{RUN} --resume")).assert().success();
            assert_complete(&sandbox);
        }
    }
}

#[test]
fn implementations_timed_beside_one_that_hangs_still_get_their_times() {
    let sandbox = with_plugin(&CPU_PLUGIN);
    let arguments = "run small.csv --group single --impl rocblas-loop,magma --plugin custom=plugin.so --timeout 3 --out out";

    sandbox.on_fake("gfx942", arguments).env("PLUGIN_FAULT", "hang").assert().code(1);
    assert_eq!(cells(&sandbox.results(), "status time_us"), ["ok 5.0", "ok 7.0", "failed "]);
}

#[test]
fn on_a_full_disk_the_rows_are_whole_and_resume_completes_the_run() {
    let sandbox = Sandbox::new();
    sandbox
        .write("many.csv", &(1..=30).fold("m,n,k\n".into(), |text: String, m| text + &format!("{m},2,2\n")));
    let arguments = "run many.csv --device host --impl wavefill --out out";
    let with_file_size_limit = |bytes| {
        let (mut command, limit) =
            (sandbox.process(arguments), libc::rlimit { rlim_cur: bytes, rlim_max: bytes });
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(move || Ok(_ = libc::setrlimit(libc::RLIMIT_FSIZE, &limit))) };
        assert_cmd::Command::from(command).assert().code(2)
    };
    with_file_size_limit(100).stderr(contains("cannot write"));
    assert_eq!(sandbox.files_in("out"), [""; 0]);

    with_file_size_limit(3000).stderr(contains("results.csv").and(contains("--resume")));
    assert!(sandbox.read("out/results.csv").ends_with('\n') && (10..30).contains(&sandbox.results().len()));
    sandbox.wavefill(&format!("{arguments} --resume")).assert().success();
    assert_eq!(cells(&sandbox.results(), "group"), Vec::from_iter((1..=30).map(|m| format!("{m}x2x2"))));
}

#[test]
fn resume_drops_a_line_cut_short_by_a_power_loss_and_refuses_another_run() {
    let (sandbox, run) = (Sandbox::new(), "run small.csv --device host --impl wavefill");
    sandbox.wavefill(&format!("{run} --resume")).assert().code(2).stderr(contains("runs/ holds no run"));
    sandbox.wavefill(run).assert().success();
    let results = format!("runs/{}/results.csv", sandbox.files_in("runs")[0]);
    let whole = sandbox.read(&results);
    sandbox.write(&results, &whole[..whole.len() - 20]);

    for (flags, cause) in [
        (",cpu", "the list of implementations was wavefill and is wavefill, cpu"),
        (" --dtype f16", "small had other groups or products"),
        (" --arch gfx906", "architecture was gfx942 and is gfx906"),
        (" --cache cold", "was small (warm) and is small (cold)"),
    ] {
        sandbox.wavefill(&format!("{run}{flags} --resume")).assert().code(2).stderr(contains(cause));
    }
    sandbox
        .wavefill("run --resume --impl cpu")
        .assert()
        .code(2)
        .stderr(contains("to pass --impl, give the whole command"));
    sandbox.wavefill("run --resume").assert().success().stderr(contains("cut short"));
    assert_eq!(fs::read_to_string(sandbox.path(&results)).unwrap(), whole);
}

#[test]
fn resume_keeps_the_users_columns_and_remarks_and_refuses_another_build_of_a_plugin() {
    let sandbox = sandbox();
    sandbox.wavefill(RUN).env("PLUGIN_FAULT", "abort").assert().code(1);
    let results = sandbox.read("out/results.csv");
    let with_column =
        |(at, line)| if at == 0 { format!("Mine,{line}\n") } else { format!("\"x,{at}\",{line}\n") };
    sandbox.write(
        "out/results.csv",
        &("# fan at full\n".to_owned() + &String::from_iter(results.lines().enumerate().map(with_column))),
    );

    let (link, built) = (sandbox.path("plugin.so"), fs::read(&*CPU_PLUGIN).unwrap());
    fs::remove_file(&link).unwrap();
    fs::write(&link, [&built[..], b"rebuilt"].concat()).unwrap();
    sandbox.wavefill("run --resume --out out").assert().code(2).stderr(contains("build of plug-in custom"));
    fs::write(&link, built).unwrap();
    sandbox.wavefill("run --resume --out out").assert().success();

    let resumed = sandbox.read("out/results.csv");
    sandbox.write("out/results.csv", resumed.strip_prefix("# fan at full\n").unwrap());
    assert_complete(&sandbox);
    assert_eq!(cells(&sandbox.results(), "Mine"), Vec::from_iter((1..=6).map(|at| format!("x,{at}"))));
}
