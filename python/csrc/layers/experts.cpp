// `_grouped_mm`, and the scaled products of 8-bit floats, which are widened to f32 first.
#include "checked.h"

namespace wavefill {

using MaybeType = std::optional<ScalarType>;

// Unlike a GPU's, it takes any strides and alignment, and what no expert takes becomes zeros.
static Tensor grouped_mm(const Tensor& a, const Tensor& b, const MaybeTensor& offs, const MaybeTensor& bias,
                         MaybeType out_dtype) {
  const Tensor ends = or_undefined(offs);
  const auto is_matrices = [](const Tensor& tensor) { return tensor.dim() == 2 || tensor.dim() == 3; };
  TORCH_CHECK(is_matrices(a) && is_matrices(b) && a.size(-1) == b.size(-2),
              "wavefill: `_grouped_mm` cannot multiply ", a.sizes(), " by ", b.sizes());
  // After `out_dtype=float32`, PyTorch's backward pass multiplies an f32 gradient by a 16-bit operand.
  const auto is_wider = [](const Tensor& one, const Tensor& other) {
    return one.scalar_type() == at::kFloat && other.is_floating_point() && other.itemsize() == 2;
  };
  if (is_wider(a, b) || is_wider(b, a))
    return grouped_mm(a.to(at::kFloat), b.to(at::kFloat), offs, bias, out_dtype);
  TORCH_CHECK(a.is_floating_point() && a.itemsize() > 1 && a.dtype() == b.dtype(),
              "wavefill: `_grouped_mm` needs reals of one type and at least 16 bits, not ", a.scalar_type(),
              " and ", b.scalar_type());
  TORCH_CHECK(!or_undefined(bias).defined(), "wavefill: `_grouped_mm` takes no bias, here or on a GPU");
  TORCH_CHECK(ends.defined() == (a.dim() == 2 || b.dim() == 2),
              "wavefill: `_grouped_mm` takes `offs` if an operand has two dimensions, and only then");
  const ScalarType type = out_dtype.value_or(a.scalar_type());
  if (!ends.defined()) return wide_product(a, b, type, 3);

  TORCH_CHECK(ends.dim() == 1 && ends.scalar_type() == at::kInt && ends.device() == a.device(),
              "wavefill: `offs` must be a vector of int32 on ", a.device(), ", and is ", ends.sizes(), " of ",
              ends.scalar_type(), " on ", ends.device());
  for (const Tensor& operand : {a, b}) {
    TORCH_CHECK(operand.dim() == 2 || operand.size(0) == ends.size(0), "wavefill: there are ", ends.size(0),
                " offsets for ", operand.size(0), " experts");
  }
  if (a.dim() == 3) return grouped_mm(b.t(), a.transpose(1, 2), ends, {}, type).t().contiguous();
  const Tensor out =
      b.dim() == 2 ? empty({ends.size(0), a.size(0), b.size(1)}, type) : empty({a.size(0), b.size(2)}, type);
  run("experts", {out, a, b, ends.contiguous()});
  return out;
}

static Tensor grouped_mm_for(const Tensor& a, const Tensor& b, const MaybeTensor& offs,
                             const MaybeTensor& bias, MaybeType out_dtype, const Tensor& out) {
  if (out_dtype) require_out_dtype(out, *out_dtype);
  return grouped_mm(a, b, offs, bias, out_dtype);
}

static void require_f32_scales(const Tensor& a, const Tensor& b, const Tensor& scale_a,
                               const Tensor& scale_b) {
  const bool are_fp8 = c10::isFloat8Type(a.scalar_type()) && c10::isFloat8Type(b.scalar_type());
  if (!are_fp8 || scale_a.scalar_type() != at::kFloat || scale_b.scalar_type() != at::kFloat)
    decline("it has a kernel only for 8-bit floats with f32 scales");
}

constexpr char ONLY_ROWS[] = "it has a kernel only for one scale for each tensor or row";

static Tensor scaled_mm(const Tensor& a, const Tensor& b, const Tensor& scale_a, const Tensor& scale_b,
                        const MaybeTensor& bias, const MaybeTensor& scale_result, MaybeType out_dtype) {
  require_f32_scales(a, b, scale_a, scale_b);
  const ScalarType type = out_dtype.value_or(a.scalar_type());
  if (c10::elementSize(type) == 1 || or_undefined(scale_result).defined())
    decline("its result is scaled or of 8 bits");
  const Tensor sums = a.to(at::kFloat).mm(b.to(at::kFloat));
  if (scale_a.numel() == 1 && scale_b.numel() == 1) {
    sums.mul_(scale_a.reshape({})).mul_(scale_b.reshape({}));
  } else if (scale_a.sizes() == IntArrayRef{a.size(0), 1} && scale_b.sizes() == IntArrayRef{1, b.size(1)}) {
    sums.mul_(scale_a).mul_(scale_b);
  } else {
    decline(ONLY_ROWS);
  }
  return (or_undefined(bias).defined() ? sums.add_(bias->reshape(b.size(1))) : sums).to(type);
}

// Each row of A and column of B has a scale. Where the experts divide K, each expert has its own.
static Tensor scaled_grouped_mm(const Tensor& a, const Tensor& b, const Tensor& scale_a,
                                const Tensor& scale_b, const MaybeTensor& offs, const MaybeTensor& bias,
                                const MaybeTensor& scale_result, MaybeType out_dtype) {
  require_f32_scales(a, b, scale_a, scale_b);
  TORCH_CHECK(!or_undefined(scale_result).defined(),
              "wavefill: `_scaled_grouped_mm` takes no `scale_result`");
  const bool is_ragged_k = a.dim() == 2 && b.dim() == 2;
  const int64_t copies = is_ragged_k && offs ? offs->numel() : 1;
  const auto fits = [&](const Tensor& scale, const Tensor& matrices, int64_t k_axis) {
    at::DimVector sizes(matrices.sizes());
    if (sizes.size() < 2) return false;
    sizes.erase(sizes.end() + k_axis), sizes.back() *= copies;
    return scale.sizes() == IntArrayRef(sizes);
  };
  if (!fits(scale_a, a, -1) || !fits(scale_b, b, -2))
    decline("it has a kernel only for one scale for each row");
  const Tensor wide_a = a.to(at::kFloat), wide_b = b.to(at::kFloat);
  if (!is_ragged_k) wide_a.mul_(scale_a.unsqueeze(-1)), wide_b.mul_(scale_b.unsqueeze(-2));
  const Tensor sums = grouped_mm(wide_a, wide_b, offs, bias, {});
  if (is_ragged_k) sums.mul_(scale_a.view({copies, a.size(0), 1})).mul_(scale_b.view({copies, 1, b.size(1)}));
  return sums.to(out_dtype.value_or(at::kBFloat16));
}

// The second versions name their scales' layouts. In `ScalingType`, 0 is by tensor and 1 by row.
static const Tensor& only_scale(at::TensorList scales, IntArrayRef recipes, IntArrayRef swizzles,
                                IntArrayRef contraction) {
  const bool is_swizzled =
      std::any_of(swizzles.begin(), swizzles.end(), [](int64_t kind) { return kind != 0; });
  if (scales.size() != 1 || recipes.size() != 1 || recipes[0] > 1 || is_swizzled) decline(ONLY_ROWS);
  if (!contraction.empty()) decline("it has no kernel for `contraction_dim`");
  return scales[0];
}

static Tensor scaled_mm_v2(const Tensor& a, const Tensor& b, at::TensorList scale_a, IntArrayRef recipe_a,
                           IntArrayRef swizzle_a, at::TensorList scale_b, IntArrayRef recipe_b,
                           IntArrayRef swizzle_b, const MaybeTensor& bias, MaybeType out_dtype,
                           IntArrayRef contraction) {
  return scaled_mm(a, b, only_scale(scale_a, recipe_a, swizzle_a, contraction),
                   only_scale(scale_b, recipe_b, swizzle_b, contraction), bias, {}, out_dtype);
}

static Tensor scaled_grouped_mm_v2(const Tensor& a, const Tensor& b, at::TensorList scale_a,
                                   IntArrayRef recipe_a, IntArrayRef swizzle_a, at::TensorList scale_b,
                                   IntArrayRef recipe_b, IntArrayRef swizzle_b, const MaybeTensor& offs,
                                   const MaybeTensor& bias, MaybeType out_dtype, IntArrayRef contraction) {
  return scaled_grouped_mm(a, b, only_scale(scale_a, recipe_a, swizzle_a, contraction),
                           only_scale(scale_b, recipe_b, swizzle_b, contraction), offs, bias, {}, out_dtype);
}

WAVEFILL_OPERATORS(experts) {
  implement({"_grouped_mm"}, grouped_mm);
  implement({"?_grouped_mm.out"}, grouped_mm_for);
  implement({"_scaled_mm", "_scaled_mm.out"}, scaled_mm);
  implement({"_scaled_mm_v2", "_scaled_mm_v2.out"}, scaled_mm_v2);
  implement({"_scaled_grouped_mm"}, scaled_grouped_mm);
  implement({"_scaled_grouped_mm_v2", "?_scaled_grouped_mm_v2.out"}, scaled_grouped_mm_v2);
}

}  // namespace wavefill
