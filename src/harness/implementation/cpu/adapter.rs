//! Adapts a library's GEMM to one product. Vectorised passes before and after it do what the library cannot.

use super::interface::{CpuGemm, GemmArgs, Kernel, KernelConfig};
use crate::backend::CACHE_LINE;
use crate::backend::cpu::{Cpu, Passes, Rows};
use crate::error::{Error, Result};
use crate::kernels::Element;
use crate::plan::Addresses;
use crate::problem::{Dtype, Operands};
use crate::sys::kernel::Output;

/// Operands are widened in K-tiles of this size, so that the library finds them in the cache.
const WIDENED_K: usize = 256;

/// One thread's scratch memory. It grows during the first call.
#[derive(Default)]
pub struct Scratch(Vec<u8>);

pub struct GemmAdapter {
    call: GemmArgs,
    /// For each K-tile: its first k, the call that the library was asked for, and the kernel.
    kernels: Vec<(usize, GemmArgs, Kernel)>,
    sums: LibraryOutput,
    widen: Option<Passes>,
    output: Passes,
    /// For widened A, widened B, the sums, and the library.
    scratch_bytes: [usize; 4],
}

/// What the library's call produces.
#[derive(Clone, Copy, PartialEq)]
enum LibraryOutput {
    /// The final C.
    Finished,
    /// C without its bias and activation.
    InPlace,
    /// The raw sums, in scratch memory.
    InScratch,
}

impl Scratch {
    /// Returns regions of these sizes, each aligned to a cache line.
    pub fn take<const N: usize>(&mut self, bytes: [usize; N]) -> [*mut u8; N] {
        let bytes = bytes.map(|bytes| bytes.next_multiple_of(CACHE_LINE));
        self.0.resize(self.0.len().max(bytes.iter().sum::<usize>() + CACHE_LINE), 0);
        let mut next = self.0.as_mut_ptr().map_addr(|start| start.next_multiple_of(CACHE_LINE));
        bytes.map(|bytes| {
            next = next.wrapping_add(bytes);
            next.wrapping_sub(bytes)
        })
    }
}

/// The number and length of the stored rows of A and of B.
fn stored(call: &GemmArgs) -> [[usize; 2]; 2] {
    [(call.trans_a, [call.m, call.k]), (call.trans_b, [call.k, call.n])]
        .map(|(is_transposed, [rows, cols])| if is_transposed { [cols, rows] } else { [rows, cols] })
}

/// Applies the bias and the activation to C, after a library has done the rest.
///
/// # Safety
/// C has these sizes, and the passes are for its type.
pub unsafe fn finish_in_place(passes: Passes, call: &GemmArgs, output: Output) {
    let sums = Rows { start: output.start.cast(), count: call.m, length: call.n, stride: call.leading.c };
    // SAFETY: the caller's promise.
    unsafe { (passes.finish)(sums, &Output { alpha: 1.0, beta: 0.0, ..output }) }
}

impl GemmAdapter {
    /// With `widens`, 16-bit operands go to the library as f32.
    pub fn new(
        cpu: &Cpu,
        library: &dyn CpuGemm,
        call: GemmArgs,
        config: KernelConfig,
        widens: bool,
    ) -> Result<Self> {
        let (input, output) = (cpu.passes(Element::of(call.input)?), cpu.passes(Element::of(call.output)?));
        let sum = if call.input == Dtype::F64 { Dtype::F64 } else { Dtype::F32 };
        let plain = GemmArgs {
            output: sum,
            alpha: 1.0,
            beta: 0.0,
            leading: Operands { c: call.n, ..call.leading },
            ..call.without_epilogue()
        };
        let with = |sums, kernels: Vec<(usize, GemmArgs, Kernel)>| {
            let [a, b] = kernels.first().filter(|_| widens).map_or([[0; 2]; 2], |(_, tile, _)| stored(tile));
            let c = if sums == LibraryOutput::InScratch { [call.m, call.n] } else { [0; 2] };
            let [a, b, c] = [a, b, c].map(|[rows, cols]| rows * cols * sum.bytes());
            let library_bytes = kernels.iter().map(|(_, _, kernel)| kernel.scratch_bytes).max().unwrap_or(0);
            let scratch_bytes = [a, b, c, library_bytes];
            Self { call, kernels, sums, widen: widens.then_some(input), output, scratch_bytes }
        };
        if call.k == 0 {
            return Ok(with(LibraryOutput::InScratch, Vec::new()));
        }
        if widens {
            let (tile_k, mut kernels) =
                (call.k.div_ceil(call.k.div_ceil(WIDENED_K)), Vec::<(_, GemmArgs, Kernel)>::new());
            for first in (0..call.k).step_by(tile_k) {
                let mut tile =
                    GemmArgs { k: tile_k.min(call.k - first), input: sum, beta: (first > 0).into(), ..plain };
                [tile.leading.a, tile.leading.b] = stored(&tile).map(|[_, length]| length);
                let same = kernels
                    .last()
                    .filter(|(_, last, _)| *last == tile)
                    .map(|(_, _, kernel)| Ok(kernel.clone()));
                kernels.push((first, tile, same.unwrap_or_else(|| library.prepare(&tile, config))?));
            }
            return Ok(with(LibraryOutput::InScratch, kernels));
        }
        let in_place = (call.output == sum).then_some((LibraryOutput::InPlace, call.without_epilogue()));
        for (sums, requested) in [(LibraryOutput::Finished, call)].into_iter().chain(in_place) {
            match library.prepare(&requested, config) {
                Err(Error::Unsupported(_)) => {}
                kernel => return Ok(with(sums, vec![(0, requested, kernel?)])),
            }
        }
        Ok(with(LibraryOutput::InScratch, vec![(0, plain, library.prepare(&plain, config)?)]))
    }

    /// # Safety
    /// As for `Kernel`. `output` describes the same product.
    pub unsafe fn run(
        &self,
        thread: usize,
        addresses: Addresses,
        output: &Output,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (call, [wide_a, wide_b, sums, library_scratch]) = (&self.call, scratch.take(self.scratch_bytes));
        let output = Output { start: addresses.operands.c.cast(), bias: addresses.bias.cast(), ..*output };
        // SAFETY: the caller's promise, and `new` sized the scratch.
        unsafe {
            for (first_k, requested, kernel) in &self.kernels {
                let mut tile = call.offset_addresses(addresses, [0, 0, *first_k]);
                if let Some(passes) = self.widen {
                    let inputs = [
                        (&mut tile.operands.a, call.leading.a, wide_a),
                        (&mut tile.operands.b, call.leading.b, wide_b),
                    ];
                    for ((start, stride, wide), [count, length]) in inputs.into_iter().zip(stored(requested))
                    {
                        (passes.widen)(Rows { start: *start, count, length, stride }, wide);
                        *start = wide;
                    }
                }
                if self.sums == LibraryOutput::InScratch {
                    tile.operands.c = sums;
                }
                (kernel.run)(thread, tile, library_scratch)?;
            }
            if self.kernels.is_empty() {
                sums.write_bytes(0, self.scratch_bytes[2]);
            }
            match self.sums {
                LibraryOutput::Finished => {}
                LibraryOutput::InPlace => finish_in_place(self.output, call, output),
                LibraryOutput::InScratch => (self.output.finish)(
                    Rows { start: sums, count: call.m, length: call.n, stride: call.n },
                    &output,
                ),
            }
        }
        Ok(())
    }
}
