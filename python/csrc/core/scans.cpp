// Cumulative sums and products, and operators whose results the host must wait for.
#include <ATen/ExpandUtils.h>

#include "core.h"

namespace wavefill {

static Tensor scan(const char* name, const Tensor& self, int64_t dim, std::optional<ScalarType> dtype) {
  const int64_t axis = at::maybe_wrap_dim(dim, self.dim());
  const bool is_integral = at::isIntegralType(self.scalar_type(), /*includeBool=*/true);
  const Tensor out = empty(self.sizes(), dtype.value_or(is_integral ? at::kLong : self.scalar_type()));
  if (self.dim() == 0) return out.copy_(self);
  run(name, {out, self, axis});
  return out;
}

constexpr char SUMS[] = "cumsum", PRODUCTS[] = "cumprod";

template <const char* name>
static Tensor scan_new(const Tensor& self, int64_t dim, std::optional<ScalarType> dtype) {
  return scan(name, self, dim, dtype);
}

template <const char* name>
static Tensor scan_out(const Tensor& self, int64_t dim, std::optional<ScalarType> dtype, const Tensor& out) {
  TORCH_CHECK(!dtype || dtype == out.scalar_type(), "wavefill: `out` is of ", out.scalar_type(),
              ", and `dtype` is ", *dtype);
  return scan(name, self, dim, out.scalar_type());
}

// The mask's inclusive prefix sum, and its total.
static std::pair<Tensor, int64_t> ranks_of(const Tensor& mask) {
  const Tensor ranks = scan(SUMS, mask.reshape(-1), 0, at::kLong);
  return {ranks.view(mask.sizes()), mask.numel() == 0 ? 0 : ranks.select(0, -1).item<int64_t>()};
}

static Tensor masked_select(const Tensor& self, const Tensor& mask) {
  TORCH_CHECK(mask.scalar_type() == at::kBool, "wavefill: `masked_select` needs a mask of bools");
  if (self.is_cpu() || mask.is_cpu()) decline("an argument is on the CPU");
  const auto [ranks, count] = ranks_of(mask.expand(at::infer_size_dimvector(self.sizes(), mask.sizes())));
  const Tensor out = empty({count}, self.scalar_type());
  if (count > 0) run("masked_select", {out, mask, ranks, self});
  return out;
}

static Tensor nonzero(const Tensor& self) {
  const Tensor mask = self.to(at::kBool);
  const auto [ranks, count] = ranks_of(mask);
  const Tensor out = empty({count, self.dim()}, at::kLong);
  if (count > 0) run("nonzero", {out, mask, ranks});
  return out;
}

static Tensor nonzero_static(const Tensor& self, int64_t size, int64_t fill_value) {
  TORCH_CHECK(size >= 0, "wavefill: `nonzero_static` needs a `size` that is not negative");
  const Tensor found = nonzero(self).slice(0, 0, size);
  const Tensor out = empty({size, self.dim()}, at::kLong).fill_(fill_value);
  out.slice(0, 0, found.size(0)).copy_(found);
  return out;
}

static bool equal(const Tensor& self, const Tensor& other) {
  return self.sizes() == other.sizes() && self.eq(other).all().item<bool>();
}

WAVEFILL_OPERATORS(scans) {
  implement({"cumsum"}, scan_new<SUMS>);
  implement({"cumsum.out"}, scan_out<SUMS>);
  implement({"cumprod"}, scan_new<PRODUCTS>);
  implement({"cumprod.out"}, scan_out<PRODUCTS>);
  implement({"masked_select", "masked_select.out"}, masked_select);
  implement({"nonzero", "nonzero.out"}, nonzero);
  implement({"nonzero_static", "nonzero_static.out"}, nonzero_static);
  implement({"equal"}, equal);
}

}  // namespace wavefill
