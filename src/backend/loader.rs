//! Finds a vendor's shared libraries at run time.

use std::error::Error as _;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, ptr};

use libloading::Library;
use libloading::os::unix::{self, RTLD_LAZY, RTLD_LOCAL};

use crate::arch::Vendor;
use crate::arch::installation::{self, default_root, root_variables, search_path};
use crate::error::Error;

/// Folders that are searched before any other for a GPU vendor's libraries, because a PyTorch in this process uses those.
pub static PYTORCH_FOLDERS: OnceLock<Vec<PathBuf>> = OnceLock::new();

impl From<libloading::Error> for Error {
    fn from(error: libloading::Error) -> Self {
        Self::Device(error.source().map_or(error.to_string(), ToString::to_string))
    }
}

pub struct Loaded<Table: 'static> {
    /// Never unloaded: a library's own threads and exit handlers would outlive its code.
    pub table: &'static Table,
    /// Only a file name if the system's loader found a library of no GPU vendor.
    pub path: PathBuf,
}

/// Loads the first of `names` from the first folder that has one, so that a toolkit named by the environment wins over
/// a newer one elsewhere. The `preferred` folders are searched first.
pub fn load<Table>(
    vendor: impl Into<Option<Vendor>>,
    names: &[String],
    preferred: &[PathBuf],
    bind: impl FnOnce(Library) -> Result<Table, Error>,
) -> Result<Loaded<Table>, Error> {
    load_with(RTLD_LAZY | RTLD_LOCAL, vendor, names, preferred, bind)
}

/// Like `load`, with these `dlopen` flags.
pub fn load_with<Table>(
    flags: c_int,
    vendor: impl Into<Option<Vendor>>,
    names: &[String],
    preferred: &[PathBuf],
    bind: impl FnOnce(Library) -> Result<Table, Error>,
) -> Result<Loaded<Table>, Error> {
    let vendor = vendor.into();
    let of_pytorch = vendor.and(PYTORCH_FOLDERS.get()).map_or(&[][..], Vec::as_slice);
    let folders = [of_pytorch, preferred, &search_folders(vendor)].concat();
    let (library, path) = find(flags, names, &folders, |_| true).map_err(|failure| {
        let toolkits = vendor.map(toolkit_places).unwrap_or_default();
        let places =
            format!("{}{toolkits}on LD_LIBRARY_PATH, or among the system's libraries", listed(preferred));
        not_loaded(failure, names, &places)
    })?;
    let (library, path) = if vendor.is_some() { located(library, path) } else { (library, path) };
    Loaded::new(library, path, bind)
}

/// Loads one of ROCm's libraries for the HIP runtime in the file `runtime`. It is never taken from an installation that
/// has another runtime, for which it would have been built.
#[cfg(feature = "harness")]
pub fn load_for_hip<Table>(
    runtime: &Path,
    names: &[String],
    bind: impl FnOnce(Library) -> Result<Table, Error>,
) -> Result<Loaded<Table>, Error> {
    use std::os::unix::fs::MetadataExt;

    // pip's development package has hard links to the runtime, so paths cannot be compared.
    let identity = |file: &Path| file.metadata().ok().map(|file| (file.dev(), file.ino()));
    let is_ours = |library: &Path| {
        let files = beside(library).into_iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten();
        let runtimes = files.flatten().map(|file| file.path()).filter(|file| is_hip_runtime(file));
        let runtimes: Vec<_> = runtimes.filter_map(|file| identity(&file)).collect();
        runtimes.is_empty() || identity(runtime).is_none_or(|ours| runtimes.contains(&ours))
    };
    let nearby = beside(runtime);
    let folders = [nearby.clone(), search_folders(Some(Vendor::Amd))].concat();
    let (library, path) = find(RTLD_LAZY | RTLD_LOCAL, names, &folders, is_ours).map_err(|failure| {
        not_loaded(failure, names, &format!("{}or anywhere else that ROCm is looked for", listed(&nearby)))
    })?;
    let (library, path) = located(library, path);
    Loaded::new(library, path, bind)
}

/// Binds the first of `names` that the process has already loaded, from any path.
pub fn already_loaded<Table>(
    names: &[PathBuf],
    bind: impl FnOnce(Library) -> Result<Table, Error>,
) -> Option<Result<Loaded<Table>, Error>> {
    // SAFETY: with these flags nothing is loaded, so no initialiser runs.
    let open = |name| unsafe { unix::Library::open(Some(name), libc::RTLD_NOLOAD | RTLD_LAZY) };
    let (library, path) = names.iter().find_map(|name| Some(located(open(name).ok()?, name.clone())))?;
    Some(Loaded::new(library, path, bind))
}

/// The HIP runtimes that the process has loaded, whatever their versions. PyTorch's is first, since its memory and
/// streams are the ones that we would be given.
pub fn loaded_hip_runtimes() -> Vec<PathBuf> {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let file_of = |line: &[u8]| {
        Some(PathBuf::from(OsStr::from_bytes(&line[line.iter().position(|&byte| byte == b'/')?..])))
    };
    let mut files: Vec<_> = maps.split(|&byte| byte == b'\n').filter_map(file_of).collect();
    files.retain(|file| is_hip_runtime(file));
    let is_of_python = |root: &Path| installation::is_pytorch(root) || installation::is_pip_package(root);
    files.sort_by_key(|file| !file.ancestors().nth(2).is_some_and(is_of_python));
    files
}

fn is_hip_runtime(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.as_bytes().starts_with(b"libamdhip64"))
}

