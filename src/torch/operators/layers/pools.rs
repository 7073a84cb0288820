//! The greatest element of each window of a plane, and its gradient.

use super::{real_type, require_sizes, same_type, size};
use crate::error::Result;
use crate::torch::call::Call;
use crate::torch::map::Map;
use crate::torch::operand::Operand::{self, Position, Raw, Size, Whole};
use crate::torch::operators::{Operator, direct, require};
use crate::torch::view::{Tensor, unit_steps};

/// Without the last four arguments, the windows adapt to the sizes.
pub const OPERATORS: &[Operator] = &[
    direct("max_pool(out where source taps stride padding dilation)", forward),
    direct("max_pool_backward(out where grad taps stride padding dilation)", backward),
];

/// Both kernels walk a plane's places, `y` and `x`, and search the other plane, which starts at `from`.
macro_rules! pool {
    ($outputs:literal, $inputs:literal, $statements:literal) => {
        Map::new(
            $outputs,
            concat!(
                "source from y x row_step column_step ",
                "height out_height taps_down stride_down padding_down dilation_down ",
                "width out_width taps_across stride_across padding_across dilation_across ",
                $inputs
            ),
            concat!(
                "const Pool down = {height, out_height, taps_down, stride_down, padding_down, dilation_down};
                const Pool across = {width, out_width, taps_across, stride_across, padding_across, dilation_across};",
                $statements
            ),
        )
        .with(include_str!("../../../../opencl/tensor/pools.cl"))
    };
}

/// Of equals the first wins, and of NaNs the last, as on the CPU.
const FORWARD: Map = pool!(
    "out where",
    "",
    "const Span rows = window(down, y), columns = window(across, x);
    index_t best = rows.first * width + columns.first;
    out = LOWEST;
    for (index_t row = rows.first; row < rows.end; row += dilation_down) {
      for (index_t column = columns.first; column < columns.end; column += dilation_across) {
        const T seen = source(from + row * row_step + column * column_step);
        const bool wins = (seen > out) | (seen != seen);
        out = wins ? seen : out, best = wins ? row * width + column : best;
      }
    }
    where = best;"
);

/// Each input asks the windows around it whether it won there, so no two places add to one element.
const BACKWARD: Map = pool!(
    "out",
    "where where_from where_row_step where_column_step",
    "const Span rows = windows_around(down, y), columns = windows_around(across, x);
    for (index_t row = rows.first; row < rows.end; ++row) {
      for (index_t column = columns.first; column < columns.end; ++column) {
        const bool has_won = where(where_from + row * where_row_step + column * where_column_step) == y * width + x;
        out += has_won ? source(from + row * row_step + column * column_step) : 0;
      }
    }"
);

fn forward(call: &Call) -> Result<()> {
    let [out, places, source] = call.tensors(0)?;
    same_type([out, source])?;
    search(call, &FORWARD, [source, out], &[Operand::Tensor(out), Raw(places)], &[])
}

fn backward(call: &Call) -> Result<()> {
    let [out, places, grad] = call.tensors(0)?;
    real_type([out, grad])?;
    require_sizes("the indices", places, &grad.sizes)?;
    require(grad.rank() >= 2, "it needs planes")?;
    let axes = [grad.rank() - 2, grad.rank() - 1];
    let (from, [down, across]) = (places.steps_without(&axes), axes.map(|axis| Size(places.steps[axis])));
    search(
        call,
        &BACKWARD,
        [out, grad],
        &[Operand::Tensor(out)],
        &[Whole(places), Position(&from), down, across],
    )
}

/// `before` and `after` have the sizes of the pool's input and output.
fn search(
    call: &Call,
    map: &Map,
    [before, after]: [&Tensor; 2],
    outputs: &[Operand],
    more: &[Operand],
) -> Result<()> {
    let (out, source, rank) = (call.tensor(0)?, call.tensor(2)?, before.rank());
    let fits = rank >= 2 && after.rank() == rank && before.sizes[..rank - 2] == after.sizes[..rank - 2];
    require(fits, "the input and the output have different planes")?;
    let [taps, stride, padding, dilation]: [[usize; 2]; 4] = match call.values.len() {
        3 => [[0; 2], [1; 2], [0; 2], [1; 2]],
        _ => [call.each(3)?, call.each(4)?, call.each(5)?, call.each(6)?],
    };
    require(!stride.contains(&0) && !dilation.contains(&0), "a stride or a dilation is zero")?;

    let axes = [rank - 2, rank - 1];
    let (from, [y, x]) = (source.steps_without(&axes), axes.map(|axis| unit_steps(rank, axis)));
    let mut inputs = vec![Whole(source), Position(&from), Position(&y), Position(&x)];
    inputs.extend(axes.map(|axis| Size(source.steps[axis])));
    for (i, axis) in axes.into_iter().enumerate() {
        inputs.extend(
            [before.sizes[axis], after.sizes[axis], taps[i], stride[i], padding[i], dilation[i]].map(size),
        );
    }
    inputs.extend(more);
    call.context.map_over(map, out.ty, &out.sizes, outputs, &inputs)
}
