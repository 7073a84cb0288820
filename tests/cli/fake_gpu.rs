//! The harness on a GPU, with the stand-in libraries of `fake/`.

use assert_cmd::Command;
use predicates::prelude::*;
use predicates::str::contains;

use crate::sandbox::{FAKE_ROOT, Sandbox, cells, fake_root, number, rows_of};

fn run_baselines(arch: &str, fault: &str, status: i32) -> Sandbox {
    let sandbox = Sandbox::new();
    let baselines =
        "*-loop,*-streams,*-batched,cpu".to_owned() + if arch == "sm_90" { ",*-grouped" } else { "" };
    let mut command =
        sandbox.on_fake(arch, &format!("run small.csv --out out --group mixed --impl {baselines}"));
    command.env("FAKE_FAULT", fault).assert().code(status).stdout(contains("last words").not());
    sandbox
}

#[test]
fn every_rocblas_strategy_is_verified_and_timed_in_a_graph() {
    // The fake clock takes 5 us for each call: there are 20 products of 3 shapes.
    let rows = run_baselines("gfx942", "", 0).results();
    let expected =
        ["rocblas-loop ok graph 100.0", "rocblas-streams ok graph 100.0", "rocblas-batched ok graph 15.0"];
    assert_eq!(cells(&rows[..3], "impl status timing time_us"), expected);
    assert!(
        rows[..3]
            .iter()
            .all(|row| row["device"] == "Fake GPU" && row["calls_per_sample"].parse::<u32>().unwrap() > 3)
    );
}

#[test]
fn every_cublas_strategy_is_verified_and_timed() {
    let sandbox = run_baselines("sm_90", "", 0);
    let expected = [
        "cublas-loop ok graph",
        "cublas-streams ok graph",
        "cublas-batched ok graph",
        "cublas-grouped ok queue",
        "cpu ok wall",
    ];
    assert_eq!(cells(&sandbox.results(), "impl status timing"), expected);
    assert!(sandbox.read("out/run.json").contains("\"cuBLAS\": \"13.0.0\""));
}

#[test]
fn where_capture_fails_the_baselines_are_timed_without_a_graph() {
    let rows = run_baselines("gfx942", "capture", 0).results();
    assert_eq!(
        cells(&rows[..2], "status timing time_us note"),
        ["ok queue 100.0 no graph: rocblas_sgemm returned fake_status"; 2]
    );
}

#[test]
fn a_stream_is_usable_again_after_a_wait_invalidates_its_capture() {
    let rows = run_baselines("gfx942", "wait", 0).results();
    assert_eq!(cells(&rows[..3], "status timing"), ["ok queue"; 3]);
}

#[test]
fn an_old_hip_times_several_streams_without_a_graph() {
    let sandbox = Sandbox::new();
    let mut command =
        sandbox.on_fake("gfx90a", "run small.csv --group mixed --impl *-loop,*-streams --out out");
    command.env("ROCM_PATH", fake_root(5, "amdhip64.so.5 rocblas.so.0")).assert().success();
    assert_eq!(
        cells(&sandbox.results(), "status timing note"),
        ["ok graph ", "ok queue no graph: HIP captures several streams only from 6.1 on"]
    );
}

#[test]
fn a_call_that_synchronises_behind_the_gate_ends_and_its_row_says_so() {
    let rows = run_baselines("sm_90", "synchronize", 0).results();
    assert_eq!(cells(&rows[3..4], "impl status note"), ["cublas-grouped ok may include the host's time"]);
    assert_eq!(cells(&rows[..1], "impl status note"), ["cublas-loop ok "]);
}

#[test]
fn a_baseline_that_writes_nothing_or_spoils_an_element_is_wrong_and_gets_no_time() {
    for fault in ["silent", "spoil"] {
        let rows = run_baselines("sm_90", fault, 1).results();
        assert_eq!(cells(&rows[..4], "status time_us gflops"), ["wrong  "; 4]);
        assert_eq!(rows[4]["status"], "ok");
    }
}

#[test]
fn a_baseline_that_aborts_fails_its_own_row_and_the_rest_still_run() {
    let rows = run_baselines("gfx942", "abort", 1).results();
    assert_eq!(cells(&rows, "status"), ["failed", "failed", "failed", "ok"]);
    assert!(rows[0]["note"].contains("SIGABRT"), "{}", rows[0]["note"]);
}

