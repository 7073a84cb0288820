//! A stable sort, by Batcher's bitonic network. Each of its stages is a launch.

use std::iter::successors;

use super::checks::require;
use super::operator::{Operator, direct};
use crate::error::Result;
use crate::torch::Operand::{Buffer, Offset, Size};
use crate::torch::{Call, Map, unit_strides};

/// Sorts `values` in place, and permutes `indices` with them. The indices must start in ascending order.
pub const OPERATORS: &[Operator] = &[direct("sort(values indices axis is_descending)", sort)];

/// One compare-and-swap stage, done by the lower index of each pair. NaN sorts as the largest, and ties keep their
/// order.
const EXCHANGE: Map = Map::new(
    "values indices",
    "at position stride length flipped_bits is_descending",
    "const index_t partner = position ^ flipped_bits, partner_at = at + (partner - position) * stride;
    if (position < partner && partner < length) {
      const T a = values(at), b = values(partner_at);
      const long a_index = indices(at), b_index = indices(partner_at);
      const bool is_tie = a == b || (a != a && b != b), is_greater = a != a || a > b;
      if (is_tie ? a_index > b_index : is_greater != is_descending) {
        set_values(at, b), set_indices(at, b_index);
        set_values(partner_at, a), set_indices(partner_at, a_index);
      }
    }",
);

fn sort(call: &Call) -> Result<()> {
    let (values, indices, axis) = (call.tensor(0)?, call.tensor(1)?, call.integer(2)? as usize);
    let same_layout = (&values.sizes, &values.strides) == (&indices.sizes, &indices.strides);
    require(same_layout && axis < values.rank(), "the indices do not fit the values")?;
    let (length, along) = (values.sizes[axis] as isize, unit_strides(values.rank(), axis));
    let is_descending = Size(call.integer(3)? as isize);

    // Each merge starts by comparing mirrored positions, so all pairs sort in one direction and a row needs no
    // padding to a power of two.
    for half in successors(Some(1), |half| Some(2 * half)).take_while(|&half| half < length) {
        let distances =
            successors(Some(half / 2), |distance| Some(distance / 2)).take_while(|&distance| distance > 0);
        for bits in [2 * half - 1].into_iter().chain(distances) {
            let row = [Offset(&values.strides), Offset(&along), Size(values.strides[axis]), Size(length)];
            let inputs = [&row[..], &[Size(bits), is_descending]].concat();
            let outputs = [Buffer(values), Buffer(indices)];
            call.context.map_over(&EXCHANGE, values.ty, &values.sizes, &outputs, &inputs)?;
        }
    }
    Ok(())
}
