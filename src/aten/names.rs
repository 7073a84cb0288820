//! Which operators multiply matrices.

use super::{Inputs, Outcome, dense, grouped, quantised};

#[derive(Clone, Copy)]
pub enum Kind {
    /// It is read. The operators that it calls are part of it.
    Product(fn(&Inputs) -> Outcome),
    /// It is left out for this reason, with the operators that it calls.
    LeftOut(&'static str),
    /// Its name suggests a GEMM. It is left out, unless it calls an operator of any kind.
    Wrapper,
}

/// The words in the name of an operator that may multiply matrices, besides those with `gemm` or `matmul` in them.
const GEMM_WORDS: &str = "mm bmm addmm int4mm smm hspmm sspaddmm gemv linear qlinear marlin wvsplitk wvsplitkq \
    llmm1 moe fmoe experts attention attn mha mla fmha conv conv1d conv2d conv3d convolution qconv qconv1d qconv2d \
    qconv3d rnn lstm gru";
/// The words of one that only prepares for that.
const OTHER_WORDS: &str = "pack prepack unpack repack reorder shuffle flatten permute unpermute sort sorting align \
    sum topk gate merge reduce metadata cache search use cell quantize";

/// `name` has a namespace and no overload, as in `aten::mm`.
pub fn kind_of(name: &str) -> Option<Kind> {
    let (namespace, operator) = name.split_once("::")?;
    if name == "wavefill::grouped_mm" {
        return Some(Kind::Product(grouped::unscaled));
    }
    if namespace != "aten" {
        // Autograd's nodes and C++ classes are recorded as operators too.
        return (!operator.contains([':', ' ', '<']) && suggests_gemm(operator)).then_some(Kind::Wrapper);
    }
    Some(Kind::Product(match operator {
        "mm" | "bmm" | "mv" | "dot" | "vdot" | "_int_mm" => dense::multiply,
        "addmm" | "baddbmm" | "addmv" => |inputs| dense::multiply_add(inputs, false),
        "addmm_" | "baddbmm_" | "addmv_" => |inputs| dense::multiply_add(inputs, true),
        "addbmm" | "addbmm_" => dense::sum_over_batch,
        "_addmm_activation" => dense::activated,
        "convolution" | "_convolution" => dense::convolution,
        "_grouped_mm" => grouped::unscaled,
        "_scaled_mm" => quantised::scaled,
        "_scaled_mm_v2" => quantised::scaled_by_recipe,
        "_scaled_grouped_mm" => quantised::grouped,
        "_scaled_grouped_mm_v2" => quantised::grouped_by_recipe,
        "_weight_int8pack_mm" => quantised::int8_weights,
        "_weight_int4pack_mm" | "_weight_int4pack_mm_for_cpu" => {
            |inputs| quantised::int4_weights(inputs, true)
        }
        "_weight_int4pack_mm_with_scales_and_zeros" => |inputs| quantised::int4_weights(inputs, false),
        "convolution_backward" => return Some(Kind::LeftOut("backward convolutions are not run")),
        _ if is_fused_attention(operator) => return Some(Kind::LeftOut("fused attention is not run")),
        _ => return suggests_gemm(operator).then_some(Kind::Wrapper),
    }))
}

fn is_fused_attention(operator: &str) -> bool {
    let kernels = ["flash_attention", "efficient_attention", "cudnn_attention", "fused_attention"];
    kernels.iter().any(|kernel| operator.contains(kernel))
}

fn suggests_gemm(operator: &str) -> bool {
    let operator = operator.to_ascii_lowercase();
    let is_in = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let is_gemm = |word: &str| {
        (word.contains("gemm") && word != "fbgemm") || word.contains("matmul") || is_in(GEMM_WORDS, word)
    };
    operator.split('_').any(is_gemm) && !operator.split('_').any(|word| is_in(OTHER_WORDS, word))
}
