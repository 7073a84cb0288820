//! Finds an engine's library, whose file name in a wheel has the whole version.

use std::fs;
use std::path::PathBuf;

use crate::arch::installation::{python_path, search_path};
use crate::backend::loader::{self, Loaded};
use crate::error::{Error, Result};

pub struct Places {
    /// The file's name without a version.
    pub file: &'static str,
    /// The variable that names an unpacked release, and the library's folders in one.
    pub root_variable: &'static str,
    pub in_root: &'static [&'static str],
    pub in_site_packages: &'static str,
}

impl Places {
    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let roots = search_path(self.root_variable).into_iter();
        roots
            .flat_map(|root| self.in_root.iter().map(move |folder| root.join(folder)))
            .chain(python_path().into_iter().map(|site| site.join(self.in_site_packages)))
            .chain(search_path("CONDA_PREFIX").into_iter().map(|prefix| prefix.join("lib")))
            .chain(search_path("LD_LIBRARY_PATH"))
    }

    pub fn load<Table>(
        &self,
        bind: impl FnOnce(libloading::Library) -> Result<Table>,
    ) -> Result<Loaded<Table>> {
        let in_folder = |folder: PathBuf| {
            let names = fs::read_dir(&folder).ok()?.flatten().flat_map(|file| file.file_name().into_string());
            Some((names.filter(|name| name.starts_with(self.file)).min()?, folder))
        };
        match self.folders().find_map(in_folder) {
            Some((name, folder)) => loader::load(None, &[name], &[folder], bind),
            None => loader::load(None, &[self.file.into(), format!("{}.1", self.file)], &[], bind).map_err(
                |error| {
                    Error::Unsupported(format!(
                        "{error}, nor under {} or CONDA_PREFIX, nor in the packages of python3",
                        self.root_variable
                    ))
                },
            ),
        }
    }
}
