//! A plan in the form that the kernels read.

use std::ptr;

use super::{Plan, PlannedRun};
use crate::kernels::{Element, Loop};
use crate::problem::{Activation, Bias, Dtype, Gemm, Operands};
use crate::sys::kernel::*;

/// Where a problem's first product has its operands.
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
    fn slice_bytes(&self, run: &PlannedRun) -> u32 {
        let tiles =
            if self.entry.main_loop == Loop::Skinny { self.threads >> run.sharing.log_threads } else { 1 };
        tiles * run.block.rows() * run.block.cols() * self.entry.precision.sum_bytes()
    }

    /// The bytes of a run's counters, and of its parts.
    fn scratch(&self, run: &PlannedRun) -> (usize, usize) {
        let blocks = if run.split.slices > 1 { run.blocks as usize } else { 0 };
        (4 * blocks / run.split.slices as usize, blocks * self.slice_bytes(run) as usize)
    }

    pub fn workspace(&self) -> Workspace {
        let scratches = || self.runs.iter().map(|run| self.scratch(run));
        let counters = (self.runs.len() + self.experts.unwrap_or(0) as usize) * size_of::<ProblemDesc>();
        let partials = (counters + scratches().map(|(bytes, _)| bytes).sum::<usize>()).next_multiple_of(256);
        Workspace { counters, partials, bytes: partials + scratches().map(|(_, bytes)| bytes).sum::<usize>() }
    }

    /// The launch's table, for its own `workspace` at `start` and the addresses of each problem of the group.
    pub fn records(&self, workspace: Workspace, start: *mut u8, problems: &[Addresses]) -> Vec<ProblemDesc> {
        let Workspace { counters, partials, .. } = workspace;
        // The device fills in the experts' own records, from the one after them.
        let mut records = vec![ProblemDesc::default(); self.experts.unwrap_or(0) as usize];
        records.extend(self.runs_with(start.wrapping_add(counters), start.wrapping_add(partials), problems));
        records
    }

    /// The same with scratch from anywhere, and for experts only their pattern.
    pub fn runs_with(
        &self,
        mut counters: *mut u8,
        mut partials: *mut u8,
        problems: &[Addresses],
    ) -> impl Iterator<Item = ProblemDesc> {
        let mut first_block = 0;
        self.runs.iter().map(move |run| {
            let record = ProblemDesc {
                partials: partials.cast(),
                arrivals: counters.cast(),
                first_block,
                ..self.record(run, problems[run.index])
            };
            let scratch = self.scratch(run);
            first_block += run.blocks;
            (counters, partials) = (counters.wrapping_add(scratch.0), partials.wrapping_add(scratch.1));
            record
        })
    }

    fn record(&self, run: &PlannedRun, Addresses { operands, bias }: Addresses) -> ProblemDesc {
        let (given, PlannedRun { shape, block, split, sharing, .. }) = (&self.group[run.index], run);
        let (gemm, at) = (
            given.in_order(false),
            if given.product().is_column_major { operands.swapped() } else { operands },
        );
        let (bytes, row_stride) = (gemm.types().map(Dtype::bytes), gemm.stored().c.leading);
        let mut strides = gemm.strides();
        if self.experts.is_some() {
            (strides.a, strides.c) = (shape.a.line as usize, row_stride);
        }
        // A stride that is never taken was never limited.
        let apart = strides.zip(bytes).map(|(stride, bytes)| stride.wrapping_mul(bytes) as u64);
        let (down, across) = block.grid(shape);
        ProblemDesc {
            a: Input {
                start: at.a.cast(),
                batch_stride_bytes: apart.a,
                line_stride: shape.a.line,
                k_stride: shape.a.k,
            },
            b: Input {
                start: at.b.cast(),
                batch_stride_bytes: apart.b,
                line_stride: shape.b.line,
                k_stride: shape.b.k,
            },
            c: Output { batch_stride_bytes: apart.c, ..Output::of(&gemm, at.c, bias) },
            partials: ptr::null_mut(),
            arrivals: ptr::null_mut(),
            first_block: 0,
            m: shape.m,
            n: shape.n,
            k: shape.k,
            count: shape.count,
            slice_k: split.slice_k,
            slice_bytes: self.slice_bytes(run),
            row_tiles: Divisor::new(down),
            col_tiles: Divisor::new(across),
            slices: Divisor::new(split.slices),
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
    pub fn argument(&self, records: &[ProblemDesc], table: *mut ProblemDesc) -> Launch {
        let launch = Launch::over(records, table, self.threads, self.element);
        let Some(experts) = self.experts else { return launch };
        // Where the device writes the table, one signpost stands for all of it.
        let prefix_sums = std::array::from_fn(|i| if i == 0 { 0 } else { u32::MAX });
        Launch { descriptor_count: experts, prefix_interval: experts, prefix_sums, ..launch }
    }
}

impl Launch {
    pub fn over(records: &[ProblemDesc], table: *mut ProblemDesc, threads: u32, element: Element) -> Self {
        let stride = records.len().div_ceil(PREFIX_SUMS as usize);
        Self {
            descriptors: table,
            descriptor_count: records.len() as u32,
            threads,
            dtype: element.tag,
            prefix_interval: stride as u32,
            prefix_sums: std::array::from_fn(|i| {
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
            batch_stride_bytes: 0,
            bias: bias.cast(),
            bias_stride_bytes: product.bias_stride.wrapping_mul(gemm.types().c.bytes()) as u64,
            // An infinite alpha must not make NaN of an empty sum.
            alpha: if gemm.depth() == 0 { 0.0 } else { product.alpha },
            beta: product.beta,
            row_stride: gemm.stored().c.leading as u32,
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
