//! What `kernels` prints: each entry point's registers, LDS and occupancy.

use super::words::compute_unit;
use crate::arch::{GpuArch, PTX};
use crate::harness::measure::discovery::listed_arch;
use crate::harness::report::{csv_table, plain_table};
use crate::harness::workload::Warn;
use crate::kernels::{self, code_for, entries};

/// Released columns keep their names and meanings.
const CSV_HEADER: &str = "kernel,threads,vgprs,lds_bytes,scratch_bytes,waves_per_simd,limited_by,sgprs,\
    blocks_per_unit,runtime_blocks_per_unit,tiles";

pub fn listing(arch: Option<GpuArch>, is_csv: bool, warn: Warn) -> Result<String, String> {
    let (arch, present) = listed_arch(arch)?;
    if arch.family.is_opencl() {
        return Err(
            "OpenCL's kernels are built by each driver, which does not report their register use".into()
        );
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
    let gpu = present.and_then(|gpu| {
        gpu.open().inspect_err(|error| warn(format!("cannot ask {} for its occupancy: {error}", gpu.id))).ok()
    });
    let cu = compute_unit(arch.family.vendor());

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
        if let Some(theirs) = asked.filter(|&theirs| !arch.agrees_with_runtime(demand, theirs)) {
            warn(format!(
                "{}: the runtime puts {theirs} blocks on one {cu}, but wavefill expects {}",
                entry.name, residency.blocks
            ));
        }
        rows.push(vec![
            entry.name.to_owned(),
            demand.threads.to_string(),
            demand.registers.to_string(),
            demand.lds_bytes.to_string(),
            usage.scratch_bytes.to_string(),
            residency.waves_per_simd.to_string(),
            residency.limit.to_string(),
            usage.scalar_registers.to_string(),
            residency.blocks.to_string(),
            asked.map(|blocks| blocks.to_string()).unwrap_or_default(),
            entry.tiles.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
        ]);
    }

    let columns = Vec::from_iter(CSV_HEADER.split(','));
    if is_csv {
        return Ok(csv_table(&columns, rows));
    }
    let mut text = format!(
        "{}, built by {}. A SIMD holds up to {} waves of {} threads.\n\n{}\n\n\
         Each is shown with its largest block and tile. A launch with smaller ones takes less LDS.",
        arch.name,
        code.compiler,
        arch.max_waves_per_simd(),
        arch.family.wave_size(),
        plain_table(&columns, rows)
    );
    if gpu.is_some() && arch.family.is_rdna() {
        text += "\nOn RDNA, HIP counts only one of a workgroup processor's two CUs, so its number of blocks is lower.";
    }
    Ok(text)
}
