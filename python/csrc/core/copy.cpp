// Copies within a device, and between it and anywhere else.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty_like.h>

#include "core.h"

namespace wavefill {

static bool is_ocl(const Tensor& tensor) { return tensor.is_privateuseone(); }

// Whether both tensors interpret their bytes in the same way.
static bool same_encoding(const Tensor& one, const Tensor& other) {
  return one.dtype() == other.dtype() && one.is_conj() == other.is_conj() && one.is_neg() == other.is_neg();
}

static bool same_layout(const Tensor& one, const Tensor& other) {
  return same_encoding(one, other) && one.sizes() == other.sizes() && one.strides() == other.strides();
}

// A new dense tensor, with `model`'s strides if `model` is dense.
static Tensor dense_like(const Tensor& model, at::Device device) {
  Tensor dense = at::empty_like(model, model.options().device(device));
  dense._set_conj(model.is_conj()), dense._set_neg(model.is_neg());
  return dense;
}

// The address of a dense tensor on the current device.
static void* address_of(const Tensor& tensor) {
  return (has_kernels(tensor.scalar_type()) ? Value(tensor) : Value(as_integers(tensor))).start;
}

static void copy_within(const Tensor& to, const Tensor& from) {
  if (same_encoding(to, from) && !has_kernels(to.scalar_type())) {
    return run("copy", {as_integers(to), as_integers(from)});
  }
  if (to.is_neg() != from.is_neg()) decline("it has no kernel for a negated view");
  run("copy", {to, from});
}

static void upload(const Tensor& to, const Tensor& from) {
  const ScopedDevice guard(to.device().index());
  const Tensor on_device = to.is_non_overlapping_and_dense() ? to : dense_like(to, to.device());
  const Tensor on_host =
      from.is_cpu() && same_layout(on_device, from) ? from : dense_like(on_device, at::kCPU).copy_(from);
  check(wavefill_ocl_upload(current_device(), address_of(on_device), on_host.const_data_ptr(),
                            on_host.nbytes()));
  if (!on_device.is_same(to)) copy_within(to, on_device);
}

static void download(const Tensor& to, const Tensor& from) {
  const ScopedDevice guard(from.device().index());
  const Tensor on_device = from.is_non_overlapping_and_dense() ? from : dense_like(from, from.device());
  if (!on_device.is_same(from)) copy_within(on_device, from);
  const Tensor on_host = to.is_cpu() && same_layout(on_device, to) ? to : dense_like(on_device, at::kCPU);
  check(wavefill_ocl_download(current_device(), on_host.data_ptr(), address_of(on_device), on_host.nbytes()));
  if (!on_host.is_same(to)) to.copy_(on_host);
}

static Tensor& copy(Tensor& to, const Tensor& from, bool /*non_blocking*/) {
  if (from._is_zerotensor()) return to.zero_();
  TORCH_CHECK(at::is_expandable_to(from.sizes(), to.sizes()), "wavefill: a tensor of ", from.sizes(),
              " cannot be copied to one of ", to.sizes());
  if (to.numel() == 0) return to;
  if (to.is_alias_of(from) && to.storage_offset() == from.storage_offset() && same_layout(to, from))
    return to;
  at::assert_no_internal_overlap(to);
  if (to.device() != from.device()) {
    is_ocl(to) ? upload(to, from) : download(to, from);
    return to;
  }
  at::assert_no_partial_overlap(to, from);
  try {
    const ScopedDevice guard(to.device().index());
    copy_within(to, from);
  } catch (const Declined& declined) {
    on_the_cpu("aten::copy_", declined.why, [&] { upload(to, from); });
  }
  return to;
}

// PyTorch's CPU fallback uses this to write its results back.
static Tensor copy_and_resize(const Tensor& from, const Tensor& to) {
  return to.resize_(from.sizes()).copy_(from);
}

static Scalar only_element(const Tensor& self) {
  TORCH_CHECK(self.numel() > 0, "wavefill: an empty tensor has no item");
  return self.as_strided({}, {}).cpu().item();
}

WAVEFILL_OPERATORS(copies) {
  kernels().impl("copy_", TORCH_FN(copy));
  kernels().impl("_copy_from_and_resize", TORCH_FN(copy_and_resize));
  implement({"_local_scalar_dense"}, only_element);
}

}  // namespace wavefill
