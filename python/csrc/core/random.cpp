// Random operators that make new tensors. Those that fill one are in the library's tables.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty_like.h>

#include "core.h"

namespace wavefill {

using MaybeGenerator = std::optional<at::Generator>;

static std::tuple<Tensor, Tensor> dropout(const Tensor& input, double p, std::optional<bool> is_training) {
  const Tensor mask = at::empty_like(input, at::kBool);
  if (!is_training.value_or(true)) return {input.clone(), mask.fill_(true)};
  const Tensor out = at::empty_like(input);
  const Draw draw = next_draw(std::nullopt);
  run("dropout", {out, mask, input, 1 - p, draw.seed, draw.count});
  return {out, mask};
}

static Tensor bernoulli(const Tensor& p, MaybeGenerator generator) {
  return at::empty_like(p).bernoulli_(p, generator);
}

static Tensor noise_times(const Tensor& deviation, IntArrayRef sizes, ScalarType type,
                          MaybeGenerator generator) {
  TORCH_CHECK(deviation.ge(0).all().item<bool>(), "wavefill: no element of `std` may be negative");
  return empty(sizes, type).normal_(0, 1, generator).mul_(deviation);
}

static Tensor normal_around(const Tensor& mean, double deviation, MaybeGenerator generator) {
  return at::empty_like(mean).normal_(0, deviation, generator).add_(mean);
}

static Tensor normal_with(double mean, const Tensor& deviation, MaybeGenerator generator) {
  return noise_times(deviation, deviation.sizes(), deviation.scalar_type(), generator).add_(mean);
}

static Tensor normal(const Tensor& mean, const Tensor& deviation, MaybeGenerator generator) {
  const auto sizes = at::infer_size_dimvector(mean.sizes(), deviation.sizes());
  return noise_times(deviation, sizes, mean.scalar_type(), generator).add_(mean);
}

WAVEFILL_OPERATORS(random) {
  implement({"native_dropout"}, dropout);
  implement({"bernoulli.out"}, bernoulli);
  implement({"normal.Tensor_float", "normal.Tensor_float_out"}, normal_around);
  implement({"normal.float_Tensor", "normal.float_Tensor_out"}, normal_with);
  implement({"normal.Tensor_Tensor", "normal.Tensor_Tensor_out"}, normal);
}

}  // namespace wavefill
