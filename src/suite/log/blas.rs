//! What the column-major calls of rocBLAS, hipBLASLt and PyTorch have in common.

use super::fields::{Fields, Spellings};
use crate::problem::{Dtype, Gemm, Operands, Product};
use crate::suite::cells::{LARGEST_LEADING, LARGEST_STRIDE, is_transposed, scalar};

pub const SIZES: [&Spellings; 3] = [&["m", "M", "sizem"], &["n", "N", "sizen"], &["k", "K", "sizek"]];
pub const BATCH: &Spellings = &["batch_count", "batch"];

#[derive(Clone, Copy, PartialEq)]
pub enum Batching {
    Single,
    /// The log does not say where the operands are, so they are laid back to back.
    Pointers,
    Strided,
}

/// How a tool reads its fields.
pub struct Dialect {
    /// With None, they must be given.
    pub default_size: Option<usize>,
    /// With 0, they are tight.
    pub default_leading: usize,
    pub batching: Batching,
    /// Whether the output is a D, which may differ from C.
    pub writes_d: bool,
}

pub fn product(fields: &Fields, dialect: &Dialect, dtype: Dtype) -> Result<Product, String> {
    let size = |names: &Spellings| {
        let size = fields.whole(names, Gemm::LARGEST_SIZE)?.or(dialect.default_size);
        size.ok_or_else(|| format!("{} is missing", names[0]))
    };
    let (m, n, k) = (size(SIZES[0])?, size(SIZES[1])?, size(SIZES[2])?);
    let trans_a = fields.value(&["transA", "transposeA"], is_transposed)?.unwrap_or(false);
    let trans_b = fields.value(&["transB", "transposeB"], is_transposed)?.unwrap_or(false);
    let count = match dialect.batching {
        Batching::Single => 1,
        _ => fields.whole(BATCH, Gemm::LARGEST_SIZE)?.unwrap_or(1),
    };
    if count == 0 {
        return Err("the batch is empty".into());
    }
    let output = |c, d| if dialect.writes_d && fields.has(&[d]) { d } else { c };
    // The tools raise one that is too small.
    let leading = |name, least: usize| -> Result<_, String> {
        Ok(fields.whole(&[name], LARGEST_LEADING)?.unwrap_or(dialect.default_leading).max(least).max(1))
    };
    let ldc = leading(output("ldc", "ldd"), m)?;
    let product = Product::new(m, n, k)
        .column_major(true)
        .count(count)
        .trans_a(trans_a)
        .trans_b(trans_b)
        .alpha(fields.value(&["alpha"], |text| scalar(text, dtype))?.unwrap_or(1.0))
        .beta(fields.value(&["beta"], |text| scalar(text, dtype))?.unwrap_or(0.0))
        .lda(leading("lda", if trans_a { k } else { m })?)
        .ldb(leading("ldb", if trans_b { n } else { k })?)
        .ldc(ldc);
    if count == 1 || dialect.batching != Batching::Strided {
        return Ok(product);
    }
    let stride = |name| fields.whole(&[name], LARGEST_STRIDE);
    let (a, b, c) = (stride("stride_a")?, stride("stride_b")?, stride(output("stride_c", "stride_d"))?);
    let with_c = |c| Product { strides: Operands { a, b, c }, ..product };
    // Inputs may overlap, and outputs may interleave. Outputs that overlap are moved apart, as the tools do.
    let do_overlap = c.is_some_and(|c| c < ldc * n) && Gemm::of(with_c(c), Dtype::F32).is_err();
    Ok(with_c(c.filter(|_| !do_overlap)))
}

/// A type that is not named is the precision, or else follows A's. With `is_xf32`, f32 is tf32.
pub fn types(
    fields: &Fields,
    precision: Option<&str>,
    default: Dtype,
    is_xf32: bool,
) -> Result<Operands<Dtype>, String> {
    let precision = precision.or_else(|| fields.text(&["r", "precision"]));
    let named = |text: Option<&str>| text.or(precision).map(dtype).transpose();
    let a = named(fields.text(&["a_type"]))?.unwrap_or(default);
    let b = named(fields.text(&["b_type"]))?.unwrap_or(a);
    let c = named(fields.text(&["d_type"]).or_else(|| fields.text(&["c_type"])))?.unwrap_or(a.usual_output());
    let input = |dtype| if is_xf32 && dtype == Dtype::F32 { Dtype::Tf32 } else { dtype };
    Ok(Operands { a: input(a), b: input(b), c })
}

pub fn narrow_sums(fields: &Fields) -> Option<&'static str> {
    let is_narrow = fields.text(&["compute_type"]).is_some_and(|name| name == "h" || name.contains("f16"));
    is_narrow.then_some("calls whose compute type has 16 bits are run with f32 as that")
}

pub fn dtype(name: &str) -> Result<Dtype, String> {
    match name {
        "h" | "f16_r" => Ok(Dtype::F16),
        "s" | "f32_r" | "float" => Ok(Dtype::F32),
        "d" => Ok(Dtype::F64),
        "" => Err("a type has no value".into()),
        _ if ["c", "z"].contains(&name) || name.ends_with("_c") || name.contains("complex") => {
            Err("complex numbers are not run".into())
        }
        _ => name.parse().map_err(|_| format!("the type `{name}` is not run")),
    }
}
