//! A plan in the form that the kernels read.

use std::ptr;

use super::{Plan, PlannedRun};
use crate::bindings::kernel::*;
use crate::kernels::{Element, Loop};
use crate::problem::{Activation, Bias, Dtype, Gemm, Operands};

/// Where a member's first product has its operands.
#[derive(Debug, Clone, Copy, Default)]
pub struct Addresses {
    pub operands: Operands<*mut u8>,
    pub bias: *const u8,
}

/// Offsets in a launch's own memory, which starts with its table. The counters must start at zero.
#[derive(Debug, Clone, Copy)]
pub struct Workspace {
    pub counters: usize,
    pub partials: usize,
    pub bytes: usize,
}

impl Workspace {
    pub fn counter_bytes(self) -> usize {
        self.partials - self.counters
    }

    pub fn partial_bytes(self) -> usize {
        self.bytes - self.partials
    }

    /// The bytes of counters, and of partials, that serve all of these launches one after another.
    pub fn shared_by<'a>(plans: impl IntoIterator<Item = &'a Plan>) -> [usize; 2] {
        plans.into_iter().map(Plan::workspace).fold([0; 2], |[counters, partials], own| {
            [counters.max(own.counter_bytes()), partials.max(own.partial_bytes())]
        })
    }
}

impl Plan {
    fn part_bytes(&self, run: &PlannedRun) -> u32 {
        let tiles =
            if self.entry.main_loop == Loop::Thin { self.threads >> run.sharing.log_threads } else { 1 };
        tiles * run.block.rows() * run.block.cols() * self.entry.precision.sum_bytes()
    }

    /// The bytes of a run's counters, and of its parts.
    fn scratch(&self, run: &PlannedRun) -> (usize, usize) {
        let blocks = if run.split.parts > 1 { run.blocks as usize } else { 0 };
        (4 * blocks / run.split.parts as usize, blocks * self.part_bytes(run) as usize)
    }

    pub fn workspace(&self) -> Workspace {
        let scratches = || self.runs.iter().map(|run| self.scratch(run));
        let counters = (self.runs.len() + self.experts.unwrap_or(0) as usize) * size_of::<Run>();
        let partials = (counters + scratches().map(|(bytes, _)| bytes).sum::<usize>()).next_multiple_of(256);
        Workspace { counters, partials, bytes: partials + scratches().map(|(_, bytes)| bytes).sum::<usize>() }
    }

    /// The launch's table, for its own `workspace` at `start` and the addresses of each member of the group.
    pub fn records(&self, workspace: Workspace, start: *mut u8, members: &[Addresses]) -> Vec<Run> {
        let Workspace { counters, partials, .. } = workspace;
        // The device fills in the experts' own records, from the one after them.
        let mut records = vec![Run::default(); self.experts.unwrap_or(0) as usize];
        records.extend(self.runs_with(start.wrapping_add(counters), start.wrapping_add(partials), members));
        records
    }

    /// The same with scratch from anywhere, and for experts only their pattern.
    pub fn runs_with(
        &self,
        mut counters: *mut u8,
        mut partials: *mut u8,
        members: &[Addresses],
    ) -> impl Iterator<Item = Run> {
        let mut first_block = 0;
        self.runs.iter().map(move |run| {
            let record = Run {
                partials: partials.cast(),
                arrivals: counters.cast(),
                first_block,
                ..self.record(run, members[run.index])
            };
            let scratch = self.scratch(run);
            first_block += run.blocks;
            (counters, partials) = (counters.wrapping_add(scratch.0), partials.wrapping_add(scratch.1));
            record
        })
    }

    fn record(&self, run: &PlannedRun, Addresses { operands, bias }: Addresses) -> Run {
        let (given, PlannedRun { shape, block, split, sharing, .. }) = (&self.group[run.index], run);
        let (gemm, at) = (
            given.in_order(false),
            if given.product().is_column_major { operands.swapped() } else { operands },
        );
        let (bytes, row_step) = (gemm.types().map(Dtype::bytes), gemm.stored().c.leading);
        let mut strides = gemm.strides();
        if self.experts.is_some() {
            (strides.a, strides.c) = (shape.a.line as usize, row_step);
        }
        // A stride that is never taken was never limited.
        let apart = strides.zip(bytes).map(|(stride, bytes)| stride.wrapping_mul(bytes) as u64);
        let (down, across) = block.grid(shape);
        Run {
            a: Input { start: at.a.cast(), bytes_apart: apart.a, line_step: shape.a.line, k_step: shape.a.k },
            b: Input { start: at.b.cast(), bytes_apart: apart.b, line_step: shape.b.line, k_step: shape.b.k },
            c: Output { bytes_apart: apart.c, ..Output::of(&gemm, at.c, bias) },
            partials: ptr::null_mut(),
            arrivals: ptr::null_mut(),
            first_block: 0,
            m: shape.m,
            n: shape.n,
            k: shape.k,
            count: shape.count,
            part_depth: split.part_depth,
            part_bytes: self.part_bytes(run),
            row_tiles: Divisor::new(down),
            col_tiles: Divisor::new(across),
            parts: Divisor::new(split.parts),
            tile_rows: block.rows(),
            tile_cols: block.cols(),
            least_tile: block.least_tile.into(),
            log_wave_rows: block.log_wave_rows.into(),
            log_wave_cols: block.log_wave_cols.into(),
            log_sharers: sharing.log_threads.into(),
            are_sharers_adjacent: sharing.are_adjacent.into(),
        }
    }

    /// The kernel's argument, for `records` whose copy on the device is at `table`.
    pub fn argument(&self, records: &[Run], table: *mut Run) -> Launch {
        let launch = Launch::over(records, table, self.threads, self.element);
        let Some(experts) = self.experts else { return launch };
        // Where the device writes the table, one signpost stands for all of it.
        let signposts = std::array::from_fn(|i| if i == 0 { 0 } else { u32::MAX });
        Launch { run_count: experts, runs_per_signpost: experts, signposts, ..launch }
    }
}

impl Launch {
    pub fn over(records: &[Run], table: *mut Run, threads: u32, element: Element) -> Self {
        let stride = records.len().div_ceil(SIGNPOSTS as usize);
        Self {
            runs: table,
            run_count: records.len() as u32,
            threads,
            dtype: element.tag,
            runs_per_signpost: stride as u32,
            signposts: std::array::from_fn(|i| {
                records.get(i * stride).map_or(u32::MAX, |run| run.first_block)
            }),
            ..Self::default()
        }
    }
}

impl Output {
    /// For one product, whose C and bias are at these addresses.
    pub fn of(gemm: &Gemm, c: *mut u8, bias: *const u8) -> Self {
        let product = gemm.product();
        Self {
            start: c.cast(),
            bytes_apart: 0,
            bias: bias.cast(),
            bias_bytes_apart: product.bias_stride.wrapping_mul(gemm.types().c.bytes()) as u64,
            // An infinite alpha must not make NaN of an empty sum.
            alpha: if gemm.depth() == 0 { 0.0 } else { product.alpha },
            beta: product.beta,
            row_step: gemm.stored().c.leading as u32,
            bias_kind: match product.bias {
                None => BIAS_NONE,
                Some(Bias::PerRow) => BIAS_BY_ROW,
                Some(Bias::PerColumn) => BIAS_BY_COLUMN,
            } as u8,
            activation: match product.activation {
                None => ACTIVATION_NONE,
                Some(Activation::Relu) => ACTIVATION_RELU,
                Some(Activation::Gelu) => ACTIVATION_GELU,
            } as u8,
            dtype: Element::planned(gemm.types().c).tag as u16,
        }
    }
}
