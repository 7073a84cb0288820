//! Finds the Python that runs plug-ins, and the libraries that the process must share with it.

use std::mem;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::embedded::Host;
use super::is_script;
use crate::backend::loader;
use crate::error::Result;

/// A process can embed only one Python.
static CHOSEN: OnceLock<Interpreter> = OnceLock::new();

/// What `describe_python.py` prints.
#[derive(Clone, Serialize, Deserialize)]
pub struct Interpreter {
    pub executable: PathBuf,
    pub libpython: PathBuf,
    pub utf8_mode: i32,
    /// The real file of `libtorch_global_deps.so`, if PyTorch opens it through a link, as conda's does. What it needs
    /// is then found only through the search path of Python's executable, which this process lacks.
    pub torch_dependencies: Option<PathBuf>,
    /// A conda environment's own C++ library, which is newer than the system's.
    libstdcxx: Option<PathBuf>,
    /// Where its PyTorch takes the HIP runtime, or cuBLAS and cuDNN, from. A process can use only one of each.
    gpu_library_folders: Vec<PathBuf>,
}

impl Interpreter {
    /// Does nothing unless a plug-in is a Python file. It must be called before a GPU's runtime is loaded.
    pub fn choose_for(
        plugins: &[(String, PathBuf)],
        named: Option<&Path>,
    ) -> std::result::Result<(), String> {
        let script = plugins.iter().find(|(_, path)| is_script(path));
        let Some((name, _)) = script.filter(|_| Self::chosen().is_none()) else { return Ok(()) };
        let chosen = match named {
            Some(python) => Self::ask(python).map_err(|why| format!("--python {}: {why}", python.display())),
            None => Self::ask(Path::new("python3"))
                .map_err(|why| format!("--plugin {name}: python3: {why}. --python names another")),
        };
        chosen?.adopt().map_err(|error| format!("--plugin {name}: {error}"))
    }

    pub fn chosen() -> Option<&'static Self> {
        CHOSEN.get()
    }

    /// Makes it this process's Python, without starting it.
    pub fn adopt(self) -> Result<()> {
        let Self { libstdcxx, gpu_library_folders, .. } = CHOSEN.get_or_init(|| self);
        loader::PYTORCH_FOLDERS.get_or_init(|| gpu_library_folders.clone());
        // The first library of a name serves the whole process, and a baseline would load the system's.
        if let Some(file) = libstdcxx {
            // SAFETY: it is the C++ library that the user's Python runs with. It is never unloaded.
            mem::forget(unsafe { libloading::Library::new(file)? });
        }
        Ok(())
    }

    /// Runs Python's exit handlers, if this process has started it. Libraries remove their temporary files in those.
    pub fn exit() {
        Host::started().inspect(|host| _ = host.ask::<()>("stop", json!([])));
    }

    fn ask(python: &Path) -> std::result::Result<Self, String> {
        // The path is not resolved, since a virtual environment's Python is a link to one outside it.
        let program = if python.is_dir() { python.join("bin/python3") } else { python.into() };
        let mut command = Command::new(program);
        let output = command.args(["-c", include_str!("describe_python.py")]).stdin(Stdio::null()).output();
        let output = output.map_err(|error| error.to_string())?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr).trim().to_owned();
            return Err(if said.is_empty() { output.status.to_string() } else { said });
        }
        // Its start-up files may print too.
        let answer = output.stdout.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        serde_json::from_slice(answer).map_err(|_| "it is not a Python".into())
    }
}
