//! Histograms, and draws from a list of probabilities.

use super::checks::{only_real, require};
use super::operator::{Operator, direct};
use crate::error::Result;
use crate::torch::Operand::{self, Buffer, Long, Offset, Size};
use crate::torch::{Call, Map, Type};

pub const OPERATORS: &[Operator] = &[
    direct("histogram(counts source low high)", histogram),
    direct("race(times weights totals)", race),
    direct("invert_distribution(out uniform running_totals weights)", invert_distribution),
];

/// The bin is floor(offset * bins / width), exactly: where that product passes 64 bits, it is found by bisection.
const COUNT_INTEGERS: Map = Map::new(
    "counts",
    "value low high bins",
    "const ulong offset = (ulong)value - (ulong)low, width = (ulong)high - (ulong)low, count = bins;
    if (offset <= width) {
      ulong bin = 0;
      if (mul_hi(offset, count) == 0) {
        bin = offset * count / width;
      } else for (ulong bit = 1UL << 31; bit; bit /= 2) {
        const ulong upper = mul_hi(bin + bit, width), limit = mul_hi(offset, count);
        if (upper < limit || (upper == limit && (bin + bit) * width <= offset * count)) bin += bit;
      }
      atomic_inc(DATA(0, uint) + min(bin, count - 1));
    }",
);

/// A GPU's division may fall short of a whole quotient, which would put a value on an edge into the bin below.
const COUNT_REALS: Map = Map::new(
    "counts",
    "value low high bins",
    "if (low <= value && value <= high) {
      const T scaled = (value - low) * bins, width = high - low;
      long bin = convert_long_sat(scaled / width);
      if (bin < bins && fma((T)(bin + 1), width, -scaled) <= 0) ++bin;
      atomic_inc(DATA(0, uint) + clamp(bin, 0L, bins - 1));
    }",
);

/// Adds to `counts`, whose equal bins span from `low` to `high` inclusive. Integer bounds may have wrapped around.
fn histogram(call: &Call) -> Result<()> {
    let (counts, source) = (call.tensor(0)?, call.tensor(1)?);
    require(
        counts.ty == Type::I32 && counts.is_dense() && counts.count() > 0,
        "the counts must be dense i32",
    )?;
    let (map, ty) =
        if source.ty.is_real() { (&COUNT_REALS, source.ty) } else { (&COUNT_INTEGERS, Type::I64) };
    let inputs = [Operand::Tensor(source), call.operand(2), call.operand(3), Long(counts.count() as i64)];
    call.context.map_over(map, ty, &source.sizes, &[Buffer(counts)], &inputs)
}

/// Divides exponential `times` by the weights. The earliest of a row are then draws without replacement.
fn race(call: &Call) -> Result<()> {
    const RACE: Map = Map::new(
        "out",
        "time weight total",
        "if (!(weight >= 0 && isfinite(weight) && total > 0)) FAIL(INVALID_DISTRIBUTION);
        out = weight > 0 ? log(time) - log(weight) : INFINITY;",
    );
    let times = call.tensor(0)?;
    call.context.map(&RACE, only_real(times.ty)?, times, &[0, 1, 2].map(|index| call.operand(index)))
}

/// Draws with replacement, by bisecting each row's running totals. Rounding must not choose a weight of zero.
fn invert_distribution(call: &Call) -> Result<()> {
    const INVERT: Map = Map::new(
        "out",
        "uniform running weights row length",
        "const T total = running(row + length - 1);
        if (!(total > 0 && isfinite(total))) FAIL(INVALID_DISTRIBUTION);
        index_t low = 0;
        for (index_t high = length - 1; low < high;) {
          const index_t middle = low + (high - low) / 2;
          if (running(row + middle) > uniform * total) high = middle; else low = middle + 1;
        }
        while (low > 0 && weights(row + low) == 0) --low;
        out = low;",
    );
    let (out, running, weights) = (call.tensor(0)?, call.tensor(2)?, call.tensor(3)?);
    let is_matrix = out.rank() == 2 && running.rank() == 2 && running.sizes == weights.sizes;
    let fits = is_matrix && out.sizes[0] == running.sizes[0] && running.sizes[1] > 0;
    require(fits && running.is_dense() && weights.is_dense(), "the draws do not fit the weights")?;
    let length = running.sizes[1] as isize;
    let inputs = [call.operand(1), Buffer(running), Buffer(weights), Offset(&[length, 0]), Size(length)];
    call.context.map_over(&INVERT, only_real(running.ty)?, &out.sizes, &[Operand::Raw(out)], &inputs)
}
