//! A product's scales, in the layout that each Lt library reads.

use std::ffi::c_void;

use super::handle_pool::HandlePool;
use super::interface::ColumnMajor;
use crate::arch::Vendor;
use crate::backend::gpu::Gpu;
use crate::backend::{Backend, Buffer, Queue, SharedBackend};
use crate::error::{Error, Result};
use crate::exec::BoundProblem;
use crate::harness::reference::{Scales, output_scales};
use crate::problem::{Dtype, Gemm, Operands, Product, Scale, Scaling};

/// cuBLASLt needs 16 bytes.
const ALIGNMENT: usize = 256;

/// A problem with its library's call, which points to scales that this keeps on the device.
#[derive(Clone)]
pub struct ScaledProblem {
    pub bound: BoundProblem,
    pub call: ColumnMajor,
    _scales: Option<Buffer<u8>>,
}

/// Gives each copy of the operands its own scales, so that they are as cold as the operands.
pub fn attach(pool: &HandlePool, copies: &[Vec<BoundProblem>]) -> Result<Vec<Vec<ScaledProblem>>> {
    let (gpu, queue) = (&pool.gpu, Queue::of(&(pool.gpu.clone() as SharedBackend)));
    if let Some(problem) =
        copies[0].first().filter(|problem| gpu.runtime.vendor == Vendor::Amd && needs_mx(&problem.gemm))
    {
        require_mx_kernels(pool, problem)?;
    }
    let (mut image, mut offsets) = (Vec::new(), Vec::new());
    for problem in &copies[0] {
        if let Some(why) = why_unsupported(gpu, &problem.gemm.in_order(true)) {
            return Err(Error::Unsupported(why.into()));
        }
        offsets.push(append(&mut image, gpu.runtime.vendor, &problem.gemm));
    }
    let on_copy = |problems: &Vec<BoundProblem>| {
        let scales = (!image.is_empty()).then(|| queue.upload(&image)).transpose()?;
        let pointer =
            |offset: Option<usize>| Some(scales.as_ref()?.as_ptr().wrapping_add(offset?) as *const c_void);
        let scaled = |(&bound, offsets): (&BoundProblem, &[Option<usize>; 4])| {
            let call = ColumnMajor { scales: offsets.map(pointer), ..ColumnMajor::of(&bound, 0) };
            ScaledProblem { bound, call, _scales: scales.clone() }
        };
        Ok(problems.iter().zip(&offsets).map(scaled).collect())
    };
    copies.iter().map(on_copy).collect()
}

fn needs_mx(gemm: &Gemm) -> bool {
    let (scaling, types) = (gemm.scaling(), gemm.dtypes());
    [types.a, types.b].contains(&Dtype::Fp4)
        || [scaling.a, scaling.b].iter().any(|scale| matches!(scale, Some(Scale::Mx | Scale::MxSwizzled)))
}

/// A hipBLASLt with no MX kernels still offers one for fp8 with MX scales, which reads them as one f32. It has none
/// for fp4, so that tells. gfx1250's kernels have another layout of scales.
fn require_mx_kernels(pool: &HandlePool, problem: &BoundProblem) -> Result<()> {
    if !pool.gpu.info().arch_name.starts_with("gfx95") {
        return Err(Error::Unsupported("fp4 and MX scales are run only on gfx950".into()));
    }
    let (mut plain, scaling) = (*problem, Scaling::of(Scale::Mx, Scale::Mx));
    let types = Operands::of_inputs(Dtype::Fp4, Dtype::Fp4, scaling);
    plain.gemm = Gemm::scaled(Product::new(256, 256, 256).trans_b(true), types, scaling)?;
    // Listing solutions reads no memory, but the scales must not be null.
    let call = ColumnMajor::of(&plain, 0);
    let any = Some(call.ptrs.c.cast_const());
    match pool.main.solutions(&ColumnMajor { scales: [any, any, None, None], ..call }, 1, 1) {
        Ok(solutions) if !solutions.is_empty() => Ok(()),
        _ => Err(Error::Unsupported("it has no MX kernels in this version or build".into())),
    }
}

