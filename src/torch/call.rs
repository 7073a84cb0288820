//! The arguments of an operator.

use super::context::Context;
use super::operand::Operand;
use super::types::{Scalar, Type};
use super::view::Tensor;
use crate::error::{Error, Result};

#[derive(Debug, Clone)]
pub enum Value<'a> {
    None,
    Tensor(Tensor),
    Scalar(Scalar),
    Integers(&'a [i64]),
    Text(&'a str),
    Type(Type),
}

impl Value<'_> {
    /// A tensor or a number becomes an operand of the compute type. Any other value is an absent operand.
    pub fn operand(&self) -> Operand<'_> {
        match self {
            Self::Tensor(tensor) => Operand::Tensor(tensor),
            Self::Scalar(scalar) => Operand::Scalar(*scalar),
            _ => Operand::Absent,
        }
    }
}

pub struct Call<'a> {
    pub context: &'static Context,
    /// The type that a pointwise operator's arguments promote to.
    pub promoted: Type,
    /// PyTorch's default floating-point type, which integers become in operators such as `sqrt`.
    pub default_real: Type,
    pub values: Vec<Value<'a>>,
}

/// Defines methods that return the argument at an index, or an error if it is of another kind.
macro_rules! getters {
    ($($name:ident -> $result:ty: $pattern:pat => $value:expr;)+) => {
        $(pub fn $name(&self, index: usize) -> Result<$result> {
            match self.values.get(index) {
                Some($pattern) => Ok($value),
                _ => Err(Error::Invalid(format!("argument {index} is not a valid {}", stringify!($name)))),
            }
        })+
    };
}

impl Call<'_> {
    getters! {
        tensor -> &Tensor: Value::Tensor(tensor) => tensor;
        scalar -> Scalar: Value::Scalar(scalar) => *scalar;
        integer -> i64: Value::Scalar(scalar) => scalar.integer();
        real -> f64: Value::Scalar(scalar) => scalar.real();
        integers -> &[i64]: Value::Integers(integers) => integers;
        text -> &str: Value::Text(text) => text;
    }

    /// The argument, if it is a number and not a tensor on the device.
    pub fn number(&self, index: usize) -> Option<Scalar> {
        if let Some(Value::Scalar(scalar)) = self.values.get(index) { Some(*scalar) } else { None }
    }

    pub fn is_set(&self, index: usize) -> Result<bool> {
        Ok(self.integer(index)? != 0)
    }

    pub fn operand(&self, index: usize) -> Operand<'_> {
        self.values.get(index).map_or(Operand::Absent, Value::operand)
    }
}
