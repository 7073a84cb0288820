//! The `gemm` crate, on every core. It has no bf16, so 16-bit operands are widened to f32 within each call.

use std::slice;

use gemm::Parallelism;
use rayon::prelude::*;

use super::{Clock, Contender};
use crate::error::Result;
use crate::ops::Located;
use crate::problem::{Dtype, Gemm, Operands};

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
    pub(super) fn new(runs: Vec<Located>) -> Self {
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
        Self {
            runs: runs.into_iter().map(with_form).collect(),
            share_of_flop: flop / (4 * rayon::current_num_threads()) as f64,
        }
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
                Dtype::F32 | Dtype::Tf32 => {
                    self.form.multiply(at.map(<*mut u8>::cast), |x| x as f32, is_parallel)
                }
                Dtype::F64 => self.form.multiply(at.map(<*mut u8>::cast), |x| x, is_parallel),
                _ => self.form.multiply_widened(gemm, at, is_parallel),
            }
        }
    }
}

impl Form {
    /// # Safety
    /// The operands have these sizes and steps, and nothing else uses C.
    unsafe fn multiply<T: 'static>(&self, at: Operands<*mut T>, from_f64: fn(f64) -> T, is_parallel: bool) {
        let parallelism = if is_parallel { Parallelism::Rayon(0) } else { Parallelism::None };
        let ([m, n, k], Operands { a, b, c }) =
            (self.sizes, self.steps.map(|steps| steps.map(usize::cast_signed)));
        // The crate's first scalar scales C and its second the product: the reverse of BLAS.
        let (reads_c, of_c, of_product) = (self.beta != 0.0, from_f64(self.beta), from_f64(self.alpha));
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

    /// # Safety
    /// As for `multiply`, and the product is row-major.
    unsafe fn multiply_widened(&self, gemm: &Gemm, at: Operands<*mut u8>, is_parallel: bool) {
        let (dtype, stored) = (gemm.dtype(), gemm.stored());
        let mut wide = at.zip(stored).map(|(start, stored)| {
            // SAFETY: the caller's promise.
            let bytes = unsafe { slice::from_raw_parts(start, 2 * stored.span()) };
            (0..stored.span()).map(|index| dtype.read(bytes, index) as f32).collect::<Vec<_>>()
        });
        let starts = Operands { a: wide.a.as_mut_ptr(), b: wide.b.as_mut_ptr(), c: wide.c.as_mut_ptr() };
        // SAFETY: the copies span as much as the operands do, and C's own bytes are the caller's promise.
        let c = unsafe {
            self.multiply(starts, |x| x as f32, is_parallel);
            slice::from_raw_parts_mut(at.c, 2 * stored.c.span())
        };
        for row in (0..stored.c.lines).map(|row| row * stored.c.leading) {
            (row..row + stored.c.length).for_each(|index| dtype.write(c, index, wide.c[index].into()));
        }
    }
}

/// C += A B in f64, on tight rows, for the reference.
pub fn add_product(sizes @ [m, n, k]: [usize; 3], a: &[f64], b: &[f64], c: &mut [f64]) {
    assert!(a.len() == m * k && b.len() == k * n && c.len() == m * n);
    let form = Form { sizes, steps: Operands { a: [k, 1], b: [n, 1], c: [n, 1] }, alpha: 1.0, beta: 1.0 };
    let at = Operands { a: a.as_ptr().cast_mut(), b: b.as_ptr().cast_mut(), c: c.as_mut_ptr() };
    // SAFETY: the sizes were just checked, and only C is written.
    unsafe { form.multiply(at, |x| x, true) }
}
