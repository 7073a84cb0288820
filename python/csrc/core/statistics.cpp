// What a language model needs to route its tokens and to choose the next: `histc`, `multinomial` and `isin`.
#include <ATen/native/TypeProperties.h>

#include "core.h"

namespace wavefill {

// As on a GPU, integers are counted too, in their own type. Only bounds that come from the data need a wait.
static Tensor histc(const Tensor& self, int64_t bins, const Scalar& min, const Scalar& max) {
  const bool is_integral = at::isIntegralType(self.scalar_type(), /*includeBool=*/false);
  if (!is_integral && self.scalar_type() != at::kFloat && self.scalar_type() != at::kDouble)
    decline(c10::str("it has no kernel for ", self.scalar_type()));
  if (std::max(self.numel(), bins) > INT32_MAX) decline("it counts in 32 bits");
  TORCH_CHECK(bins > 0, "wavefill: `histc` needs at least one bin, not ", bins);
  const Tensor counts = empty({bins}, at::kInt).zero_();
  const auto bounds = [&](auto low, auto high) {
    using Number = decltype(low);
    if (low == high && self.numel() > 0) low = self.min().item<Number>(), high = self.max().item<Number>();
    TORCH_CHECK(low <= high && std::isfinite(double(low)) && std::isfinite(double(high)),
                "wavefill: `histc` needs a finite range whose `max` is not below its `min`, not [", low, ", ",
                high, "]");
    return std::pair(low, high);
  };
  if (is_integral) {
    const auto [low, high] = bounds(min.toLong(), max.toLong());
    const uint64_t margin = low == high;
    run("histogram", {counts, self, int64_t(low - margin), int64_t(high + margin)});
  } else {
    const auto [low, high] = bounds(min.toDouble(), max.toDouble());
    const double margin = low == high;
    const auto rounded = [&](double bound) {
      return self.scalar_type() == at::kFloat ? float(bound) : bound;
    };
    if (rounded(low - margin) == rounded(high + margin)) decline("its type cannot tell its bounds apart");
    run("histogram", {counts, self, low - margin, high + margin});
  }
  return counts.to(self.scalar_type());
}

static Tensor multinomial(const Tensor& self, int64_t count, bool replaces,
                          std::optional<at::Generator> generator) {
  TORCH_CHECK(self.is_floating_point() && (self.dim() == 1 || self.dim() == 2),
              "wavefill: `multinomial` needs a vector or a matrix of reals, not ", self.sizes(), " of ",
              self.scalar_type());
  const int64_t choices = self.size(-1);
  TORCH_CHECK(count > 0 && choices > 0 && (replaces || count <= choices),
              "wavefill: `multinomial` cannot draw ", count, " of ", choices,
              replaces ? "" : " without replacement");
  const ScalarType type = self.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  const Tensor weights = self.reshape({-1, choices}).to(type).contiguous();
  Tensor draws;
  if (replaces && count > 1) {
    // A negative weight makes its row's total a NaN, which the kernel reports.
    const Tensor running = weights.masked_fill(weights.lt(0), NAN).cumsum(1);
    draws = empty({weights.size(0), count}, at::kLong);
    run("invert_distribution",
        {draws, empty(draws.sizes(), type).uniform_(0, 1, generator), running, weights});
  } else {
    const Tensor times = empty(weights.sizes(), type).exponential_(1, generator);
    run("race", {times, weights, weights.sum(1, /*keepdim=*/true)});
    draws =
        count == 1 ? times.argmin(1, /*keepdim=*/true) : std::get<1>(times.topk(count, 1, /*largest=*/false));
  }
  return self.dim() == 1 ? draws.squeeze(0) : draws;
}

// Compares every pair. Beyond these sizes, the CPU's sort is the better way.
static Tensor isin(const Tensor& elements, const Tensor& tests, bool /*are_unique*/, bool inverts) {
  constexpr int64_t FEW_TESTS = 16, FEW_PAIRS = 1 << 24;
  if (tests.numel() > FEW_TESTS && elements.numel() > FEW_PAIRS / tests.numel())
    decline("it has a kernel only for few test elements");
  for (const Tensor& tensor : {elements, tests}) {
    if (tensor.is_cpu()) decline("an argument is on the CPU");
    if (tensor.scalar_type() == at::kBool || tensor.is_complex())
      decline(c10::str("it has no kernel for ", tensor.scalar_type()));
  }
  // An added axis would change how a tensor of no dimensions promotes.
  const ScalarType type = at::native::result_type({elements, tests});
  const Tensor is_found = elements.to(type).unsqueeze(-1).eq(tests.to(type).reshape(-1)).any(-1);
  return inverts ? is_found.logical_not() : is_found;
}

WAVEFILL_OPERATORS(statistics) {
  implement({"histc", "histc.out"}, histc);
  implement({"multinomial", "multinomial.out"}, multinomial);
  implement({"isin.Tensor_Tensor", "isin.Tensor_Tensor_out"}, isin);
}

}  // namespace wavefill
