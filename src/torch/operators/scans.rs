//! Running sums and products, and the selection that they make possible.

use super::{Operator, direct, require};
use crate::error::Result;
use crate::torch::call::Call;
use crate::torch::map::Map;
use crate::torch::operand::Operand::{self, Position, Raw, Size, Whole};
use crate::torch::types::Type;
use crate::torch::view::{Tensor, unit_steps};

pub const OPERATORS: &[Operator] = &[
    direct("cumsum(out source axis)", |call| scan(call, "#define EMPTY 0\n#define JOIN +=\n")),
    direct("cumprod(out source axis)", |call| scan(call, "#define EMPTY 1\n#define JOIN *=\n")),
    direct("masked_select(out mask ranks source)", |call| {
        select(call, call.tensor(0)?, Raw(call.tensor(3)?))
    }),
    direct("nonzero(out mask ranks)", nonzero),
];

/// A row up to this long is one work-item's.
const LONGEST_WHOLE_ROW: usize = 1024;

const PIECE_TOTALS: Map = Map::new(
    "total",
    "source from source_step length piece piece_length",
    "total = EMPTY;
    const index_t first = piece * piece_length;
    for (index_t at = first; at < min(first + piece_length, length); ++at) {
      total JOIN TO_T(source(from + at * source_step));
    }",
);

const RUNNING_TOTALS: Map = Map::new(
    "out",
    "source from source_step length piece piece_length to out_step earlier its_row earlier_step",
    "T total = EMPTY;
    for (index_t at = 0; at < piece; ++at) total JOIN earlier(its_row + at * earlier_step);
    const index_t first = piece * piece_length;
    for (index_t at = first; at < min(first + piece_length, length); ++at) {
      total JOIN TO_T(source(from + at * source_step));
      total = TO_T(total);
      set_out(to + at * out_step, total);
    }",
);

/// A long row is cut into as many pieces as each has elements, and each piece starts from the totals before it.
fn scan(call: &Call, operation: &'static str) -> Result<()> {
    let (out, source, axis) = (call.tensor(0)?, call.tensor(1)?, call.integer(2)? as usize);
    require(out.sizes == source.sizes && axis < out.rank(), "the result does not fit the source")?;
    let length = out.sizes[axis];
    let piece_length =
        if out.ty == Type::Bool { length.max(1) } else { length.isqrt().max(LONGEST_WHOLE_ROW) };
    let sizes = out.sizes_with(axis, length.div_ceil(piece_length));
    let totals = call.context.temporary(out.ty.computed(), &sizes)?;

    let [from, to, its_row] = [source, out, &totals].map(|tensor| tensor.steps_without(&[axis]));
    let piece = unit_steps(sizes.len(), axis);
    let step = |tensor: &Tensor| Size(tensor.steps[axis]);
    let reading = [
        Whole(source),
        Position(&from),
        step(source),
        Size(length as isize),
        Position(&piece),
        Size(piece_length as isize),
    ];
    if sizes[axis] > 1 {
        call.context.map(&PIECE_TOTALS.with(operation), out.ty, &totals, &reading)?;
    }
    let writing = [Position(&to), step(out), Whole(&totals), Position(&its_row), step(&totals)];
    call.context.map_over(
        &RUNNING_TOTALS.with(operation),
        out.ty,
        &sizes,
        &[Whole(out)],
        &[&reading[..], &writing].concat(),
    )
}

/// `ranks` counts the places of the mask that are set, up to and with each.
fn select(call: &Call, out: &Tensor, source: Operand) -> Result<()> {
    const SELECT: Map =
        Map::new("out", "mask rank source out_step", "if (mask) set_out((rank - 1) * out_step, source);");
    let (mask, ranks) = (call.tensor(1)?, call.tensor(2)?);
    let inputs = [Raw(mask), Raw(ranks), source, Size(out.steps[0])];
    call.context.map_over(&SELECT, Type::I64, &ranks.sizes, &[Whole(out)], &inputs)
}

fn nonzero(call: &Call) -> Result<()> {
    let (out, rank) = (call.tensor(0)?, call.tensor(1)?.rank());
    (0..rank).try_for_each(|axis| select(call, &out.narrowed(1, axis, 1), Position(&unit_steps(rank, axis))))
}
