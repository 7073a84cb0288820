// Gather and scatter along one dimension.
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/gather_meta.h>
#include <ATen/ops/index_add_meta.h>
#include <ATen/ops/index_copy_meta.h>
#include <ATen/ops/scatter_add_meta.h>
#include <ATen/ops/scatter_meta.h>
#include <ATen/ops/scatter_reduce_meta.h>

#include "checked.h"

namespace wavefill {

static Tensor gather(const Tensor& self, int64_t dim, const Tensor& index) {
  const Tensor out = checked_result<at::meta::structured_gather>(self, dim, index, false);
  run("gather", {out, self, c10::maybe_wrap_dim(dim, self.dim()), false, index});
  return out;
}

static Tensor index_select(const Tensor& self, int64_t dim, const Tensor& index) {
  const int64_t axis = c10::maybe_wrap_dim(dim, self.dim());
  TORCH_CHECK_INDEX(index.dim() <= 1 && (self.dim() > 0 || index.numel() == 1), "wavefill: indices of ",
                    index.sizes(), " cannot select from a tensor of ", self.sizes());
  at::DimVector sizes(self.sizes());
  if (self.dim() > 0) sizes[axis] = index.numel();
  const Tensor out = empty(sizes, self.scalar_type());
  run("gather", {out, self, axis, false, index});
  return out;
}

static Tensor take(const Tensor& self, const Tensor& index) {
  const Tensor out = empty(index.sizes(), self.scalar_type());
  run("gather", {out.view(-1), self.reshape(-1), 0, true, index.reshape(-1)});
  return out;
}

static Tensor embedding_backward(const Tensor& grad, const Tensor& indices, int64_t rows, int64_t padding,
                                 bool by_frequency) {
  const Tensor out = empty({rows, grad.size(-1)}, grad.scalar_type());
  run("embedding_backward", {grad.reshape({indices.numel(), grad.size(-1)}), out, 0, false, padding,
                             by_frequency, indices.reshape(-1)});
  return out;
}

// How values are combined with the elements that they are written to.
struct Combining {
  std::string_view name;
  bool keeps_target = true;
};

// `Meta` checks the arguments, and rejects a `self` that overlaps them. Out of place, it allocates the
// result.
template <class Meta, class... Rest>
static Tensor write(bool is_in_place, Combining combining, Value values, const Tensor& self, int64_t dim,
                    const Tensor& index, const Rest&... rest) {
  Checked<Meta> checked;
  if (is_in_place) checked.results[0] = self;
  checked.meta(self, dim, index, rest...);
  const Tensor out = is_in_place ? self : checked.results[0].copy_(self);
  run("scatter", {values, out, c10::maybe_wrap_dim(dim, self.dim()), false, combining.name,
                  combining.keeps_target, index});
  return out;
}

template <bool is_in_place>
struct Writers {
  template <class Meta, class Values>
  static Tensor replace(const Tensor& self, int64_t dim, const Tensor& index, const Values& values) {
    return write<Meta>(is_in_place, {"replace"}, values, self, dim, index, values);
  }

  static Tensor add(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& values) {
    return write<at::meta::structured_scatter_add>(is_in_place, {"add"}, values, self, dim, index, values);
  }

  template <class Meta, class Values>
  static Tensor combine(const Tensor& self, int64_t dim, const Tensor& index, const Values& values,
                        std::string_view name) {
    return write<Meta>(is_in_place, {name}, values, self, dim, index, values, name);
  }

  static Tensor reduce(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& values,
                       std::string_view name, bool keeps_target) {
    return write<at::meta::structured_scatter_reduce_two>(is_in_place, {name, keeps_target}, values, self,
                                                          dim, index, values, name, keeps_target);
  }

  static Tensor index_add(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& values,
                          const Scalar& alpha) {
    const Tensor scaled =
        alpha.toComplexDouble() == 1.0 ? values : values.mul(alpha).to(values.scalar_type());
    return write<at::meta::structured_index_add>(is_in_place, {"add"}, scaled, self, dim, index, values,
                                                 alpha);
  }

  // Registers the functions above, under their out-of-place or in-place names.
  static void implement_all(Names with_tensor, Names with_number, Names adding, Names combining_tensor,
                            Names combining_number, Names reducing, Names index_adding, Names index_copying) {
    using namespace at::meta;
    implement(with_tensor, replace<structured_scatter_src, Tensor>);
    implement(with_number, replace<structured_scatter_value, Scalar>);
    implement(adding, add);
    implement(combining_tensor, combine<structured_scatter_reduce, Tensor>);
    implement(combining_number, combine<structured_scatter_value_reduce, Scalar>);
    implement(reducing, reduce);
    implement(index_adding, index_add);
    implement(index_copying, replace<structured_index_copy, Tensor>);
  }
};

template <class Filling>
static Tensor index_fill(const Tensor& self, int64_t dim, const Tensor& index, const Filling& value) {
  TORCH_CHECK_INDEX(index.dim() <= 1, "wavefill: `index_fill_` needs a vector of indices, not ",
                    index.sizes());
  at::assert_no_overlap(self, index);
  const int64_t axis = c10::maybe_wrap_dim(dim, self.dim());
  run("scatter", {empty({}, self.scalar_type()).fill_(value), self, axis, true, "replace", true, index});
  return self;
}

WAVEFILL_OPERATORS(scatter) {
  implement({"gather", "gather.out"}, gather);
  implement({"index_select", "index_select.out"}, index_select);
  implement({"take", "take.out"}, take);
  implement({"embedding_dense_backward"}, embedding_backward);
  implement({"index_fill_.int_Scalar"}, index_fill<Scalar>);
  implement({"index_fill_.int_Tensor"}, index_fill<Tensor>);
  Writers<false>::implement_all({"scatter.src", "scatter.src_out"}, {"scatter.value", "scatter.value_out"},
                                {"scatter_add", "scatter_add.out"}, {"scatter.reduce", "scatter.reduce_out"},
                                {"scatter.value_reduce", "scatter.value_reduce_out"},
                                {"scatter_reduce.two", "scatter_reduce.two_out"},
                                {"index_add", "index_add.out"}, {"index_copy", "index_copy.out"});
  Writers<true>::implement_all({"scatter_.src"}, {"scatter_.value"}, {"scatter_add_"}, {"scatter_.reduce"},
                               {"scatter_.value_reduce"}, {"scatter_reduce_.two"}, {"index_add_"},
                               {"index_copy_"});
}

}  // namespace wavefill
