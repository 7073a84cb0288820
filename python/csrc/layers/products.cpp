// Products of matrices and vectors.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/addmm_meta.h>
#include <ATen/ops/addmv_meta.h>
#include <ATen/ops/baddbmm_meta.h>
#include <ATen/ops/bmm_meta.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/mm_meta.h>

#include "checked.h"

namespace wavefill {

template <class Meta>
static Tensor multiply(const Tensor& a, const Tensor& b) {
  const Tensor out = checked_result<Meta>(a, b);
  run("product", {out, a, b, 1, std::nullopt, 0});
  return out;
}

template <class Meta>
static Tensor multiply_add(const Tensor& addend, const Tensor& a, const Tensor& b, const Scalar& beta,
                           const Scalar& alpha) {
  const Tensor out = checked_result<Meta>(addend, a, b, beta, alpha);
  TORCH_CHECK(at::is_expandable_to(addend.sizes(), out.sizes()), "wavefill: a tensor of ", addend.sizes(),
              " cannot be added to a product of ", out.sizes());
  run("product", {out, a, b, alpha, addend, beta});
  return out;
}

Tensor wide_product(const Tensor& a, const Tensor& b, ScalarType type, int64_t rank, const Tensor& addend,
                    const Scalar& beta, const Scalar& alpha) {
  TORCH_CHECK(
      a.dim() == rank && b.dim() == rank && a.size(-1) == b.size(-2) && (rank == 2 || a.size(0) == b.size(0)),
      "wavefill: ", a.sizes(), " and ", b.sizes(), " are not ", rank == 2 ? "matrices" : "batches",
      " that can be multiplied");
  at::DimVector sizes(a.sizes());
  sizes.back() = b.size(-1);
  if (addend.defined()) {
    const bool has_type = addend.scalar_type() == type || addend.dtype() == a.dtype();
    TORCH_CHECK(has_type && at::is_expandable_to(addend.sizes(), sizes), "wavefill: ", addend.sizes(), " of ",
                addend.scalar_type(), " cannot be added to a product of ", IntArrayRef(sizes), " of ", type);
  }
  const Tensor out = empty(sizes, type);
  run("wide_product", {out, a, b, alpha, addend, beta});
  return out;
}

void require_out_dtype(const Tensor& out, ScalarType type) {
  TORCH_CHECK(out.scalar_type() == type, "wavefill: `out_dtype` is ", type, ", but `out` is a tensor of ",
              out.scalar_type());
}

template <int64_t rank>
static Tensor multiply_as(const Tensor& a, const Tensor& b, ScalarType type) {
  return wide_product(a, b, type, rank);
}

template <int64_t rank>
static Tensor multiply_add_as(const Tensor& addend, const Tensor& a, const Tensor& b, ScalarType type,
                              const Scalar& beta, const Scalar& alpha) {
  return wide_product(a, b, type, rank, addend, beta, alpha);
}

template <int64_t rank>
static Tensor multiply_for(const Tensor& a, const Tensor& b, ScalarType type, const Tensor& out) {
  require_out_dtype(out, type);
  return wide_product(a, b, type, rank);
}

template <int64_t rank>
static Tensor multiply_add_for(const Tensor& addend, const Tensor& a, const Tensor& b, ScalarType type,
                               const Scalar& beta, const Scalar& alpha, const Tensor& out) {
  require_out_dtype(out, type);
  return wide_product(a, b, type, rank, addend, beta, alpha);
}

static Tensor activated(const Tensor& addend, const Tensor& a, const Tensor& b, const Scalar& beta,
                        const Scalar& alpha, bool is_gelu) {
  Tensor out = multiply_add<at::meta::structured_addmm>(addend, a, b, beta, alpha);
  return is_gelu ? at::gelu_(out) : out.relu_();
}

static Tensor dot(const Tensor& a, const Tensor& b) {
  TORCH_CHECK(a.dim() == 1 && a.sizes() == b.sizes(), "wavefill: `dot` needs two vectors of one length, not ",
              a.sizes(), " and ", b.sizes());
  const Tensor out = empty({}, a.scalar_type());
  run("product", {out, a, b, 1, std::nullopt, 0});
  return out;
}

WAVEFILL_OPERATORS(products) {
  using namespace at::meta;
  implement({"mm", "mm.out"}, multiply<structured_mm>);
  implement({"bmm", "bmm.out"}, multiply<structured_bmm>);
  implement({"addmm", "addmm_", "addmm.out"}, multiply_add<structured_addmm>);
  implement({"baddbmm", "baddbmm_", "baddbmm.out"}, multiply_add<structured_baddbmm>);
  implement({"addmv", "addmv_", "addmv.out"}, multiply_add<structured_addmv>);
  implement({"mm.dtype"}, multiply_as<2>);
  implement({"mm.dtype_out"}, multiply_for<2>);
  implement({"bmm.dtype"}, multiply_as<3>);
  implement({"bmm.dtype_out"}, multiply_for<3>);
  implement({"addmm.dtype"}, multiply_add_as<2>);
  implement({"addmm.dtype_out"}, multiply_add_for<2>);
  implement({"baddbmm.dtype"}, multiply_add_as<3>);
  implement({"baddbmm.dtype_out"}, multiply_add_for<3>);
  implement({"_addmm_activation"}, activated);
  implement({"dot", "vdot"}, dot);
}

}  // namespace wavefill
