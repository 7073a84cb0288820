//! What the strategies ask of a vendor's BLAS.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::path::Path;

use crate::backend::gpu::Stream;
use crate::backend::{Buffer, Queue, Shared};
use crate::error::{Error, Result};
use crate::exec::Located;
use crate::problem::{Activation, Bias, Dtype, Operands};

pub trait Blas {
    fn version(&self) -> Result<String>;

    fn path(&self) -> &Path;

    /// The handle must not outlive `stream`.
    fn handle(&self, device: &Shared, stream: &Stream) -> Result<Box<dyn Handle>>;
}

/// Every call only enqueues. A library has some of them.
pub trait Handle {
    /// # Safety
    /// The product's operands are on the handle's device.
    unsafe fn gemm(&self, _call: &ColumnMajor) -> Result<()> {
        lacks("plain")
    }

    /// # Safety
    /// So are those of `count` products, a stride apart.
    unsafe fn strided_batched(&self, _call: &ColumnMajor, _count: i32) -> Result<()> {
        lacks("strided")
    }

    /// # Safety
    /// The lists of addresses, and all that they point to, are on the handle's device.
    unsafe fn grouped(&self, _call: &Grouped) -> Result<()> {
        lacks("grouped")
    }

    /// Up to `most` of the library's kernels for such a strided call, with its own choice first.
    fn solutions(&self, _call: &ColumnMajor, _count: i32, _most: usize) -> Result<Vec<Solution>> {
        lacks("searchable")
    }

    /// # Safety
    /// As for `strided_batched`, and this library gave the solution for the same sizes.
    unsafe fn solve(&self, _call: &ColumnMajor, _count: i32, _solution: &Solution) -> Result<()> {
        lacks("searchable")
    }

    /// Whether later calls may add up the parts of a split k in C's type, as they do by default.
    fn allow_narrow_sums(&self, _is_allowed: bool) -> Result<()> {
        Ok(())
    }

    /// The number that the library's own tools know one of its `solutions` by, where they have one.
    fn index_of(&self, _solution: &Solution) -> Option<i32> {
        None
    }
}

fn lacks<T>(kind: &str) -> Result<T> {
    Err(Error::Unsupported(format!("the library has no {kind} call")))
}

/// What a library calls one of its kernels by: an index, or a struct of its own.
#[derive(Clone, Copy)]
pub struct Solution {
    raw: MaybeUninit<[u64; 8]>,
    /// Whether it is for a compute type that builds f32 or f64 from narrower products.
    pub is_emulated: bool,
}

impl Solution {
    pub fn holding<T: Copy>(value: &T) -> Self {
        const { assert!(size_of::<T>() <= size_of::<[u64; 8]>() && align_of::<T>() <= align_of::<u64>()) };
        let mut solution = Self { raw: MaybeUninit::uninit(), is_emulated: false };
        // SAFETY: there is room for it, as just asserted.
        unsafe { solution.raw.as_mut_ptr().cast::<T>().write(*value) };
        solution
    }

    pub fn emulated(self) -> Self {
        Self { is_emulated: true, ..self }
    }

    pub fn as_ptr<T>(&self) -> *const T {
        self.raw.as_ptr().cast()
    }

    pub fn first_int(&self) -> i32 {
        // SAFETY: each library's starts with at least four bytes of numbers, and it is aligned for them.
        unsafe { *self.as_ptr() }
    }
}

/// A product in a column-major library's terms.
#[derive(Clone, Copy)]
pub struct ColumnMajor {
    pub m: i32,
    pub n: i32,
    pub k: i32,
    /// Of the arithmetic.
    pub dtype: Dtype,
    /// In memory.
    pub types: Operands<Dtype>,
    /// Of A, and of B.
    pub transposes: [bool; 2],
    pub alpha: Scalar,
    pub beta: Scalar,
    pub at: Operands<*mut c_void>,
    pub leading: Operands<i32>,
    pub strides: Operands<i64>,
    pub bias: Option<BiasVector>,
    pub activation: Option<Activation>,
}

/// Of C's type.
#[derive(Clone, Copy)]
pub struct BiasVector {
    pub at: *const c_void,
    pub kind: Bias,
    pub stride: usize,
}

/// An f64 for f64 products. In the first four bytes, an i32 for int8 and an f32 for all others.
#[derive(Clone, Copy, PartialEq)]
#[repr(C, align(8))]
pub struct Scalar([u32; 2]);

impl Scalar {
    fn of(value: f64, dtype: Dtype) -> Self {
        Self(match dtype {
            // So that -0 is zero too.
            _ if value == 0.0 => [0; 2],
            Dtype::F64 => bytemuck::cast(value),
            Dtype::Int8 => [(value as i32).cast_unsigned(), 0],
            _ => [(value as f32).to_bits(), 0],
        })
    }

    pub fn as_ptr<T>(&self) -> *const T {
        self.0.as_ptr().cast()
    }

    pub fn is_zero(&self) -> bool {
        self.0 == [0; 2]
    }

    pub fn bytes(&self, dtype: Dtype) -> &[u8] {
        &bytemuck::bytes_of(&self.0)[..dtype.bytes().max(4)]
    }
}

