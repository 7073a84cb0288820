//! The point-wise functions of `table`, as types, and their values in f64.

mod exact;
mod table;

use exact::*;
pub(crate) use table::with_pointwise_table;

use super::Dtype;

macro_rules! types {
    (
        functions of ($x:ident, $alpha:ident, $beta:ident) {
            $($function:ident $operator:literal $(($($attribute:literal = $default:literal),+))? => $formula:expr;)+
        }
        arithmetic of ($first:ident, $second:ident, $third:ident) {
            $($arithmetic:ident $name:literal => $result:expr;)+
        }
    ) => {
        /// A function of one input. Its discriminant is its number in the kernels.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Function { $($function),+ }

        /// A function of up to three inputs, of which the missing ones are 0. It is numbered likewise.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Arithmetic { $($arithmetic),+ }

        impl Function {
            pub const ALL: &[Self] = &[$(Self::$function),+];

            /// The function of this ONNX operator.
            pub fn named(operator: &str) -> Option<Self> {
                let index = [$($operator),+].iter().position(|&name| name == operator && !name.is_empty());
                index.map(|index| Self::ALL[index])
            }

            /// The ONNX attribute and the default of each parameter that it has.
            pub const fn parameters(self) -> &'static [(&'static str, f32)] {
                match self { $(Self::$function => &[$($(($attribute, $default)),+)?]),+ }
            }
        }

        impl Unary {
            #[allow(clippy::eq_op, reason = "C tests for NaN so")]
            pub fn apply(self, $x: f64) -> f64 {
                let [$alpha, $beta] = self.parameters.map(f64::from);
                match self.function { $(Function::$function => $formula),+ }
            }
        }

        impl Arithmetic {
            pub const ALL: &[Self] = &[$(Self::$arithmetic),+];

            /// The arithmetic of this ONNX operator.
            pub fn named(operator: &str) -> Option<Self> {
                let index = [$($name),+].iter().position(|&name| name == operator && !name.is_empty());
                index.map(|index| Self::ALL[index])
            }

            pub fn apply(self, $first: f64, $second: f64, $third: f64) -> f64 {
                match self { $(Self::$arithmetic => $result),+ }
            }
        }
    };
}

with_pointwise_table!(types);

/// A function, with its `alpha` and `beta`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Unary {
    pub function: Function,
    pub parameters: [f32; 2],
}

impl Unary {
    pub const IDENTITY: Self = Self { function: Function::Identity, parameters: [0.0; 2] };
}

impl From<Function> for Unary {
    /// With the default parameters.
    fn from(function: Function) -> Self {
        let default = |index: usize| function.parameters().get(index).map_or(0.0, |&(_, default)| default);
        Self { function, parameters: [0, 1].map(default) }
    }
}

impl Arithmetic {
    /// Rounds to f16 or bf16, in a network that holds its tensors in f32.
    pub fn round_to(dtype: Dtype) -> Self {
        if dtype == Dtype::F16 { Self::RoundToF16 } else { Self::RoundToBf16 }
    }

    /// Like `Function::is_predicate`.
    pub fn is_predicate(self) -> bool {
        PROBES.iter().all(|&x| PROBES.iter().all(|&y| is_truth(self.apply(x, y, 0.0))))
    }

    /// The type that it rounds to, if that is what it does.
    pub fn rounding(self) -> Option<Dtype> {
        [Dtype::F16, Dtype::Bf16].into_iter().find(|&dtype| self == Self::round_to(dtype))
    }
}

/// Arguments on which only a test or a comparison gives nothing but 0 and 1.
const PROBES: [f64; 5] = [-2.5, 0.0, 0.3, 2.5, f64::NAN];

fn is_truth(value: f64) -> bool {
    value == 0.0 || value == 1.0
}

impl Function {
    /// Whether its result is a truth value, which ONNX types as a boolean.
    pub fn is_predicate(self) -> bool {
        PROBES.iter().all(|&x| is_truth(Unary::from(self).apply(x)))
    }
}
