//! Element types and scalars.

use std::fmt;

use half::{bf16, f16};

/// The variants are in the order of `wavefill_ocl_type` in include/wavefill_private.h.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    U8,
    I8,
    I16,
    I32,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

use Type::*;

impl Type {
    pub const ALL: [Self; 10] = [Bool, U8, I8, I16, I32, I64, F16, Bf16, F32, F64];

    pub fn bytes(self) -> usize {
        match self {
            Bool | U8 | I8 => 1,
            I16 | F16 | Bf16 => 2,
            I32 | F32 => 4,
            I64 | F64 => 8,
        }
    }

    pub fn is_real(self) -> bool {
        matches!(self, F16 | Bf16 | F32 | F64)
    }

    /// The type that arithmetic is done in: f32 for the 16-bit floats.
    pub fn compute_type(self) -> Self {
        if matches!(self, F16 | Bf16) { F32 } else { self }
    }

    /// The integer type of the same size, for copying elements bit for bit.
    pub fn bits(self) -> Self {
        [U8, I16, I32, I64][self.bytes().ilog2() as usize]
    }

    /// The minimum and maximum of an integer or bool type.
    pub fn range(self) -> Option<(i64, i64)> {
        let max = i64::MAX >> (64 - 8 * self.bytes());
        match self {
            Bool => Some((0, 1)),
            U8 => Some((0, 255)),
            _ => (!self.is_real()).then_some((-max - 1, max)),
        }
    }

    /// The greatest finite value.
    pub fn max_finite(self) -> f64 {
        match self {
            F16 => f16::MAX.into(),
            Bf16 => bf16::MAX.into(),
            F32 => f32::MAX.into(),
            _ => self.range().map_or(f64::MAX, |(_, max)| max as f64),
        }
    }

    /// The type of a variable that holds it, in OpenCL C.
    pub fn variable(self) -> &'static str {
        match self {
            Bool | U8 => "uchar",
            I8 => "char",
            I16 => "short",
            I32 => "int",
            I64 => "long",
            F16 | Bf16 | F32 => "float",
            F64 => "double",
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scalar {
    Flag(bool),
    Integer(i64),
    Real(f64),
}

impl Scalar {
    pub fn real(self) -> f64 {
        if let Self::Real(real) = self { real } else { self.integer() as f64 }
    }

    pub fn integer(self) -> i64 {
        match self {
            Self::Flag(flag) => flag.into(),
            Self::Integer(integer) => integer,
            Self::Real(real) => real as i64,
        }
    }

    /// Whether `ty` holds it without overflow.
    pub fn fits(self, ty: Type) -> bool {
        match ty.range() {
            _ if ty == Bool => true,
            Some((min, max)) => (min as f64..=max as f64).contains(&self.real()),
            None => !self.real().is_finite() || self.real().abs() <= ty.max_finite(),
        }
    }

    /// Rounds to `ty` if that is a 16-bit float.
    pub fn rounded(self, ty: Type) -> Self {
        match ty {
            F16 => Self::Real(f16::from_f32(self.real() as f32).into()),
            Bf16 => Self::Real(bf16::from_f32(self.real() as f32).into()),
            _ => self,
        }
    }

    /// The value in `ty`'s compute type, in the leading bytes.
    pub fn to_bytes(self, ty: Type) -> [u8; 8] {
        match ty.compute_type() {
            Bool => u64::from(self.real() != 0.0).to_le_bytes(),
            F32 => u64::from((self.real() as f32).to_bits()).to_le_bytes(),
            F64 => self.real().to_le_bytes(),
            _ => self.integer().to_le_bytes(),
        }
    }
}
