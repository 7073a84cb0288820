//! Which types go together in a product, and what they are called.

use super::{Dtype, Gemm, Operands, Product, Scale, Scaling};

impl Operands<Dtype> {
    /// These inputs with their default output. Scaled integers give real numbers.
    pub fn of_inputs(a: Dtype, b: Dtype, scaling: Scaling) -> Self {
        let c = match (if b.bits() > a.bits() { b } else { a }).default_output() {
            Dtype::Int32 if scaling.scales_inputs() => Dtype::Bf16,
            c => c,
        };
        Self { a, b, c }
    }

    /// The type of the multiplications: the wider input's, to which the other is converted.
    pub fn arithmetic(&self) -> Dtype {
        if self.b.bits() > self.a.bits() { self.b } else { self.a }
    }
}

impl Gemm {
    /// Whether it has scales, swizzles, a 4-bit type or inputs of unequal widths. Only the Lt libraries and plug-ins
    /// take these.
    pub fn is_quantised(&self) -> bool {
        let Operands { a, b, .. } = self.dtypes();
        !self.scaling().is_none() || a.bits() != b.bits() || a.bits() < 8
    }

    /// Why wavefill's own kernels cannot compute it, or None if they can.
    pub fn why_no_kernels(&self) -> Option<String> {
        let (Operands { a, b, .. }, scaling) = (self.dtypes(), self.scaling());
        match [a, b].into_iter().find(|dtype| !dtype.has_kernels()) {
            Some(dtype) if a.bits() == b.bits() => Some(dtype.why_no_kernels()),
            Some(_) => Some(format!("wavefill has no kernels for {a} x {b}")),
            None if scaling.is_none() => None,
            None => Some("scales and swizzles run on the vendor's library alone".into()),
        }
    }

    /// A short name of its types for a table, such as `fp8`, `fp8 row`, `mxfp4` or `bf16 x int4`. A tensor's scale
    /// costs nothing, and is not shown.
    pub fn type_label(&self) -> String {
        let (types, scaling) = (self.dtypes(), self.scaling());
        let name = |dtype: Dtype, scale| match scale {
            Some(Scale::Mx | Scale::MxSwizzled) => format!("mx{dtype}"),
            Some(Scale::Nv) => format!("nv{dtype}"),
            _ => dtype.to_string(),
        };
        let (a, b) = (name(types.a, scaling.a), name(types.b, scaling.b));
        let has = |scale| [scaling.a, scaling.b].contains(&Some(scale));
        match a == b {
            false => format!("{a} x {b}"),
            true if has(Scale::Block1x128) || has(Scale::Block128x128) => format!("{a} block"),
            true if has(Scale::Row) => format!("{a} row"),
            true => a,
        }
    }
}

