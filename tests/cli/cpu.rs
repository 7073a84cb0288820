//! The native CPU backend, and the CPU's libraries beside it.

use std::env;

use assert_cmd::Command;
use predicates::str::contains;

use crate::sandbox::{Row, Sandbox, cells, number, printed_rows};

const EVERY_FORM: &str = "\
group,m,n,k,count,dtype,trans_a,trans_b,alpha,beta,bias,activation,out_dtype
plain,130,110,300,2,f32,N,N,1,0,,,
plain,210,120,70,1,f32,T,T,1,1,,,
tiny,5,7,3,300,f32,N,N,1,0,,,
tiny,5,5,0,1,f32,N,N,1,0.5,,,
fused,130,110,300,1,f32,N,T,1,0,column,relu,
fused,140,100,100,1,f32,N,N,-2,0.5,row,gelu,
double,130,110,300,2,f64,T,N,1,0,column,,
half,40,530,300,1,f16,N,N,1,0,column,relu,
brain,40,130,300,1,bf16,N,T,1,0,column,relu,
brain,40,130,1200,1,bf16,N,N,1,1,,,
wide,33,47,66,3,bf16,N,N,1,0,,,f32
";

/// On a machine with no GPU and none of the CPU's libraries in a conda environment.
fn plainly(sandbox: &Sandbox, arguments: &str) -> Command {
    let mut command = sandbox.on_fake("", arguments);
    command.env_remove("RAYON_NUM_THREADS");
    command
}

/// None where `scripts/test` has not installed them, which CI does not allow.
fn with_libraries(sandbox: &Sandbox, arguments: &str) -> Option<Command> {
    let prefix = env::var_os("WAVEFILL_CPU_LIBRARIES");
    assert!(prefix.is_some() || env::var_os("CI").is_none(), "CI has none of the CPU's libraries");
    let mut command = plainly(sandbox, arguments);
    command.env("CONDA_PREFIX", prefix.filter(|prefix| prefix != "none")?);
    Some(command)
}

fn record(sandbox: &Sandbox) -> serde_json::Value {
    serde_json::from_str(&sandbox.read("out/run.json")).unwrap()
}

fn rows_of<'a>(rows: &'a [Row], name: &str) -> Vec<&'a Row> {
    rows.iter().filter(|row| row["impl"] == name).collect()
}

#[test]
fn with_no_gpu_the_cpu_is_timed_and_the_gpu_is_still_modelled() {
    let sandbox = Sandbox::new();
    sandbox.write("one.csv", "m,n,k\n200,300,100\n90,70,400\n");
    let run = plainly(&sandbox, "run one.csv --out out").assert().success();
    run.stdout(contains("--device host emulates"))
        .stdout(contains("Speed-up of wavefill over"))
        .stdout(contains("of peak"));
    let rows = sandbox.results();
    let (ours, modelled) = (rows_of(&rows, "wavefill")[0], rows_of(&rows, "wavefill-gfx942")[0]);
    assert!(ours["status"] == "ok" && ours["occupancy_basis"].starts_with("measured on "));
    for row in [ours, rows_of(&rows, "cpu")[0]] {
        assert!(
            (number(row, "peak_share") * number(row, "peak_gflops") / number(row, "gflops") - 1.0).abs()
                < 1e-4
        );
    }
    assert_eq!(
        cells(std::slice::from_ref(modelled), "status time_us occupancy_basis"),
        ["modelled  modelled on gfx942"]
    );
    for (figure, words) in [
        ("speedup", "Measured on"),
        ("cores", "Measured on"),
        ("occupancy", "Modelled for gfx942"),
        ("timeline", "Modelled for gfx942"),
    ] {
        assert!(sandbox.read(&format!("out/one-{figure}.svg")).contains(words), "{figure}");
    }
}

#[test]
fn a_speed_up_names_each_missing_library_and_how_to_install_it() {
    let sandbox = Sandbox::new();
    let output = plainly(&sandbox, "run small.csv --group single --out out")
        .assert()
        .success()
        .get_output()
        .stdout
        .clone();
    let (said, rows) = (String::from_utf8(output).unwrap(), sandbox.results());
    let caveat = said.lines().find(|line| line.starts_with("Stronger baselines were missing")).unwrap();
    for (name, package) in [
        ("OpenBLAS", "openblas"),
        ("MKL", "mkl"),
        ("BLIS", "blis"),
        ("oneDNN", "onednn"),
        ("LIBXSMM", "libxsmm"),
    ] {
        let has_run = rows.iter().any(|row| row["impl"].starts_with(package));
        assert_eq!(
            [caveat.contains(name), caveat.contains(&format!(" {package}"))],
            [!has_run; 2],
            "{caveat}"
        );
    }
    assert!(
        caveat.contains("conda install -c conda-forge")
            && sandbox.read("out/report.md").contains("baselines were missing")
    );
}

