use std::collections::HashSet;

use super::case::Finding;
use super::catalog::{cases_of, entries_of};
use super::session::Session;
use crate::arch::{ARCHS, Arch, Family, GpuArch, OPENCL_CPU, OPENCL_GPU};
use crate::backend::{Queue, cpu};
use crate::exec::tests::devices::{Devices, device_tests, emulator};
use crate::kernels::{self, Loop};
use crate::plan::Planner;
use crate::problem::Dtype;

device_tests!(every_kernel_passes_its_check);

fn every_kernel_passes_its_check(devices: Devices) {
    let mut seen = HashSet::new();
    for dtype in [Dtype::F32, Dtype::Tf32, Dtype::F16, Dtype::F64] {
        for (arch, queue) in devices.open(dtype) {
            // A GPU's device is opened for the types in which its code differs from other families'.
            let precision = kernels::Element::planned(dtype).precision;
            let entries = entries_of(&arch).into_iter().filter(|entry| entry.precision == precision);
            for entry in entries.filter(|entry| seen.insert((arch.name(), entry.name))) {
                let mut session = Session::default();
                for (index, case) in session.prepare(&queue, entry.name, &[]).unwrap().iter().enumerate() {
                    let finding = session.run(&queue, index);
                    assert_eq!(finding, Ok(Finding::Right), "{} {}: {}", arch.name(), entry.name, case.name);
                }
            }
        }
    }
}

#[test]
fn every_kernel_has_cases_that_launch_it_and_otherwise_only_kernels_checked_before_it() {
    let gpus = ARCHS.iter().chain([&OPENCL_GPU, &OPENCL_CPU]);
    for arch in gpus.map(Arch::from).chain([cpu::best().describe().unwrap().arch.unwrap()]) {
        let (entries, planner) = (entries_of(&arch), Planner::new(arch));
        assert!(
            arch.gpu().is_none_or(|gpu| kernels::entries(gpu).iter().all(|entry| entries.contains(entry)))
        );
        for (position, &entry) in entries.iter().enumerate() {
            let (cases, label) =
                (cases_of(entry, &arch, &planner).unwrap(), format!("{} {}", arch.name(), entry.name));
            let has = |word: &str| cases.iter().any(|case| case.name.contains(word));
            assert!(!cases.is_empty() && cases.iter().all(|case| case.kernels.contains(&entry)), "{label}");
            assert!(
                cases.iter().flat_map(|case| &case.kernels).all(|other| entries[..=position].contains(other)),
                "{label}"
            );
            let needs_a_gemm = matches!(
                entry.main_loop,
                Loop::Experts | Loop::ExpertTableBuilder | Loop::Cells | Loop::Winograd
            );
            assert!(needs_a_gemm || cases[0].kernels.iter().all(|&other| other == entry), "{label}");
            assert!(
                !entry.name.ends_with("_half") || (has("bf16, ") && cases[0].dtype == Dtype::F16),
                "{label}"
            );
            if entry.main_loop == Loop::Persistent {
                let has_clusters = arch.gpu().is_some_and(|gpu| gpu.family == Family::Hopper);
                assert!(has("within a block") && (has("through memory") || arch.cus() == 1), "{label}");
                assert_eq!(has("within a cluster"), has_clusters, "{label}");
            } else {
                assert!(entry.tiles.iter().all(|tile| has(&format!(" {tile} tiles"))), "{label}");
            }
        }
    }
}

#[test]
fn only_the_cases_that_need_a_failed_kernel_are_blocked() {
    let queue = Queue::of(&emulator(GpuArch::named("gfx942").unwrap()));
    let blockers = |kernel, failed: &str| {
        let failed = Vec::from_iter(failed.split(' ').map(String::from));
        let cases = Session::default().prepare(&queue, kernel, &failed).unwrap();
        Vec::from_iter(cases.into_iter().map(|case| case.blocked_by.unwrap_or_default()))
    };
    assert_eq!(blockers("conv_staged_64", "map conv_staged_64"), ["", "", "", "map"]);
    for failed in ["direct_32 staged_64", "direct_32 staged_128", "staged_64 staged_128"] {
        assert_eq!(blockers("experts", failed), ["", ""]);
    }
    assert_eq!(
        blockers("experts", "thin direct_32 staged_64 staged_128").iter().position(String::is_empty),
        None
    );
}