/// The column-major calls that a library would misread, or run without a scale, instead of refusing them.
fn why_unsupported(gpu: &Gpu, gemm: &Gemm) -> Option<&'static str> {
    let (scaling, types, product) = (gemm.scaling(), gemm.dtypes(), gemm.product());
    let has = |scale| [scaling.a, scaling.b].contains(&Some(scale));
    let is_amd = gpu.runtime.vendor == Vendor::Amd;
    let is_odd = gemm.stored().zip(gemm.strides()).zip(types).map(|((stored, stride), dtype)| {
        dtype.bits() == 4 && (stored.leading % 2 == 1 || (gemm.count() > 1 && stride % 2 == 1))
    });
    let is_narrow_float = |dtype: Dtype| dtype.is_fp8() || dtype == Dtype::Fp4;
    let is_along_k = product.trans_a && !product.trans_b;
    let rules = [
        (is_odd.a || is_odd.b, "a 4-bit operand's leading dimension and batch stride must be even"),
        (
            matches!(types.arithmetic(), Dtype::Int8 | Dtype::Int4) && scaling.scales_inputs(),
            "the library takes no scales for integers",
        ),
        (
            has(Scale::Row) && scaling.a != scaling.b,
            "the library takes scales for rows only for both A and B",
        ),
        (
            is_amd && !is_along_k && (needs_mx(gemm) || scaling.swizzle_a || scaling.swizzle_b),
            "MX scales and swizzles need trans_a N and trans_b T",
        ),
        (
            !is_amd && scaling.scales_inputs() && !(is_narrow_float(types.a) && is_narrow_float(types.b)),
            "the library takes scales only for fp8 and fp4",
        ),
        (!is_amd && scaling.has_d && !types.c.is_fp8(), "the library scales D only in fp8"),
    ];
    rules.into_iter().find(|&(is_broken, _)| is_broken).map(|(_, why)| why)
}

/// Appends a row-major problem's scales. Returns the offsets of those of the column-major A and B, and of C and D.
fn append(image: &mut Vec<u8>, vendor: Vendor, gemm: &Gemm) -> [Option<usize>; 4] {
    let [b, a] = Scales::of_inputs(gemm).map(|scales| Some(laid_out(&scales?, vendor).repeat(gemm.count())));
    // A scale of C does nothing when beta is 0, and cuBLASLt may refuse it.
    let has_c = gemm.scaling().has_c && (vendor == Vendor::Amd || gemm.product().beta != 0.0);
    let [c, d] = output_scales(gemm).map(|scale| scale.to_ne_bytes().to_vec());
    [a, b, has_c.then_some(c), gemm.scaling().has_d.then_some(d)].map(|bytes| {
        let (bytes, start) = (bytes?, image.len());
        image.extend(bytes);
        image.resize(image.len().next_multiple_of(ALIGNMENT), 0);
        Some(start)
    })
}

/// One product's scales. Padding is zero.
fn laid_out(scales: &Scales, vendor: Vendor) -> Vec<u8> {
    /// The index of the scale at a row and a block along K, given the padded counts of both.
    type Index = fn(usize, usize, [usize; 2]) -> usize;
    let along_k: Index = |row, k, [_, ks]| row * ks + k;
    let (multiples, index): ([usize; 2], Index) = match (scales.kind, vendor) {
        // Tiles of 128 rows by 4 blocks, in which each row shares 16 bytes with those 32, 64 and 96 after it.
        (Scale::Mx | Scale::MxSwizzled | Scale::Nv, Vendor::Nvidia) => ([128, 4], |row, k, [_, ks]| {
            (row / 128 * ks / 4 + k / 4) * 512 + row % 32 * 16 + row / 32 % 4 * 4 + k % 4
        }),
        // Tiles of 32 rows by 8 blocks, in which each lane of a wave finds its four scales in one word.
        (Scale::MxSwizzled, Vendor::Amd) => ([32, 8], |row, k, [_, ks]| {
            (row / 32 * ks / 8 + k / 8) * 256 + (k % 4 * 16 + row % 16) * 4 + k / 4 % 2 * 2 + row / 16 % 2
        }),
        (Scale::Block1x128, _) => ([1, 1], |row, k, [rows, _]| k * rows + row),
        (Scale::Block128x128, _) => ([1, 4], along_k),
        _ => ([1, 1], along_k),
    };
    let ([rows, ks], size) = (scales.counts, scales.kind.bytes());
    let padded = [rows.next_multiple_of(multiples[0]), ks.next_multiple_of(multiples[1])];
    let mut bytes = vec![0; padded[0] * padded[1] * size];
    for (row, k) in (0..rows).flat_map(|row| (0..ks).map(move |k| (row, k))) {
        scales.write(&mut bytes, index(row, k, padded), [row, k]);
    }
    bytes
}