impl ColumnMajor {
    /// Of a row-major problem, whose leading dimensions are under 2^31.
    pub fn of(run: &Located, index: usize) -> Self {
        let gemm = run.gemm.in_order(true);
        let (own, dtype) = (gemm.product(), gemm.dtype());
        Self {
            m: own.m as i32,
            n: own.n as i32,
            k: own.k as i32,
            dtype,
            types: gemm.types(),
            transposes: [own.trans_a, own.trans_b],
            alpha: Scalar::of(own.alpha, dtype),
            beta: Scalar::of(own.beta, dtype),
            at: run.product(index).swapped().map(<*mut u8>::cast),
            leading: gemm.stored().map(|stored| stored.leading as i32),
            strides: gemm.strides().map(|stride| stride as i64),
            bias: own.bias.map(|kind| BiasVector {
                at: run.bias(index).cast(),
                kind,
                stride: own.bias_stride,
            }),
            activation: own.activation,
        }
    }

    /// m, n, k and the leading dimensions.
    pub fn sizes(&self) -> [i32; 6] {
        [self.m, self.n, self.k, self.leading.a, self.leading.b, self.leading.c]
    }

    /// A's and B's, by a library's two names for them.
    pub fn operations<T: Copy>(&self, plain: T, transposed: T) -> [T; 2] {
        self.transposes.map(|is_transposed| if is_transposed { transposed } else { plain })
    }

    /// Its types in memory, by a library's names for those that it has.
    pub fn types_among<T: Copy>(&self, names: &[(Dtype, T)]) -> Result<Operands<T>> {
        let Operands { a, b, c } = self.types.map(|dtype| {
            let name = names.iter().find(|(known, _)| *known == dtype).map(|&(_, name)| name);
            name.ok_or_else(|| Error::Unsupported(format!("the library has no {dtype}")))
        });
        Ok(Operands { a: a?, b: b?, c: c? })
    }

    /// Refuses what only the Lt libraries have.
    pub fn require_classic(&self, library: &str) -> Result<()> {
        let lacking = match self.has_epilogue() {
            true => "fused bias or activation",
            false if self.dtype.is_fp8() => "fp8",
            false => return Ok(()),
        };
        Err(Error::Unsupported(format!("{library} has no {lacking}")))
    }

    pub fn has_epilogue(&self) -> bool {
        self.bias.is_some() || self.activation.is_some()
    }
}

/// Checks the statuses of one call. Libraries have 8-bit types, a second type for C, and epilogues only for some GPUs,
/// layouts and alignments, and call the others invalid. For such a special call, that is a refusal and no fault.
#[derive(Clone, Copy)]
pub struct Judge<Api> {
    api: Api,
    judge: fn(Api, &str, u32, bool) -> Result<()>,
    /// Of a special call: why it may be refused.
    excuse: Option<&'static str>,
}

impl<Api> Judge<Api> {
    /// `judge` takes a function's name, its status, and whether the call is special.
    pub fn of(call: &ColumnMajor, api: Api, judge: fn(Api, &str, u32, bool) -> Result<()>) -> Self {
        let is_special = call.dtype.bytes() == 1 || call.types.c != call.types.a || call.has_epilogue();
        let excuse = "it takes such a product only on some GPUs, and in some layouts and alignments";
        Self { api, judge, excuse: is_special.then_some(excuse) }
    }

    /// For the calls that, unlike BLAS's own, are not promised to take k = 0.
    pub fn excusing_no_depth<'c>(self, calls: impl IntoIterator<Item = &'c ColumnMajor>) -> Self {
        let excuse = calls.into_iter().any(|call| call.k == 0).then_some("it need not take k = 0");
        Self { excuse: excuse.or(self.excuse), ..self }
    }

    pub fn check(self, function: &str, status: u32) -> Result<()> {
        (self.judge)(self.api, function, status, self.excuse.is_some()).map_err(|error| match error {
            Error::Unsupported(why) if let Some(excuse) = self.excuse => {
                Error::Unsupported(format!("{why}: {excuse}"))
            }
            other => other,
        })
    }
}

/// A library's name for a type's arithmetic, from its names for f32, tf32, f64 and int32.
pub fn compute_type<T>(dtype: Dtype, [f32, tf32, f64, int32]: [T; 4]) -> T {
    match dtype {
        Dtype::Tf32 => tf32,
        Dtype::F64 => f64,
        Dtype::Int8 => int32,
        _ => f32,
    }
}

pub fn each_product(runs: &[Located]) -> impl Iterator<Item = ColumnMajor> {
    runs.iter().flat_map(|run| (0..run.gemm.count()).map(move |index| ColumnMajor::of(run, index)))
}

/// The addresses of every product's operands, as three lists on the device.
pub fn upload_addresses(queue: &Queue, runs: &[Located]) -> Result<Operands<Buffer<usize>>> {
    let upload = |pick: fn(Operands<*mut c_void>) -> *mut c_void| {
        queue.upload(&each_product(runs).map(|call| pick(call.at).expose_provenance()).collect::<Vec<_>>())
    };
    Ok(Operands { a: upload(|at| at.a)?, b: upload(|at| at.b)?, c: upload(|at| at.c)? })
}

/// A grouped call's arguments: on the host one entry for each shape, and on the device one for each product.
pub struct Grouped {
    pub shapes: Vec<ColumnMajor>,
    pub counts: Vec<i32>,
    pub addresses: Operands<Buffer<usize>>,
}
