//! ONNX Runtime's providers for GPUs, on `fake/onnxruntime.cpp`.

use std::fs;
use std::mem::offset_of;
use std::path::PathBuf;
use std::sync::LazyLock;

use ort_sys::OrtApi;
use predicates::str::contains;

use crate::engines::site_packages;
use crate::networks::with_model;
use crate::sandbox::{FAKE_ROOT, Sandbox, cells, compiled};

/// The root of a release that has every provider.
static RELEASE: LazyLock<PathBuf> = LazyLock::new(|| {
    macro_rules! positions {
        ($($function:ident)*) => {
            [$(format!("-DAT_{}={}", stringify!($function), offset_of!(OrtApi, $function) / size_of::<usize>())),*]
        };
    }
    let positions = positions!(
        CreateStatus GetAvailableProviders ReleaseAvailableProviders ReleaseSessionOptions ReleaseRunOptions
        CreateMemoryInfo RunWithBinding CreateSession CreateSessionFromArray AddSessionConfigEntry AddRunConfigEntry
        SessionOptionsAppendExecutionProvider SessionOptionsAppendExecutionProvider_CUDA_V2
        SessionOptionsAppendExecutionProvider_TensorRT_V2 CreateCUDAProviderOptions CreateTensorRTProviderOptions
        ReleaseCUDAProviderOptions ReleaseTensorRTProviderOptions UpdateCUDAProviderOptions
        UpdateTensorRTProviderOptions UpdateCUDAProviderOptionsWithValue UpdateTensorRTProviderOptionsWithValue
    );
    let mut files =
        fs::read_dir(site_packages() + "/onnxruntime/capi").unwrap().map(|file| file.unwrap().path());
    let real = files.find(|file| file.to_str().unwrap().contains("libonnxruntime.so")).unwrap();
    let arguments = format!(
        "-std=c++17 {} -DTABLE_LENGTH={} -DREAL_LIBRARY={real:?} tests/cli/fake/onnxruntime.cpp {} -ldl",
        positions.join(" "),
        size_of::<OrtApi>() / size_of::<usize>(),
        FAKE_ROOT.join("library.so").display()
    );
    let library = compiled("c++", &arguments);
    let root = library.parent().unwrap();
    fs::create_dir(root.join("lib")).unwrap();
    fs::rename(&library, root.join("lib/libonnxruntime.so")).unwrap();
    root.into()
});

/// Runs the providers for the GPU, and returns each row's name, status, method, time and first remark.
fn run(sandbox: &Sandbox, arch: &str, fault: &str, arguments: &str) -> Vec<String> {
    let mut command = sandbox.on_fake(arch, &format!("run {arguments} --impl onnxruntime-* --out out"));
    command.env("ONNXRUNTIME_ROOT", &*RELEASE).env("FAKE_FAULT", fault).assert().success();
    let rows = cells(&sandbox.results(), "impl status timing time_us note");
    rows.iter().map(|row| row.split(';').next().unwrap().trim().into()).collect()
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn cuda_and_tensorrt_run_on_our_stream_in_their_fastest_configuration_and_without_tf32() {
    let sandbox = with_model();
    assert_eq!(
        run(&sandbox, "sm_90", "", "net.onnx --batch 2"),
        [
            "onnxruntime-cuda ok queue 10.0 NHWC, in its own graph",
            "onnxruntime-tensorrt ok queue 20.0 in its own graph"
        ]
    );
    let log = sandbox.read("sessions.log");
    assert!(
        log.lines().all(|line| line.contains("use_tf32=0") && line.contains("disable_cpu_ep_fallback=1"))
    );
    let last = log.lines().last().unwrap();
    assert!(last.contains("TensorRT.device_id=0") && last.contains("NVIDIA_TF32_OVERRIDE=0"), "{last}");
    assert!(!log.contains("16_enable"), "{log}");
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_provider_keeps_its_row_without_a_graph_and_says_if_the_cpu_helps_it() {
    let sandbox = Sandbox::new();
    sandbox.write("rnn.csv", "cell,hidden,batch,steps\ngru,8,2,3\n");
    assert_eq!(run(&sandbox, "sm_90", "no-graph", "rnn.csv")[0], "onnxruntime-cuda ok queue 40.0");
    let helped = run(&with_model(), "sm_90", "cpu-nodes", "net.onnx");
    assert!(
        helped.len() == 2 && helped.iter().all(|row| row.contains("40.0 some or all nodes run on the CPU"))
    );
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn migraphx_is_timed_by_the_host_and_searches_exhaustively_unless_solutions_are_limited() {
    for (flags, is_exhaustive) in [("", true), (" --solutions 2", false)] {
        let sandbox = with_model();
        let rows = run(&sandbox, "gfx942", "", &format!("net.onnx{flags}"));
        assert!(rows.len() == 1 && rows[0].starts_with("onnxruntime-migraphx ok wall"), "{rows:?}");
        assert!(rows[0].ends_with("includes the host's time"));
        assert_eq!(sandbox.read("sessions.log").contains("migraphx_exhaustive_tune=1"), is_exhaustive);
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_build_for_the_cpu_never_stands_in_for_a_provider() {
    let sandbox = with_model();
    let mut command = sandbox.on_fake("sm_90", "check net.onnx --impl onnxruntime-cuda");
    let refusal = command.env("PYTHONPATH", site_packages()).assert().code(2);
    refusal.stderr(contains("has no CUDAExecutionProvider. Install PyPI's onnxruntime-gpu"));
}