#[test]
#[ignore = "needs kernels for gfx942 and sm_90a"]
fn on_a_gpu_ours_is_timed_and_compared() {
    for (arch, batched) in [("gfx942", "rocblas-batched"), ("sm_90", "cublas-batched")] {
        let sandbox = Sandbox::new();
        let arguments = "run small.csv --device gpu --impl wavefill,*-batched --out out";
        sandbox
            .on_fake(arch, arguments)
            .assert()
            .success()
            .stdout(contains(format!("best of {batched}: 3.00x")));
        assert_eq!(
            cells(&sandbox.results(), "status time_us"),
            ["ok 5.0", "ok 15.0", "ok 5.0", "unsupported "]
        );
        assert!(sandbox.files_in("out").contains(&"small-speedup.png".into()));
    }
}

#[test]
#[ignore = "needs kernels for gfx900"]
fn an_unknown_amd_gpu_runs_the_vector_kernels_and_is_told_so() {
    let sandbox = Sandbox::new();
    sandbox
        .on_fake("gfx900", "devices")
        .assert()
        .success()
        .stdout(contains("ready, with vector kernels only"));
    for dtype in ["f32", "bf16", "f64"] {
        let arguments = format!("run small.csv --dtype {dtype} --impl wavefill --out {dtype}");
        let warning = contains("wavefill does not know gfx900, so it gets vector kernels");
        sandbox.on_fake("gfx900", &arguments).assert().success().stderr(warning);
        assert_eq!(cells(&sandbox.results_in(dtype), "device status time_us"), ["Fake GPU ok 5.0"; 2]);
    }
    // Its occupancy is another card's, so the runtime's may differ.
    sandbox.on_fake("gfx900", "kernels").env("FAKE_FAULT", "occupancy").assert().success().stderr("");
}

#[test]
fn a_gpu_with_no_kernels_is_never_silently_ignored() {
    let (sandbox, warning) = (Sandbox::new(), || contains("cuda:0 (Fake GPU) IS PRESENT BUT HAS NO KERNELS"));
    sandbox.on_fake("sm_52", "run small.csv").assert().code(2).stderr(warning());
    sandbox.on_fake("sm_52", "devices").assert().success().stderr(warning());
    sandbox.on_fake("sm_52", "check small.csv --impl cublas-loop").assert().success().stderr(warning());
}

#[test]
fn with_no_gpu_the_default_is_the_cpu_and_asking_for_a_gpu_fails() {
    let sandbox = Sandbox::new();
    sandbox.on_fake("", "check small.csv").assert().success().stdout(contains("No GPU was found"));
    sandbox.on_fake("", "check small.csv --device gpu").assert().code(2).stderr(contains("no GPU was found"));
    sandbox.on_fake("", "check small.csv --device hip:0").assert().code(2).stderr(contains("/dev/kfd"));
    sandbox
        .on_fake("sm_90", "check small.csv --device cuda:1")
        .assert()
        .code(2)
        .stderr(contains("there is only cuda:0"));
}

#[test]
fn a_group_that_the_gpu_cannot_hold_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("large.csv", "m,n,k\n20000,20000,1\n");
    sandbox
        .on_fake("sm_90", "check large.csv --impl cublas-loop")
        .assert()
        .code(2)
        .stderr(contains("on the GPU, which has 1.00 GiB"));
}

#[test]
fn the_libraries_are_found_through_each_environment_variable() {
    let (sandbox, lib) = (Sandbox::new(), FAKE_ROOT.join("lib"));
    for (variable, value, library) in [
        ("ROCM_PATH", &*FAKE_ROOT, "librocblas.so.5"),
        ("HIP_PATH", &*FAKE_ROOT, "libamdhip64.so.7"),
        ("CUDA_PATH", &*FAKE_ROOT, "libcublas.so.13"),
        ("LD_LIBRARY_PATH", &lib, "libamdhip64.so.7"),
    ] {
        let found = contains(lib.join(library).to_str().unwrap());
        sandbox.wavefill("devices").env_clear().env(variable, value).assert().success().stdout(found);
    }
}

