//! Detects the machine's GPUs without loading any vendor library.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use super::Vendor;

/// This variable makes ROCm treat every GPU as another architecture. It is often set for Radeons that rocBLAS lacks.
pub const AMD_OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";

/// The architecture of each of the vendor's GPUs, such as `gfx90a` or `sm_89`, and any that `AMD_OVERRIDE` names.
#[allow(dead_code, reason = "the library alone does not use it, but the build script does")]
pub fn present_archs(vendor: Vendor) -> Vec<String> {
    match vendor {
        Vendor::Amd => {
            let mut archs = amd_archs(Path::new("/sys/class/kfd/kfd/topology/nodes"));
            let assumed = env::var(AMD_OVERRIDE).ok().and_then(|version| arch_of_override(&version));
            archs.extend(assumed.filter(|arch| !archs.is_empty() && !archs.contains(arch)));
            archs
        }
        Vendor::Nvidia => {
            let query = ["--query-gpu=compute_cap", "--format=csv,noheader"];
            let answer = Command::new("nvidia-smi").args(query).output();
            answer.map(|answer| nvidia_archs(&String::from_utf8_lossy(&answer.stdout))).unwrap_or_default()
        }
    }
}

fn arch_of_override(version: &str) -> Option<String> {
    let parts: Option<Vec<u32>> = version.trim().split('.').map(|part| part.parse().ok()).collect();
    parts?.try_into().ok().map(amd_name)
}

fn amd_name([major, minor, stepping]: [u32; 3]) -> String {
    format!("gfx{major}{minor:x}{stepping:x}")
}

fn amd_archs(nodes: &Path) -> Vec<String> {
    let arch_of = |node: fs::DirEntry| {
        let properties = fs::read_to_string(node.path().join("properties")).ok()?;
        let version = properties.lines().find_map(|line| line.strip_prefix("gfx_target_version "))?;
        // CPUs are nodes too, with version 0.
        let version = version.trim().parse::<u32>().ok().filter(|&version| version != 0)?;
        Some(amd_name([version / 10_000, version / 100 % 100, version % 100]))
    };
    fs::read_dir(nodes).into_iter().flatten().flatten().filter_map(arch_of).collect()
}

fn nvidia_archs(capabilities: &str) -> Vec<String> {
    let arch_of = |line: &str| {
        let (major, minor) = line.trim().split_once('.')?;
        Some(format!("sm_{}{}", major.parse::<u32>().ok()?, minor.parse::<u32>().ok()?))
    };
    capabilities.lines().filter_map(arch_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_amd_drivers_version_numbers_become_names_and_cpus_are_left_out() {
        let nodes = tempfile::tempdir().unwrap();
        for (node, version) in [0, 90010, 110000].into_iter().enumerate() {
            let folder = nodes.path().join(node.to_string());
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("properties"), format!("simd_count 4\ngfx_target_version {version}\n"))
                .unwrap();
        }
        let mut archs = amd_archs(nodes.path());
        archs.sort();
        assert_eq!(archs, ["gfx1100", "gfx90a"]);
    }

    #[test]
    fn an_override_is_three_numbers() {
        let names = ["10.3.0", " 9.0.10\n", "11.0", "gfx1030", ""].map(arch_of_override);
        assert_eq!(names, [Some("gfx1030".into()), Some("gfx90a".into()), None, None, None]);
    }

    #[test]
    fn an_error_from_nvidia_smi_is_no_gpu() {
        assert_eq!(nvidia_archs("9.0\n12.0\n"), ["sm_90", "sm_120"]);
        assert!(nvidia_archs("NVIDIA-SMI has failed. Make sure that the driver is installed.").is_empty());
    }
}
