//! A stable sort, by Batcher's bitonic network. Each of its stages is a launch.

use std::iter::successors;

use super::{Operator, direct, require};
use crate::error::Result;
use crate::torch::call::Call;
use crate::torch::map::Map;
use crate::torch::operand::Operand::{Position, Size, Whole};
use crate::torch::view::unit_steps;

/// Sorts `values` in place, and moves `indices` with them. Those must rise along the axis.
pub const OPERATORS: &[Operator] = &[direct("sort(values indices axis is_descending)", sort)];

/// The earlier of a pair orders both. NaN is the greatest value, and equals keep their order.
const EXCHANGE: Map = Map::new(
    "values indices",
    "at own step length flipped_bits is_descending",
    "const index_t partner = own ^ flipped_bits, there = at + (partner - own) * step;
    if (own < partner && partner < length) {
      const T a = values(at), b = values(there);
      const long a_index = indices(at), b_index = indices(there);
      const bool is_tie = a == b || (a != a && b != b), is_greater = a != a || a > b;
      if (is_tie ? a_index > b_index : is_greater != is_descending) {
        set_values(at, b), set_indices(at, b_index);
        set_values(there, a), set_indices(there, a_index);
      }
    }",
);

fn sort(call: &Call) -> Result<()> {
    let (values, indices, axis) = (call.tensor(0)?, call.tensor(1)?, call.integer(2)? as usize);
    let lie_alike = (&values.sizes, &values.steps) == (&indices.sizes, &indices.steps);
    require(lie_alike && axis < values.rank(), "the indices do not fit the values")?;
    let (length, along) = (values.sizes[axis] as isize, unit_steps(values.rank(), axis));
    let is_descending = Size(call.integer(3)? as isize);

    // Two sorted halves are first compared from their ends, so every pair is put in the same direction, and a
    // row needs no padding to a power of two.
    for half in successors(Some(1), |half| Some(2 * half)).take_while(|&half| half < length) {
        let distances = successors(Some(half / 2), |distance| Some(distance / 2)).take_while(|&own| own > 0);
        for bits in [2 * half - 1].into_iter().chain(distances) {
            let row = [Position(&values.steps), Position(&along), Size(values.steps[axis]), Size(length)];
            let inputs = [&row[..], &[Size(bits), is_descending]].concat();
            call.context.map_over(
                &EXCHANGE,
                values.ty,
                &values.sizes,
                &[Whole(values), Whole(indices)],
                &inputs,
            )?;
        }
    }
    Ok(())
}
