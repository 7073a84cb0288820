//! A group's operands, described as PyTorch tensors for `wavefill_products.py`.

use serde::Serialize;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::exec::BoundProblem;
use crate::harness::implementation::plugin::groups::require_whole_bytes;
use crate::harness::implementation::plugin::scales::{DeviceScales, InputScales};
use crate::problem::{Activation, Bias, Dtype, Swizzle};

/// One operand of every product of a batch. The first axis is the batch.
#[derive(Serialize)]
struct Tensor {
    address: usize,
    dtype: &'static str,
    shape: [usize; 3],
    strides: [usize; 3],
}

fn torch_name(dtype: Dtype) -> &'static str {
    match dtype {
        Dtype::F32 | Dtype::Tf32 => "float32",
        Dtype::F16 => "float16",
        Dtype::Bf16 => "bfloat16",
        Dtype::F64 => "float64",
        Dtype::Fp8 => "float8_e4m3fn",
        Dtype::Bf8 => "float8_e5m2",
        Dtype::Fp8Fnuz => "float8_e4m3fnuz",
        Dtype::Bf8Fnuz => "float8_e5m2fnuz",
        Dtype::Int8 => "int8",
        Dtype::Int32 => "int32",
        Dtype::Fp4 => "float4_e2m1fn_x2",
        Dtype::Int4 => "uint8",
    }
}

impl Tensor {
    fn new(first: *const u8, dtype: Dtype, shape: [usize; 3], strides: [usize; 3]) -> Self {
        Self { address: first.expose_provenance(), dtype: torch_name(dtype), shape, strides }
    }

    fn transposed(mut self) -> Self {
        self.shape.swap(1, 2);
        self.strides.swap(1, 2);
        self
    }

    /// PyTorch's element of a 4-bit type is a pair along the contiguous axis.
    fn in_pairs(mut self, contiguous: usize) -> Result<Self> {
        let across = 3 - contiguous;
        if self.shape[contiguous] % 2 == 1 || self.strides[across] % 2 == 1 {
            let why = "PyTorch holds a 4-bit operand only if its rows and its leading dimension are even";
            return Err(Error::Unsupported(why.into()));
        }
        self.shape[contiguous] /= 2;
        self.strides[across] /= 2;
        self.strides[0] /= 2;
        Ok(self)
    }
}

/// A, B and C. A swizzled operand has its padded shape, as if it were contiguous along K.
fn operands(problem: &BoundProblem) -> Result<[Tensor; 3]> {
    let (gemm, [of_a, of_b]) = (&problem.gemm, Swizzle::of_inputs(&problem.gemm));
    let (stored, batch, types, first) =
        (gemm.stored(), gemm.stored_strides(), gemm.dtypes(), problem.product(0));
    let [m, n, k, count] = gemm.sizes().map(|size| size as usize);
    // This describes B transposed, so that K is the last axis of both inputs.
    let input = |first: *mut u8, dtype: Dtype, rows, batch, leading, is_along_k, swizzle: Option<Swizzle>| {
        let ([rows, k], leading, is_along_k) = match swizzle {
            Some(Swizzle { padded, .. }) => (padded, padded[1], true),
            None => ([rows, k], leading, is_along_k),
        };
        let strides = if is_along_k { [batch, leading, 1] } else { [batch, 1, leading] };
        let tensor = Tensor::new(first, dtype, [count, rows, k], strides);
        if dtype.bits() == 4 { tensor.in_pairs(1 + usize::from(is_along_k)) } else { Ok(tensor) }
    };
    Ok([
        input(first.a, types.a, m, batch.a, stored.a.leading, !stored.a.is_by_columns, of_a)?,
        input(first.b, types.b, n, batch.b, stored.b.leading, stored.b.is_by_columns, of_b)?.transposed(),
        Tensor::new(first.c, types.c, [count, m, n], [batch.c, stored.c.leading, 1]),
    ])
}

fn input_scales(scales: &InputScales, count: usize) -> Tensor {
    let [rows, ks] = scales.counts;
    let dtype = scales.kind.dtype().map_or("float8_e8m0fnu", torch_name);
    Tensor { dtype, ..Tensor::new(scales.first, Dtype::F32, [count, rows, ks], [rows * ks, ks, 1]) }
}

pub fn describe(problems: &[BoundProblem], scales: &DeviceScales) -> Result<Vec<Value>> {
    let describe = |(at, problem): (usize, &BoundProblem)| {
        let gemm = &problem.gemm;
        require_whole_bytes(gemm)?;
        let (product, scaling, count) = (gemm.product(), gemm.scaling(), gemm.count());
        let ([a, b, c], [of_a, of_b]) = (operands(problem)?, scales.of_inputs(at, gemm));
        let bias = product.bias.map(|bias| {
            let length = if bias == Bias::PerRow { gemm.m() } else { gemm.n() };
            let strides = [product.bias_stride, length, 1];
            let row = Tensor::new(problem.bias(0), gemm.dtypes().c, [count, 1, length], strides);
            if bias == Bias::PerRow {
                Tensor { shape: [count, length, 1], strides: [strides[0], 1, 1], ..row }
            } else {
                row
            }
        });
        let scalar = |first| Tensor::new(first, Dtype::F32, [count, 1, 1], [0, 1, 1]);
        let [scale_c, scale_d] = scales.of_output(at).map(|first| first.map(scalar));
        Ok(json!({
            "tensors": {
                "a": a, "b": b, "c": c, "bias": bias, "scale_c": scale_c, "scale_d": scale_d,
                "scale_a": of_a.as_ref().map(|scales| input_scales(scales, count)),
                "scale_b": of_b.as_ref().map(|scales| input_scales(scales, count).transposed()),
            },
            "values": {
                "m": gemm.m(), "n": gemm.n(), "k": gemm.k(), "alpha": product.alpha, "beta": product.beta,
                "activation": product.activation.map(|activation| match activation {
                    Activation::Relu => "relu",
                    Activation::Gelu => "gelu",
                }),
                "allow_tf32": gemm.dtype() == Dtype::Tf32,
                "block_a": of_a.map(|scales| scales.block),
                "block_b": of_b.map(|InputScales { block: [columns, k], .. }| [k, columns]),
                "swizzle_a": scaling.swizzle_a, "swizzle_b": scaling.swizzle_b,
            },
        }))
    };
    problems.iter().enumerate().map(describe).collect()
}
