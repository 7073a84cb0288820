//! Winograd's minimal filtering algorithms for a 3x3 convolution, after Lavin and Gray, "Fast algorithms for
//! convolutional neural networks". hip/transforms.h has the transforms of the inputs and the outputs.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Window;
use crate::sys::kernel::WINOGRAD_POINT;

/// F(m x m, 3 x 3) computes a tile of m x m outputs with (m + 2)^2 multiplications for each channel and filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Winograd {
    F2,
    F4,
}

impl Winograd {
    pub const ALL: [Self; 2] = [Self::F2, Self::F4];

    /// The outputs along a tile's side.
    pub fn outputs(self) -> usize {
        if self == Self::F2 { 2 } else { 4 }
    }

    /// The inputs along a tile's side.
    pub fn inputs(self) -> usize {
        self.outputs() + 2
    }

    /// The elements of a transformed tile, each of which is one GEMM.
    pub fn gemms(self) -> usize {
        self.inputs() * self.inputs()
    }

    /// The tiles down and across one image.
    pub fn tiles(self, window: &Window) -> [usize; 2] {
        window.0.map(|axis| axis.outputs().div_ceil(self.outputs()))
    }

    /// The matrix G, with a row for each of `inputs`. A filter g becomes G g G^T.
    pub fn filter_transform(self) -> Vec<[f32; 3]> {
        let (near, far) = (WINOGRAD_POINT.recip(), WINOGRAD_POINT);
        let points: &[f64] =
            if self == Self::F2 { &[0.0, 1.0, -1.0] } else { &[0.0, near, -near, far, -far] };
        let row = |&point: &f64| {
            let scale: f64 =
                points.iter().filter(|&&other| other != point).map(|other| point - other).product();
            [1.0, point, point * point].map(|power| (power / scale) as f32)
        };
        points.iter().map(row).chain([[0.0, 0.0, 1.0]]).collect()
    }
}

impl fmt::Display for Winograd {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Winograd F({0}x{0}, 3x3)", self.outputs())
    }
}