#[test]
fn a_searched_library_runs_each_shape_on_its_fastest_solution() {
    // There are 3 shapes. The library's own choice takes 5 us, and the best of its 4 solutions 2 us.
    // Another solution is faster still, but wrong.
    for (arch, max_solutions, expected) in [
        ("gfx942", 9, &["rocblas-searched ok 6.0", "hipblaslt-searched ok 6.0"][..]),
        ("gfx942", 2, &["rocblas-searched ok 15.0", "hipblaslt-searched ok 15.0"]),
        ("sm_90", 9, &["cublaslt-searched ok 6.0"]),
    ] {
        let (sandbox, flags) =
            (Sandbox::new(), format!("--group mixed --impl *-searched --solutions {max_solutions}"));
        let mut command = sandbox.on_fake(arch, &format!("run small.csv --out out {flags}"));
        command.env("FAKE_FAULT", "cheat").assert().success();
        assert_eq!(cells(&sandbox.results(), "impl status time_us"), expected);
        assert!(sandbox.results()[0]["note"].contains(&format!("up to {}", max_solutions.min(4))));
    }
}

#[test]
fn a_library_that_reduces_split_k_in_16_bits_is_rerun_without_it() {
    let sandbox = Sandbox::new();
    sandbox.write("split.csv", "group,m,n,k,dtype\nsplit,3,3,3,f16\nsplit,32,32,256,f16\nflat,8,8,8,f16\n");
    let arguments = "run split.csv --impl cublas-loop,cublas-streams,cublaslt-searched --out out";
    sandbox.on_fake("sm_90", arguments).env("FAKE_FAULT", "split").assert().success();
    let rows = sandbox.results();
    // The faster solution, of 2 us, is dropped only for the product with a large K.
    assert_eq!(cells(&rows, "time_us"), ["10.0", "10.0", "7.0", "5.0", "5.0", "2.0"]);
    let have_note = Vec::from_iter(rows.iter().map(|row| row["note"].contains("no reduction in 16 bits")));
    assert_eq!(have_note, [true, true, false, false, false, false]);
}

#[test]
fn cublaslt_is_also_searched_in_the_emulated_compute_types_that_it_takes() {
    for (arch, flags, expected, is_emulated) in [
        ("sm_100", "--dtype f32", "ok 1.0", true),
        ("sm_100", "--dtype f64", "ok 1.0", true),
        ("sm_100", "--solutions 2", "ok 2.5", true),
        ("sm_100", "--dtype tf32", "ok 2.0", false),
        ("sm_90", "--dtype f32", "ok 2.0", false),
    ] {
        let sandbox = Sandbox::new();
        let arguments = format!("run small.csv --group single --impl cublaslt-searched {flags} --out out");
        sandbox.on_fake(arch, &arguments).assert().success();
        let rows = sandbox.results();
        assert_eq!(cells(&rows, "status time_us"), [expected]);
        assert_eq!(rows[0]["note"].contains("emulated"), is_emulated);
    }
}

#[test]
fn what_nvidias_newer_calls_refuse_is_unsupported_with_its_cause() {
    let sandbox = Sandbox::new();
    let arguments = "run small.csv --group mixed --impl cublas-grouped,cublaslt-searched --out out";
    sandbox.on_fake("sm_90", arguments).env("FAKE_FAULT", "depth").assert().code(2);
    let rows = sandbox.results();
    assert_eq!(cells(&rows, "status"), ["unsupported"; 2]);
    assert!(rows.iter().all(|row| row["note"].contains("k = 0")));

    sandbox.write("bias.csv", "m,n,k,trans_b,dtype,out_dtype,bias\n16,32,48,T,fp8,f32,column\n");
    sandbox.on_fake("sm_90", "run bias.csv --impl cublaslt-searched --out bias").assert().code(2);
    let row = &sandbox.results_in("bias")[0];
    assert!(row["status"] == "unsupported" && row["note"].contains("bias of 16 bits"), "{row:?}");
}

