//! The `gemm` crate, on every core. It has no bf16, so 16-bit operands are widened to f32 within each call.

use std::f64::consts::SQRT_2;
use std::{ptr, slice};

use gemm::Parallelism;
use rayon::prelude::*;
use statrs::function::erf::erfc;

use super::real::Real;
use super::{Clock, Contender};
use crate::error::{Error, Result};
use crate::ops::Located;
use crate::problem::{Activation, Bias, Dtype, Operands, Stored};

/// As pinned in Cargo.toml.
pub const LIBRARY_VERSION: &str = "0.19.0";

pub struct Cpu {
    runs: Vec<Run>,
    /// A product with more than a quarter of a core's share of the group's work is spread over the cores.
    share_of_flop: f64,
}

struct Run {
    located: Located,
    form: Form,
}

// SAFETY: the addresses are in the process's own memory, and each product writes only its own C.
unsafe impl Sync for Run {}

/// C = alpha op(A) op(B) + beta C.
#[derive(Clone, Copy)]
struct Form {
    sizes: [usize; 3],
    /// To the next row, and to the next column.
    steps: Operands<[usize; 2]>,
    alpha: f64,
    beta: f64,
}

impl Cpu {
    /// The operands must be in the host's memory, and outlast it.
    pub(super) fn new(runs: Vec<Located>) -> Result<Self> {
        if runs.iter().any(|run| !run.gemm.dtype().is_ours()) {
            return Err(Error::Unsupported("fp8 and int8 run on the vendor's library alone".into()));
        }
        let flop: f64 = runs.iter().map(|run| run.gemm.flop()).sum();
        let with_form = |located @ Located { gemm, .. }| {
            let (steps, own) = (gemm.stored().map(|stored| stored.steps()), gemm.product());
            Run {
                located,
                form: Form {
                    sizes: [gemm.m(), gemm.n(), gemm.depth()],
                    steps,
                    alpha: own.alpha,
                    beta: own.beta,
                },
            }
        };
        Ok(Self {
            runs: runs.into_iter().map(with_form).collect(),
            share_of_flop: flop / (4 * rayon::current_num_threads()) as f64,
        })
    }
}

impl Contender for Cpu {
    fn call(&self) -> Result<()> {
        self.runs.par_iter().for_each(|run| {
            let gemm = &run.located.gemm;
            let is_large = gemm.flop_of_one() > self.share_of_flop;
            // SAFETY: `Located::all` checked every product against the buffers.
            (0..gemm.count()).into_par_iter().for_each(|index| unsafe { run.compute(index, is_large) });
        });
        Ok(())
    }

    fn clock(&self) -> Clock<'_> {
        Clock::Wall
    }
}

impl Run {
    /// # Safety
    /// The product's operands are there, and nothing else uses its C.
    unsafe fn compute(&self, index: usize, is_parallel: bool) {
        let (gemm, at) = (&self.located.gemm, self.located.product(index));
        // SAFETY: the caller's promise.
        unsafe {
            match gemm.dtype() {
                Dtype::F32 | Dtype::Tf32 => self.form.multiply::<f32>(at.map(<*mut u8>::cast), is_parallel),
                Dtype::F64 => self.form.multiply::<f64>(at.map(<*mut u8>::cast), is_parallel),
                Dtype::F16 | Dtype::Bf16 => {
                    let sums = self.widened_product(at, is_parallel);
                    return self.finish(index, |row, col, _| sums[row * gemm.n() + col].into());
                }
                other => unreachable!("`new` refuses {other}"),
            }
            if gemm.has_epilogue() {
                let output = gemm.types().c;
                self.finish(index, |_, col, line| output.read(line, col));
            }
        }
    }

    /// C before its epilogue, on tight rows.
    ///
    /// # Safety
    /// As for `compute`.
    unsafe fn widened_product(&self, at: Operands<*mut u8>, is_parallel: bool) -> Vec<f32> {
        let gemm = &self.located.gemm;
        let mut wide = at.zip(gemm.stored().zip(gemm.types())).map(|(start, (stored, dtype))| {
            let mut tight = Vec::with_capacity(stored.lines * stored.length);
            for line in 0..stored.lines {
                // SAFETY: the caller's promise. What lies between lines may be another product's, and is left out.
                let bytes = unsafe { &*line_of(start, stored, dtype, line) };
                tight.extend((0..stored.length).map(|index| dtype.read(bytes, index) as f32));
            }
            tight
        });
        let steps = gemm.stored().map(|stored| Stored { leading: stored.length, ..stored }.steps());
        let starts = Operands { a: wide.a.as_mut_ptr(), b: wide.b.as_mut_ptr(), c: wide.c.as_mut_ptr() };
        // SAFETY: the copies have the operands' sizes, and these steps.
        unsafe { Form { steps, ..self.form }.multiply(starts, is_parallel) };
        wide.c
    }

