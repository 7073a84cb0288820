//! Gather and scatter along one axis.

use super::size;
use crate::error::{Error, Result};
use crate::torch::Operand::{self, Absent, Buffer, Offset, Raw, Size};
use crate::torch::operators::checks::{no_kernel_for, real_type, require, same_type, unsupported};
use crate::torch::operators::operator::{Operator, direct};
use crate::torch::{Call, Context, Map, Scalar, Temporary, Tensor, Type, Value, unit_strides};

/// `indices` is either one tensor with the rank of the others, or a vector for each of several consecutive axes
/// from `axis`, which are then flattened into one. With `wraps`, a negative index counts from the end.
pub const OPERATORS: &[Operator] = &[
    direct("gather(out source axis wraps indices...)", gather),
    direct("scatter(values target axis wraps combine keeps_target indices...)", scatter),
    direct("embedding_backward(grad out axis wraps padding by_frequency indices)", embedding_backward),
];

/// The work-items that it takes to keep a CU busy.
const THREADS_PER_CU: usize = 1024;

const GATHER: Map = Map::new(
    "out",
    "index wrap axis_size source from source_stride",
    "const long chosen = index < 0 ? index + wrap : index;
    if (chosen < 0 || chosen >= axis_size) FAIL(INDEX_OUT_OF_RANGE);
    else out = source(from + chosen * source_stride);",
);

/// Adds one axis's index to a flat offset. An index out of range gives -1, which faults in the gather or scatter.
const ADD_OFFSET: Map = Map::new(
    "out",
    "so_far index axis_size axis_stride",
    "so_far < 0 || index < -axis_size || index >= axis_size ? -1 : so_far + (index < 0 ? index + axis_size : index) * axis_stride",
);

/// Each work-item reads a whole line of indices in order, and writes only the targets that it owns. This needs no
/// atomics, and repeated indices are applied in the same order as on the CPU.
const SCATTER: Map = Map::new(
    "target",
    "into target_stride wrap axis_size trip_count owner owners index index_from index_stride values values_from values_stride",
    "for (index_t at = 0; at < trip_count; ++at) {
      const long given = index(index_from + at * index_stride), chosen = given < 0 ? given + wrap : given;
      if (chosen < 0 || chosen >= axis_size) {
        FAIL(INDEX_OUT_OF_RANGE);
      } else if ((chosen & (owners - 1)) == owner) {
        const index_t to = into + chosen * target_stride;
        set_target(to, COMBINE((T)target(to), (T)values(values_from + at * values_stride)));
      }
    }",
);

const REPLACE: &str = "#define COMBINE(old, given) given\n";
const ADD: &str = "#define COMBINE(old, given) (old + given)\n";

/// A tensor, and indices into one of its axes.
struct Indexed<'a> {
    context: &'a Context,
    tensor: Tensor,
    axis: usize,
    /// One index for each element that is read or written.
    index: Tensor,
    wraps: bool,
    _offsets: Option<Temporary<'a>>,
}

fn shape_mismatch() -> Error {
    Error::Invalid("the indices do not fit the tensors".into())
}

fn constant<'a>(context: &'a Context, ty: Type, sizes: &[usize], number: Scalar) -> Result<Temporary<'a>> {
    let constant = context.temporary(ty, sizes)?;
    context.set(&constant, number).map(|()| constant)
}

