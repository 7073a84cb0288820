//! Compiles the kernels for the emulator, once for each lane layout and precision.

use std::path::Path;

use crate::Result;
use crate::arch::{Family, Precision};
use crate::source::{SOURCE, Unit};
use crate::table::{canonical_family, entries_in};

pub fn units() -> Vec<Unit> {
    let pairs =
        Family::ALL.into_iter().flat_map(|family| Precision::ALL.map(|precision| (family, precision)));
    let units = pairs.filter(|&(family, precision)| canonical_family(family, precision) == family).map(
        |(family, precision)| {
            let name = format!("wavefill_{family:?}_{precision:?}").to_lowercase();
            Unit { name, family, entries: entries_in(family, precision).collect() }
        },
    );
    units.filter(|unit| !unit.entries.is_empty()).collect()
}

pub fn build(unit: &Unit, out: &Path) -> Result<()> {
    unit.write_entries(out)?;
    // For the tests that build a kernel again, with a fault planted in it.
    std::fs::write(unit.folder(out).join("flags"), unit.flags(out).join("\n"))?;
    let mut build = cc::Build::new();
    // Optimised in every profile, since an unoptimised emulation takes hours. Level 2 emulates a tenth faster, and takes
    // half as long again to build.
    build.cpp(true).cpp_link_stdlib(None).opt_level(1).debug(false).out_dir(unit.folder(out));
    build.flags(["-x", "c++", "-fno-exceptions", "-fno-strict-aliasing", "-ftls-model=initial-exec"]);
    build.flags(unit.flags(out)).define("WAVEFILL_EMULATOR", format!("{}_", unit.name).as_str());
    build.file(SOURCE).try_compile(&unit.name).map_err(|error| {
        format!("the emulator needs a C++17 compiler (g++ or clang++, or the one that CXX names): {error}")
            .into()
    })
}

/// Declares the compiled functions, and finds them by family and name.
pub fn to_rust(units: &[Unit]) -> String {
    let (mut declarations, mut arms) = (String::new(), String::new());
    for Unit { name: unit, family, entries } in units {
        for name in entries.iter().map(|entry| entry.name) {
            declarations += &format!("fn {unit}_{name}(argument: *const c_void, lane: *mut Lane);\n");
            arms += &format!("(Family::{family:?}, {name:?}) => Some({unit}_{name}),\n");
        }
    }
    format!(
        "unsafe extern \"C\" {{\n{declarations}}}\n\
         fn built_for_emulator(family: Family, name: &str) -> Option<EmulatedKernel> {{\n\
         match (family, name) {{\n{arms}_ => None,\n}} }}\n"
    )
}