/// The library folders of this library's installation, starting with its own.
#[cfg(feature = "harness")]
pub fn beside(library: &Path) -> Vec<PathBuf> {
    let Some(folder) = library.parent().filter(|folder| !folder.as_os_str().is_empty()) else {
        return Vec::new();
    };
    let other_parts = folder.parent().map(installation::parts_of).into_iter().flatten().skip(1);
    [folder.into()].into_iter().chain(other_parts.map(|root| root.join("lib"))).collect()
}

pub fn library_folders(root: PathBuf) -> [PathBuf; 2] {
    [root.join("lib64"), root.join("lib")]
}

impl<Table> Loaded<Table> {
    fn new(
        library: unix::Library,
        path: PathBuf,
        bind: impl FnOnce(Library) -> Result<Table, Error>,
    ) -> Result<Self, Error> {
        Ok(Self { table: Box::leak(bind(library.into())?.into()), path })
    }
}

/// Where libraries are looked for, in order. The empty path stands for the system's loader.
fn search_folders(vendor: Option<Vendor>) -> Vec<PathBuf> {
    let under =
        |roots: fn(Vendor) -> Vec<PathBuf>| vendor.into_iter().flat_map(roots).flat_map(library_folders);
    under(installation::roots_from_env)
        .chain(search_path("LD_LIBRARY_PATH"))
        .chain(under(installation::roots_of_compiler))
        .chain([PathBuf::new()])
        .chain(under(installation::fallback_roots))
        .collect()
}

fn toolkit_places(vendor: Vendor) -> String {
    let others = match vendor {
        Vendor::Amd => "beside hipcc, in Python's rocm and torch packages",
        Vendor::Nvidia => "beside nvcc",
    };
    format!("under {} or {}, {others}, ", root_variables(vendor).join(", "), default_root(vendor).display())
}

fn listed(folders: &[PathBuf]) -> String {
    folders.iter().map(|folder| format!("in {}, ", folder.display())).collect()
}

fn not_loaded(failure: Option<String>, names: &[String], places: &str) -> Error {
    Error::Unsupported(failure.unwrap_or_else(|| format!("{} not found {places}", names.join(" / "))))
}

/// The files of these names in a folder. PyTorch's wheels drop the versions from the names.
fn files_in(folder: &Path, names: &[String]) -> Vec<PathBuf> {
    let is_wheel = folder.parent().is_some_and(installation::is_pytorch);
    let unversioned =
        names.first().filter(|_| is_wheel).and_then(|name| Some(&name[..name.find(".so.")? + 3]));
    names.iter().map(String::as_str).chain(unversioned).map(|name| folder.join(name)).collect()
}

/// The first library that loads and `is_ours`, or else what was wrong with the first that exists.
fn find(
    flags: c_int,
    names: &[String],
    folders: &[PathBuf],
    is_ours: impl Fn(&Path) -> bool,
) -> Result<(unix::Library, PathBuf), Option<String>> {
    let mut first_error = None;
    let foreign = |path: &Path| format!("{} is of another installation than the runtime", path.display());
    for path in folders.iter().flat_map(|folder| files_in(folder, names)) {
        let exists = path.components().count() > 1 && path.exists();
        if exists && !is_ours(&path) {
            first_error.get_or_insert(foreign(&path));
            continue;
        }
        // SAFETY: loading runs the library's initialisers. It is a vendor's library that the user installed.
        match unsafe { unix::Library::open(Some(&path), flags) } {
            Ok(library) => {
                // Only now is it known where the system's loader found it.
                let (library, file) = located(library, path.clone());
                if is_ours(&file) {
                    return Ok((library, path));
                }
                first_error.get_or_insert(foreign(&file));
                std::mem::forget(library);
            }
            Err(error) if exists => {
                first_error.get_or_insert(format!(
                    "{} does not load: {}",
                    path.display(),
                    Error::from(error)
                ));
            }
            Err(_) => {}
        }
    }
    Err(first_error)
}

/// The library with its whole path, if it was opened by its name alone.
fn located(library: unix::Library, path: PathBuf) -> (unix::Library, PathBuf) {
    /// The start of the dynamic linker's `link_map`.
    #[repr(C)]
    struct LinkMap {
        address: usize,
        file: *const c_char,
    }
    if path.components().count() > 1 {
        return (library, path);
    }
    let (handle, mut map) = (library.into_raw(), ptr::null::<LinkMap>());
    // SAFETY: the handle is open, and is owned again at once. The call writes one pointer, to a map that has a C string
    // and lives as long as the library.
    unsafe {
        let is_known = libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast::<c_void>()) == 0;
        let file = is_known.then(|| PathBuf::from(OsStr::from_bytes(CStr::from_ptr((*map).file).to_bytes())));
        (unix::Library::from_raw(handle), file.unwrap_or(path))
    }
}

/// A function of a generated table, or the error that the library is too old to have it.
macro_rules! function {
    ($table:expr, $name:ident) => {
        $table.$name.as_ref().map_err(|_| {
            $crate::error::Error::Unsupported(
                concat!("the installed library is too old to have ", stringify!($name)).into(),
            )
        })
    };
}

/// Calls a function of a generated table, and passes its status to `$checker.check(name, status)`.
macro_rules! checked {
    ($checker:expr, $table:expr, $name:ident($($argument:expr),*)) => {
        $crate::backend::loader::function!($table, $name)
            .and_then(|function| $checker.check(stringify!($name), function($($argument),*)))
    };
}
pub(crate) use {checked, function};

/// The text in a buffer that a C function filled.
pub fn text_of(buffer: &[c_char]) -> String {
    let bytes: &[u8] = bytemuck::cast_slice(buffer);
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// The name that a library gave a status code, or its number if there is none.
///
/// # Safety
/// `name` is null or a C string.
pub unsafe fn status_name(name: *const c_char, status: u32) -> String {
    if name.is_null() {
        return format!("status {status}");
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned()
}
