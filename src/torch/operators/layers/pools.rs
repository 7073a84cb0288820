//! 2D max pooling and its gradient.

use super::size;
use crate::error::Result;
use crate::torch::Operand::{self, Buffer, Offset, Raw, Size};
use crate::torch::operators::checks::{real_type, require, require_sizes, same_type};
use crate::torch::operators::operator::{Operator, direct};
use crate::torch::{Call, Map, Tensor, unit_strides};

/// Without the last four arguments, the pool is adaptive.
pub const OPERATORS: &[Operator] = &[
    direct("max_pool(out where source taps stride padding dilation)", forward),
    direct("max_pool_backward(out where grad taps stride padding dilation)", backward),
];

/// Both kernels have a work-item for each `y` and `x` of the result, which searches the source plane at `from`.
macro_rules! pool {
    ($outputs:literal, $inputs:literal, $statements:literal) => {
        Map::new(
            $outputs,
            concat!(
                "source from y x row_stride column_stride ",
                "height out_height taps_y stride_y padding_y dilation_y ",
                "width out_width taps_x stride_x padding_x dilation_x ",
                $inputs
            ),
            concat!(
                "const Pool pool_y = {height, out_height, taps_y, stride_y, padding_y, dilation_y};
                const Pool pool_x = {width, out_width, taps_x, stride_x, padding_x, dilation_x};",
                $statements
            ),
        )
        .with(include_str!("../../../../opencl/tensor/pools.cl"))
    };
}

/// Ties go to the first element, and NaNs to the last, as on the CPU.
const FORWARD: Map = pool!(
    "out where",
    "",
    "const Span rows = window(pool_y, y), columns = window(pool_x, x);
    index_t best = rows.first * width + columns.first;
    out = LOWEST;
    for (index_t row = rows.first; row < rows.end; row += dilation_y) {
      for (index_t column = columns.first; column < columns.end; column += dilation_x) {
        const T seen = source(from + row * row_stride + column * column_stride);
        const bool wins = (seen > out) | (seen != seen);
        out = wins ? seen : out, best = wins ? row * width + column : best;
      }
    }
    where = best;"
);

/// Each input gathers from the windows in which it was the maximum, so no atomics are needed.
const BACKWARD: Map = pool!(
    "out",
    "where where_from where_row_stride where_column_stride",
    "const Span rows = windows_around(pool_y, y), columns = windows_around(pool_x, x);
    for (index_t row = rows.first; row < rows.end; ++row) {
      for (index_t column = columns.first; column < columns.end; ++column) {
        const bool has_won = where(where_from + row * where_row_stride + column * where_column_stride) == y * width + x;
        out += has_won ? source(from + row * row_stride + column * column_stride) : 0;
      }
    }"
);

fn forward(call: &Call) -> Result<()> {
    let [out, argmax, source] = call.tensors(0)?;
    same_type([out, source])?;
    search(call, &FORWARD, [source, out], &[Operand::Tensor(out), Raw(argmax)], &[])
}

fn backward(call: &Call) -> Result<()> {
    let [out, argmax, grad] = call.tensors(0)?;
    real_type([out, grad])?;
    require_sizes("the indices", argmax, &grad.sizes)?;
    require(grad.rank() >= 2, "it needs planes")?;
    let axes = [grad.rank() - 2, grad.rank() - 1];
    let (from, [row_stride, column_stride]) =
        (argmax.strides_without(&axes), axes.map(|axis| Size(argmax.strides[axis])));
    let more = [Buffer(argmax), Offset(&from), row_stride, column_stride];
    search(call, &BACKWARD, [out, grad], &[Operand::Tensor(out)], &more)
}

/// `sides` have the sizes of the pool's input and output.
fn search(call: &Call, map: &Map, sides: [&Tensor; 2], outputs: &[Operand], more: &[Operand]) -> Result<()> {
    let [before, after] = sides;
    let (out, source, rank) = (call.tensor(0)?, call.tensor(2)?, before.rank());
    let fits = rank >= 2 && after.rank() == rank && before.sizes[..rank - 2] == after.sizes[..rank - 2];
    require(fits, "the input and the output have different planes")?;
    let [taps, stride, padding, dilation]: [[usize; 2]; 4] = match call.values.len() {
        3 => [[0; 2], [1; 2], [0; 2], [1; 2]],
        _ => [call.per_axis(3)?, call.per_axis(4)?, call.per_axis(5)?, call.per_axis(6)?],
    };
    require(!stride.contains(&0) && !dilation.contains(&0), "a stride or a dilation is zero")?;

    let axes = [rank - 2, rank - 1];
    let (from, [y, x]) = (source.strides_without(&axes), axes.map(|axis| unit_strides(rank, axis)));
    let mut inputs = vec![Buffer(source), Offset(&from), Offset(&y), Offset(&x)];
    inputs.extend(axes.map(|axis| Size(source.strides[axis])));
    for (i, axis) in axes.into_iter().enumerate() {
        let pool = [before.sizes[axis], after.sizes[axis], taps[i], stride[i], padding[i], dilation[i]];
        inputs.extend(pool.map(size));
    }
    inputs.extend(more);
    call.context.map_over(map, out.ty, &out.sizes, outputs, &inputs)
}
