// Softmax, and what PyTorch's own attention and transformer layers need besides products.
#include "checked.h"

namespace wavefill {

static Tensor softmax_of(const Tensor& self, int64_t dim, ScalarType type, bool is_log, bool is_safe,
                         const Tensor& mask = {}) {
  const Tensor out = empty(self.sizes(), type);
  run("softmax", {out, self, c10::maybe_wrap_dim(dim, self.dim()), is_log, is_safe, mask});
  return out;
}

template <bool is_log>
static Tensor softmax(const Tensor& self, int64_t dim, bool half_to_float) {
  return softmax_of(self, dim, half_to_float ? at::kFloat : self.scalar_type(), is_log, false);
}

static Tensor safe_softmax(const Tensor& self, int64_t dim, std::optional<ScalarType> dtype) {
  const ScalarType type = dtype.value_or(self.scalar_type());
  return softmax_of(self.to(type), dim, type, false, true);
}

// A mask of type 1 is a key padding mask: one row for each sample, shared by all heads and queries.
static Tensor masked_softmax(const Tensor& self, const Tensor& mask, std::optional<int64_t> dim,
                             std::optional<int64_t> mask_type) {
  TORCH_CHECK(mask.scalar_type() == at::kBool, "wavefill: a softmax needs a mask of bools");
  const bool is_by_sample = mask_type == 1 && mask.dim() == 2 && self.dim() == 4;
  return softmax_of(self, dim.value_or(-1), self.scalar_type(), false, false,
                    is_by_sample ? mask.unsqueeze(1).unsqueeze(1) : mask);
}

template <bool is_log>
static Tensor softmax_backward(const Tensor& grad, const Tensor& output, int64_t dim, ScalarType input_type) {
  const Tensor out = empty(grad.sizes(), input_type == at::kHalf ? input_type : grad.scalar_type());
  run("softmax_backward", {out, output, c10::maybe_wrap_dim(dim, grad.dim()), is_log, grad});
  return out;
}

static Triple split_heads(const Tensor& projected, const Tensor& bias, int64_t heads) {
  TORCH_CHECK(heads > 0, "wavefill: attention needs at least one head");
  const Tensor out = empty({3, projected.size(0), heads, projected.size(1), projected.size(2) / 3 / heads},
                           projected.scalar_type());
  run("split_heads", {out, projected, bias});
  return {out[0], out[1], out[2]};
}

// The device has no nested tensors. Answering false here makes nn.TransformerEncoder keep the padding.
static bool makes_nested_tensor() { return false; }

static Tensor nested_tensor() {
  TORCH_CHECK_NOT_IMPLEMENTED(false, "wavefill: ocl has no nested tensors. Give nn.TransformerEncoder ",
                              "`enable_nested_tensor=False`, or leave `mask_check` on");
}

WAVEFILL_OPERATORS(attention) {
  implement({"_softmax", "_softmax.out"}, softmax<false>);
  implement({"_log_softmax", "_log_softmax.out"}, softmax<true>);
  implement({"_softmax_backward_data", "_softmax_backward_data.out"}, softmax_backward<false>);
  implement({"_log_softmax_backward_data", "_log_softmax_backward_data.out"}, softmax_backward<true>);
  implement({"_safe_softmax"}, safe_softmax);
  implement({"_masked_softmax"}, masked_softmax);
  implement({"_transform_bias_rescale_qkv"}, split_heads);
  implement({"_nested_tensor_from_mask_left_aligned"}, makes_nested_tensor);
  implement({"_nested_tensor_from_mask"}, nested_tensor);
  reuse_cpu_kernels({"_native_multi_head_attention", "_transformer_encoder_layer_fwd"});
}

}  // namespace wavefill