pub fn type_error(product: &Product, types: Operands<Dtype>, scaling: Scaling) -> Option<String> {
    let (Operands { a, b, c }, wider) = (types, types.arithmetic());
    let narrower = if wider == a { b } else { a };
    let can_be_mixed = match wider {
        Dtype::F16 | Dtype::Bf16 => narrower.bits() <= 8,
        _ => wider.bits() == 8 && (narrower.bits() == 4 || (a.is_fp8() && b.is_fp8())),
    };
    let is_common_float = [Dtype::F16, Dtype::Bf16, Dtype::F32].contains(&c);
    let can_be_written = match wider {
        _ if a == Dtype::Int32 => return Some("int32 is only the output of int8".into()),
        Dtype::F16 | Dtype::Bf16 => c == wider || c == Dtype::F32,
        Dtype::Int8 | Dtype::Int4 if scaling.scales_inputs() => is_common_float,
        _ if wider.is_fp8() || wider == Dtype::Fp4 => c.is_fp8() || is_common_float,
        _ => c == wider.default_output(),
    };
    let is_integer = |scalar: f64| f64::from(scalar as i32) == scalar;
    if a != b && !can_be_mixed {
        Some(format!(
            "A is {a} and B is {b}, but their types may differ only if one is quantised from the other, or they are fp8 and bf8"
        ))
    } else if !can_be_written {
        let scaled = if scaling.scales_inputs() { "scaled " } else { "" };
        Some(format!("a {scaled}product of {wider} cannot be written as {c}"))
    } else if c == Dtype::Int32 && (scaling.has_c || scaling.has_d || narrower == Dtype::Fp4) {
        Some("an output of int32 needs inputs of integers, and takes no scale".into())
    } else if c == Dtype::Int32 && !(is_integer(product.alpha) && is_integer(product.beta)) {
        Some(format!("with {wider} inputs, alpha and beta must be integers"))
    } else if (c == Dtype::Int32 || c.is_fp8()) && (product.bias.is_some() || product.activation.is_some()) {
        Some(format!("an output of {c} takes no bias or activation"))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::problem::Dtype::{Bf8, Bf16, F16, F32, Fp4, Fp8, Int4, Int8, Int32};

    fn gemm(product: Product, [a, b]: [Dtype; 2], scales: [&str; 2]) -> Gemm {
        let scaling = Scaling::of(scales[0].parse().ok(), scales[1].parse().ok());
        Gemm::scaled(product, Operands::of_inputs(a, b, scaling), scaling).unwrap()
    }

    #[test]
    fn each_quantisation_has_its_label_its_output_and_its_bytes() {
        // A has 2 x 256 elements, B 256 x 130, and C 2 x 130.
        for (types, scales, label, output, bytes) in [
            ([F16; 2], ["", ""], "f16", F16, 1024 + 66560),
            ([Fp8; 2], ["tensor", "per-tensor"], "fp8", Bf16, 512 + 33280 + 8),
            ([Int8; 2], ["token", "channel"], "int8 row", Bf16, 512 + 33280 + 4 * 132),
            ([Fp8; 2], ["1x128", "128x128"], "fp8 block", Bf16, 512 + 33280 + 4 * (4 + 4)),
            ([Fp4; 2], ["mx", "mx-swizzled"], "mxfp4", Bf16, 256 + 16640 + 8 * 132),
            ([Fp4; 2], ["nv", "NVFP4"], "nvfp4", Bf16, 256 + 16640 + 16 * 132),
            ([Fp8, Fp4], ["mx", "mx"], "mxfp8 x mxfp4", Bf16, 512 + 16640 + 8 * 132),
            ([F16, Int4], ["", "group128"], "f16 x int4", F16, 1024 + 16640 + 2 * 260),
        ] {
            let gemm = gemm(Product::new(2, 130, 256), types, scales);
            assert_eq!((&gemm.type_label()[..], gemm.dtypes().c), (label, output));
            assert_eq!(gemm.why_no_kernels().is_none(), label == "f16");
            for gemm in [gemm, gemm.in_order(true)] {
                assert_eq!(
                    (gemm.touched_bytes(), gemm.bytes()),
                    (bytes + 520, bytes as f64 + 520.0),
                    "{label}"
                );
            }
        }
    }

    #[test]
    fn a_scale_or_a_swizzle_alone_keeps_a_product_from_our_kernels() {
        let plain = Gemm::of(Product::new(8, 8, 8), F16).unwrap();
        let none = Scaling::default();
        for scaling in [
            Scaling::of(Scale::Row, None),
            Scaling { swizzle_b: true, ..none },
            Scaling { has_d: true, ..none },
        ] {
            let scaled = Gemm::scaled(*plain.product(), plain.dtypes(), scaling).unwrap();
            assert!(scaled != plain && scaled.why_no_kernels().is_some());
            assert_eq!(scaled.with(Product::new(1, 2, 3)).unwrap().scaling(), scaling);
        }
    }

    #[test]
    fn types_that_no_model_has_are_refused() {
        let rows = Scaling::of(Scale::Row, Scale::Row);
        for ([a, b, c], scaling) in [
            ([F16, Bf16, F16], rows),
            ([F32, Int4, F32], rows),
            ([Int8, Bf8, Bf16], rows),
            ([Bf16, Int4, F16], rows),
            ([Int8, Int8, Int32], rows),
            ([Int8, Int8, Bf16], Scaling::default()),
            ([Fp4; 3], rows),
        ] {
            assert!(
                Gemm::scaled(Product::new(8, 8, 8), Operands { a, b, c }, scaling).is_err(),
                "{a} {b} {c}"
            );
        }
    }
}
