//! A scratch directory to run the command in.

use std::collections::HashMap;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::{LazyLock, OnceLock};
use std::{fs, process};

use assert_cmd::Command;
use tempfile::TempDir;

pub const SMALL_SUITE: &str = "\
group,m,n,k,count
mixed,33,20,17,1
mixed,8,40,64,18
mixed,5,5,0,1
mixed,0,5,5,1
single,20,30,40,1
";

pub type Row = HashMap<String, String>;

pub static FAKE_ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
    let nvidia = "cuda.so.1 cublas.so.13 cublasLt.so.13 cudnn.so.9 nvidia-ml.so.1";
    let roctx = "rocprofiler-sdk-roctx.so.1 roctx64.so.4";
    fake_root(
        7,
        &format!("amdhip64.so.7 rocblas.so.5 hipblaslt.so.1 MIOpen.so.1 magma.so.2 {roctx} {nvidia}"),
    )
});

/// A toolkit's root, with the stand-ins of `fake/`. All its libraries are one file, so that they share their state.
pub fn fake_root(rocm: usize, names: &str) -> PathBuf {
    static BUILT: [OnceLock<PathBuf>; 3] = [const { OnceLock::new() }; 3];
    let sources = ["runtime", "libraries", "layers", "recurrent", "profilers"]
        .map(|name| format!("tests/cli/fake/{name}.cpp"))
        .join(" ");
    let build = || compiled("c++", &format!("-std=c++17 -O2 -pthread -DFAKE_ROCM={rocm} {sources}"));
    let fake = new_library_path();
    fs::copy(BUILT[rocm - 5].get_or_init(build), &fake).unwrap();
    let lib = fake.with_file_name("lib");
    fs::create_dir(&lib).unwrap();
    names.split(' ').for_each(|name| symlink(&fake, lib.join(format!("lib{name}"))).unwrap());
    fake.parent().unwrap().into()
}

fn new_library_path() -> PathBuf {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep().join("library.so")
}

/// Compiles a shared library into a new directory. `arguments` are split at spaces, with paths relative to the repository.
pub fn compiled(compiler: &str, arguments: &str) -> PathBuf {
    let library = new_library_path();
    let mut command = process::Command::new(compiler);
    command
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        // Otherwise hipcc compiles for NVIDIA if it finds nvcc.
        .env("HIP_PLATFORM", "amd")
        .args(["-O1", "-shared", "-fPIC", "-Iinclude", concat!("-I", env!("OUT_DIR")), "-o"])
        .arg(&library);
    assert!(command.args(arguments.split(' ')).status().expect(compiler).success());
    library
}

/// Set in the process that a test starts to run its own second half.
pub const IS_CHILD: &str = "WAVEFILL_TEST_CHILD";

/// The running test in a new process, for what a process does only once.
pub fn this_test_again(sandbox: &Sandbox) -> Command {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args([std::thread::current().name().unwrap(), "--exact", "--include-ignored"]);
    child.current_dir(sandbox.path("")).env(IS_CHILD, "1");
    child
}

pub struct Sandbox(TempDir);

impl Sandbox {
    /// A new directory that holds `small.csv`.
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        sandbox.write("small.csv", SMALL_SUITE);
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A figure's lines of text, joined by spaces.
    pub fn svg_text(&self, name: &str) -> String {
        let svg = self.read(name);
        let svg = roxmltree::Document::parse(&svg).unwrap();
        let texts = svg.descendants().filter(|node| node.has_tag_name("text"));
        Vec::from_iter(texts.map(|node| node.text().unwrap().trim())).join(" ")
    }

    /// `arguments` are split at spaces.
    pub fn wavefill(&self, arguments: &str) -> Command {
        self.process(arguments).into()
    }

    pub fn process(&self, arguments: &str) -> process::Command {
        let mut command = process::Command::new(env!("CARGO_BIN_EXE_wavefill"));
        command
            .current_dir(self.0.path())
            .args(arguments.split(' '))
            .env("XDG_CACHE_HOME", self.path("cache"))
            .env_remove("WAVEFILL_TUNING")
            .env_remove("CONDA_PREFIX")
            .env_remove("VIRTUAL_ENV")
            .env_remove("PYTHONPATH")
            .env_remove("ONNXRUNTIME_ROOT")
            .env_remove("INTEL_OPENVINO_DIR")
            .env_remove("MKLROOT")
            .env_remove("DNNLROOT");
        command
    }

    /// The command on the stand-in libraries, with one GPU for each of the comma-separated names in `arch`.
    pub fn on_fake(&self, arch: &str, arguments: &str) -> Command {
        self.process_on_fake(arch, arguments).into()
    }

    pub fn process_on_fake(&self, arch: &str, arguments: &str) -> process::Command {
        let mut command = self.process(arguments);
        command
            .envs(["ROCM_PATH", "CUDA_PATH", "MAGMA_HOME"].map(|name| (name, &*FAKE_ROOT)))
            // Otherwise a real GPU would be found through OpenCL.
            .env("OCL_ICD_VENDORS", "none.icd")
            // Otherwise each run would first try several counts.
            .env("GPU_MAX_HW_QUEUES", "4")
            .env("FAKE_ARCH", arch);
        command
    }

    /// The `run.json` of a run's directory.
    pub fn record(&self, directory: &str) -> serde_json::Value {
        self.json(&format!("{directory}/run.json"))
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub fn results(&self) -> Vec<Row> {
        self.results_in("out")
    }

    /// A run's rows in the order that they were requested. The file has them in the order that they finished.
    pub fn results_in(&self, directory: &str) -> Vec<Row> {
        let mut rows = rows_of(self.read(&format!("{directory}/results.csv")).as_bytes());
        let record = self.record(directory);
        let (order, groups) =
            (record["scope"]["implementations"].as_array().unwrap(), cells(&rows, "suite group"));
        rows.sort_by_cached_key(|row| {
            let group =
                groups.iter().position(|group| *group == format!("{} {}", row["suite"], row["group"]));
            (group, order.iter().position(|name| *name == row["impl"]))
        });
        rows
    }

    pub fn files_in(&self, directory: &str) -> Vec<String> {
        let files = fs::read_dir(self.path(directory)).unwrap();
        let mut names: Vec<_> = files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

/// The named cells of each row, joined by spaces.
pub fn cells(rows: &[Row], columns: &str) -> Vec<String> {
    rows.iter()
        .map(|row| columns.split(' ').map(|column| row[column].as_str()).collect::<Vec<_>>().join(" "))
        .collect()
}

pub fn rows_for<'a>(rows: &'a [Row], implementation: &str) -> Vec<&'a Row> {
    rows.iter().filter(|row| row["impl"] == implementation).collect()
}

pub fn rows_of(csv: &[u8]) -> Vec<Row> {
    csv::Reader::from_reader(csv).deserialize().map(Result::unwrap).collect()
}

/// The rows that a command prints, which must succeed.
pub fn printed_rows(mut command: Command) -> Vec<Row> {
    rows_of(&command.assert().success().get_output().stdout)
}

pub fn number(row: &Row, column: &str) -> f64 {
    row[column].parse().unwrap()
}
