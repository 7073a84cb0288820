// Registers the library's pointwise, reduction and random operators. Each implements every overload of the
// PyTorch operator of the same name whose arguments its signature covers, including in-place and `out=`
// forms.
#include <ATen/MemoryOverlap.h>
#include <ATen/TensorIterator.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <ATen/native/TypeProperties.h>

#include <sstream>

#include "core.h"

namespace wavefill {

using Values = c10::SmallVector<Value, 8>;

// The library's operator, and where its arguments are in a schema.
struct Binding {
  uint32_t number;
  std::vector<std::optional<int>> positions;
  // How many of the leading arguments take part in type promotion.
  size_t promoted_count;
};

class TableKernel : public Kernel {
 public:
  TableKernel(const c10::FunctionSchema& schema, Binding binding)
      : Kernel(schema), binding(std::move(binding)) {}

 protected:
  Values read(Arguments arguments) const {
    Values values;
    for (const std::optional<int> position : binding.positions) {
      const IValue* argument = position ? &arguments[*position] : nullptr;
      if (!argument || argument->isNone()) {
        values.emplace_back();
      } else if (argument->isTensor()) {
        values.emplace_back(argument->toTensor());
      } else if (argument->isString()) {
        values.emplace_back(argument->toStringView());
      } else if (position == dtype_position) {
        values.emplace_back(argument->toScalarType());
      } else {
        values.emplace_back(argument->toScalar());
      }
    }
    return values;
  }

  wavefill_ocl_call call(const Values& values, ScalarType promoted) const {
    const wavefill_ocl_type real = to_library(c10::get_default_dtype_as_scalartype());
    return {binding.number, uint32_t(current_device()), to_library(promoted), real, values.data(),
            values.size()};
  }

  ScalarType result_type(const Values& values, ScalarType promoted) const {
    const wavefill_ocl_call request = call(values, promoted);
    wavefill_ocl_type type;
    check_or_decline(wavefill_ocl_result_type(&request, &type));
    return from_library(type);
  }

  void launch(const Values& values, ScalarType promoted) const {
    const wavefill_ocl_call request = call(values, promoted);
    check_or_decline(wavefill_ocl_run(&request));
  }

  // The tensor that a result is written to, or an undefined one if the operator allocates it.
  Tensor target(Arguments arguments, size_t result) const {
    return targets[result] ? arguments[*targets[result]].toTensor() : Tensor();
  }

  const Binding binding;
  const std::optional<int> dtype_position = schema.argumentIndexWithName("dtype");
};

class PointwiseKernel final : public TableKernel {
  using TableKernel::TableKernel;

  ScalarType promoted_type(Arguments arguments) const {
    at::native::ResultTypeState state;
    for (size_t index = 0; index < binding.promoted_count; ++index) {
      const IValue& argument = arguments[*binding.positions[index]];
      if (argument.isTensor()) {
        state = at::native::update_result_type_state(argument.toTensor(), state);
      } else if (!argument.isNone()) {
        state = at::native::update_result_type_state(argument.toScalar(), state);
      }
    }
    return at::native::result_type(state);
  }

  void compute(Arguments arguments, c10::Stack& results) const override {
    Values values = read(arguments);
    const ScalarType promoted = promoted_type(arguments), type = result_type(values, promoted);
    const Tensor given = target(arguments, 0);
    TORCH_CHECK(!given.defined() || c10::canCast(type, given.scalar_type()), "result type ", type,
                " can't be cast to the desired output type ", given.scalar_type());

    // PyTorch's iterator broadcasts, refuses overlaps, and makes or resizes the result in the inputs' layout.
    at::TensorIteratorConfig config;
    config.check_all_same_dtype(false).check_all_same_device(false).add_output(given);
    config.declare_static_dtype_and_device(type, {OCL, current_device()});
    for (size_t index = 0; index < values.size(); ++index) {
      if (values[index].kind != WAVEFILL_OCL_TENSOR) continue;
      config.add_const_input(arguments[*binding.positions[index]].toTensor());
    }
    const Tensor out = config.build().output();
    values.emplace_back(out);
    launch(values, promoted);
    results.emplace_back(out);
  }
};

class ReductionKernel final : public TableKernel {
  using TableKernel::TableKernel;

  std::bitset<at::dim_bitset_size> reduced_axes(Arguments arguments, int64_t rank) const {
    at::DimVector axes;
    if (dim_position && arguments[*dim_position].isInt()) axes.push_back(arguments[*dim_position].toInt());
    const bool is_list = dim_position && arguments[*dim_position].isList();
    if (is_list) axes = arguments[*dim_position].toDimVector();
    auto reduced = at::dim_list_to_bitset(IntArrayRef(axes), rank);
    return axes.empty() && !(is_list && takes_empty_list_as_none) ? reduced.set() : reduced;
  }

