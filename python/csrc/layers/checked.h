// Runs PyTorch's meta functions, which check an operator's arguments and give its results' shapes.
#pragma once

#include <ATen/TensorMeta.h>

#include "../layer.h"

namespace wavefill {

using MaybeTensor = std::optional<Tensor>;
using Pair = std::tuple<Tensor, Tensor>;
using Triple = std::tuple<Tensor, Tensor, Tensor>;
// Which gradients a backward operator is asked for.
using GradientMask = std::array<bool, 3>;

// `Meta` is an `at::meta::structured_` class. A result is allocated, unless it was set beforehand.
template <class Meta, class... AxisNames>
struct WithResults final : Meta {
  Tensor results[2];

  const Tensor& maybe_get_output(int64_t index) override { return results[index]; }

  void set_output_raw_strided(int64_t index, IntArrayRef sizes, IntArrayRef strides,
                              at::TensorOptions options, AxisNames...) override {
    if (results[index].defined()) return;
    const ScalarType type = options.dtype().toScalarType();
    const auto format = options.memory_format_opt().value_or(at::MemoryFormat::Contiguous);
    results[index] = strides.empty() ? empty(sizes, type, format) : empty_strided(sizes, strides, type);
  }

  void set_output_strided(int64_t index, IntArrayRef sizes, IntArrayRef strides, at::TensorOptions options,
                          AxisNames... names) override {
    set_output_raw_strided(index, sizes, strides, options, names...);
  }
};

// Releases that have named tensors pass the names too, so the last parameter is deduced from the base class.
template <class Meta, class... AxisNames>
WithResults<Meta, AxisNames...> overriding(void (at::impl::MetaBase::*)(int64_t, IntArrayRef, IntArrayRef,
                                                                        at::TensorOptions, AxisNames...));

template <class Meta>
using Checked = decltype(overriding<Meta>(&at::impl::MetaBase::set_output_strided));

template <class Meta, class... Arguments>
Tensor checked_result(const Arguments&... arguments) {
  Checked<Meta> checked;
  checked.meta(arguments...);
  return std::move(checked.results[0]);
}

// A new tensor with `model`'s type and memory format.
inline Tensor empty_as(const Tensor& model, IntArrayRef sizes) {
  return empty(sizes, model.scalar_type(), model.suggest_memory_format());
}

inline Tensor empty_as(const Tensor& model) { return empty_as(model, model.sizes()); }

inline Tensor or_undefined(const MaybeTensor& tensor) { return tensor.value_or(Tensor()); }

// `alpha a b + beta addend`, of matrices or of batches as `rank` says. 16-bit operands may give f32.
Tensor wide_product(const Tensor& a, const Tensor& b, ScalarType type, int64_t rank,
                    const Tensor& addend = {}, const Scalar& beta = 0, const Scalar& alpha = 1);

// An `out` of another type would round the sums that `out_dtype` asks to keep.
void require_out_dtype(const Tensor& out, ScalarType type);

}  // namespace wavefill
