//! A group as each of the header's three structs. Each is kept with all that it points to.
//!
//! The operands must be on the `gpu` that is given, or else in the host's memory.

use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;

use super::scales::{DeviceScales, InputScales};
use crate::backend::gpu::Gpu;
use crate::error::{Error, Result};
use crate::exec::BoundProblem;
use crate::problem::{Activation, Bias, Dtype, Gemm};
use crate::sys::plugin::*;

pub struct PlainGroup(pub(super) Rc<(WavefillGroup, Vec<WavefillProduct>)>);
pub struct GeneralGroup(pub(super) Rc<(WavefillGeneralGroup, Vec<WavefillGeneralProduct>)>);
pub struct FusedGroup(pub(super) Rc<(WavefillFusedGroup, (Vec<WavefillFusedProduct>, DeviceScales))>);

fn type_of(dtype: Dtype) -> u32 {
    match dtype {
        Dtype::F32 => WAVEFILL_PLUGIN_F32,
        Dtype::Tf32 => WAVEFILL_PLUGIN_TF32,
        Dtype::F16 => WAVEFILL_PLUGIN_F16,
        Dtype::Bf16 => WAVEFILL_PLUGIN_BF16,
        Dtype::F64 => WAVEFILL_PLUGIN_F64,
        Dtype::Fp8 => WAVEFILL_PLUGIN_E4M3,
        Dtype::Bf8 => WAVEFILL_PLUGIN_E5M2,
        Dtype::Fp8Fnuz => WAVEFILL_PLUGIN_E4M3_FNUZ,
        Dtype::Bf8Fnuz => WAVEFILL_PLUGIN_E5M2_FNUZ,
        Dtype::Int8 => WAVEFILL_PLUGIN_INT8,
        Dtype::Int32 => WAVEFILL_PLUGIN_INT32,
        Dtype::Fp4 => WAVEFILL_PLUGIN_E2M1,
        Dtype::Int4 => WAVEFILL_PLUGIN_INT4,
    }
}

fn stream_of(gpu: Option<&Gpu>) -> *mut c_void {
    gpu.map_or(ptr::null_mut(), |gpu| gpu.stream.handle())
}

/// Each product of a batch.
fn general_products(problem: &BoundProblem) -> impl Iterator<Item = WavefillGeneralProduct> {
    let ([m, n, k, _], product) = (problem.gemm.sizes().map(u64::cast_signed), problem.gemm.product());
    let [lda, ldb, ldc] = problem.gemm.stored().into_array().map(|stored| stored.leading as i64);
    let (alpha, beta, trans_a, trans_b) =
        (product.alpha, product.beta, product.trans_a.into(), product.trans_b.into());
    (0..problem.gemm.count()).map(move |index| {
        let operands = problem.product(index);
        let (a, b, c) = (operands.a.cast(), operands.b.cast(), operands.c.cast());
        WavefillGeneralProduct { a, b, c, m, n, k, lda, ldb, ldc, alpha, beta, trans_a, trans_b }
    })
}

/// What a group has that only a `FusedGroup` can describe.
fn fused_feature(gemm: &Gemm) -> Option<String> {
    if !gemm.scaling().is_none() {
        Some("scales or swizzles".into())
    } else if gemm.is_quantised() || !gemm.dtype().has_kernels() {
        Some(gemm.type_label())
    } else if gemm.has_epilogue() {
        Some("bias or activation".into())
    } else {
        (gemm.stored_dtypes().c != gemm.dtype().stored()).then(|| "C of another type than A and B".into())
    }
}

/// A 4-bit product must start on a byte, since it is given by its address.
pub fn require_whole_bytes(gemm: &Gemm) -> Result<()> {
    let strides = gemm.stored_strides().zip(gemm.dtypes()).into_array();
    if gemm.count() > 1 && strides.iter().any(|(stride, dtype)| dtype.bits() == 4 && stride % 2 == 1) {
        return Err(Error::Unsupported("a 4-bit operand's batch stride must be even".into()));
    }
    Ok(())
}

