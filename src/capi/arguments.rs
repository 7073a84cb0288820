//! The header's structs and numbers, as the library's own types.

use super::boundary::listed;
use super::memory;
use crate::backend::SharedBackend;
use crate::error::{Error, Result};
use crate::exec::ProblemBuffers;
use crate::problem::{Activation, Bias, Dtype, Operands, Product};
use crate::sys::capi::*;

/// The choice that has this number in the header.
pub fn one_of<T: Copy>(name: &str, number: i32, choices: &[(u32, T)]) -> Result<T> {
    let why = || format!("`{name}` is {number}, which is none of its values in wavefill.h");
    let found = choices.iter().find(|(value, _)| value.cast_signed() == number);
    found.map(|&(_, choice)| choice).ok_or_else(|| Error::Invalid(why()))
}

pub fn flag(name: &str, number: i32) -> Result<bool> {
    one_of(name, number, &[(0, false), (1, true)])
}

/// `constructor` is the header's function that sets a struct's size.
///
/// # Safety
/// `start` is null, or points to some version of the struct. Every version starts with its size.
pub unsafe fn require_size<T>(name: &str, start: *const T, constructor: &str) -> Result<()> {
    // SAFETY: the caller's promise.
    match unsafe { listed(name, start.cast::<u32>(), 1)? }[0] {
        bytes if bytes as usize == size_of::<T>() => Ok(()),
        other => Err(Error::Invalid(format!(
            "`struct_size` is {other}: start from {constructor}, with a header no newer than this library"
        ))),
    }
}

pub fn is_transposed(name: &str, number: i32) -> Result<bool> {
    one_of(name, number, &[(WAVEFILL_NO_TRANS, false), (WAVEFILL_TRANS, true), (WAVEFILL_CONJ_TRANS, true)])
}

pub fn size(name: &str, number: i64) -> Result<usize> {
    number.try_into().map_err(|_| Error::Invalid(format!("`{name}` is {number}, and cannot be negative")))
}

const DTYPES: [(u32, Dtype); 5] = [
    (WAVEFILL_F32, Dtype::F32),
    (WAVEFILL_TF32, Dtype::Tf32),
    (WAVEFILL_F16, Dtype::F16),
    (WAVEFILL_BF16, Dtype::Bf16),
    (WAVEFILL_F64, Dtype::F64),
];

pub fn element_type(number: i32) -> Result<Dtype> {
    one_of("type", number, &DTYPES)
}

/// The header's number for one of its own types.
pub fn type_number(dtype: Dtype) -> u32 {
    DTYPES.iter().find(|(_, known)| *known == dtype).expect("models have only these floats").0
}

/// The type of A and B, and that of C.
pub fn types(dtype: i32, c_type: i32) -> Result<(Dtype, Dtype)> {
    Ok((element_type(dtype)?, one_of("c_type", c_type, &DTYPES)?.stored()))
}

fn product(given: &wavefill_product) -> Result<Product> {
    let stride = |name, number| (number != i64::from(WAVEFILL_TIGHT)).then(|| size(name, number)).transpose();
    let biases = [
        (WAVEFILL_NO_BIAS, None),
        (WAVEFILL_BIAS_PER_ROW, Some(Bias::PerRow)),
        (WAVEFILL_BIAS_PER_COLUMN, Some(Bias::PerColumn)),
    ];
    let activations = [
        (WAVEFILL_NO_ACTIVATION, None),
        (WAVEFILL_RELU, Some(Activation::Relu)),
        (WAVEFILL_GELU, Some(Activation::Gelu)),
    ];
    Ok(Product {
        m: size("m", given.m)?,
        n: size("n", given.n)?,
        k: size("k", given.k)?,
        count: size("count", given.count)?,
        is_column_major: flag("column_major", given.column_major)?,
        trans_a: flag("trans_a", given.trans_a)?,
        trans_b: flag("trans_b", given.trans_b)?,
        leading: Operands {
            a: stride("lda", given.lda)?,
            b: stride("ldb", given.ldb)?,
            c: stride("ldc", given.ldc)?,
        },
        strides: Operands {
            a: stride("stride_a", given.stride_a)?,
            b: stride("stride_b", given.stride_b)?,
            c: stride("stride_c", given.stride_c)?,
        },
        alpha: given.alpha,
        beta: given.beta,
        bias: one_of("bias", given.bias, &biases)?,
        bias_stride: size("stride_bias", given.stride_bias)?,
        activation: one_of("activation", given.activation, &activations)?,
    })
}

/// # Safety
/// `start` is null, or points to `count` structs of the size that the first one says.
pub unsafe fn products(start: *const wavefill_product, count: usize) -> Result<Vec<Product>> {
    if count > 0 {
        // SAFETY: the caller's promise.
        unsafe { require_size("products", start, "wavefill_product_of")? };
    }
    // SAFETY: the caller's promise, and the size is ours.
    let all = unsafe { listed("products", start, count)? }.iter().enumerate();
    all.map(|(index, given)| product(given).map_err(|error| error.in_product(index))).collect()
}

/// # Safety
/// As for `memory::from`.
pub unsafe fn buffers(device: &SharedBackend, all: &[wavefill_operands]) -> Result<Vec<ProblemBuffers>> {
    // SAFETY: the caller's promise.
    let from = |name, start| unsafe { memory::from(device, name, start) };
    let of_one = |given: &wavefill_operands| {
        let operands = Operands { a: from("a", given.a)?, b: from("b", given.b)?, c: from("c", given.c)? };
        let bias = (!given.bias.is_null()).then(|| from("bias", given.bias)).transpose()?;
        Ok(ProblemBuffers { operands, bias })
    };
    let of_product = |(index, given)| of_one(given).map_err(|error: Error| error.in_product(index));
    all.iter().enumerate().map(of_product).collect()
}
