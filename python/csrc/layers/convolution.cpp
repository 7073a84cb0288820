// Convolutions. PyTorch has already checked the shapes, handled empty inputs, and turned 1D into 2D.
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>

#include "checked.h"

namespace wavefill {

// The CPU has no kernel under these operators' names, so they fall back by hand instead of declining.
static bool has_convolution(const Tensor& input) { return input.dim() == 4 && input.is_floating_point(); }
constexpr char NO_CONVOLUTION[] = "the kernels take only lines and planes of real numbers";

static at::MemoryFormat format_of(const Tensor& input, const Tensor& filters) {
  const at::MemoryFormat format = input.suggest_memory_format();
  return format == at::MemoryFormat::Contiguous ? filters.suggest_memory_format() : format;
}

static Tensor convolve(const Tensor& input, const Tensor& filters, const MaybeTensor& maybe_bias,
                       IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, bool is_transposed,
                       IntArrayRef output_padding, int64_t groups) {
  const Tensor bias = or_undefined(maybe_bias);
  for (const Tensor* other : {&filters, &bias}) {
    TORCH_CHECK(!other->defined() || other->dtype() == input.dtype(),
                "wavefill: a convolution's input is of ", input.dtype(), ", and its weight or bias of ",
                other->dtype());
  }
  Tensor out;
  if (!has_convolution(input)) {
    on_the_cpu("aten::convolution", NO_CONVOLUTION, [&] {
      out = at::convolution(input.cpu(), filters.cpu(), bias.defined() ? bias.cpu() : bias, stride, padding,
                            dilation, is_transposed, output_padding, groups);
    });
    return out.to(input.device());
  }
  int64_t sizes[] = {input.size(0), is_transposed ? filters.size(1) * groups : filters.size(0), 0, 0};
  for (const int axis : {0, 1}) {
    const int64_t extent = dilation[axis] * (filters.size(2 + axis) - 1) + 1 - 2 * padding[axis];
    const int64_t length = input.size(2 + axis), extra = is_transposed ? output_padding[axis] : 0;
    TORCH_CHECK(extra < std::max(stride[axis], dilation[axis]),
                "wavefill: `output_padding` must be smaller than the stride or the dilation");
    sizes[2 + axis] =
        is_transposed ? (length - 1) * stride[axis] + extent + extra : (length - extent) / stride[axis] + 1;
    TORCH_CHECK(sizes[2 + axis] > 0, "wavefill: an input of ", input.sizes(),
                " is too small for its convolution");
  }
  out = empty(sizes, input.scalar_type(), format_of(input, filters));
  run("convolution", {out, input, filters, bias, stride, padding, dilation, is_transposed, groups});
  return out;
}

// PyTorch sums the bias's gradient itself.
static Triple convolve_backward(const Tensor& grad, const Tensor& input, const Tensor& filters,
                                IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
                                bool is_transposed, IntArrayRef output_padding, int64_t groups,
                                GradientMask wanted) {
  Tensor grad_input, grad_filters;
  if (!has_convolution(input)) {
    on_the_cpu("aten::convolution_backward", NO_CONVOLUTION, [&] {
      std::tie(grad_input, grad_filters, std::ignore) = at::convolution_backward(
          grad.cpu(), input.cpu(), filters.cpu(), std::nullopt, stride, padding, dilation, is_transposed,
          output_padding, groups, {wanted[0], wanted[1], false});
    });
    return {wanted[0] ? grad_input.to(input.device()) : Tensor(),
            wanted[1] ? grad_filters.to(input.device()) : Tensor(),
            {}};
  }
  if (wanted[0]) grad_input = empty(input.sizes(), input.scalar_type(), format_of(input, filters));
  if (wanted[1]) grad_filters = empty_as(filters);
  run("convolution_backward",
      {grad_input, grad_filters, grad, input, stride, padding, dilation, is_transposed, groups, filters});
  return {grad_input, grad_filters, {}};
}

WAVEFILL_OPERATORS(convolutions) {
  implement({"convolution_overrideable"}, convolve);
  implement({"convolution_backward_overrideable"}, convolve_backward);
}

}  // namespace wavefill
