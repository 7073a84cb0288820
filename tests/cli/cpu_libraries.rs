//! The CPU's baselines, from the conda environment that `WAVEFILL_CPU_LIBRARIES` names.

use std::env;

use assert_cmd::Command;
use predicates::str::contains;

use crate::cpu::without_gpu;
use crate::sandbox::{Sandbox, rows_for};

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

fn with_libraries(sandbox: &Sandbox, arguments: &str) -> Command {
    let prefix = env::var_os("WAVEFILL_CPU_LIBRARIES").expect("scripts/test sets WAVEFILL_CPU_LIBRARIES");
    let mut command = without_gpu(sandbox, arguments);
    command.env("CONDA_PREFIX", prefix);
    command
}

#[test]
#[ignore = "needs the CPU's libraries"]
fn every_library_is_right_in_every_form_and_with_every_strategy() {
    let sandbox = Sandbox::new();
    sandbox.write("forms.csv", EVERY_FORM);
    let mut command = with_libraries(&sandbox, "run forms.csv --threads 2 --out out");
    command.env("OMP_PROC_BIND", "false").assert().success();
    let (rows, record) = (sandbox.results(), sandbox.record("out"));
    let statuses =
        |name: &str| Vec::from_iter(rows_for(&rows, name).iter().map(|row| row["status"].as_str()));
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
#[ignore = "needs the CPU's libraries"]
fn no_library_has_its_symbols_resolved_to_another() {
    let sandbox = Sandbox::new();
    let mut command = with_libraries(&sandbox, "check small.csv");
    let log = command.env("LD_DEBUG", "bindings").assert().success().get_output().stderr.clone();
    let log = String::from_utf8_lossy(&log);
    let blis_bindings = Vec::from_iter(log.lines().filter(|line| {
        line.contains("binding file") && line.contains("libblis") && line.contains("`sgemm_'")
    }));
    assert!(
        !blis_bindings.is_empty() && blis_bindings.iter().all(|line| line.matches("libblis").count() == 2),
        "{blis_bindings:?}"
    );
}

#[test]
#[ignore = "needs the CPU's libraries"]
fn the_libraries_also_run_logs_networks_and_rnns_and_beside_opencl() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "calls.log",
        "./rocblas-bench -f gemm -r f32_r -m 64 -n 48 -k 32 --lda 64 --ldb 32 --ldc 64\n",
    );
    for suite in ["calls.log", "googlenet-net", "grnn --group lstm.h64.b10", "small.csv --device opencl:0"] {
        let mut command = with_libraries(&sandbox, &format!("check {suite}"));
        command
            .env_remove("OCL_ICD_VENDORS")
            .assert()
            .success()
            .stdout(contains("best library"))
            .stdout(contains("verified"));
    }
}
