//! What the strategies ask of a vendor's BLAS.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::path::Path;

use super::{cublas, rocblas};
use crate::arch::Vendor;
use crate::device::gpu::{Runtime, Stream};
use crate::device::{Buffer, Queue, Shared};
use crate::error::{Error, Result};
use crate::ops::Located;
use crate::problem::{Dtype, Operands};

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
}

fn lacks<T>(kind: &str) -> Result<T> {
    Err(Error::Unsupported(format!("the library has no {kind} call")))
}

/// What a library calls one of its kernels by: an index, or a struct of its own.
#[derive(Clone, Copy)]
pub struct Solution(MaybeUninit<[u64; 8]>);

impl Solution {
    pub fn holding<T: Copy>(value: &T) -> Self {
        const { assert!(size_of::<T>() <= size_of::<Self>() && align_of::<T>() <= align_of::<Self>()) };
        let mut solution = Self(MaybeUninit::uninit());
        // SAFETY: there is room for it, as just asserted.
        unsafe { solution.0.as_mut_ptr().cast::<T>().write(*value) };
        solution
    }

    pub fn as_ptr<T>(&self) -> *const T {
        self.0.as_ptr().cast()
    }
}

/// A product in a column-major library's terms.
#[derive(Clone, Copy)]
pub struct ColumnMajor {
    pub m: i32,
    pub n: i32,
    pub k: i32,
    pub dtype: Dtype,
    /// Of A, and of B.
    pub transposes: [bool; 2],
    pub alpha: Scalar,
    pub beta: Scalar,
    pub at: Operands<*mut c_void>,
    pub leading: Operands<i32>,
    pub strides: Operands<i64>,
}

/// An f64 for f64 products, and for all others an f32 in the first four bytes.
#[derive(Clone, Copy, PartialEq)]
#[repr(C, align(8))]
pub struct Scalar([u32; 2]);

impl Scalar {
    fn of(value: f64, dtype: Dtype) -> Self {
        Self(if dtype == Dtype::F64 { bytemuck::cast(value) } else { [(value as f32).to_bits(), 0] })
    }

    pub fn as_ptr<T>(&self) -> *const T {
        self.0.as_ptr().cast()
    }

    pub fn bytes(&self, dtype: Dtype) -> &[u8] {
        &bytemuck::bytes_of(&self.0)[..dtype.bytes().max(4)]
    }
}

impl ColumnMajor {
    /// Of a row-major member, whose leading dimensions are under 2^31.
    pub fn of(run: &Located, index: usize) -> Self {
        let gemm = run.gemm.in_order(true);
        let (own, dtype) = (gemm.product(), gemm.dtype());
        Self {
            m: own.m as i32,
            n: own.n as i32,
            k: own.k as i32,
            dtype,
            transposes: [own.trans_a, own.trans_b],
            alpha: Scalar::of(own.alpha, dtype),
            beta: Scalar::of(own.beta, dtype),
            at: run.product(index).swapped().map(<*mut u8>::cast),
            leading: gemm.stored().map(|stored| stored.leading as i32),
            strides: gemm.strides().map(|stride| stride as i64),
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
}

/// A library's name for a type in memory, from its names for f32, f16, bf16 and f64.
pub fn stored_type<T>(dtype: Dtype, [f32, f16, bf16, f64]: [T; 4]) -> T {
    match dtype {
        Dtype::F32 | Dtype::Tf32 => f32,
        Dtype::F16 => f16,
        Dtype::Bf16 => bf16,
        Dtype::F64 => f64,
        _ => unreachable!("no suite has {dtype} yet"),
    }
}

/// The same for a type's arithmetic, from its names for f32, tf32 and f64.
pub fn compute_type<T>(dtype: Dtype, [f32, tf32, f64]: [T; 3]) -> T {
    match dtype {
        Dtype::Tf32 => tf32,
        Dtype::F64 => f64,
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

/// The BLAS of the runtime's own installation.
pub fn load(runtime: &Runtime) -> Result<Box<dyn Blas>> {
    Ok(match runtime.vendor {
        Vendor::Amd => Box::new(rocblas::Rocblas::load(runtime)?),
        Vendor::Nvidia => Box::new(cublas::Cublas::load(runtime)?),
    })
}