  void compute(Arguments arguments, c10::Stack& results) const override {
    const Tensor& self = arguments[0].toTensor();
    const auto reduced = reduced_axes(arguments, self.dim());
    const bool keeps = keepdim_position && arguments[*keepdim_position].toBool();
    at::DimVector sizes, kept_sizes;
    for (int64_t axis = 0; axis < self.dim(); ++axis) {
      kept_sizes.push_back(reduced[axis] ? 1 : self.size(axis));
      if (keeps || !reduced[axis]) sizes.push_back(kept_sizes.back());
    }

    Values values = read(arguments);
    if (values[0].kind != WAVEFILL_OCL_TENSOR) decline("its input is on the CPU");
    // Without a `dtype`, the reduction computes in the type of `out=`.
    if (dtype_position && targets[0] && values[1].kind == WAVEFILL_OCL_NONE) {
      values[1] = target(arguments, 0).scalar_type();
    }
    const ScalarType first_type = result_type(values, self.scalar_type());
    at::DimVector kept_strides[2];
    for (size_t index = 0; index < targets.size(); ++index) {
      const ScalarType type = schema.returns()[index].name() == "indices" ? at::kLong : first_type;
      const Tensor out =
          targets[index] ? resized_out(target(arguments, index), sizes, type, self) : empty(sizes, type);
      if (index > 0) at::assert_no_overlap(out, results[0].toTensor());
      for (int64_t axis = 0, out_axis = 0; axis < self.dim(); ++axis) {
        kept_strides[index].push_back(keeps || !reduced[axis] ? out.stride(out_axis++) : 0);
      }
      Value& kept = values.emplace_back(out);
      kept.length = self.dim(), kept.sizes = kept_sizes.data(), kept.strides = kept_strides[index].data();
      results.emplace_back(out);
    }
    launch(values, self.scalar_type());
  }

  static Tensor resized_out(const Tensor& out, IntArrayRef sizes, ScalarType type, const Tensor& input) {
    if (out.scalar_type() != type) decline(c10::str("`out` is not of ", type));
    if (out.is_alias_of(input)) decline("`out` shares the input's memory");
    at::native::resize_output(out, sizes);
    at::assert_no_internal_overlap(out);
    return out;
  }

  const std::optional<int> dim_position = schema.argumentIndexWithName("dim");
  const std::optional<int> keepdim_position = schema.argumentIndexWithName("keepdim");
  const bool takes_empty_list_as_none = schema.name() == "aten::any" || schema.name() == "aten::all";
};

class RandomKernel final : public TableKernel {
  using TableKernel::TableKernel;

  void compute(Arguments arguments, c10::Stack& results) const override {
    const Tensor& self = arguments[0].toTensor();
    at::assert_no_internal_overlap(self);
    Values values = read(arguments);
    const Draw draw = next_draw(arguments.back().toOptional<at::Generator>());
    values.append({draw.seed, draw.count});
    launch(values, self.scalar_type());
    results.emplace_back(self);
  }
};

// Matches a signature to a schema. It fails if the schema has an argument that neither the signature names
// nor this layer handles.
static std::optional<Binding> bind(uint32_t number, wavefill_ocl_operator description,
                                   const c10::FunctionSchema& schema) {
  const std::string signature(description.signature, description.signature_length - 1);
  std::istringstream words(signature.substr(signature.find('(') + 1));
  Binding binding{number, {}, 0};
  size_t named = 0;
  for (std::string word; words >> word;) {
    if (word == "|") {
      binding.promoted_count = binding.positions.size();
    } else if (binding.positions.emplace_back(schema.argumentIndexWithName(word))) {
      ++named;
    } else if (description.form != WAVEFILL_OCL_REDUCTION) {
      return std::nullopt;
    }
  }
  if (binding.promoted_count == 0) binding.promoted_count = binding.positions.size();
  for (const c10::Argument& argument : schema.arguments()) {
    const std::string& name = argument.name();
    named += argument.is_out() || name == "dim" || name == "keepdim" || name == "generator";
  }
  const bool fits = named == schema.arguments().size() && description.results == schema.returns().size();
  return fits ? std::optional(binding) : std::nullopt;
}

static std::unique_ptr<Kernel> kernel_of(uint32_t form, const c10::FunctionSchema& schema, Binding binding) {
  if (form == WAVEFILL_OCL_POINTWISE) return std::make_unique<PointwiseKernel>(schema, binding);
  if (form == WAVEFILL_OCL_REDUCTION) return std::make_unique<ReductionKernel>(schema, binding);
  return std::make_unique<RandomKernel>(schema, binding);
}

WAVEFILL_OPERATORS(tables) {
  using c10::DispatchKey;
  auto& dispatcher = c10::Dispatcher::singleton();
  std::unordered_multimap<std::string, c10::OperatorHandle> overloads;
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    // Implicit composites have no gradient formulas, so overriding them would break autograd.
    if (!op || op->hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd)) continue;
    if (op->hasKernelForDispatchKey(DispatchKey::CPU) ||
        op->hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd)) {
      overloads.emplace(name.name, *op);
    }
  }
  for_each_operator([&](uint32_t number, std::string_view name, wavefill_ocl_operator description) {
    if (description.form == WAVEFILL_OCL_DIRECT) return;
    for (const char* ending : {"", "_"}) {
      const auto [first, end] = overloads.equal_range(c10::str("aten::", name, ending));
      for (auto overload = first; overload != end; ++overload) {
        const c10::FunctionSchema& schema = overload->second.schema();
        if (const auto binding = bind(number, description, schema)) {
          Kernel::install(kernel_of(description.form, schema, *binding));
        }
      }
    }
  });
}

}  // namespace wavefill
