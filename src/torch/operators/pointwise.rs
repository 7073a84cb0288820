//! Operators that are one expression of their broadcast arguments.

use super::checks::{no_kernel_for, unsupported};
use crate::error::Result;
use crate::torch::{Call, Map, Operand, Type};

/// The promoted types that an expression accepts. The result has the promoted type, unless noted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Domain {
    Any,
    /// All but bool.
    Numbers,
    Reals,
    Integers,
    /// Integers and bool.
    Bits,
    /// Any type, with integers and bool converted to the default floating-point type.
    ToReal,
    /// Any type, with a bool result.
    Predicate,
}

pub type Formula = (Domain, &'static str);

#[derive(Clone, Copy)]
pub enum Rule {
    Fixed(Formula),
    /// A function picks the formula from the arguments, or rejects them.
    Chosen(fn(&Call) -> Result<Formula>),
}

/// Returns `formula`, unless a scalar among `arguments` overflows the promoted type.
pub fn if_they_fit(call: &Call, arguments: &[usize], formula: Formula) -> Result<Formula> {
    match arguments.iter().filter_map(|&index| call.number(index)).all(|scalar| scalar.fits(call.promoted)) {
        true => Ok(formula),
        false => unsupported(format!("a number does not fit {}", call.promoted)),
    }
}

impl Rule {
    /// The formula for this call, and the type that it computes in.
    fn formula(self, call: &Call) -> Result<(Formula, Type)> {
        let formula = match self {
            Self::Fixed(formula) => formula,
            Self::Chosen(choose) => choose(call)?,
        };
        let ty = call.promoted;
        let is_taken = match formula.0 {
            Domain::ToReal if !ty.is_real() => return Ok((formula, call.default_real)),
            Domain::Any | Domain::ToReal | Domain::Predicate => true,
            Domain::Numbers => ty != Type::Bool,
            Domain::Reals => ty.is_real(),
            Domain::Integers => !ty.is_real() && ty != Type::Bool,
            Domain::Bits => !ty.is_real(),
        };
        if is_taken { Ok((formula, ty)) } else { no_kernel_for(ty) }
    }

    pub fn result_type(self, call: &Call) -> Result<Type> {
        self.formula(call).map(|((domain, _), ty)| if domain == Domain::Predicate { Type::Bool } else { ty })
    }

    pub fn run(self, names: &'static str, call: &Call) -> Result<()> {
        let ((domain, expression), ty) = self.formula(call)?;
        let count = call.values.len().saturating_sub(1);
        let input = |index| match call.operand(index) {
            // Round the scalar as the tensor was rounded, so that an f16 0.1 compares equal to 0.1.
            Operand::Scalar(scalar) if domain == Domain::Predicate => Operand::Scalar(scalar.rounded(ty)),
            other => other,
        };
        let inputs: Vec<_> = (0..count).map(input).collect();
        call.context.map(&Map::new("out", names, expression), ty, call.tensor(count)?, &inputs)
    }
}
