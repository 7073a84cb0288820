//! The scales of a quantised product, which only the vendors' libraries and plug-ins compute.

use std::fmt;
use std::num::NonZeroU16;
use std::str::FromStr;

use super::Dtype;

/// Which elements of A or B share a scale. "Row" means a row of op(A), or a column of op(B).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Scale {
    /// One f32.
    Tensor,
    /// An f32 for each row: for each token, or each output channel.
    Row,
    /// OCP's MX: a power of two, in E8M0, for each 32 elements along K.
    Mx,
    /// The same, with the scales already in the order in which gfx950's kernels read them.
    MxSwizzled,
    /// NVFP4's: an E4M3 for each 16 elements along K.
    Nv,
    /// An f32 for each 128 elements along K, as DeepSeek-V3's activations have.
    Block1x128,
    /// An f32 for each 128 rows by 128 elements along K, as its weights have.
    Block128x128,
    /// AWQ's and GPTQ's: 16 bits for each so many elements along K.
    Group(NonZeroU16),
}

/// D = scale_d activation(alpha (scale_a A) (scale_b B) + beta scale_c C + bias), where D overwrites C.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Scaling {
    pub a: Option<Scale>,
    pub b: Option<Scale>,
    /// Whether one f32 scales the C that is read.
    pub has_c: bool,
    /// Whether one f32 scales the result before it is rounded.
    pub has_d: bool,
    /// Whether A's elements are stored in the order in which the matrix instructions read them.
    pub swizzle_a: bool,
    pub swizzle_b: bool,
}

const NAMES: [(&str, Scale); 7] = [
    ("tensor", Scale::Tensor),
    ("row", Scale::Row),
    ("mx", Scale::Mx),
    ("mx-swizzled", Scale::MxSwizzled),
    ("nv", Scale::Nv),
    ("1x128", Scale::Block1x128),
    ("128x128", Scale::Block128x128),
];

impl Scale {
    /// How many rows, and how many elements along K, share a scale. `usize::MAX` means all.
    pub fn block(self) -> [usize; 2] {
        match self {
            Self::Tensor => [usize::MAX; 2],
            Self::Row => [1, usize::MAX],
            Self::Mx | Self::MxSwizzled => [1, 32],
            Self::Nv => [1, 16],
            Self::Block1x128 => [1, 128],
            Self::Block128x128 => [128, 128],
            Self::Group(size) => [1, size.get().into()],
        }
    }

    /// The number of scales along the rows and along K. A partial block has one too.
    pub fn counts(self, rows: usize, k: usize) -> [usize; 2] {
        let [block_rows, block_k] = self.block();
        [rows.div_ceil(block_rows), k.div_ceil(block_k)]
    }

    /// The type of one scale. None stands for E8M0, which no operand has.
    pub fn dtype(self) -> Option<Dtype> {
        match self {
            Self::Mx | Self::MxSwizzled => None,
            Self::Nv => Some(Dtype::Fp8),
            Self::Group(_) => Some(Dtype::Bf16),
            Self::Tensor | Self::Row | Self::Block1x128 | Self::Block128x128 => Some(Dtype::F32),
        }
    }

    /// The size of one scale.
    pub fn bytes(self) -> usize {
        self.dtype().map_or(1, Dtype::bytes)
    }
}

impl Scaling {
    /// Scales for A and B alone.
    pub fn of(a: impl Into<Option<Scale>>, b: impl Into<Option<Scale>>) -> Self {
        Self { a: a.into(), b: b.into(), ..Self::default() }
    }

    /// Whether there is neither a scale nor a swizzle.
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }

    pub fn scales_inputs(&self) -> bool {
        self.a.is_some() || self.b.is_some()
    }

    pub fn swapped(self) -> Self {
        Self { a: self.b, b: self.a, swizzle_a: self.swizzle_b, swizzle_b: self.swizzle_a, ..self }
    }

    /// A word for each thing that is set, as in `row`, `1x128-128x128` or `swizzle_b`.
    pub fn words(&self) -> Vec<String> {
        let word = |scale: Option<Scale>| scale.map_or("none".into(), |scale| scale.to_string());
        let inputs =
            if self.a == self.b { word(self.a) } else { format!("{}-{}", word(self.a), word(self.b)) };
        let all = [
            (self.scales_inputs(), &inputs[..]),
            (self.has_c, "scale_c"),
            (self.has_d, "scale_d"),
            (self.swizzle_a, "swizzle_a"),
            (self.swizzle_b, "swizzle_b"),
        ];
        all.into_iter().filter(|&(is_set, _)| is_set).map(|(_, word)| word.into()).collect()
    }
}

impl fmt::Display for Scale {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match NAMES.iter().find(|(_, scale)| scale == self) {
            Some((name, _)) => out.pad(name),
            None => out.pad(&format!("group{}", self.block()[1])),
        }
    }
}

impl FromStr for Scale {
    type Err = String;

    /// Also accepts the words that PyTorch and quantisation tools use, such as `rowwise` and `per-channel`.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase().replace(['_', ' '], "-").replace('×', "x");
        let name = match text.trim_start_matches("per-").trim_end_matches("wise").trim_end_matches('-') {
            "scalar" => "tensor",
            "column" | "token" | "channel" => "row",
            "mxfp4" | "mxfp8" => "mx",
            "nvfp4" => "nv",
            name => name,
        };
        let group = name.strip_prefix("group").and_then(|size| size.trim_start_matches('-').parse().ok());
        let named = NAMES.iter().find(|(known, _)| *known == name).map(|&(_, scale)| scale);
        named.or(group.map(Self::Group)).ok_or_else(|| {
            format!("the scales are {}, and groups such as group128", NAMES.map(|(name, _)| name).join(", "))
        })
    }
}
