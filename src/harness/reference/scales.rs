//! The values of a product's scales. They are the same in every run, and in each product of a batch, since the
//! libraries do not all say whether a batch shares them.

use super::values::max_magnitude;
use crate::problem::{Dtype, Gemm, Scale};

/// Each tensor's scale is far from 1, and so is the product of A's and B's.
const OF_TENSORS: [f64; 2] = [0.7, 2.3];
const OF_C: f32 = 0.6;
const OF_D: f32 = 0.45;
const E8M0_BIAS: i32 = 127;

/// The scales of A or B.
pub struct Scales {
    pub kind: Scale,
    /// How many there are along the rows of op(A) or the columns of op(B), and along K.
    pub counts: [usize; 2],
    values: Vec<f32>,
}

/// As in a real model, scales bring a quantised type's range to about 1.
fn typical_scale(dtype: Dtype) -> f64 {
    1.0 / (max_magnitude(dtype) as u32).next_power_of_two() as f64
}

/// A bound on the product of an element of A and one of B, with their scales.
pub fn max_term(gemm: &Gemm) -> f64 {
    let (types, scaling) = (gemm.dtypes(), gemm.scaling());
    let max = |dtype, scale: Option<Scale>| {
        max_magnitude(dtype) * scale.map_or(1.0, |_| OF_TENSORS[1] * typical_scale(dtype))
    };
    max(types.a, scaling.a) * max(types.b, scaling.b)
}

/// The scales of C and D, which are 1 where there are none.
pub fn output_scales(gemm: &Gemm) -> [f32; 2] {
    let scaling = gemm.scaling();
    [(scaling.has_c, OF_C), (scaling.has_d, OF_D)]
        .map(|(is_scaled, scale)| if is_scaled { scale } else { 1.0 })
}

impl Scales {
    /// Those of a row-major product's A and B. Each value is exact in its kind's type.
    pub fn of_inputs(gemm: &Gemm) -> [Option<Self>; 2] {
        let (types, scaling) = (gemm.dtypes(), gemm.scaling());
        [(0, scaling.a, types.a, gemm.m()), (1, scaling.b, types.b, gemm.n())].map(
            |(input, kind, dtype, rows)| {
                let (kind, typical) = (kind.filter(|_| !gemm.is_empty())?, typical_scale(dtype));
                let mut random = fastrand::Rng::with_seed((2 * rows + input) as u64);
                let mut draw = || match kind {
                    Scale::Tensor => typical * OF_TENSORS[input],
                    Scale::Mx | Scale::MxSwizzled => typical * 2f64.powi(random.i32(-2..=1)),
                    Scale::Nv => Dtype::Fp8.rounded(typical * (2.0 * random.f64() - 1.0).exp2()),
                    Scale::Group(_) => Dtype::Bf16.rounded(typical * (2.0 * random.f64() - 1.0).exp2()),
                    _ => typical * (2.0 * random.f64() - 1.0).exp2(),
                };
                // A library reads the scales of rows and tensors even when k is 0.
                let counts = kind.counts(rows, gemm.k().max(1));
                Some(Self {
                    kind,
                    counts,
                    values: (0..counts[0] * counts[1]).map(|_| draw() as f32).collect(),
                })
            },
        )
    }

    /// The scale at this position among the `counts`.
    pub fn of_block(&self, row_block: usize, k_block: usize) -> f32 {
        self.values[row_block * self.counts[1] + k_block]
    }

    /// Writes the scale at a position among the `counts` to element `at` of an array of its kind's type.
    pub fn write(&self, bytes: &mut [u8], at: usize, [row_block, k_block]: [usize; 2]) {
        let value = f64::from(self.of_block(row_block, k_block));
        match self.kind.dtype() {
            Some(dtype) => dtype.write(bytes, at, value),
            None => bytes[at] = (value.log2().round() as i32 + E8M0_BIAS) as u8,
        }
    }

    pub fn of_element(&self, row: usize, k: usize) -> f64 {
        let [block_rows, block_k] = self.kind.block();
        self.of_block(row / block_rows, k / block_k).into()
    }
}
