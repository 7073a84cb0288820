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
}

impl Dtype {
    pub const ALL: [Self; 5] = [Self::F32, Self::Tf32, Self::F16, Self::Bf16, Self::F64];

    pub fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::Tf32 => 4,
            Self::F64 => 8,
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
            _ => {
                return Err(format!("the types are {}", Self::ALL.map(|dtype| dtype.to_string()).join(", ")));
            }
        })
    }
}