#[test]
fn the_shape_that_a_library_is_probed_with_is_still_searched() {
    let sandbox = Sandbox::new();
    sandbox.write("one.csv", "m,n,k\n16,16,16\n");
    sandbox.on_fake("gfx942", "run one.csv --impl hipblaslt-searched --out out").assert().success();
    assert_eq!(cells(&sandbox.results(), "status time_us"), ["ok 2.0"]);
}

#[test]
fn magma_is_one_call_for_the_group_on_either_vendors_gpu() {
    for arch in ["gfx942", "sm_90"] {
        let sandbox = Sandbox::new();
        sandbox.write("few.csv", "group,m,n,k,count\na,9,4,30,2\na,3,50,7,1\nb,2,2,0,1\n");
        sandbox.on_fake(arch, "run few.csv --impl magma --out out").assert().success();
        assert_eq!(cells(&sandbox.results(), "status time_us"), ["ok 7.0", "unsupported "]);
        assert!(sandbox.read("out/run.json").contains("\"MAGMA\": \"2.9.0\""));
    }
}

/// The libraries that only the stand-ins of `grouped.rs` and `engines_on_gpus.rs` have.
const UNBUILT: [&str; 3] = ["hipBLASLtExt", "CK", "ONNX Runtime MIGraphX"];

/// A fault that stops a library from loading, the baseline that is lost, and the advice that wavefill gives.
const LOAD_FAULTS: [(&str, &str, &str); 2] =
    [("lt", "hipblaslt-searched", "Install the hipBLASLt"), ("magma", "magma", "MAGMA_HOME")];

#[test]
#[ignore = "needs kernels for gfx942"]
fn by_default_a_baseline_that_does_not_load_is_left_out_with_a_warning() {
    for (fault, name, advice) in LOAD_FAULTS {
        let outcome = Sandbox::new().on_fake("gfx942", "check small.csv").env("FAKE_FAULT", fault).assert();
        outcome
            .success()
            .stderr(contains(advice))
            .stdout(contains("rocblas-searched").and(contains(name).not()));
    }
}

#[test]
fn a_baseline_that_does_not_load_is_named_with_how_to_get_it() {
    let sandbox = Sandbox::new();
    for (fault, name, advice) in LOAD_FAULTS {
        let run = |arguments: &str| sandbox.on_fake("gfx942", arguments).env("FAKE_FAULT", fault).assert();
        run(&format!("check small.csv --impl {name},cpu")).code(2).stderr(contains(advice));

        run("devices --peers")
            .success()
            .stdout(contains("missing: ").count(1 + UNBUILT.len()).and(contains(advice)));
    }
    sandbox
        .on_fake("", "devices --peers")
        .assert()
        .success()
        .stdout(contains("not tried: it needs").count(13));
}

#[test]
fn a_library_with_no_kernels_for_the_gpu_is_missing_and_fails_no_row() {
    let run =
        |arguments, fault| Sandbox::new().on_fake("gfx906", arguments).env("FAKE_FAULT", fault).assert();
    let missing = |libraries| contains("no f32 kernels for this device").count(libraries);
    run("devices --peers", "foreign").success().stdout(missing(2));
    run("devices --peers", "abort").success().stdout(missing(2).and(contains("SIGABRT")));
    run("check small.csv --impl *-searched", "foreign").success().stderr(missing(1));
}

#[test]
fn an_older_rocm_is_paired_with_its_own_libraries() {
    for (rocm, names, baselines) in [
        (5, "amdhip64.so.5 rocblas.so.0", &["rocblas-searched"][..]),
        (5, "amdhip64.so.5 rocblas.so.3", &["rocblas-searched"]),
        (6, "amdhip64.so.6 rocblas.so.4 hipblaslt.so.0", &["rocblas-searched", "hipblaslt-searched"]),
    ] {
        let sandbox = Sandbox::new();
        let mut command =
            sandbox.on_fake("gfx90a", "run small.csv --group single --impl *-searched --out out");
        command
            .env("ROCM_PATH", fake_root(rocm, names))
            .assert()
            .success()
            .stdout(contains("(gfx90a, 8 CUs)"));
        assert_eq!(cells(&sandbox.results(), "impl"), baselines);
    }
}