#[test]
fn every_library_is_right_in_every_form_and_each_way_of_driving_it() {
    let sandbox = Sandbox::new();
    sandbox.write("forms.csv", EVERY_FORM);
    let Some(mut command) = with_libraries(&sandbox, "run forms.csv --threads 2 --out out") else { return };
    command.env("OMP_PROC_BIND", "false").assert().success();
    let (rows, record) = (sandbox.results(), record(&sandbox));
    let statuses = |name: &str| Vec::from_iter(rows_of(&rows, name).iter().map(|row| row["status"].as_str()));
    for name in ["wavefill", "cpu", "libxsmm"] {
        assert_eq!(statuses(name), ["ok"; 7], "{name}");
    }
    for library in ["openblas", "mkl", "blis", "onednn"] {
        let in_f64 = if library == "onednn" { "unsupported" } else { "ok" };
        assert_eq!(
            [statuses(&format!("{library}-loop")), statuses(&format!("{library}-spread"))],
            [["ok", "ok", "ok", in_f64, "ok", "ok", "ok"]; 2],
            "{library}"
        );
        assert_eq!(statuses(&format!("{library}-batch"))[0], "ok", "{library}");
    }
    for library in ["MKL", "BLIS", "oneDNN", "LIBXSMM"] {
        assert!(record["libraries"][library].as_str().unwrap().contains("kernels for"), "{library}");
    }
    assert!(
        record["variables"]["OMP_PROC_BIND"] == "false" && record["variables"]["KMP_BLOCKTIME"].is_string()
    );
    assert!(record["scope"]["comparison"]["missing"].is_null());
}

#[test]
fn no_library_has_its_calls_answered_by_another() {
    let sandbox = Sandbox::new();
    let Some(mut command) = with_libraries(&sandbox, "check small.csv") else { return };
    let log = command.env("LD_DEBUG", "bindings").assert().success().get_output().stderr.clone();
    let log = String::from_utf8_lossy(&log);
    let of_blis = Vec::from_iter(log.lines().filter(|line| {
        line.contains("binding file") && line.contains("libblis") && line.contains("`sgemm_'")
    }));
    assert!(
        !of_blis.is_empty() && of_blis.iter().all(|line| line.matches("libblis").count() == 2),
        "{of_blis:?}"
    );
}

#[test]
fn the_libraries_also_run_logs_networks_and_rnns_and_beside_opencl() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "calls.log",
        "./rocblas-bench -f gemm -r f32_r -m 64 -n 48 -k 32 --lda 64 --ldb 32 --ldc 64\n",
    );
    for suite in ["calls.log", "googlenet-net", "grnn --group lstm.h64.b10", "small.csv --device opencl:0"] {
        let Some(mut command) = with_libraries(&sandbox, &format!("check {suite}")) else { return };
        command
            .env_remove("OCL_ICD_VENDORS")
            .assert()
            .success()
            .stdout(contains("best library"))
            .stdout(contains("verified"));
    }
}

#[test]
fn threads_are_set_by_the_flag_and_by_default_follow_the_affinity() {
    let sandbox = Sandbox::new();
    plainly(&sandbox, "run small.csv --group single --threads 3 --out out")
        .assert()
        .success()
        .stdout(contains("3 threads"));
    let record = record(&sandbox);
    assert!(record["machine"]["cpu_threads"] == 3 && record["variables"]["RAYON_NUM_THREADS"] == "3");
    plainly(&sandbox, "run --resume --out out").assert().success().stdout(contains("3 threads"));
    plainly(&sandbox, "check small.csv --threads 0").assert().code(2);
    plainly(&sandbox, "check small.csv")
        .env("WAVEFILL_NUM_THREADS", "many")
        .assert()
        .code(2)
        .stderr(contains("WAVEFILL_NUM_THREADS"));

    // SAFETY: it only asks.
    let core = unsafe { libc::sched_getcpu() }.to_string();
    let mut pinned = Command::new("taskset");
    pinned
        .args(["-c", &core, env!("CARGO_BIN_EXE_wavefill"), "plan", "googlenet", "--device", "cpu", "--csv"])
        .env_remove("RAYON_NUM_THREADS");
    assert_eq!(printed_rows(pinned)[0]["units"], "1");
}

#[test]
fn a_device_may_name_an_instruction_set_that_the_cpu_has() {
    let sandbox = Sandbox::new();
    plainly(&sandbox, "check small.csv --device cpu:portable")
        .assert()
        .success()
        .stdout(contains("(portable, "));
    let foreign = if cfg!(target_arch = "aarch64") { "avx2" } else { "neon" };
    plainly(&sandbox, &format!("check small.csv --device cpu:{foreign}"))
        .assert()
        .code(2)
        .stderr(contains("this CPU has portable"));
    plainly(&sandbox, "check small.csv --device cpu:sse").assert().code(2).stderr(contains("avx512"));
}

#[test]
fn plan_and_tune_work_on_the_cpu_and_a_run_takes_the_winners() {
    let sandbox = Sandbox::new();
    let planned = printed_rows(plainly(&sandbox, "plan googlenet --csv"));
    assert!(
        planned.len() == 54
            && planned.iter().all(|row| row["kernel"] == "cpu_gemm" && !row["reason"].is_empty())
    );
    plainly(&sandbox, "tune googlenet grnn --group 5a.reduce,gru.h64.b1").assert().success();
    plainly(&sandbox, "run googlenet --group 5a.reduce --impl wavefill --out out").assert().success();
    assert!(sandbox.results()[0]["note"].contains("tuned"));
}

#[test]
fn a_rule_that_only_gpus_have_is_still_emulated_by_default() {
    let sandbox = Sandbox::new();
    plainly(&sandbox, "check small.csv --impl wavefill-threshold")
        .assert()
        .success()
        .stdout(contains("as gfx942"));
    plainly(&sandbox, "check small.csv --emulate").assert().success().stdout(contains("as gfx942"));
}
