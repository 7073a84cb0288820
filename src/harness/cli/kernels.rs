//! The `kernels` command.

use super::arguments::Listing;
use super::survey::listed_arch;
use super::{say, warn};
use crate::arch::PTX;

use crate::backend::gpu::{self, Gpu, Runtime};
use crate::harness::report::{csv_table, plain_table};
use crate::kernels::{self, code_for, entries};

/// Released columns keep their names and meanings.
const COLUMNS: [&str; 11] = [
    "kernel",
    "threads",
    "vgprs",
    "lds_bytes",
    "scratch_bytes",
    "waves_per_simd",
    "limited_by",
    "sgprs",
    "blocks_per_unit",
    "runtime_blocks_per_unit",
    "tiles",
];

pub fn kernels(listing: &Listing) -> Result<(), String> {
    let (arch, present) = listed_arch(listing.arch)?;
    if arch.family.is_opencl() {
        return Err("OpenCL's kernels are built by each driver, which does not tell their registers".into());
    }
    let (_, code) = code_for(arch.name)?;
    if code.arch == PTX {
        return Err(format!(
            "for {} this build has only PTX, which has no registers until a driver compiles it. Build for it: \
             WAVEFILL_ARCHS={} cargo build --release",
            arch.name,
            if arch.name == PTX { "sm_80" } else { arch.name }
        ));
    }
    let gpu = match present.map(|gpu| gpu.id) {
        Some(id) if let Some(vendor) = gpu::vendor_of(id) => Runtime::load(vendor)
            .and_then(|runtime| Gpu::open(runtime, id.index()))
            .and_then(|gpu| gpu.select().map(|()| gpu))
            .inspect_err(|error| warn(format!("cannot ask {id} for its occupancy: {error}")))
            .ok(),
        _ => None,
    };

    let mut rows = Vec::new();
    for entry in entries(&arch) {
        let usage = kernels::usage(&arch, entry).expect("compiled code has every entry point's usage");
        let largest = entry.largest_tile();
        let demand = kernels::demand(&arch, entry, Some(usage), entry.threads, largest);
        let residency = arch.residency(demand);
        let asked = gpu.as_ref().and_then(|gpu| {
            gpu.resident_blocks(entry, entry.threads, entry.lds_bytes(arch.family, entry.threads, largest))
                .inspect_err(|error| warn(format!("{}: {error}", entry.name)))
                .ok()
        });
        if let Some(theirs) = asked.filter(|&theirs| !arch.explains(demand, theirs)) {
            warn(format!(
                "{}: the runtime puts {theirs} blocks on a unit, and wavefill {}",
                entry.name, residency.blocks
            ));
        }
        let numbers = [
            demand.threads,
            demand.registers,
            demand.lds_bytes,
            usage.scratch_bytes,
            residency.waves_per_simd,
        ];
        let mut row = vec![entry.name.to_owned()];
        row.extend(numbers.map(|number| number.to_string()));
        row.extend([
            residency.limit.to_string(),
            usage.scalar_registers.to_string(),
            residency.blocks.to_string(),
            asked.map(|blocks| blocks.to_string()).unwrap_or_default(),
            entry.tiles.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
        ]);
        rows.push(row);
    }

    if listing.csv {
        say(csv_table(&COLUMNS, rows));
        return Ok(());
    }
    say(format!(
        "{}, built by {}. A SIMD holds up to {} waves of {} threads.\n",
        arch.name,
        code.compiler,
        arch.most_waves_per_simd(),
        arch.family.wave()
    ));
    say(plain_table(&COLUMNS, rows));
    say("\nEach is shown with its largest block and tile. A launch with smaller ones takes less LDS.");
    if gpu.is_some() && arch.family.is_rdna() {
        say("HIP counts only one half of an RDNA unit, so its number of blocks is lower.");
    }
    Ok(())
}