impl PlainGroup {
    pub fn new(problems: &[BoundProblem], gpu: Option<&Gpu>) -> Option<Self> {
        let is_plain =
            |gemm: &Gemm| gemm.dtype() == Dtype::F32 && gemm.is_plain() && fused_feature(gemm).is_none();
        let plain = |WavefillGeneralProduct { a, b, c, m, n, k, .. }| WavefillProduct {
            a: a.cast(),
            b: b.cast(),
            c: c.cast(),
            m,
            n,
            k,
        };
        problems.iter().all(|problem| is_plain(&problem.gemm)).then(|| {
            let products = Vec::from_iter(problems.iter().flat_map(general_products).map(plain));
            let (count, stream) = (products.len() as i64, stream_of(gpu));
            Self(Rc::new((WavefillGroup { products: products.as_ptr(), count, stream }, products)))
        })
    }
}

impl GeneralGroup {
    pub fn new(problems: &[BoundProblem], gpu: Option<&Gpu>) -> Result<Self> {
        let Some(type_) = problems.first().map(|problem| type_of(problem.gemm.dtype())) else {
            return Err(Error::Unsupported("there is nothing to compute".into()));
        };
        if let Some(feature) = problems.iter().find_map(|problem| fused_feature(&problem.gemm)) {
            return Err(Error::Unsupported(format!("it takes no {feature}")));
        }
        let products = Vec::from_iter(problems.iter().flat_map(general_products));
        let (count, stream) = (products.len() as i64, stream_of(gpu));
        let raw = WavefillGeneralGroup { products: products.as_ptr(), count, stream, type_ };
        Ok(Self(Rc::new((raw, products))))
    }
}

/// The scales of the product with this index in its batch.
fn raw_scales(scales: &Option<InputScales>, index: usize) -> WavefillScales {
    let Some(InputScales { kind, first, counts: [rows, blocks_k], block: [block_rows, block_k] }) = *scales
    else {
        let type_ = WAVEFILL_PLUGIN_F32;
        return WavefillScales { values: ptr::null(), block_rows: 1, block_k: 1, blocks_k: 1, type_ };
    };
    WavefillScales {
        values: first.wrapping_add(index * rows * blocks_k * kind.bytes()).cast(),
        block_rows: block_rows as i64,
        block_k: block_k as i64,
        blocks_k: blocks_k as i64,
        type_: kind.dtype().map_or(WAVEFILL_PLUGIN_E8M0, type_of),
    }
}

impl FusedGroup {
    /// There must be at least one problem.
    pub fn new(problems: &[BoundProblem], scales: DeviceScales, gpu: Option<&Gpu>) -> Result<Self> {
        let mut products = Vec::new();
        for (at, problem) in problems.iter().enumerate() {
            require_whole_bytes(&problem.gemm)?;
            let (product, scaling) = (problem.gemm.product(), problem.gemm.scaling());
            let [of_a, of_b] = scales.of_inputs(at, &problem.gemm);
            let [scale_c, scale_d] = scales.of_output(at).map(|scale| scale.unwrap_or_default().cast());
            products.extend(general_products(problem).enumerate().map(|(index, gemm)| {
                WavefillFusedProduct {
                    gemm,
                    bias: product.bias.map_or(ptr::null(), |_| problem.bias(index).cast()),
                    is_bias_per_row: (product.bias == Some(Bias::PerRow)).into(),
                    activation: match product.activation {
                        None => WAVEFILL_PLUGIN_IDENTITY,
                        Some(Activation::Relu) => WAVEFILL_PLUGIN_RELU,
                        Some(Activation::Gelu) => WAVEFILL_PLUGIN_GELU,
                    },
                    scale_a: raw_scales(&of_a, index),
                    scale_b: raw_scales(&of_b, index),
                    scale_c,
                    scale_d,
                    swizzle_a: scaling.swizzle_a.into(),
                    swizzle_b: scaling.swizzle_b.into(),
                }
            }));
        }
        let types = problems[0].gemm.dtypes();
        let [type_a, type_b, type_c] = [types.a, types.b, types.c.stored()].map(type_of);
        let (count, stream) = (products.len() as i64, stream_of(gpu));
        let raw = WavefillFusedGroup { products: products.as_ptr(), count, stream, type_a, type_b, type_c };
        Ok(Self(Rc::new((raw, (products, scales)))))
    }
}
