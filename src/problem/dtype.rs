//! The types of elements.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    #[default]
    F32,
    /// f32 in memory, of which a product may use only 11 bits.
    Tf32,
    F16,
    Bf16,
    F64,
    /// E4M3, as the GPU at hand has it. This and those below are the harness's, for the vendors' libraries alone.
    Fp8,
    /// E5M2, likewise.
    Bf8,
    /// What gfx942 has for those two: one more in the exponent's bias, and neither -0 nor infinities.
    Fp8Fnuz,
    Bf8Fnuz,
    Int8,
    /// Only as the output of `Int8`.
    Int32,
}

impl Dtype {
    /// Those that our kernels have.
    pub const ALL: [Self; 5] = [Self::F32, Self::Tf32, Self::F16, Self::Bf16, Self::F64];

    pub fn bytes(self) -> usize {
        match self {
            Self::Fp8 | Self::Bf8 | Self::Fp8Fnuz | Self::Bf8Fnuz | Self::Int8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::Tf32 | Self::Int32 => 4,
            Self::F64 => 8,
        }
    }

    /// The elements of the widest load.
    pub fn piece(self) -> usize {
        16 / self.bytes()
    }

    pub fn is_ours(self) -> bool {
        Self::ALL.contains(&self)
    }

    pub fn is_fp8(self) -> bool {
        self.bytes() == 1 && self != Self::Int8
    }

    /// As a GPU of this architecture has it.
    pub fn on(self, arch_name: &str) -> Self {
        match (self, arch_name.starts_with("gfx94")) {
            (Self::Fp8, true) => Self::Fp8Fnuz,
            (Self::Bf8, true) => Self::Bf8Fnuz,
            _ => self,
        }
    }

    /// What C is, unless it is said.
    pub fn usual_output(self) -> Self {
        match self {
            Self::Int8 => Self::Int32,
            _ if self.is_fp8() => Self::Bf16,
            _ => self.stored(),
        }
    }

    /// As memory holds it.
    pub fn stored(self) -> Self {
        if self == Self::Tf32 { Self::F32 } else { self }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

impl FromStr for Dtype {
    type Err = String;

    /// Also takes the names that NumPy, PyTorch and rocBLAS give them.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        Ok(match text.trim_start_matches("torch.").trim_end_matches("_r") {
            "f32" | "fp32" | "float32" => Self::F32,
            "tf32" => Self::Tf32,
            "f16" | "fp16" | "float16" | "half" => Self::F16,
            "bf16" | "bfloat16" => Self::Bf16,
            "f64" | "fp64" | "float64" | "double" => Self::F64,
            "fp8" | "f8" | "f8_fnuz" | "e4m3" | "float8_e4m3fn" | "float8_e4m3fnuz" => Self::Fp8,
            "bf8" | "bf8_fnuz" | "e5m2" | "float8_e5m2" | "float8_e5m2fnuz" => Self::Bf8,
            "int8" | "i8" => Self::Int8,
            "int32" | "i32" => Self::Int32,
            _ => {
                let ours = Self::ALL.map(|dtype| dtype.to_string()).join(", ");
                return Err(format!(
                    "the types are {ours}, and for the vendors' libraries fp8, bf8 and int8"
                ));
            }
        })
    }
}
