// Max and average pooling. PyTorch turns 1D into 2D.
#include <ATen/ops/adaptive_max_pool2d_backward_meta.h>
#include <ATen/ops/adaptive_max_pool2d_meta.h>
#include <ATen/ops/avg_pool2d_backward_meta.h>
#include <ATen/ops/avg_pool2d_meta.h>
#include <ATen/ops/avg_pool3d_backward_meta.h>
#include <ATen/ops/avg_pool3d_meta.h>
#include <ATen/ops/max_pool2d_with_indices_backward_meta.h>
#include <ATen/ops/max_pool2d_with_indices_meta.h>

#include "checked.h"

namespace wavefill {

static Pair max_pool(const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding,
                     IntArrayRef dilation, bool ceil_mode) {
  Checked<at::meta::structured_max_pool2d_with_indices> checked;
  checked.meta(self, kernel_size, stride, padding, dilation, ceil_mode);
  const auto& [out, indices] = checked.results;
  run("max_pool",
      {out, indices, self, kernel_size, stride.empty() ? kernel_size : stride, padding, dilation});
  return {out, indices};
}

static Tensor max_pool_backward(const Tensor& grad, const Tensor& self, IntArrayRef kernel_size,
                                IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, bool ceil_mode,
                                const Tensor& indices) {
  const Tensor out = checked_result<at::meta::structured_max_pool2d_with_indices_backward>(
      grad, self, kernel_size, stride, padding, dilation, ceil_mode, indices);
  run("max_pool_backward",
      {out, indices, grad, kernel_size, stride.empty() ? kernel_size : stride, padding, dilation});
  return out;
}

static Pair adaptive_max_pool(const Tensor& self, IntArrayRef plane) {
  Checked<at::meta::structured_adaptive_max_pool2d> checked;
  checked.meta(self, plane);
  const auto& [out, indices] = checked.results;
  run("max_pool", {out, indices, self});
  return {out, indices};
}

static Tensor adaptive_max_pool_backward(const Tensor& grad, const Tensor& self, const Tensor& indices) {
  const Tensor out = checked_result<at::meta::structured_adaptive_max_pool2d_backward>(grad, self, indices);
  run("max_pool_backward", {out, indices, grad});
  return out;
}

// In the backward pass, `source` is the gradient and `input` is the forward pass's input.
template <class Meta, int axes, class... Tensors>
static Tensor avg_pool(const Tensor& source, const Tensors&... input, IntArrayRef kernel_size,
                       IntArrayRef stride, IntArrayRef padding, bool ceil_mode, bool count_include_pad,
                       std::optional<int64_t> divisor) {
  const Tensor out = checked_result<Meta>(source, input..., kernel_size, stride, padding, ceil_mode,
                                          count_include_pad, divisor);
  run("avg_pool", {out, source, axes, sizeof...(input) != 0, kernel_size,
                   stride.empty() ? kernel_size : stride, padding, count_include_pad, divisor});
  return out;
}

template <int axes>
static Tensor adaptive_avg_pool(const Tensor& self, IntArrayRef last_sizes) {
  TORCH_CHECK(last_sizes.size() == axes && (self.dim() == axes + 1 || self.dim() == axes + 2),
              "wavefill: an adaptive pool cannot make ", last_sizes, " of a tensor of ", self.sizes());
  at::DimVector sizes(self.sizes().slice(0, self.dim() - axes));
  sizes.append(last_sizes.begin(), last_sizes.end());
  const Tensor out = empty_as(self, sizes);
  run("adaptive_avg_pool", {out, self, axes, false});
  return out;
}

template <int axes>
static Tensor adaptive_avg_pool_backward(const Tensor& grad, const Tensor& self) {
  const Tensor out = empty_as(self);
  run("adaptive_avg_pool", {out, grad, axes, true});
  return out;
}

WAVEFILL_OPERATORS(pools) {
  using namespace at::meta;
  implement({"max_pool2d_with_indices"}, max_pool);
  implement({"max_pool2d_with_indices_backward"}, max_pool_backward);
  implement({"adaptive_max_pool2d"}, adaptive_max_pool);
  implement({"adaptive_max_pool2d_backward"}, adaptive_max_pool_backward);
  implement({"avg_pool2d", "avg_pool2d.out"}, avg_pool<structured_avg_pool2d, 2>);
  implement({"avg_pool3d", "avg_pool3d.out"}, avg_pool<structured_avg_pool3d, 3>);
  implement({"avg_pool2d_backward"}, avg_pool<structured_avg_pool2d_backward, 2, Tensor>);
  implement({"avg_pool3d_backward"}, avg_pool<structured_avg_pool3d_backward, 3, Tensor>);
  implement({"_adaptive_avg_pool2d"}, adaptive_avg_pool<2>);
  implement({"_adaptive_avg_pool3d"}, adaptive_avg_pool<3>);
  implement({"_adaptive_avg_pool2d_backward"}, adaptive_avg_pool_backward<2>);
  implement({"_adaptive_avg_pool3d_backward"}, adaptive_avg_pool_backward<3>);
}

}  // namespace wavefill
