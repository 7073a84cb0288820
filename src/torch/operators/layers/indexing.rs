//! Reading and writing at places that a tensor of indices chooses along one axis.

use super::{real_type, same_type, size};
use crate::error::{Error, Result};
use crate::torch::call::{Call, Value};
use crate::torch::context::{Context, Temporary};
use crate::torch::map::Map;
use crate::torch::operand::Operand::{self, Absent, Position, Raw, Size, Whole};
use crate::torch::operators::{Operator, declined, direct, no_kernel_for, require};
use crate::torch::types::{Scalar, Type};
use crate::torch::view::{Tensor, unit_steps};

/// The indices are one tensor with the rank of the others, or else a vector for each of some axes from `axis`,
/// which together become one axis. With `wraps`, a negative index counts from the end.
pub const OPERATORS: &[Operator] = &[
    direct("gather(out source axis wraps indices...)", gather),
    direct("scatter(values target axis wraps join keeps_target indices...)", scatter),
    direct("embedding_backward(grad out axis wraps padding by_frequency indices)", embedding_backward),
];

/// Work-items that keep a unit of a GPU busy.
const THREADS_FOR_A_UNIT: usize = 1024;

const GATHER: Map = Map::new(
    "out",
    "index wrap places source from source_step",
    "const long chosen = index < 0 ? index + wrap : index;
    if (chosen < 0 || chosen >= places) FAIL(INDEX_OUT_OF_RANGE);
    else out = source(from + chosen * source_step);",
);

/// An index that is out of range leaves -1, which fails where it is used.
const ADD_OFFSET: Map = Map::new(
    "out",
    "so_far index places axis_step",
    "so_far < 0 || index < -places || index >= places ? -1 : so_far + (index < 0 ? index + places : index) * axis_step",
);

/// Each work-item goes through a line of indices in order, and serves those that it owns. So there is no atomic,
/// and an element that is chosen often gets its values in the CPU's order.
const SCATTER: Map = Map::new(
    "target",
    "into target_step wrap places turns owner owners index index_from index_step values values_from values_step",
    "for (index_t at = 0; at < turns; ++at) {
      const long given = index(index_from + at * index_step), chosen = given < 0 ? given + wrap : given;
      if (chosen < 0 || chosen >= places) {
        FAIL(INDEX_OUT_OF_RANGE);
      } else if ((chosen & (owners - 1)) == owner) {
        const index_t to = into + chosen * target_step;
        set_target(to, JOIN((T)target(to), (T)values(values_from + at * values_step)));
      }
    }",
);

const REPLACE: &str = "#define JOIN(old, given) given\n";
const ADD: &str = "#define JOIN(old, given) (old + given)\n";

/// A tensor, and the indices that choose among the places of one axis.
struct Chosen<'a> {
    context: &'a Context,
    tensor: Tensor,
    axis: usize,
    /// It has an element for each that is read or written.
    index: Tensor,
    wraps: bool,
    _offsets: Option<Temporary<'a>>,
}

fn misfit() -> Error {
    Error::Invalid("the indices do not fit the tensors".into())
}

impl Context {
    fn constant(&self, ty: Type, sizes: &[usize], number: Scalar) -> Result<Temporary<'_>> {
        let constant = self.temporary(ty, sizes)?;
        self.set(&constant, number).map(|()| constant)
    }
}

impl<'a> Chosen<'a> {
    /// From the arguments 1 to 3, and the indices from `first`.
    fn of(call: &'a Call, first: usize) -> Result<Self> {
        let (context, axis, count) = (call.context, call.integer(2)? as usize, call.values.len() - first);
        let (mut tensor, mut index, mut wraps) =
            (call.tensor(1)?.raised(1), call.tensor(first)?.raised(1), call.is_set(3)?);
        require(axis + count <= tensor.rank(), "there are too many indices")?;
        if !matches!(index.ty, Type::I32 | Type::I64) && index.count() > 0 {
            return declined(format!("it has no kernel for indices of {}", index.ty));
        }
        let offsets = (count > 1).then(|| context.temporary(Type::I64, &index.sizes)).transpose()?;
        if let Some(offsets) = &offsets {
            // The axes become one that runs through their memory.
            let axes = axis..axis + count;
            let (sizes, steps) =
                (tensor.sizes.drain(axes.clone()).collect(), tensor.steps.drain(axes).collect());
            let block = Tensor { sizes, steps, ..tensor };
            for own in 0..count {
                let so_far = if own == 0 { Absent } else { Operand::Tensor(offsets) };
                let inputs =
                    [so_far, call.operand(first + own), size(block.sizes[own]), Size(block.steps[own])];
                context.map(&ADD_OFFSET, Type::I64, offsets, &inputs)?;
            }
            tensor.sizes.insert(axis, if block.count() == 0 { 0 } else { block.reach() + 1 });
            tensor.steps.insert(axis, 1);
            (index, wraps) = (Tensor::clone(offsets), false);
        }
        if index.rank() == 1 {
            let sizes = tensor.sizes_with(axis, index.sizes[0]);
            index = index.followed_by(tensor.rank() - 1 - axis).fitted(&sizes).ok_or_else(misfit)?;
        }
        let is_inside = |other: usize| other == axis || index.sizes[other] <= tensor.sizes[other];
        if index.count() > 0 && (index.rank() != tensor.rank() || !(0..index.rank()).all(is_inside)) {
            return Err(misfit());
        }
        Ok(Self { context, tensor, axis, index, wraps, _offsets: offsets })
    }

    /// The operands `wrap` and `places`.
    fn range(&self) -> [Operand<'static>; 2] {
        let places = self.tensor.sizes[self.axis];
        [if self.wraps { places } else { 0 }, places].map(size)
    }

