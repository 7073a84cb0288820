//! Where a vendor's toolkit is installed. The build and the loader look in the same places.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::Vendor;

/// pip's ROCm is several packages side by side. The last, if it is installed, adds headers and links to the others.
const PIP_PACKAGES: [&str; 3] = ["_rocm_sdk_core", "_rocm_sdk_libraries", "_rocm_sdk_devel"];

/// The environment variables that name a toolkit's root, as a cluster's modules set them.
pub fn root_variables(vendor: Vendor) -> &'static [&'static str] {
    match vendor {
        Vendor::Amd => &["ROCM_PATH", "HIP_PATH", "ROCM_HOME"],
        Vendor::Nvidia => &["CUDA_PATH", "CUDA_HOME"],
    }
}

/// Every place where a toolkit may be, best first. Each may have `bin`, `lib` and `include`, or may not exist.
#[cfg_attr(not(feature = "harness"), allow(dead_code, reason = "the build script uses it"))]
pub fn roots(vendor: Vendor) -> Vec<PathBuf> {
    let all = [roots_from_env(vendor), roots_of_compiler(vendor), fallback_roots(vendor)].concat();
    all.iter()
        .enumerate()
        .filter(|&(index, root)| !all[..index].contains(root))
        .map(|(_, root)| root.clone())
        .collect()
}

pub fn roots_from_env(vendor: Vendor) -> Vec<PathBuf> {
    paths_in(root_variables(vendor)).flat_map(|root| parts_of(&root)).collect()
}

/// The toolkit of the `hipcc` or `nvcc` on `PATH`. pip's hipcc is a script in the `bin` of a Python environment.
pub fn roots_of_compiler(vendor: Vendor) -> Vec<PathBuf> {
    let compiler = on_path(if vendor == Vendor::Amd { "hipcc" } else { "nvcc" });
    let Some(prefix) = compiler.and_then(|compiler| prefix_of(&compiler.canonicalize().ok()?)) else {
        return Vec::new();
    };
    let of_pip = site_packages(&prefix).into_iter().filter(|_| vendor == Vendor::Amd);
    parts_of(&prefix).into_iter().chain(of_pip.flat_map(|site| pip_packages(&site))).collect()
}

/// Where the vendor's installer puts the toolkit, and then the ROCm in Python's packages: pip's, or PyTorch's own.
pub fn fallback_roots(vendor: Vendor) -> Vec<PathBuf> {
    let mut roots = vec![default_root(vendor)];
    for site in if vendor == Vendor::Amd { python_path() } else { Vec::new() } {
        roots.extend(pip_packages(&site));
        roots.extend(Some(site.join("torch")).filter(|torch| torch.join("lib/libamdhip64.so").exists()));
    }
    roots
}

pub fn default_root(vendor: Vendor) -> PathBuf {
    PathBuf::from(match vendor {
        Vendor::Amd => "/opt/rocm",
        Vendor::Nvidia => "/usr/local/cuda",
    })
}

/// The roots that make one installation with this one, starting with itself. Only pip's has several.
pub fn parts_of(root: &Path) -> Vec<PathBuf> {
    let siblings = root.parent().filter(|_| is_pip_package(root)).map(pip_packages).unwrap_or_default();
    [root.into()].into_iter().chain(siblings.into_iter().filter(|sibling| sibling != root)).collect()
}

pub fn is_pip_package(root: &Path) -> bool {
    PIP_PACKAGES.iter().any(|package| name_starts_with(root, package))
}

/// Whether this is PyTorch's folder, where a ROCm wheel keeps its own libraries, with no version in their names.
pub fn is_pytorch(root: &Path) -> bool {
    root.ends_with("torch") || root.ends_with("libtorch")
}

/// The entries of a variable such as `PATH`.
pub fn search_path(variable: &str) -> Vec<PathBuf> {
    let value = env::var_os(variable).unwrap_or_default();
    env::split_paths(&value).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

fn paths_in(variables: &[&str]) -> impl Iterator<Item = PathBuf> {
    variables.iter().filter_map(env::var_os).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn on_path(program: &str) -> Option<PathBuf> {
    let is_executable = |file: fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
    let mut files = search_path("PATH").into_iter().map(|folder| folder.join(program));
    files.find(|file| file.metadata().is_ok_and(is_executable))
}

/// The folder that holds a program's `bin`.
fn prefix_of(program: &Path) -> Option<PathBuf> {
    Some(program.parent()?.parent()?.into())
}

fn name_starts_with(path: &Path, start: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
}

/// The subfolders whose names start so, in order.
fn subfolders(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut folders: Vec<_> = entries.filter(|path| name_starts_with(path, start) && path.is_dir()).collect();
    folders.sort();
    folders
}

/// Their names may end in a family of GPUs, as `_rocm_sdk_libraries_gfx94X_dcgpu` does.
fn pip_packages(site: &Path) -> Vec<PathBuf> {
    let all = subfolders(site, "_rocm_sdk_");
    let called = |package| all.iter().filter(move |folder| name_starts_with(folder, package)).cloned();
    PIP_PACKAGES.into_iter().flat_map(called).collect()
}

fn site_packages(prefix: &Path) -> Vec<PathBuf> {
    let versions = ["lib", "lib64"].into_iter().flat_map(|lib| subfolders(&prefix.join(lib), "python3"));
    let sites =
        versions.flat_map(|version| ["site-packages", "dist-packages"].map(|site| version.join(site)));
    sites.filter(|site| site.is_dir()).collect()
}

/// Where the Python in use would import from. Starting it to ask would be too slow for a library.
pub fn python_path() -> Vec<PathBuf> {
    let mut prefixes: Vec<_> = paths_in(&["VIRTUAL_ENV", "CONDA_PREFIX"]).collect();
    // A virtual environment's interpreter is a link to the system's, so it is not resolved.
    let of_interpreter = on_path("python3").and_then(|python| prefix_of(&python));
    let is_system = |prefix: &PathBuf| prefix == Path::new("/usr") || prefix == Path::new("/");
    prefixes.extend(of_interpreter.clone().filter(|prefix| !is_system(prefix)));
    prefixes.extend(paths_in(&["HOME"]).map(|home| home.join(".local")));
    if of_interpreter.as_ref().is_some_and(is_system) {
        prefixes.extend(["/usr/local", "/usr"].map(PathBuf::from));
    }
    search_path("PYTHONPATH")
        .into_iter()
        .chain(prefixes.iter().flat_map(|prefix| site_packages(prefix)))
        .collect()
}
