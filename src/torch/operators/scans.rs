//! Cumulative sums and products, and the stream compaction that is built on them.

use super::checks::require;
use super::operator::{Operator, direct};
use crate::error::Result;
use crate::torch::Operand::{self, Buffer, Offset, Raw, Size};
use crate::torch::{Call, Map, Tensor, Type, unit_strides};

pub const OPERATORS: &[Operator] = &[
    direct("cumsum(out source axis)", |call| scan(call, "#define IDENTITY 0\n#define ACCUMULATE +=\n")),
    direct("cumprod(out source axis)", |call| scan(call, "#define IDENTITY 1\n#define ACCUMULATE *=\n")),
    direct("masked_select(out mask ranks source)", |call| {
        select(call, call.tensor(0)?, Raw(call.tensor(3)?))
    }),
    direct("nonzero(out mask ranks)", nonzero),
];

/// One work-item scans a row of up to this length.
const MAX_UNSPLIT_ROW: usize = 1024;

const SEGMENT_TOTALS: Map = Map::new(
    "total",
    "source from source_stride length segment segment_length",
    "total = IDENTITY;
    const index_t first = segment * segment_length;
    for (index_t at = first; at < min(first + segment_length, length); ++at) {
      total ACCUMULATE TO_T(source(from + at * source_stride));
    }",
);

const RUNNING_TOTALS: Map = Map::new(
    "out",
    "source from source_stride length segment segment_length to out_stride earlier totals_row earlier_stride",
    "T total = IDENTITY;
    for (index_t at = 0; at < segment; ++at) total ACCUMULATE earlier(totals_row + at * earlier_stride);
    const index_t first = segment * segment_length;
    for (index_t at = first; at < min(first + segment_length, length); ++at) {
      total ACCUMULATE TO_T(source(from + at * source_stride));
      total = TO_T(total);
      set_out(to + at * out_stride, total);
    }",
);

/// Splits a long row into about sqrt(length) segments. One launch totals each segment, and a second scans each,
/// starting from the totals of those before it.
fn scan(call: &Call, operation: &'static str) -> Result<()> {
    let (out, source, axis) = (call.tensor(0)?, call.tensor(1)?, call.integer(2)? as usize);
    require(out.sizes == source.sizes && axis < out.rank(), "the result does not fit the source")?;
    let length = out.sizes[axis];
    let segment_length =
        if out.ty == Type::Bool { length.max(1) } else { length.isqrt().max(MAX_UNSPLIT_ROW) };
    let sizes = out.sizes_with(axis, length.div_ceil(segment_length));
    let totals = call.context.temporary(out.ty.compute_type(), &sizes)?;

    let [from, to, totals_row] = [source, out, &totals].map(|tensor| tensor.strides_without(&[axis]));
    let segment = unit_strides(sizes.len(), axis);
    let stride = |tensor: &Tensor| Size(tensor.strides[axis]);
    let [length, segment_length] = [length, segment_length].map(|length| Size(length as isize));
    let reading = [Buffer(source), Offset(&from), stride(source), length, Offset(&segment), segment_length];
    if sizes[axis] > 1 {
        call.context.map(&SEGMENT_TOTALS.with(operation), out.ty, &totals, &reading)?;
    }
    let writing = [Offset(&to), stride(out), Buffer(&totals), Offset(&totals_row), stride(&totals)];
    let inputs = [&reading[..], &writing].concat();
    call.context.map_over(&RUNNING_TOTALS.with(operation), out.ty, &sizes, &[Buffer(out)], &inputs)
}

/// Packs the elements of `source` where the mask is set. `ranks` is the mask's inclusive prefix sum.
fn select(call: &Call, out: &Tensor, source: Operand) -> Result<()> {
    const SELECT: Map =
        Map::new("out", "mask rank source out_stride", "if (mask) set_out((rank - 1) * out_stride, source);");
    let (mask, ranks) = (call.tensor(1)?, call.tensor(2)?);
    let inputs = [Raw(mask), Raw(ranks), source, Size(out.strides[0])];
    call.context.map_over(&SELECT, Type::I64, &ranks.sizes, &[Buffer(out)], &inputs)
}

fn nonzero(call: &Call) -> Result<()> {
    let (out, rank) = (call.tensor(0)?, call.tensor(1)?.rank());
    (0..rank).try_for_each(|axis| select(call, &out.narrow(1, axis, 1), Offset(&unit_strides(rank, axis))))
}
