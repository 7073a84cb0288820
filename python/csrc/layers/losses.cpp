// Losses, and their gradients.
#include <ATen/ExpandUtils.h>
#include <ATen/core/Reduction.h>

#include "checked.h"

namespace wavefill {

static Tensor any_loss(const char* name, const Tensor& self, const Tensor& target, const MaybeTensor& weight,
                       int64_t reduction, Value knee) {
  const at::DimVector sizes = at::infer_size_dimvector(self.sizes(), target.sizes());
  const Tensor out = empty(reduction == at::Reduction::None ? IntArrayRef(sizes) : IntArrayRef(),
                           c10::promoteTypes(self.scalar_type(), target.scalar_type()));
  run("loss", {out, self.expand(sizes), target, weight, reduction == at::Reduction::Mean, name, knee});
  return out;
}

static Tensor any_loss_backward(const char* name, const Tensor& grad, const Tensor& self,
                                const Tensor& target, const MaybeTensor& weight, int64_t reduction,
                                Value knee) {
  const Tensor out = empty(at::infer_size_dimvector(self.sizes(), target.sizes()), self.scalar_type());
  run("loss_backward", {out, self, target, weight, reduction == at::Reduction::Mean, name, knee, grad});
  return out;
}

static Tensor mse(const Tensor& self, const Tensor& target, int64_t reduction) {
  return any_loss("mse", self, target, {}, reduction, {});
}

static Tensor mse_backward(const Tensor& grad, const Tensor& self, const Tensor& target, int64_t reduction) {
  return any_loss_backward("mse", grad, self, target, {}, reduction, {});
}

template <bool is_huber>
static Tensor with_knee(const Tensor& self, const Tensor& target, int64_t reduction, double knee) {
  TORCH_CHECK(is_huber ? knee > 0 : knee >= 0,
              "wavefill: ", is_huber ? "`delta` must be positive" : "`beta` must not be negative");
  return any_loss(is_huber ? "huber" : "smooth_l1", self, target, {}, reduction, knee);
}

template <bool is_huber>
static Tensor with_knee_backward(const Tensor& grad, const Tensor& self, const Tensor& target,
                                 int64_t reduction, double knee) {
  return any_loss_backward(is_huber ? "huber" : "smooth_l1", grad, self, target, {}, reduction, knee);
}

static Tensor cross_entropy(const Tensor& self, const Tensor& target, const MaybeTensor& weight,
                            int64_t reduction) {
  if (self.sizes() != target.sizes() || self.dtype() != target.dtype())
    decline("its target is unlike its input");
  return any_loss("binary_cross_entropy", self, target, weight, reduction, {});
}

static Tensor cross_entropy_backward(const Tensor& grad, const Tensor& self, const Tensor& target,
                                     const MaybeTensor& weight, int64_t reduction) {
  return any_loss_backward("binary_cross_entropy", grad, self, target, weight, reduction, {});
}

static Pair nll(const Tensor& self, const Tensor& target, const MaybeTensor& weights, int64_t reduction,
                int64_t ignored) {
  const bool is_reduced = reduction != at::Reduction::None || self.dim() == 1;
  const Tensor out = empty(is_reduced ? IntArrayRef() : target.sizes(), self.scalar_type());
  const Tensor total_weight = empty({}, self.scalar_type());
  run("nll_loss", {out, self, target, weights, reduction == at::Reduction::Mean, ignored,
                   is_reduced ? Value(total_weight) : Value()});
  return {out, is_reduced ? total_weight : total_weight.zero_()};
}

static Tensor nll_backward(const Tensor& grad, const Tensor& self, const Tensor& target,
                           const MaybeTensor& weights, int64_t reduction, int64_t ignored,
                           const Tensor& total_weight) {
  const Tensor out = empty(self.sizes(), self.scalar_type());
  run("nll_loss_backward",
      {out, grad, target, weights, reduction == at::Reduction::Mean, ignored, total_weight});
  return out;
}

WAVEFILL_OPERATORS(losses) {
  implement({"mse_loss", "mse_loss.out"}, mse);
  implement({"mse_loss_backward"}, mse_backward);
  implement({"huber_loss"}, with_knee<true>);
  implement({"huber_loss_backward"}, with_knee_backward<true>);
  implement({"smooth_l1_loss"}, with_knee<false>);
  implement({"smooth_l1_loss_backward"}, with_knee_backward<false>);
  implement({"binary_cross_entropy"}, cross_entropy);
  implement({"binary_cross_entropy_backward"}, cross_entropy_backward);
  implement({"nll_loss_forward", "nll_loss2d_forward"}, nll);
  implement({"nll_loss_backward", "nll_loss2d_backward"}, nll_backward);
}

}  // namespace wavefill
