//! The operators that the PyTorch layer can run, by number.

mod activations;
mod arithmetic;
mod layers;
mod movement;
mod pointwise;
mod random;
mod reductions;
mod scans;
mod sorting;

use std::sync::LazyLock;

use pointwise::Rule;
use reductions::Reducer;

use super::call::Call;
use super::types::Type;
use crate::error::{Error, Result};

type Run = fn(&Call) -> Result<()>;

/// include/wavefill_private.h says how the layer reaches each.
#[derive(Clone, Copy)]
pub enum Form {
    Direct(Run),
    Pointwise(Rule),
    Reduction(Reducer),
    Random(Run),
}

#[derive(Clone, Copy)]
pub struct Operator {
    /// Its name and its arguments, such as `add(self other | alpha)`. Those of a direct one are only for readers.
    pub signature: &'static str,
    pub form: Form,
}

const fn direct(signature: &'static str, run: Run) -> Operator {
    Operator { signature, form: Form::Direct(run) }
}

const TABLES: &[&[Operator]] = &[
    activations::OPERATORS,
    arithmetic::OPERATORS,
    layers::attention::OPERATORS,
    layers::cells::OPERATORS,
    layers::convolution::OPERATORS,
    layers::indexing::OPERATORS,
    layers::losses::OPERATORS,
    layers::norms::OPERATORS,
    layers::pools::OPERATORS,
    layers::products::OPERATORS,
    layers::resampling::OPERATORS,
    movement::OPERATORS,
    random::OPERATORS,
    reductions::OPERATORS,
    scans::OPERATORS,
    sorting::OPERATORS,
];

/// Leaves the call to the CPU, which has either a kernel for it or PyTorch's own words for what is wrong.
fn declined<T>(why: impl Into<String>) -> Result<T> {
    Err(Error::Unsupported(why.into()))
}

fn no_kernel_for<T>(ty: Type) -> Result<T> {
    declined(format!("it has no kernel for {ty}"))
}

fn only_real(ty: Type) -> Result<Type> {
    if ty.is_real() { Ok(ty) } else { no_kernel_for(ty) }
}

fn require(holds: bool, why_not: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(why_not.into())) }
}

impl Operator {
    pub fn numbered(number: u32) -> Result<&'static Self> {
        static ALL: LazyLock<Vec<Operator>> = LazyLock::new(|| TABLES.concat());
        ALL.get(number as usize).ok_or_else(|| Error::Invalid(format!("there is no operator {number}")))
    }

    fn name_and_arguments(&self) -> (&'static str, &'static str) {
        self.signature.split_once('(').unwrap_or((self.signature, ""))
    }

    pub fn results(&self) -> u32 {
        if let Form::Reduction(reducer) = self.form { reducer.results } else { 1 }
    }

    pub fn result_type(&self, call: &Call) -> Result<Type> {
        self.named(match self.form {
            Form::Pointwise(rule) => rule.result_type(call),
            Form::Reduction(reducer) => (reducer.result_type)(call),
            _ => Err(Error::Invalid("its caller chooses its results".into())),
        })
    }

    pub fn run(&self, call: &Call) -> Result<()> {
        self.named(match self.form {
            Form::Pointwise(rule) => rule.run(self.name_and_arguments().1, call),
            Form::Direct(run) | Form::Random(run) | Form::Reduction(Reducer { run, .. }) => run(call),
        })
    }

    fn named<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| match error {
            Error::Unsupported(_) => error,
            _ => error.within(self.name_and_arguments().0),
        })
    }
}
