// Batch, layer and group norms. Statistics are computed in at least f32, and returned in the CPU's type.
#include <ATen/OpMathType.h>

#include "checked.h"

namespace wavefill {

static Tensor statistic(const Tensor& input, IntArrayRef sizes) {
  return empty(sizes, at::toOpMathType(input.scalar_type()));
}

// The type of the first parameter that is given, or else the input's.
static ScalarType parameter_type(const Tensor& input, std::initializer_list<const MaybeTensor*> parameters) {
  for (const MaybeTensor* parameter : parameters) {
    if (*parameter && (*parameter)->defined()) return (*parameter)->scalar_type();
  }
  return input.scalar_type();
}

static Tensor as_type(const Tensor& tensor, ScalarType type) {
  return tensor.scalar_type() == type ? tensor : tensor.to(type);
}

static Triple batch_norm(const Tensor& input, const MaybeTensor& weight, const MaybeTensor& bias,
                         const MaybeTensor& running_mean, const MaybeTensor& running_var, bool is_training,
                         double momentum, double eps) {
  TORCH_CHECK(is_training || (or_undefined(running_mean).defined() && or_undefined(running_var).defined()),
              "wavefill: outside training, a batch norm needs `running_mean` and `running_var`");
  TORCH_CHECK(!is_training || input.numel() > 0, "wavefill: a batch norm cannot train on a tensor of ",
              input.sizes());
  const int64_t channels = is_training ? input.size(1) : 0;
  const Tensor out = empty_as(input), mean = statistic(input, channels), invstd = statistic(input, channels);
  run("batch_norm", {out, input, is_training ? Value(mean) : Value(), is_training ? Value(invstd) : Value(),
                     weight, bias, running_mean, running_var, eps, momentum});
  const ScalarType type = parameter_type(input, {&weight, &bias, &running_mean});
  return {out, as_type(mean, type), as_type(invstd, type)};
}

static Triple batch_norm_alone(const Tensor& input, const MaybeTensor& weight, const MaybeTensor& bias,
                               bool is_training, double momentum, double eps) {
  return batch_norm(input, weight, bias, {}, {}, is_training, momentum, eps);
}

static Triple batch_norm_backward(const Tensor& grad, const Tensor& input, const MaybeTensor& weight,
                                  const MaybeTensor& running_mean, const MaybeTensor& running_var,
                                  const MaybeTensor& saved_mean, const MaybeTensor& saved_invstd,
                                  bool is_training, double eps, GradientMask wanted) {
  const Tensor mean = or_undefined(is_training ? saved_mean : running_mean);
  const Tensor spread = or_undefined(is_training ? saved_invstd : running_var);
  TORCH_CHECK(mean.defined() && spread.defined(), "wavefill: a batch norm's gradient needs its statistics");
  const Tensor grad_input = wanted[0] ? empty_as(input) : Tensor();
  const Tensor grad_weight = statistic(input, input.size(1)), grad_bias = statistic(input, input.size(1));
  run("batch_norm_backward", {grad_input, input, mean, spread, weight, grad_weight, grad_bias, grad,
                              is_training ? Value() : Value(eps)});
  const ScalarType type = parameter_type(input, {&weight, &running_mean, &saved_mean});
  return {grad_input, wanted[1] ? as_type(grad_weight, type) : Tensor(),
          wanted[2] ? as_type(grad_bias, type) : Tensor()};
}

static Triple normalize(const char* name, const Tensor& out, const Tensor& input, IntArrayRef statistic_sizes,
                        const MaybeTensor& weight, const MaybeTensor& bias, double eps) {
  const Tensor mean = statistic(input, statistic_sizes), invstd = statistic(input, statistic_sizes);
  run(name, {out, input, mean, invstd, weight, bias, std::nullopt, std::nullopt, eps});
  const ScalarType type = parameter_type(input, {&weight, &bias});
  return {out, as_type(mean, type), as_type(invstd, type)};
}

static Triple normalize_backward(const char* name, const Tensor& grad_input, const Tensor& grad,
                                 const Tensor& input, const Tensor& mean, const Tensor& invstd,
                                 const MaybeTensor& weight, IntArrayRef parameter_sizes,
                                 GradientMask wanted) {
  const auto parameter = [&](bool is_wanted) {
    return is_wanted ? empty(parameter_sizes, mean.scalar_type()) : Tensor();
  };
  const Tensor grad_weight = parameter(wanted[1]), grad_bias = parameter(wanted[2]);
  run(name, {grad_input, input, mean, invstd, weight, grad_weight, grad_bias, grad});
  return {grad_input, grad_weight, grad_bias};
}

// The sizes of a layer norm's statistics.
static at::DimVector layer_statistics(const Tensor& input, IntArrayRef shape, const MaybeTensor& weight,
                                      const MaybeTensor& bias) {
  const int64_t outer = input.dim() - int64_t(shape.size());
  TORCH_CHECK(!shape.empty() && outer >= 0 && input.sizes().slice(outer) == shape,
              "wavefill: a layer norm of ", shape, " cannot take a tensor of ", input.sizes());
  for (const Tensor& parameter : {or_undefined(weight), or_undefined(bias)}) {
    TORCH_CHECK(!parameter.defined() || parameter.sizes() == shape, "wavefill: a layer norm of ", shape,
                " cannot have a weight or bias of ", parameter.sizes());
  }
  at::DimVector sizes(input.sizes().slice(0, outer));
  sizes.resize(input.dim(), 1);
  return sizes;
}

static Triple layer_norm(const Tensor& input, IntArrayRef shape, const MaybeTensor& weight,
                         const MaybeTensor& bias, double eps) {
  const Tensor out = empty(input.sizes(), input.scalar_type());
  return normalize("layer_norm", out, input, layer_statistics(input, shape, weight, bias), weight, bias, eps);
}

static Triple layer_norm_backward(const Tensor& grad, const Tensor& input, IntArrayRef shape,
                                  const Tensor& mean, const Tensor& invstd, const MaybeTensor& weight,
                                  const MaybeTensor& bias, GradientMask wanted) {
  const at::DimVector sizes = layer_statistics(input, shape, weight, bias);
  const Tensor grad_input = wanted[0] ? empty(input.sizes(), input.scalar_type()) : Tensor();
  return normalize_backward("layer_norm_backward", grad_input, grad, input, mean.reshape(sizes),
                            invstd.reshape(sizes), weight, shape, wanted);
}

static Triple group_norm(const Tensor& input, const MaybeTensor& weight, const MaybeTensor& bias, int64_t,
                         int64_t, int64_t, int64_t groups, double eps) {
  return normalize("group_norm", empty_as(input), input, {input.size(0), groups}, weight, bias, eps);
}

static Triple group_norm_backward(const Tensor& grad, const Tensor& input, const Tensor& mean,
                                  const Tensor& invstd, const MaybeTensor& weight, int64_t, int64_t, int64_t,
                                  int64_t, GradientMask wanted) {
  return normalize_backward("group_norm_backward", wanted[0] ? empty_as(input) : Tensor(), grad, input, mean,
                            invstd, weight, input.size(1), wanted);
}

WAVEFILL_OPERATORS(norms) {
  implement({"native_batch_norm", "native_batch_norm.out", "_native_batch_norm_legit",
             "_native_batch_norm_legit.out"},
            batch_norm);
  implement({"_native_batch_norm_legit.no_stats", "_native_batch_norm_legit.no_stats_out"}, batch_norm_alone);
  implement({"native_batch_norm_backward"}, batch_norm_backward);
  implement({"native_layer_norm"}, layer_norm);
  implement({"native_layer_norm_backward"}, layer_norm_backward);
  implement({"native_group_norm"}, group_norm);
  implement({"native_group_norm_backward"}, group_norm_backward);
}

}  // namespace wavefill