#[test]
fn a_discrete_gpu_is_chosen_before_an_integrated_one() {
    // Neither has kernels in this build, so that is not what decides.
    for (archs, fault) in [("gfx1036,gfx1034", ""), ("gfx1034,gfx1034", "integrated")] {
        let command = Sandbox::new().on_fake(archs, "devices --peers").env("FAKE_FAULT", fault).assert();
        command.success().stdout(contains("Baselines on hip:1"));
    }
}

#[test]
#[ignore = "needs kernels for sm_90a"]
fn a_newer_nvidia_gpu_runs_from_ptx_and_is_told_so() {
    let sandbox = Sandbox::new();
    let notice = contains("from PTX").and(contains("WAVEFILL_ARCHS=sm_130"));
    sandbox.on_fake("sm_130", "check small.csv --impl wavefill").assert().success().stderr(notice);
    let mut impatient = sandbox.on_fake("sm_130", "check small.csv --impl wavefill");
    impatient.env("WAVEFILL_COMPILE_NOTICE", "0").assert().success().stderr(contains("compiling its PTX"));
}

#[test]
#[ignore = "needs kernels for gfx942"]
fn occupancy_is_measured_from_the_blocks_clocks_or_else_marked_as_modelled() {
    let run = |fault| {
        let sandbox = Sandbox::new();
        // The tile has blocks of 4 waves, of the 32 that a CU holds. 16 blocks take two rounds on 8 CUs.
        sandbox.write("even.csv", "m,n,k\n256,256,1\n");
        let arguments = "run even.csv --impl wavefill,tile-staged-64x64 --out out";
        sandbox.on_fake("gfx942", arguments).env("FAKE_FAULT", fault).assert().success();
        (sandbox.results(), rows_of(sandbox.read("out/blocks.csv").as_bytes()))
    };
    let (rows, blocks) = run("");
    assert_eq!(cells(&rows, "occupancy_basis"), ["measured on gfx942"; 2]);
    assert!((number(&rows[1], "occupancy") - 4.0 / 32.0 * 1800.0 / 1901.0).abs() < 1e-5);
    assert_eq!(
        cells(&blocks[1..2], "impl basis block product unit start_us end_us"),
        ["wavefill measured on gfx942 1 256x256x1 1 0.001 0.901"]
    );

    let (rows, blocks) = run("stamps");
    assert_eq!([&rows[0]["occupancy_basis"], &blocks[0]["basis"]], ["modelled on gfx942"; 2]);
}

#[test]
fn the_subject_and_the_baseline_run_even_where_impl_leaves_them_out() {
    let sandbox = Sandbox::new();
    let arguments =
        "run small.csv --group mixed --impl cpu --subject rocBLAS-batched --baseline *-loop --out out";
    let said = contains("Speed-up of rocblas-batched over the best of rocblas-loop: 6.67x");
    sandbox.on_fake("gfx942", arguments).assert().success().stdout(said);
    assert!(
        sandbox
            .svg_text("out/small-speedup.svg")
            .contains("rocblas-batched is 6.67× as fast as rocblas-loop")
    );
}

/// The baselines that `devices --peers` lists as missing, except those named in `excused`.
pub fn missing_baselines(mut listing: Command, excused: &str) -> Vec<String> {
    let listed = String::from_utf8(listing.assert().success().get_output().stdout.clone()).unwrap();
    let is_excused = |name: &str| excused.split(',').any(|other| other.trim().eq_ignore_ascii_case(name));
    let names = listed.lines().filter_map(|line| Some(line.split_once(" missing: ")?.0.trim()));
    names.filter(|name| !is_excused(name)).map(String::from).collect()
}

#[test]
fn a_missing_baseline_is_noticed_unless_it_is_excused() {
    let sandbox = Sandbox::new();
    let listing = || sandbox.on_fake("gfx942", "devices --peers");
    assert_eq!(missing_baselines(listing(), ""), UNBUILT);
    let (mut bare, root) = (listing(), fake_root(7, "amdhip64.so.7 rocblas.so.5"));
    bare.env("ROCM_PATH", &root).env("MAGMA_HOME", &root);
    assert_eq!(
        missing_baselines(bare, "magma,hipblasltext,ck,onnx runtime migraphx"),
        ["hipBLASLt", "MIOpen"]
    );
}