impl<'a> Indexed<'a> {
    /// Reads the tensor, `axis` and `wraps` from arguments 1 to 3, and the indices from argument `first` on.
    fn of(call: &'a Call, first: usize) -> Result<Self> {
        let (context, axis, count) = (call.context, call.integer(2)? as usize, call.values.len() - first);
        let (mut tensor, mut index, mut wraps) =
            (call.tensor(1)?.with_rank(1), call.tensor(first)?.with_rank(1), call.is_set(3)?);
        require(axis + count <= tensor.rank(), "there are too many indices")?;
        if !matches!(index.ty, Type::I32 | Type::I64) && index.count() > 0 {
            return unsupported(format!("it has no kernel for indices of {}", index.ty));
        }
        let offsets = (count > 1).then(|| context.temporary(Type::I64, &index.sizes)).transpose()?;
        if let Some(offsets) = &offsets {
            // Replace the indexed axes by one of stride 1 that spans their memory, and the indices by offsets into
            // it.
            let axes = axis..axis + count;
            let (sizes, strides) =
                (tensor.sizes.drain(axes.clone()).collect(), tensor.strides.drain(axes).collect());
            let block = Tensor { sizes, strides, ..tensor };
            for nth in 0..count {
                let so_far = if nth == 0 { Absent } else { Operand::Tensor(offsets) };
                let inputs =
                    [so_far, call.operand(first + nth), size(block.sizes[nth]), Size(block.strides[nth])];
                context.map(&ADD_OFFSET, Type::I64, offsets, &inputs)?;
            }
            tensor.sizes.insert(axis, if block.count() == 0 { 0 } else { block.max_offset() + 1 });
            tensor.strides.insert(axis, 1);
            (index, wraps) = (Tensor::clone(offsets), false);
        }
        if index.rank() == 1 {
            let sizes = tensor.sizes_with(axis, index.sizes[0]);
            let along_axis = index.with_trailing_axes(tensor.rank() - 1 - axis);
            index = along_axis.expand_or_crop(&sizes).ok_or_else(shape_mismatch)?;
        }
        let is_inside = |other: usize| other == axis || index.sizes[other] <= tensor.sizes[other];
        if index.count() > 0 && (index.rank() != tensor.rank() || !(0..index.rank()).all(is_inside)) {
            return Err(shape_mismatch());
        }
        Ok(Self { context, tensor, axis, index, wraps, _offsets: offsets })
    }

    /// The operands `wrap` and `axis_size`.
    fn range(&self) -> [Operand<'static>; 2] {
        let axis_size = self.tensor.sizes[self.axis];
        [if self.wraps { axis_size } else { 0 }, axis_size].map(size)
    }

    /// Combines `values` into the indexed elements of `target`, which has the shape of `self.tensor`. If the order
    /// cannot matter, as when each index `is_unique`, each value gets its own work-item.
    fn write(&self, target: &Tensor, values: &Tensor, combine: &'static str, is_unique: bool) -> Result<()> {
        let Self { context, axis, ref index, .. } = *self;
        if index.count() == 0 {
            return Ok(());
        }
        let (mut target, mut values) =
            (target.clone(), values.expand_or_crop(&index.sizes).ok_or_else(shape_mismatch)?);
        if combine == REPLACE {
            (target, values) = (target.as_bits(), values.as_bits());
        }
        let (length, rank) = (index.sizes[axis], index.rank());
        let is_ordered = !is_unique && (combine != REPLACE || values.strides[axis] != 0);
        let to_fill = context.cus() * THREADS_PER_CU / (index.count() / length);
        let max_owners = if context.is_cpu || !is_ordered { 1 } else { length.min(target.sizes[axis]) };
        let owners = to_fill.min(max_owners).next_power_of_two();
        let (sizes, trip_count, along, owner) = match is_ordered {
            true => (index.sizes_with(axis, owners), length, &[axis][..], unit_strides(rank, axis)),
            false => (index.sizes.clone(), 1, &[][..], vec![0; rank]),
        };
        let (into, [index_from, values_from]) =
            (target.strides_without(&[axis]), [index, &values].map(|tensor| tensor.strides_without(along)));
        let inputs = [
            &[Offset(&into), Size(target.strides[axis])][..],
            &self.range(),
            &[size(trip_count), Offset(&owner), size(owners)],
            &[Buffer(index), Offset(&index_from), Size(index.strides[axis])],
            &[Buffer(&values), Offset(&values_from), Size(values.strides[axis])],
        ];
        context.map_over(&SCATTER.with(combine), target.ty, &sizes, &[Buffer(&target)], &inputs.concat())
    }

