//! Where a vendor's toolkit is installed. The build and the loader look in the same places.

use std::env;
use std::path::PathBuf;

use super::Vendor;

/// The environment variables that name a toolkit's root, as a cluster's modules set them.
pub fn root_variables(vendor: Vendor) -> [&'static str; 2] {
    match vendor {
        Vendor::Amd => ["ROCM_PATH", "HIP_PATH"],
        Vendor::Nvidia => ["CUDA_PATH", "CUDA_HOME"],
    }
}

pub fn roots_from_env(vendor: Vendor) -> Vec<PathBuf> {
    let values = root_variables(vendor).into_iter().filter_map(env::var_os);
    values.filter(|value| !value.is_empty()).map(PathBuf::from).collect()
}

/// Where the vendor's installer puts the toolkit.
pub fn default_root(vendor: Vendor) -> PathBuf {
    PathBuf::from(match vendor {
        Vendor::Amd => "/opt/rocm",
        Vendor::Nvidia => "/usr/local/cuda",
    })
}

/// The entries of a variable such as `PATH`.
pub fn search_path(variable: &str) -> Vec<PathBuf> {
    let value = env::var_os(variable).unwrap_or_default();
    env::split_paths(&value).filter(|folder| !folder.as_os_str().is_empty()).collect()
}
