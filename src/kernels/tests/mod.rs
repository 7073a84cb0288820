//! Checks on what the GPU compilers made of the kernels.

mod cdna;
mod occupancy;
mod sass;

use std::process::Command;
use std::{env, fs};

use super::*;
use crate::arch::{Family, Precision, Vendor, gfx_major};

/// Each of a vendor's targets in this build, with the path of its code object. There must be one.
fn code_objects(vendor: Vendor) -> Vec<(GpuArch, String)> {
    let names = CODE_OBJECTS.iter().map(|code| code.arch).filter(|&name| name != PTX);
    let archs = names.map(|name| GpuArch::named(name).unwrap());
    let archs = archs.filter(|arch| arch.family.vendor() == Some(vendor));
    let objects = Vec::from_iter(archs.map(|arch| (arch, format!("{}/{}.code", env!("OUT_DIR"), arch.name))));
    assert!(!objects.is_empty(), "this build has no {vendor:?} target: {LEFT_OUT:?}");
    objects
}

fn output_of(tool: &str, arguments: &[&str]) -> String {
    let output =
        Command::new(tool).args(arguments).output().unwrap_or_else(|error| panic!("{tool}: {error}"));
    assert!(output.status.success(), "{tool}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The number that follows each `label`.
fn numbers_after(label: &str, text: &str) -> Vec<u32> {
    text.split(label).skip(1).map(|rest| rest.split_whitespace().next().unwrap().parse().unwrap()).collect()
}

/// Whether a kernel is expected to have neither a matrix instruction nor wide loads.
fn takes_single_elements(entry: &Entry) -> bool {
    entry.main_loop == Loop::Skinny || (entry.tiles.is_empty() && entry.main_loop != Loop::Channelwise)
}

/// Whether branch-free code waits for global memory between two matrix instructions.
fn waits_while_multiplying(kernel: &str) -> bool {
    let is_matrix = |line: &&str| line.contains("v_mfma") || line.contains("v_wmma");
    let waits = |line: &&str| line.contains("vmcnt") || line.contains("loadcnt");
    kernel.split("branch").any(|straight| {
        let lines = straight.lines().skip_while(|line| !is_matrix(line));
        lines.skip_while(|line| !waits(line)).any(|line| is_matrix(&line))
    })
}

#[test]
#[ignore = "needs a target of every GPU family in the build"]
fn every_family_compiles() {
    let has = |family| CODE_OBJECTS.iter().any(|code| GpuArch::named(code.arch).unwrap().family == family);
    // No clang before 23 knows gfx1170.
    let is_whole = LEFT_OUT.iter().all(|&(name, _)| name == "gfx1170");
    assert!(is_whole && Family::ALL.into_iter().all(has), "{LEFT_OUT:?}");
}

#[test]
#[ignore = "needs a GPU target in the build"]
fn each_code_object_has_its_entry_points() {
    assert_ne!(CODE_OBJECTS.len(), 0, "this build has no GPU target: {LEFT_OUT:?}");
    for code in CODE_OBJECTS {
        let arch = &GpuArch::named(code.arch).unwrap();
        let (start, after_a_name) =
            if arch.name == PTX { (&b"//"[..], '(') } else { (&b"\x7fELF"[..], '\0') };
        assert!(code.image.starts_with(start) && code.image.as_ptr().addr() % 64 == 0);
        for entry in entries(arch) {
            let symbol = format!("{}{after_a_name}", entry.name);
            let is_present = code.image.windows(symbol.len()).any(|bytes| bytes == symbol.as_bytes());
            assert!(is_present, "{} {}", arch.name, entry.name);
        }
    }
}

#[test]
#[ignore = "needs an AMD target in the build, and LLVM 22's tools"]
fn amd_kernels_do_not_spill_and_use_wide_loads_and_their_best_instruction() {
    for (arch, path) in code_objects(Vendor::Amd) {
        let (notes, count) = (output_of("llvm-readelf-22", &["--notes", &path]), entries(&arch).len());
        assert_eq!(numbers_after(".private_segment_fixed_size:", &notes), vec![0; count], "{}", arch.name);
        assert_eq!(numbers_after(".wavefront_size:", &notes), vec![arch.family.wave_size(); count]);

        let code = output_of("llvm-objdump-22", &["-d", &path]);
        let kernels: Vec<_> = code.split(">:\n").skip(1).collect();
        assert_eq!(kernels.len(), count);
        for (kernel, entry) in kernels.into_iter().zip(entries(&arch)) {
            let label = format!("{} {}", arch.name, entry.name);
            let is_staged_f32 = (entry.main_loop, entry.precision) == (Loop::Staged, Precision::F32);
            if is_staged_f32 && matches!(arch.family, Family::Rdna3 | Family::Rdna4) {
                // The main loops read LDS, and the epilogue's point-wise functions do not.
                let loops = String::from_iter(kernel.split("branch").filter(|code| code.contains("ds_load")));
                let [paired, alone] = ["v_dual_fmac", "v_fmac"].map(|name| loops.matches(name).count());
                assert!(paired > 10 * alone, "{label}: {paired}, {alone}");
            }
            assert!(!kernel.contains("flat_load") && !kernel.contains("flat_store"), "{}", arch.name);
            if takes_single_elements(entry) {
                continue;
            }
            let multiplies_one_row = state_rows_per_multiply(arch.family, entry.precision) == 1;
            let instructions: &[&str] = match (entry.precision, arch.family, arch.name) {
                _ if entry.main_loop == Loop::Channelwise => &[],
                _ if entry.main_loop == Loop::Persistent && multiplies_one_row => &[],
                (Precision::F32, Family::Cdna, _) => &["v_mfma_f32_16x16x4"],
                (Precision::F32, Family::Cdna5, _) => &["v_wmma_f32_16x16x4_f32"],
                (Precision::Tf32, ..) => &["v_mfma_f32_16x16x8_xf32"],
                (Precision::Half, _, "gfx908") => &["v_mfma_f32_16x16x16f16", "v_mfma_f32_16x16x8bf16"],
                (Precision::Half, _, "gfx90a") => &["v_mfma_f32_16x16x16f16", "v_mfma_f32_16x16x16bf16_1k"],
                (Precision::Half, _, "gfx942") => &["v_mfma_f32_16x16x16_f16", "v_mfma_f32_16x16x16_bf16"],
                (Precision::Half, _, "gfx950") => &["v_mfma_f32_16x16x32_f16", "v_mfma_f32_16x16x32_bf16"],
                (Precision::Half, Family::Rdna3 | Family::Rdna4, _) => {
                    &["v_wmma_f32_16x16x16_f16", "v_wmma_f32_16x16x16_bf16"]
                }
                (Precision::Half, Family::Cdna5, _) => {
                    &["v_wmma_f32_16x16x32_f16", "v_wmma_f32_16x16x32_bf16"]
                }
                (Precision::Half, _, "gfx900") => &[],
                (Precision::Half, Family::Gcn | Family::Rdna2, _) => &["v_dot2"],
                (Precision::F64, Family::Cdna, "gfx90a" | "gfx942" | "gfx950") => &["v_mfma_f64_16x16x4"],
                _ => &[],
            };
            assert!(instructions.iter().all(|name| kernel.contains(name)), "{label}");
            let has_matrix = ["v_mfma", "v_wmma", "v_dot2"].iter().any(|name| kernel.contains(name));
            assert_eq!(has_matrix, !instructions.is_empty(), "{label}");
            // The interleaved loop waits on purpose, for loads that it started a K-tile earlier.
            assert!(entry.is_interleaved(arch.family) || !waits_while_multiplying(kernel), "{label}");
            if entry.main_loop == Loop::Persistent {
                // A poll that one CU's or one die's cache could answer would never see another block's store.
                let scope = match (arch.family, arch.name) {
                    (_, "gfx942" | "gfx950") => " sc1",
                    (_, name) if gfx_major(name) >= Some(12) => " scope:SCOPE_DEV",
                    _ => " glc",
                };
                let is_scoped_load = |line: &str| line.contains("global_load") && line.contains(scope);
                assert!(kernel.lines().any(is_scoped_load), "{label}");
            }
            assert!(
                ["global_load_dwordx4", "global_load_b128", "buffer_load_dwordx4"]
                    .iter()
                    .any(|load| kernel.contains(load)),
                "{label}"
            );
        }
    }
}

#[test]
#[ignore = "needs an NVIDIA target in the build, and cuobjdump"]
fn nvidia_kernels_do_not_spill_and_use_their_best_instruction() {
    for (arch, path) in code_objects(Vendor::Nvidia) {
        let log = fs::read_to_string(path.replace(".code", ".log")).unwrap();
        let without_spills = log.matches(" 0 bytes stack frame, 0 bytes spill stores").count();
        assert_eq!(without_spills, entries(&arch).len(), "{}: {log}", arch.name);
        assert!(!log.contains("serialized"), "{log}");

        let code = output_of("cuobjdump", &["-sass", &path]);
        for entry in entries(&arch) {
            let heading = format!("{}\n", entry.name);
            let kernel = code.split("Function : ").find(|kernel| kernel.starts_with(&heading)).unwrap();
            let instructions: &[&str] = match (entry.main_loop, entry.precision) {
                _ if takes_single_elements(entry) => continue,
                (Loop::Persistent, Precision::F32) => &["FFMA", "LDG.E.128.STRONG.GPU", "STG.E.STRONG.GPU"],
                (Loop::Channelwise, _) => &[],
                (Loop::Pipelined, _) => {
                    &["HGMMA.64x64x16.F32 ", "HGMMA.64x64x16.F32.BF16", "LDGSTS.E.BYPASS.128"]
                }
                (Loop::Warpgroup, _) => &["HGMMA.64x32x8.F32.TF32"],
                (Loop::Staged, Precision::F32) => &["FFMA"],
                (_, Precision::F32 | Precision::Tf32) => &["HMMA.1688.F32.TF32"],
                (_, Precision::Half) => &["HMMA.16816.F32 ", "HMMA.16816.F32.BF16"],
                (_, Precision::F64) => &["DMMA"],
            };
            for instruction in instructions.iter().chain(&["LDG.E.128"]) {
                assert!(kernel.contains(instruction), "{} {}: {instruction}", arch.name, entry.name);
            }
        }
    }
}

#[test]
fn an_unknown_gpu_is_told_which_are_known() {
    let why = code_for("sm_52").err().unwrap();
    assert!(why.contains("no kernels for sm_52") && why.contains("sm_90a"), "{why}");
}