    /// Writes C, with its bias and activation. `sum` is given a row, a column, and that row's present bytes.
    ///
    /// # Safety
    /// As for `compute`, and the product is row-major.
    unsafe fn finish(&self, index: usize, sum: impl Fn(usize, usize, &[u8]) -> f64) {
        let (gemm, c) = (&self.located.gemm, self.located.product(index).c);
        let (own, output, stored) = (gemm.product(), gemm.types().c, gemm.stored().c);
        let bias = own.bias.map(|kind| {
            let len = if kind == Bias::PerRow { own.m } else { own.n };
            // SAFETY: the caller's promise covers the bias, which nothing writes.
            (kind, unsafe { slice::from_raw_parts(self.located.bias(index), len * output.bytes()) })
        });
        for row in 0..own.m {
            // SAFETY: the caller's promise.
            let line = unsafe { &mut *line_of(c, stored, output, row) };
            for col in 0..own.n {
                let added = bias.map_or(0.0, |(kind, bias)| {
                    output.read(bias, if kind == Bias::PerRow { row } else { col })
                });
                let value = activated(own.activation, sum(row, col, line) + added);
                output.write(line, col, value);
            }
        }
    }
}

fn line_of(start: *mut u8, stored: Stored, dtype: Dtype, line: usize) -> *mut [u8] {
    let first = start.wrapping_add(line * stored.leading * dtype.bytes());
    ptr::slice_from_raw_parts_mut(first, stored.length * dtype.bytes())
}

pub fn activated(activation: Option<Activation>, x: f64) -> f64 {
    match activation {
        Some(Activation::Relu) if x < 0.0 => 0.0,
        None | Some(Activation::Relu) => x,
        Some(Activation::Gelu) => 0.5 * x * erfc(-x / SQRT_2),
    }
}

impl Form {
    /// # Safety
    /// The operands have these sizes and steps, and nothing else uses C.
    unsafe fn multiply<T: Real>(&self, at: Operands<*mut T>, is_parallel: bool) {
        let parallelism = if is_parallel { Parallelism::Rayon(0) } else { Parallelism::None };
        let ([m, n, k], Operands { a, b, c }) =
            (self.sizes, self.steps.map(|steps| steps.map(usize::cast_signed)));
        // The crate's first scalar scales C and its second the product: the reverse of BLAS.
        let (reads_c, of_c, of_product) = (self.beta != 0.0, T::of(self.beta), T::of(self.alpha));
        // SAFETY: the caller's promise.
        unsafe {
            gemm::gemm(
                m,
                n,
                k,
                at.c,
                c[1],
                c[0],
                reads_c,
                at.a,
                a[1],
                a[0],
                at.b,
                b[1],
                b[0],
                of_c,
                of_product,
                false,
                false,
                false,
                parallelism,
            )
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Second {
    Plain,
    Transposed,
    /// Plain, and one thread's share of a product that the caller has split.
    Panel,
}

/// C += A op(B), on tight rows.
pub fn add_product<T: Real>(sizes @ [m, n, k]: [usize; 3], a: &[T], b: &[T], second: Second, c: &mut [T]) {
    assert!(a.len() == m * k && b.len() == k * n && c.len() == m * n);
    let form = Form {
        sizes,
        steps: Operands {
            a: [k, 1],
            b: if second == Second::Transposed { [1, k] } else { [n, 1] },
            c: [n, 1],
        },
        alpha: 1.0,
        beta: 1.0,
    };
    let at = Operands { a: a.as_ptr().cast_mut(), b: b.as_ptr().cast_mut(), c: c.as_mut_ptr() };
    // SAFETY: the sizes were just checked, and only C is written.
    unsafe { form.multiply(at, second != Second::Panel) }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::bench::{Reference, Workload};
    use crate::device::{Host, Queue, Shared};
    use crate::problem::{Gemm, Product};

    fn fault_in(group: &[Gemm]) -> Result<Option<String>> {
        let (workload, host): (_, Shared) = (Workload::new(group), Arc::new(Host::new(Host::default_arch())));
        let resident = workload.upload(Queue::of(&host))?;
        let cpu = Cpu::new(Located::all(group, &resident.queue, &resident.members()?)?)?;
        Ok(Reference::new(&workload).check(&workload, &resident.output_of(|| cpu.call())?).fault)
    }

    #[test]
    fn it_is_right_with_epilogues_strides_and_a_wider_output() {
        let heads = Product::new(9, 6, 11).count(40).ldc(290).stride_c(7);
        let products = [
            heads.stride_a(0).stride_b(5).beta(0.5),
            heads.trans_a(true).lda(12).bias(Bias::PerRow).stride_bias(3).activation(Activation::Relu),
            Product::new(7, 30, 20)
                .trans_b(true)
                .beta(-1.0)
                .bias(Bias::PerColumn)
                .activation(Activation::Gelu),
            Product::new(3, 4, 0).count(2).bias(Bias::PerColumn),
        ];
        let wider = [(Dtype::F16, Dtype::F32), (Dtype::Bf16, Dtype::F32)];
        for (dtype, output) in Dtype::ALL.map(|dtype| (dtype, dtype.stored())).into_iter().chain(wider) {
            let group = products.map(|product| Gemm::writing(product, dtype, output).unwrap());
            assert_eq!(fault_in(&group), Ok(None), "{dtype} to {output}");
        }
    }

    #[test]
    fn it_leaves_the_8_bit_types_to_the_vendor() {
        for dtype in [Dtype::Fp8, Dtype::Int8] {
            let gemm = Gemm::of(Product::new(4, 4, 4), dtype).unwrap();
            assert!(matches!(fault_in(&[gemm]), Err(Error::Unsupported(_))));
        }
    }
}