    /// Joins the values to the chosen elements of `target`, which has the tensor's sizes. Where their order cannot
    /// matter, each has a work-item of its own.
    fn write(&self, target: &Tensor, values: &Tensor, join: &'static str, are_distinct: bool) -> Result<()> {
        let Self { context, axis, ref index, .. } = *self;
        if index.count() == 0 {
            return Ok(());
        }
        let (mut target, mut values) = (target.clone(), values.fitted(&index.sizes).ok_or_else(misfit)?);
        if join == REPLACE {
            (target, values) = (target.as_bits(), values.as_bits());
        }
        let (length, rank) = (index.sizes[axis], index.rank());
        let is_ordered = !are_distinct && (join != REPLACE || values.steps[axis] != 0);
        let to_fill = context.device.found().cus as usize * THREADS_FOR_A_UNIT / (index.count() / length);
        let owners = if context.is_cpu || !is_ordered {
            1
        } else {
            to_fill.min(length).min(target.sizes[axis]).next_power_of_two()
        };
        let (sizes, turns, along, owner) = match is_ordered {
            true => (index.sizes_with(axis, owners), length, &[axis][..], unit_steps(rank, axis)),
            false => (index.sizes.clone(), 1, &[][..], vec![0; rank]),
        };
        let (into, [index_from, values_from]) =
            (target.steps_without(&[axis]), [index, &values].map(|own| own.steps_without(along)));
        let inputs = [
            &[Position(&into), Size(target.steps[axis])][..],
            &self.range(),
            &[size(turns), Position(&owner), size(owners)],
            &[Whole(index), Position(&index_from), Size(index.steps[axis])],
            &[Whole(&values), Position(&values_from), Size(values.steps[axis])],
        ];
        context.map_over(&SCATTER.with(join), target.ty, &sizes, &[Whole(&target)], &inputs.concat())
    }

    /// Divides each element by `start` plus how often it is chosen, unless that is zero.
    fn average(&self, start: i64) -> Result<()> {
        const AVERAGE: Map = Map::new(
            "out",
            "sum times",
            "times == 0 ? sum : IS_REAL ? sum / times : floored_quotient(sum, times)",
        );
        let Self { context, tensor, .. } = self;
        let times = context.constant(Type::I64, &tensor.sizes, Scalar::Integer(start))?;
        self.write(&times, &*context.constant(Type::I64, &[], Scalar::Integer(1))?, ADD, false)?;
        context.map(&AVERAGE, tensor.ty, tensor, &[Operand::Tensor(tensor), Raw(&times)])
    }
}

fn gather(call: &Call) -> Result<()> {
    same_type(call.tensors::<2>(0)?)?;
    let (out, chosen) = (call.tensor(0)?.raised(1).as_bits(), Chosen::of(call, 4)?);
    if out.count() == 0 {
        return Ok(());
    } else if out.sizes != chosen.index.sizes {
        return Err(misfit());
    }
    let (source, [wrap, places]) = (chosen.tensor.as_bits(), chosen.range());
    let from = source.steps_without(&[chosen.axis]);
    let inputs =
        [Raw(&chosen.index), wrap, places, Whole(&source), Position(&from), Size(source.steps[chosen.axis])];
    call.context.map(&GATHER, out.ty, &out, &inputs)
}

/// Unless it `keeps_target`, a chosen element is joined from the values alone.
fn scatter(call: &Call) -> Result<()> {
    let (chosen, name, keeps_target) = (Chosen::of(call, 6)?, call.text(4)?, call.is_set(5)?);
    let (target, ty) = (&chosen.tensor, chosen.tensor.ty);
    let [least, greatest] = match ty.range() {
        Some((least, greatest)) => [least, greatest].map(Scalar::Integer),
        None => [f64::NEG_INFINITY, f64::INFINITY].map(Scalar::Real),
    };
    let (join, neutral) = match name {
        "replace" | "replace distinct" => (REPLACE, least),
        "mean" if ty == Type::Bool => return no_kernel_for(ty),
        "add" | "sum" | "mean" => (ADD, Scalar::Integer(0)),
        "multiply" | "prod" => ("#define JOIN(old, given) (old * given)\n", Scalar::Integer(1)),
        "amax" | "max" => ("#define JOIN maximum\n", least),
        "amin" | "min" => ("#define JOIN minimum\n", greatest),
        other => return declined(format!("`{other}` is no reduction")),
    };
    let number;
    let values = match call.values[0] {
        Value::Scalar(scalar) if !scalar.fits(ty) => return declined(format!("a number does not fit {ty}")),
        Value::Scalar(scalar) => {
            number = call.context.constant(ty, &[], scalar)?;
            &*number
        }
        _ => same_type([target, call.tensor(0)?]).and(call.tensor(0))?,
    };
    if !keeps_target {
        chosen.write(target, &*call.context.constant(ty, &[], neutral)?, REPLACE, false)?;
    }
    chosen.write(target, values, join, name == "replace distinct")?;
    if name == "mean" { chosen.average(keeps_target.into()) } else { Ok(()) }
}

fn embedding_backward(call: &Call) -> Result<()> {
    let ([grad, out], chosen, padding) = (call.tensors(0)?, Chosen::of(call, 6)?, call.integer(4)?);
    real_type([grad, out])?;
    call.context.fill(out, 0)?;
    chosen.write(out, grad, ADD, false)?;
    if call.is_set(5)? {
        chosen.average(0)?;
    }
    match usize::try_from(padding) {
        Ok(row) if row < out.sizes[0] => call.context.fill(&out.narrowed(0, row, 1), 0),
        _ => Ok(()),
    }
}
