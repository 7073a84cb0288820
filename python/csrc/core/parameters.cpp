// `Module.to` keeps a parameter's identity only if its data can be replaced in place, which PyTorch allows
// only between its built-in devices. Without this, tied weights would separate and optimizers lose their
// parameters.
#include "core.h"

namespace wavefill {

static bool can_take_data(const Tensor& self, const Tensor& from) {
  const auto is_plain = [](const Tensor& tensor) {
    return (tensor.is_privateuseone() || tensor.is_cpu() || tensor.is_cuda()) &&
           tensor.key_set().has(c10::DispatchKey::Dense);
  };
  return is_plain(self) && is_plain(from);
}

WAVEFILL_OPERATORS(parameters) {
  kernels().impl("_has_compatible_shallow_copy_type", TORCH_FN(can_take_data));
}

}  // namespace wavefill
