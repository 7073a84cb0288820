//! The CSV files of cutlass_profiler, which have a row for each problem and kernel.

use super::{CUT, Call, Fields, Format, Layout, Logger, Table, names_any, whole_number};
use crate::harness::workload::cells::scalar;
use crate::problem::{Dtype, Gemm, Operands, Product};

pub static TABLE: Format = Format::Table(Table {
    library: Logger::Cutlass,
    layout: Layout { columns: COLUMNS, required: 0..6 },
    is_header: |cells, _| names_any(cells, &["OperationKind", "gemm_kind"]),
    is_row: |_, cells| cells.iter().any(|cell| whole_number(cell, u64::MAX).is_ok()),
    read: |fields, _, _| table_row(fields),
});
#[rustfmt::skip]
const COLUMNS: &[&str] = &[
    "m", "n", "k", "A", "B", "C", "D", "Problem", "Provider", "OperationKind", "Operation", "Disposition",
    "Status", "gemm_kind", "alpha", "beta", "batch_count", "num_groups", "problem-sizes",
    "problem-sizes-file", "op_class", "accum", "runtime_input_datatype_a", "runtime_input_datatype_b",
    "split_k_mode", "split_k_slices", "raster_order", "use_pdl", "enable_sm90_mixed_dtype_shuffle_test",
    "swizzle_size", "cta_m", "cta_n", "cta_k", "cluster_m", "cluster_n", "cluster_k", "cluster_m_fallback",
    "cluster_n_fallback", "cluster_k_fallback", "stages", "warps_m", "warps_n", "warps_k", "inst_m",
    "inst_n", "inst_k", "min_cc", "max_cc",
];

/// Parses a cell such as `f16:column` into the type's name and whether it is column-major.
fn operand<'f>(fields: &'f Fields, name: &'static str) -> Result<(&'f str, bool), String> {
    match fields.text(&[name]).and_then(|cell| cell.split_once(':')).ok_or(CUT)? {
        (dtype, "row" | "t") => Ok((dtype, false)),
        (dtype, "column" | "col" | "n") => Ok((dtype, true)),
        (_, layout) => Err(format!("the layout `{layout}` is not run")),
    }
}

fn dtype(name: &str) -> Result<Dtype, String> {
    let usual = match name {
        "fe4m3" | "fe5m2" => &name[1..],
        "s8" => "int8",
        "s32" => "int32",
        // This could be either fp8 or bf8, so it is refused.
        "f8" => "",
        _ => name,
    };
    usual.parse().map_err(|_| format!("the type `{name}` is not run"))
}

/// Each product's m, n and k. A grouped problem has them all in one cell: `'[48x16x32][7x16x32]'`.
fn sizes(fields: &Fields) -> Result<Vec<[usize; 3]>, String> {
    let Some(listed) = fields.text(&["problem-sizes"]) else {
        return Ok(vec![[fields.size(&["m"])?, fields.size(&["n"])?, fields.size(&["k"])?]]);
    };
    let parse_sizes = |text: &str| {
        let sizes =
            text.split('x').map(|size| whole_number(size, Gemm::MAX_SIZE).ok()).collect::<Option<Vec<_>>>();
        sizes.and_then(|sizes| sizes.try_into().ok()).ok_or("problem-sizes is not a list of MxNxK".into())
    };
    listed.trim_matches(['\'', '[', ']']).split("][").map(parse_sizes).collect()
}

fn table_row(fields: Fields) -> Result<Call, String> {
    for (column, plain) in
        [("OperationKind", ["gemm", "grouped_gemm", ""]), ("gemm_kind", ["gemm", "grouped", "universal"])]
    {
        if let Some(kind) = fields.text(&[column]).filter(|kind| !plain.contains(kind)) {
            return Err(format!("CUTLASS's `{kind}` is not run"));
        }
    }
    let [(a_type, a_is_column_major), (b_type, b_is_column_major)] =
        [operand(&fields, "A")?, operand(&fields, "B")?];
    let (c_type, _) = operand(&fields, "C")?;
    let (d_type, is_column_major) = operand(&fields, if fields.has(&["D"]) { "D" } else { "C" })?;
    // Only the kernel's name shows whether f32 inputs are computed in a narrower type.
    let kernel = fields.text(&["Operation"]).unwrap_or_default();
    let input = |name| {
        dtype(name)
            .map(|dtype| if dtype == Dtype::F32 && kernel.contains("tf32") { Dtype::Tf32 } else { dtype })
    };
    let types = Operands { a: input(a_type)?, b: input(b_type)?, c: dtype(d_type)?.stored() };
    let scalar = |name| fields.value(&[name], |text| scalar(text, types.a));
    let (alpha, beta) =
        (scalar("alpha")?.unwrap_or(1.0), scalar("beta")?.filter(|_| c_type != "void").unwrap_or(0.0));
    let count = fields.integer(&["batch_count"], Gemm::MAX_SIZE)?.unwrap_or(1).max(1);
    let product = |[m, n, k]: [usize; 3]| {
        let product =
            Product::new(m, n, k).column_major(is_column_major).count(count).alpha(alpha).beta(beta);
        product.trans_a(a_is_column_major != is_column_major).trans_b(b_is_column_major != is_column_major)
    };
    let mut dropped = Vec::from_iter((fields.text(&["accum"]) == Some("f16")).then(|| "accum=f16".into()));
    let rounds_inputs = types.a == Dtype::F32 && kernel.contains("f16gemm");
    dropped.extend(rounds_inputs.then(|| "inputs rounded to 16 bits".into()));
    dropped.extend((beta != 0.0 && c_type != d_type).then(|| Fields::setting("C", c_type)));
    Ok(Call { dropped, ..Call::new(sizes(&fields)?.into_iter().map(product).collect(), types) })
}
