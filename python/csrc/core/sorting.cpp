// `sort`, and the operators that are built on it.
#include <ATen/WrapDimUtils.h>

#include "core.h"

namespace wavefill {

using Sorted = std::tuple<Tensor, Tensor>;

static Sorted sort_stably(const Tensor& self, std::optional<bool> /*is_stable*/, int64_t dim, bool descends) {
  const int64_t axis = at::maybe_wrap_dim(dim, self.dim());
  const Tensor values = empty(self.sizes(), self.scalar_type()).copy_(self);
  const Tensor indices = empty(self.sizes(), at::kLong);
  if (self.dim() == 0) return {values, indices.zero_()};
  const Tensor ramp = empty({self.size(axis)}, at::kLong);
  run("arange", {ramp, 0, 1});
  indices.transpose(axis, -1).copy_(ramp);
  run("sort", {values, indices, axis, descends});
  return {values, indices};
}

static Sorted topk(const Tensor& self, int64_t count, int64_t dim, bool is_largest) {
  const auto [values, indices] = sort_stably(self, true, dim, is_largest);
  const int64_t length = self.dim() == 0 ? 1 : self.size(dim);
  TORCH_CHECK(0 <= count && count <= length, "wavefill: `topk` cannot take ", count, " of ", length);
  if (self.dim() == 0) return {values, indices};
  const auto first = [&](const Tensor& all) {
    return all.narrow(dim, 0, count).clone(at::MemoryFormat::Contiguous);
  };
  return {first(values), first(indices)};
}

static Tensor randperm(int64_t count, std::optional<at::Generator> generator, const Tensor& out) {
  // PyTorch's CPU kernel checks that a narrower type can hold the count.
  if (out.scalar_type() != at::kLong) decline("it has a kernel only for Long");
  const Tensor keys = empty({count}, at::kLong).random_(generator);
  return std::get<1>(sort_stably(keys, true, 0, false));
}

WAVEFILL_OPERATORS(sorting) {
  implement({"sort.stable", "sort.values_stable"}, sort_stably);
  implement({"topk", "topk.values"}, topk);
  implement({"randperm.generator_out"}, randperm);
}

}  // namespace wavefill
