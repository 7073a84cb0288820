//! One product on a library: by its own call where it has one, and else with vectorised passes before and after.

use super::library::{Call, Gemms, Kernel, Setting};
use crate::backend::CACHE_LINE;
use crate::backend::cpu::{Cpu, Passes, Rows};
use crate::error::{Error, Result};
use crate::kernels::Element;
use crate::plan::Addresses;
use crate::problem::{Dtype, Operands};
use crate::sys::kernel::Output;

/// Operands are widened so much of k at a time, so that the library finds them in the cache.
const WIDENED_K: usize = 256;

/// One thread's. It grows in the first call.
#[derive(Default)]
pub struct Scratch(Vec<u8>);

pub struct Routine {
    call: Call,
    /// For parts of k, each with its first k and what the library was asked.
    kernels: Vec<(usize, Call, Kernel)>,
    sums: Sums,
    widen: Option<Passes>,
    output: Passes,
    /// Of A, B, the sums, and the library's own.
    scratch_bytes: [usize; 4],
}

/// What the library leaves, and where.
#[derive(Clone, Copy, PartialEq)]
enum Sums {
    Finished,
    /// C, but for the bias and the activation.
    InPlace,
    InScratch,
}

impl Scratch {
    /// Parts that each start on a cache line.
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

/// The stored rows of A and of B, and their length.
fn stored(call: &Call) -> [[usize; 2]; 2] {
    [(call.trans_a, [call.m, call.k]), (call.trans_b, [call.k, call.n])]
        .map(|(is_transposed, [rows, cols])| if is_transposed { [cols, rows] } else { [rows, cols] })
}

/// Adds the bias to C and activates it, where a library has done all else.
///
/// # Safety
/// C has these sizes, and the passes are for its type.
pub unsafe fn finish_in_place(passes: Passes, call: &Call, output: Output) {
    let sums = Rows { start: output.start.cast(), count: call.m, length: call.n, stride: call.leading.c };
    // SAFETY: the caller's promise.
    unsafe { (passes.finish)(sums, &Output { alpha: 1.0, beta: 0.0, ..output }) }
}

impl Routine {
    /// With `widens`, 16-bit operands go to the library as f32.
    pub fn new(cpu: &Cpu, library: &dyn Gemms, call: Call, setting: Setting, widens: bool) -> Result<Self> {
        let (input, output) = (cpu.passes(Element::of(call.input)?), cpu.passes(Element::of(call.output)?));
        let sum = if call.input == Dtype::F64 { Dtype::F64 } else { Dtype::F32 };
        let plain = Call {
            output: sum,
            alpha: 1.0,
            beta: 0.0,
            leading: Operands { c: call.n, ..call.leading },
            ..call.without_epilogue()
        };
        let with = |sums, kernels: Vec<(usize, Call, Kernel)>| {
            let [a, b] = kernels.first().filter(|_| widens).map_or([[0; 2]; 2], |(_, own, _)| stored(own));
            let c = if sums == Sums::InScratch { [call.m, call.n] } else { [0; 2] };
            let [a, b, c] = [a, b, c].map(|[rows, cols]| rows * cols * sum.bytes());
            let own = kernels.iter().map(|(_, _, kernel)| kernel.scratch_bytes).max().unwrap_or(0);
            Self {
                call,
                kernels,
                sums,
                widen: widens.then_some(input),
                output,
                scratch_bytes: [a, b, c, own],
            }
        };
        if call.k == 0 {
            return Ok(with(Sums::InScratch, Vec::new()));
        }
        if widens {
            let (most_k, mut kernels) =
                (call.k.div_ceil(call.k.div_ceil(WIDENED_K)), Vec::<(_, Call, Kernel)>::new());
            for first in (0..call.k).step_by(most_k) {
                let mut part =
                    Call { k: most_k.min(call.k - first), input: sum, beta: (first > 0).into(), ..plain };
                [part.leading.a, part.leading.b] = stored(&part).map(|[_, length]| length);
                let same = kernels
                    .last()
                    .filter(|(_, last, _)| *last == part)
                    .map(|(_, _, kernel)| Ok(kernel.clone()));
                kernels.push((first, part, same.unwrap_or_else(|| library.prepare(&part, setting))?));
            }
            return Ok(with(Sums::InScratch, kernels));
        }
        let in_place = (call.output == sum).then_some((Sums::InPlace, call.without_epilogue()));
        for (sums, asked) in [(Sums::Finished, call)].into_iter().chain(in_place) {
            match library.prepare(&asked, setting) {
                Err(Error::Unsupported(_)) => {}
                kernel => return Ok(with(sums, vec![(0, asked, kernel?)])),
            }
        }
        Ok(with(Sums::InScratch, vec![(0, plain, library.prepare(&plain, setting)?)]))
    }

    /// # Safety
    /// As for `Kernel`. `output` is of the same product.
    pub unsafe fn run(
        &self,
        thread: usize,
        at: Addresses,
        output: &Output,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (call, [wide_a, wide_b, sums, own]) = (&self.call, scratch.take(self.scratch_bytes));
        let output = Output { start: at.operands.c.cast(), bias: at.bias.cast(), ..*output };
        // SAFETY: the caller's promise, and `new` sized the scratch.
        unsafe {
            for (first_k, asked, kernel) in &self.kernels {
                let mut part = call.part(at, [0, 0, *first_k]);
                if let Some(passes) = self.widen {
                    let inputs = [
                        (&mut part.operands.a, call.leading.a, wide_a),
                        (&mut part.operands.b, call.leading.b, wide_b),
                    ];
                    for ((start, stride, wide), [count, length]) in inputs.into_iter().zip(stored(asked)) {
                        (passes.widen)(
                            Rows { start: std::mem::replace(start, wide), count, length, stride },
                            wide,
                        );
                    }
                }
                if self.sums == Sums::InScratch {
                    part.operands.c = sums;
                }
                (kernel.run)(thread, part, own)?;
            }
            if self.kernels.is_empty() {
                sums.write_bytes(0, self.scratch_bytes[2]);
            }
            match self.sums {
                Sums::Finished => {}
                Sums::InPlace => finish_in_place(self.output, call, output),
                Sums::InScratch => (self.output.finish)(
                    Rows { start: sums, count: call.m, length: call.n, stride: call.n },
                    &output,
                ),
            }
        }
        Ok(())
    }
}
