//! Finds a vendor's shared libraries at run time.

use std::error::Error as _;
use std::ffi::{CStr, c_char, c_int};
use std::path::PathBuf;

use libloading::Library;
use libloading::os::unix::{self, RTLD_LAZY, RTLD_LOCAL};

use crate::arch::Vendor;
use crate::arch::installation::{default_root, root_variables, roots_from_env, search_path};
use crate::error::Error;

impl From<libloading::Error> for Error {
    fn from(error: libloading::Error) -> Self {
        Self::Device(error.source().map_or(error.to_string(), ToString::to_string))
    }
}

pub struct Loaded<Table: 'static> {
    /// Never unloaded: a library's own threads and exit handlers would outlive its code.
    pub table: &'static Table,
    /// Only a file name if the system's loader found the library.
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
    let (library, path) = find(flags, vendor.into(), names, preferred).map_err(Error::Unsupported)?;
    Ok(Loaded { table: Box::leak(bind(library)?.into()), path })
}

/// Binds the first of `names` that the process has already loaded, from any path.
pub fn already_loaded<Table>(
    names: &[String],
    bind: impl FnOnce(Library) -> Result<Table, Error>,
) -> Option<Result<Loaded<Table>, Error>> {
    let flags = libc::RTLD_NOLOAD | libc::RTLD_LAZY;
    // SAFETY: with these flags nothing is loaded, so no initialiser runs.
    let find = |name| Some((unsafe { unix::Library::open(Some(name), flags) }.ok()?, name));
    let (library, name) = names.iter().find_map(find)?;
    Some(bind(library.into()).map(|table| Loaded { table: Box::leak(table.into()), path: name.into() }))
}

/// The folder of this library, to search for others of its installation. Empty if the system's loader found it.
#[cfg(feature = "harness")]
pub fn beside(library: &std::path::Path) -> Vec<PathBuf> {
    Vec::from_iter(library.parent().filter(|folder| !folder.as_os_str().is_empty()).map(PathBuf::from))
}

pub fn library_folders(root: PathBuf) -> [PathBuf; 2] {
    [root.join("lib64"), root.join("lib")]
}

fn find(
    flags: c_int,
    vendor: Option<Vendor>,
    names: &[String],
    preferred: &[PathBuf],
) -> Result<(Library, PathBuf), String> {
    let by_system_loader = PathBuf::new();
    let folders = preferred
        .iter()
        .cloned()
        .chain(vendor.into_iter().flat_map(roots_from_env).flat_map(library_folders))
        .chain(search_path("LD_LIBRARY_PATH"))
        .chain([by_system_loader])
        .chain(vendor.map(default_root).into_iter().flat_map(library_folders));

    let mut first_error = None;
    for path in folders.flat_map(|folder| names.iter().map(move |name| folder.join(name))) {
        // SAFETY: loading runs the library's initialisers. It is a vendor's library that the user installed.
        match unsafe { unix::Library::open(Some(&path), flags) } {
            Ok(library) => return Ok((library.into(), path)),
            Err(error) if path.is_absolute() && path.exists() => {
                let cause = Error::from(error);
                first_error.get_or_insert(format!("{} does not load: {cause}", path.display()));
            }
            Err(_) => {}
        }
    }
    Err(first_error.unwrap_or_else(|| {
        let under = |vendor| {
            let [root, other_root] = root_variables(vendor);
            format!("under {root}, {other_root} or {}, ", default_root(vendor).display())
        };
        let before: String = preferred.iter().map(|folder| format!("in {}, ", folder.display())).collect();
        format!(
            "{} not found {before}{}on LD_LIBRARY_PATH, or among the system's libraries",
            names.join(" / "),
            vendor.map(under).unwrap_or_default()
        )
    }))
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
