//! The cost model's constants.

use std::f32::consts::FRAC_1_SQRT_2;

use super::cost::Costs;
use crate::arch::{Family, GpuArch, Precision};
use crate::kernels::{Entry, Loop};

// These two, for f32 as split tf32, are fitted to timings of this design's prototypes on an H200: see `calibration`.
const TF32_DIRECT: Costs = Costs {
    multiply: 0.0092,
    fetch_a: 0.0016,
    fetch_b: 0.0019,
    unaligned_a: 0.0003,
    unaligned_b: 0.0239,
    wave: 0.0310,
    store: 0.0568,
    scratch: 0.3668,
    pass: 0.1553,
    pass_per_cell: 0.0925,
    unaligned_pass: 0.0,
    quad: 0.9310,
    meeting: 0.7762,
    quad_per_part: 0.1854,
    start: 2.0985,
};

const TF32_WARPGROUP: Costs = Costs {
    multiply: 0.0039,
    fetch_a: 0.0162,
    fetch_b: 0.0084,
    unaligned_a: 0.0352,
    unaligned_b: 0.0019,
    wave: 0.0003,
    store: 0.0401,
    scratch: 0.0459,
    pass: 0.3538,
    pass_per_cell: 0.0429,
    unaligned_pass: 0.0,
    quad: 0.0105,
    meeting: 0.0391,
    quad_per_part: 0.0354,
    start: 2.8728,
};

/// The operations that a cell's multiply takes.
const CELL_FLOP: f32 = 2.0 * 16.0 * 16.0 * 16.0;

/// From the unit's clock and instruction rate, with latencies of the order of Hopper's. No timing stands behind it.
pub fn derived(arch: &GpuArch, entry: &Entry) -> Costs {
    let cycle = (arch.card.megahertz as f32).recip();
    // Vector units lose a fifth of their issue slots to other instructions.
    let slots = if arch.family == Family::Cdna { 1.0 } else { 1.25 };
    // Without WMMA, bf16 is widened to f32. f16 goes in pairs, but shares its plans.
    let is_widened = entry.precision == Precision::Half && matches!(arch.family, Family::Gcn | Family::Rdna2);
    let rate = arch.cu_flop(if is_widened { Precision::F32 } else { entry.precision });
    let multiply = slots * CELL_FLOP / rate as f32 * cycle;
    // A cell of f32 takes 16 cycles through a unit's L1, which loads of one element use a quarter as well.
    let size = entry.precision.element_bytes() as f32 / 4.0;
    let (fetch, unaligned) = match entry.main_loop {
        Loop::Direct => (16.0 * size * cycle, 32.0 * cycle),
        // Copies in the background take only their turn at LDS.
        Loop::Pipelined => (4.0 * cycle, 24.0 * cycle),
        _ => (20.0 * size * cycle, 16.0 * cycle),
    };
    // One wave has one of the unit's SIMDs. The pipelined loop's multiply runs behind its copies.
    let (pass, unaligned_pass, pass_per_cell) = match entry.main_loop {
        Loop::Pipelined => (0.28, 0.4, 0.0),
        _ => (0.35, 0.0, (GpuArch::SIMDS * entry.k_tile(arch.family)) as f32 / 16.0 * multiply),
    };
    Costs {
        multiply,
        fetch_a: fetch,
        fetch_b: fetch,
        unaligned_a: unaligned,
        unaligned_b: unaligned,
        wave: 0.03,
        store: 64.0 * cycle,
        scratch: 0.1,
        pass,
        unaligned_pass,
        pass_per_cell,
        quad: 0.1,
        meeting: 2.5,
        quad_per_part: 0.1,
        start: 3.0,
    }
}

/// A core runs one block at a time, so a block's work is also its latency. The model takes the root of the sum of
/// their squares, and so each has that share of the time.
fn on_a_core(arch: &GpuArch, entry: &Entry) -> Costs {
    let cycle = FRAC_1_SQRT_2 / arch.card.megahertz as f32;
    let (multiply, fetch) = (CELL_FLOP / arch.cu_flop(entry.precision) as f32 * cycle, 96.0 * cycle);
    let cells_of_k = entry.k_tile(arch.family) as f32 / 16.0;
    Costs {
        multiply,
        fetch_a: fetch,
        fetch_b: fetch,
        unaligned_a: 0.0,
        unaligned_b: 0.0,
        wave: 400.0 * cycle,
        store: 256.0 * cycle,
        scratch: 256.0 * cycle,
        pass: 8.0 * cells_of_k * fetch,
        unaligned_pass: 0.0,
        pass_per_cell: cells_of_k * multiply,
        quad: 0.0,
        meeting: 20.0,
        quad_per_part: 0.0,
        start: 20.0,
    }
}

pub fn costs(arch: &GpuArch, entry: &Entry) -> Costs {
    match (arch.family, entry.main_loop) {
        (Family::OpenClCpu, _) => on_a_core(arch, entry),
        // The parts of a split meet in a launch of their own.
        (Family::OpenClGpu, _) => Costs { meeting: 5.0, start: 5.0, ..derived(arch, entry) },
        _ if entry.precision != Precision::F32 => derived(arch, entry),
        (Family::Hopper, Loop::Direct) => TF32_DIRECT,
        (Family::Hopper, Loop::Warpgroup) => TF32_WARPGROUP,
        (Family::Ampere | Family::Ada, Loop::Direct) => {
            // Ada's rate in the table is its vector units'. Its matrix cores are as fast, and need three products.
            let products = if arch.family == Family::Ada { 3.0 } else { 1.0 };
            let multiply = products * CELL_FLOP / (arch.cu_flop(Precision::F32) * arch.card.megahertz) as f32;
            let pass_per_cell = TF32_DIRECT.pass_per_cell.max(GpuArch::SIMDS as f32 * multiply);
            Costs { multiply: multiply.max(TF32_DIRECT.multiply), pass_per_cell, ..TF32_DIRECT }
        }
        _ => derived(arch, entry),
    }
}