    /// Divides each element by `start` plus the number of times that it is indexed, unless that sum is zero.
    fn average(&self, start: i64) -> Result<()> {
        const AVERAGE: Map = Map::new(
            "out",
            "sum times",
            "times == 0 ? sum : IS_REAL ? sum / times : floored_quotient(sum, times)",
        );
        let Self { context, tensor, .. } = self;
        let times = constant(context, Type::I64, &tensor.sizes, Scalar::Integer(start))?;
        self.write(&times, &*constant(context, Type::I64, &[], Scalar::Integer(1))?, ADD, false)?;
        context.map(&AVERAGE, tensor.ty, tensor, &[Operand::Tensor(tensor), Raw(&times)])
    }
}

fn gather(call: &Call) -> Result<()> {
    same_type(call.tensors::<2>(0)?)?;
    let (out, indexed) = (call.tensor(0)?.with_rank(1).as_bits(), Indexed::of(call, 4)?);
    if out.count() == 0 {
        return Ok(());
    } else if out.sizes != indexed.index.sizes {
        return Err(shape_mismatch());
    }
    let (source, [wrap, axis_size]) = (indexed.tensor.as_bits(), indexed.range());
    let (from, stride) = (source.strides_without(&[indexed.axis]), Size(source.strides[indexed.axis]));
    let inputs = [Raw(&indexed.index), wrap, axis_size, Buffer(&source), Offset(&from), stride];
    call.context.map(&GATHER, out.ty, &out, &inputs)
}

/// Without `keeps_target`, an indexed element's old value is left out of the reduction.
fn scatter(call: &Call) -> Result<()> {
    let (indexed, name, keeps_target) = (Indexed::of(call, 6)?, call.text(4)?, call.is_set(5)?);
    let (target, ty) = (&indexed.tensor, indexed.tensor.ty);
    let [min, max] = match ty.range() {
        Some((min, max)) => [min, max].map(Scalar::Integer),
        None => [f64::NEG_INFINITY, f64::INFINITY].map(Scalar::Real),
    };
    let (combine, identity) = match name {
        "replace" | "replace distinct" => (REPLACE, min),
        "mean" if ty == Type::Bool => return no_kernel_for(ty),
        "add" | "sum" | "mean" => (ADD, Scalar::Integer(0)),
        "multiply" | "prod" => ("#define COMBINE(old, given) (old * given)\n", Scalar::Integer(1)),
        "amax" | "max" => ("#define COMBINE maximum\n", min),
        "amin" | "min" => ("#define COMBINE minimum\n", max),
        other => return unsupported(format!("`{other}` is not a valid reduction")),
    };
    let number;
    let values = match call.values[0] {
        Value::Scalar(scalar) if !scalar.fits(ty) => {
            return unsupported(format!("a number does not fit {ty}"));
        }
        Value::Scalar(scalar) => {
            number = constant(call.context, ty, &[], scalar)?;
            &*number
        }
        _ => same_type([target, call.tensor(0)?]).and(call.tensor(0))?,
    };
    if !keeps_target {
        indexed.write(target, &*constant(call.context, ty, &[], identity)?, REPLACE, false)?;
    }
    indexed.write(target, values, combine, name == "replace distinct")?;
    if name == "mean" { indexed.average(keeps_target.into()) } else { Ok(()) }
}

fn embedding_backward(call: &Call) -> Result<()> {
    let ([grad, out], indexed, padding) = (call.tensors(0)?, Indexed::of(call, 6)?, call.integer(4)?);
    real_type([grad, out])?;
    call.context.fill(out, 0)?;
    indexed.write(out, grad, ADD, false)?;
    if call.is_set(5)? {
        indexed.average(0)?;
    }
    match usize::try_from(padding) {
        Ok(row) if row < out.sizes[0] => call.context.fill(&out.narrow(0, row, 1), 0),
        _ => Ok(()),
    }
}
