// Operators that fill tensors, join them, or move their elements.
#include <ATen/MemoryOverlap.h>
#include <ATen/ScalarOps.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/native/RangeUtils.h>
#include <ATen/native/Resize.h>
#include <ATen/native/TypeProperties.h>
#include <ATen/ops/empty_like.h>

#include "core.h"

namespace wavefill {

static Tensor fill_with(const Tensor& self, const Scalar& value) {
  // PyTorch's CPU code rounds the value to the tensor's type, and rejects one that overflows.
  const Tensor element =
      at::detail::scalar_tensor_static(self.is_neg() ? -value : value, self.scalar_type(), at::kCPU);
  if (has_kernels(self.scalar_type())) {
    int64_t bits = 0;
    std::memcpy(&bits, element.const_data_ptr(), element.itemsize());
    run("fill", {self, bits});
  } else {
    self.copy_(element.to(self.device()));
  }
  return self;
}

static Tensor fill_from(const Tensor& self, const Tensor& value) {
  TORCH_CHECK(value.dim() == 0, "wavefill: `fill_` needs a value without dimensions, not one of ",
              value.sizes());
  if (value.is_cpu()) return fill_with(self, value.item());
  return self.copy_(value.is_alias_of(self) ? value.clone() : value);
}

static Tensor zero(const Tensor& self) { return fill_with(self, 0); }

static Tensor cat(std::vector<Tensor> parts, int64_t dim) {
  TORCH_CHECK_VALUE(!parts.empty(), "wavefill: `cat` needs at least one tensor");
  const ScalarType type = at::native::result_type(at::TensorList(parts));
  // PyTorch ignores empty 1D tensors here, whatever the shapes of the others.
  const auto is_skipped = [](const Tensor& part) { return part.dim() == 1 && part.numel() == 0; };
  parts.erase(std::remove_if(parts.begin(), parts.end(), is_skipped), parts.end());
  if (parts.empty()) return empty({0}, type);

  TORCH_CHECK(parts[0].dim() > 0, "wavefill: `cat` cannot join tensors without dimensions");
  const int64_t axis = at::maybe_wrap_dim(dim, parts[0].dim());
  at::DimVector sizes(parts[0].sizes());
  at::MemoryFormat format = parts[0].suggest_memory_format();
  int64_t length = 0;
  for (const Tensor& part : parts) {
    if (part.dim() > axis) length += sizes[axis] = part.size(axis);
    TORCH_CHECK(part.sizes() == IntArrayRef(sizes), "wavefill: `cat` cannot join ", parts[0].sizes(), " and ",
                part.sizes(), " along dimension ", axis);
    if (part.suggest_memory_format() != format) format = at::MemoryFormat::Contiguous;
  }
  sizes[axis] = length;
  const Tensor out = empty(sizes, type, format);
  c10::SmallVector<Value, 8> values{out, axis};
  values.append(parts.begin(), parts.end());
  run("cat", values);
  return out;
}

static Tensor cat_out(std::vector<Tensor> parts, int64_t dim, const Tensor& out) {
  for (const Tensor& part : parts) at::assert_no_overlap(out, part);
  return cat(parts, dim);
}

static Tensor flip(const Tensor& self, IntArrayRef dims) {
  const auto are_flipped = at::dim_list_to_bitset(dims, self.dim());
  at::DimVector axes;
  for (int64_t axis = 0; axis < self.dim(); ++axis) {
    if (are_flipped[axis]) axes.push_back(axis);
  }
  const Tensor out = at::empty_like(self);
  run("flip", {out, self, IntArrayRef(axes)});
  return out;
}

template <bool is_upper>
static Tensor triangle(const Tensor& self, int64_t diagonal) {
  const Tensor out = empty(self.sizes(), self.scalar_type());
  run("triangle", {out, self, diagonal, is_upper});
  return out;
}

static Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step, const Tensor& out) {
  if (out.scalar_type() == at::kBool) decline("it has no kernel for bool");
  const int64_t length = out.scalar_type() == at::kLong
                             ? at::native::compute_arange_size<int64_t>(start, end, step)
                             : at::native::compute_arange_size<double>(start, end, step);
  if (out.numel() != length) at::native::resize_output(out, {length});
  at::assert_no_internal_overlap(out);
  run("arange", {out, start, step});
  return out;
}

static Tensor eye(int64_t rows, int64_t columns, const Tensor& out) {
  out.resize_({rows, columns}).zero_().diagonal().fill_(1);
  return out;
}

static Tensor square_eye(int64_t rows, const Tensor& out) { return eye(rows, rows, out); }

WAVEFILL_OPERATORS(movement) {
  implement({"fill_.Scalar"}, fill_with);
  implement({"fill_.Tensor"}, fill_from);
  implement({"zero_"}, zero);
  implement({"cat"}, cat);
  implement({"cat.out"}, cat_out);
  implement({"flip"}, flip);
  implement({"tril", "tril_", "tril.out"}, triangle<false>);
  implement({"triu", "triu_", "triu.out"}, triangle<true>);
  implement({"arange.start_out"}, arange);
  implement({"eye.m_out"}, eye);
  implement({"eye.out"}, square_eye);
  reuse_cpu_kernels({"roll"});
}

}  // namespace wavefill
