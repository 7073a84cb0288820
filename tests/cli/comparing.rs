//! The `compare` command.

use std::fs;

use predicates::prelude::*;
use predicates::str::contains;

use crate::sandbox::{Sandbox, cells, fake_root, number, printed_rows};

const RUN: &str = "run small.csv --impl *-loop,magma --out";

#[test]
fn a_slower_library_fails_the_gate_and_its_new_version_is_named() {
    let sandbox = Sandbox::new();
    let older = fake_root(6, "amdhip64.so.6 rocblas.so.4");
    let run = |out| sandbox.on_fake("gfx942", &format!("run small.csv --impl *-loop --out {out}"));
    run("before").env("ROCM_PATH", older).assert().success();
    run("after").env("FAKE_FAULT", "slow").env("TENSILE_DB", "/home/user/0x1").assert().success();
    run("broken").env("FAKE_FAULT", "spoil").assert().code(1);

    let changed = |cells: &'static str| {
        predicate::function(move |text: &str| {
            text.lines().any(|line| line.split_whitespace().eq(cells.split(' ')))
        })
    };
    let compare = |flags: &str| sandbox.wavefill(&format!("compare {flags}")).assert();
    compare("before after")
        .success()
        .stdout(changed("rocBLAS 4.4.0 5.2.0").and(changed("TENSILE_DB absent 0x1")));
    compare("before after --fail-above 10").code(1).stderr(contains("small mixed rocblas-loop 1.50x"));
    compare("before after --fail-above 60%").success();
    compare("after before/results.csv --fail-above 0")
        .success()
        .stdout(contains("0 are slower in B, 2 faster"));
    compare("before before --fail-above 0").success().stdout(contains("Nothing that they record"));
    compare("before broken --fail-above 10").code(1).stderr(contains("no longer timed in B: 2"));

    let rows = printed_rows(sandbox.wavefill("compare before after --csv"));
    assert_eq!(cells(&rows, "group ratio verdict"), ["mixed 1.5 slower", "single 1.5 slower", " 1.5 slower"]);
    assert!(
        (1.4..1.5).contains(&number(&rows[0], "ratio_low"))
            && (1.5..1.6).contains(&number(&rows[0], "ratio_high"))
    );
}

#[test]
fn runs_on_two_vendors_pair_each_library_with_its_counterpart_and_noise_is_not_a_regression() {
    let sandbox = Sandbox::new();
    sandbox.on_fake("gfx942", &format!("{RUN} amd --group single")).assert().success();
    sandbox
        .on_fake("sm_90", &format!("{RUN} nvidia --group single"))
        .env("FAKE_FAULT", "jitter")
        .assert()
        .success();
    let rows = printed_rows(sandbox.wavefill("compare amd nvidia --csv"));
    sandbox.wavefill("compare amd nvidia --fail-above 0").assert().code(3);
    assert_eq!(
        cells(&rows, "impl verdict noisy"),
        ["rocblas-loop / cublas-loop inconclusive yes", "magma same no"]
    );
}

#[test]
fn results_read_the_same_after_a_spreadsheet_has_saved_them_or_the_cause_is_named() {
    let sandbox = Sandbox::new();
    sandbox.on_fake("gfx942", &format!("{RUN} a")).assert().success();
    let clean = sandbox.read("a/results.csv");
    let compare = |text: &[u8]| {
        fs::write(sandbox.path("b.csv"), text).unwrap();
        sandbox.wavefill("compare a b.csv --csv").assert()
    };
    let expected = compare(clean.as_bytes()).success().get_output().stdout.clone();
    sandbox
        .wavefill("compare a - --csv")
        .write_stdin(clean.clone())
        .assert()
        .success()
        .stdout(expected.clone());
    let utf16 =
        format!("\u{feff}{}", clean.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let titled = format!("My run\r\n\r\n{}", clean.replace("impl", "Impl").replace('\n', "\r\n,,\r\n"));
    let in_german = clean.trim_end().replace(',', " ; ").replace("100.0", "100,0");
    let by_pandas = clean.replace(",15,", ",15.0,").replace("time_us", "Time us");
    assert!(by_pandas.contains(",15.0,"));
    for saved in [utf16, titled.into_bytes(), in_german.into_bytes(), by_pandas.into_bytes()] {
        compare(&saved).success().stdout(expected.clone());
    }
    for (saved, cause) in [
        (clean.replace(',', ";").replace("100.0", "100,500"), "column `time_us`: \"100,500\""),
        (clean.replace("100.0", "-1"), "-1 is not a valid time"),
        (
            clean.clone() + clean.lines().last().unwrap() + "\n",
            "b.csv:6: a row above is also for small single",
        ),
        ("m,n,k\n".into(), "no header has the column `impl`"),
    ] {
        compare(saved.as_bytes()).code(2).stderr(contains(cause));
    }
    sandbox.wavefill("compare a nowhere").assert().code(2).stderr(contains("nowhere: No such file"));
}

#[test]
fn a_logs_calls_pair_in_any_order_and_an_unfinished_run_cannot_pass() {
    let sandbox = Sandbox::new();
    let calls =
        [8, 16].map(|lda| format!("rocblas-bench -f gemm -m 8 -n 8 -k 8 --lda {lda} --ldb 8 --ldc 8\n"));
    for (out, log) in [("a", calls.concat()), ("b", calls[1].clone() + &calls[0].repeat(2))] {
        sandbox.write("model.log", &log);
        let arguments = format!("run model.log --impl rocblas-loop --cache warm --out {out}");
        sandbox.on_fake("gfx942", &arguments).assert().success();
    }
    let compare = || sandbox.wavefill("compare a b --fail-above 5").assert();
    compare().success().stdout(contains("Of 2 measured pairs")).stderr("");
    // Two different logs with the same name are not merged as shards of one run.
    sandbox
        .wavefill("report a b")
        .assert()
        .success()
        .stdout(contains("2 of 2 calls").and(contains("3 of 3 calls")));

    sandbox.write(
        "b/results.csv",
        &String::from_iter(sandbox.read("b/results.csv").split_inclusive('\n').take(2)),
    );
    compare().code(2).stderr(contains("B is not finished"));
}

#[test]
fn a_steady_row_is_inconclusive_if_the_machine_was_noisy_or_slowed_down() {
    let sandbox = Sandbox::new();
    sandbox.wavefill("run small.csv --group single --device host --impl cpu --out out").assert().success();
    assert!(number(&sandbox.results()[0], "cpu_pace_us") > 0.0);

    let header = "suite,group,impl,device,dtype,cache,status,time_us,scatter,cpu_pace_us\n";
    for (others, pace_us, code, said) in
        [(0.001, 10, 1, "steady cpu 1.30x"), (0.2, 10, 3, "5%: 3 of 3"), (0.001, 13, 3, "5%: 1 of 3")]
    {
        for (file, us, pace_us) in [("a.csv", 100, 10), ("b.csv", 130, pace_us)] {
            let rows = [("steady", us, 0.001, pace_us), ("x", 100, others, 10), ("y", 100, others, 10)].map(
                |(group, us, scatter, pace)| format!("s,{group},cpu,CPU,f32,warm,ok,{us},{scatter},{pace}\n"),
            );
            sandbox.write(file, &(header.to_owned() + &rows.concat()));
        }
        sandbox.wavefill("compare a.csv b.csv --fail-above 5").assert().code(code).stderr(contains(said));
    }
}

#[test]
fn a_gate_passes_only_on_evidence() {
    let sandbox = Sandbox::new();
    let table = |rows: &str| {
        format!(
            "suite,group,impl,device,dtype,cache,status,time_us,scatter\ns,x,k,GPU,f32,warm,ok,10,0.001\n{rows}"
        )
    };
    let timed = |us, scatter| format!("s,y,k,GPU,f32,warm,ok,{us},{scatter}\n");
    sandbox.write("a.csv", &table(&timed(100, 0.001)));
    for (second, code, said) in [
        (timed(101, 0.001), 0, ""),
        (timed(290, 0.9), 3, "too noisy to rule out a change of 5%"),
        ("s,y,k,GPU,f32,warm,unsupported,,\n".into(), 1, "no longer timed in B: 1"),
        (String::new(), 3, "timed rows of A that B lacks: 1"),
    ] {
        sandbox.write("b.csv", &table(&second));
        sandbox.wavefill("compare a.csv b.csv --fail-above 5").assert().code(code).stderr(contains(said));
    }
    sandbox.write("b.csv", &table(&timed(290, 0.9)));
    assert_eq!(
        cells(&printed_rows(sandbox.wavefill("compare a.csv b.csv --csv"))[1..2], "ratio verdict"),
        ["2.9 inconclusive"]
    );
}
