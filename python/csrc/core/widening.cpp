// Runs a CPU kernel on types that a GPU takes and it does not: in a wider type, with one rounding at the end.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/TypeProperties.h>

#include "core.h"

namespace wavefill {

// Bools and 8-bit floats are widened only for these, which round nothing. A GPU does no arithmetic on them.
static bool only_moves(const c10::FunctionSchema& schema) {
  constexpr std::string_view NAMES[] = {"aten::abs", "aten::abs_", "aten::gather", "aten::scatter",
                                        "aten::scatter_"};
  return std::count(std::begin(NAMES), std::end(NAMES), schema.name()) != 0;
}

// Integers stay as they are, as no real type holds them all.
static ScalarType wider(ScalarType type, const c10::FunctionSchema& schema) {
  if (type == at::kHalf || type == at::kBFloat16) return at::kFloat;
  if (type == at::kComplexHalf) return at::kComplexFloat;
  if (!only_moves(schema)) return type;
  return type == at::kBool ? at::kByte : c10::isFloat8Type(type) ? at::kFloat : type;
}

// A result's type, if the call would have computed in `narrow`.
static ScalarType narrower(ScalarType type, ScalarType narrow, const c10::FunctionSchema& schema) {
  if (type == wider(narrow, schema)) return narrow;
  if (type == at::kFloat && narrow == at::kComplexHalf) return at::kHalf;
  return type == at::kComplexFloat && narrow == at::kHalf ? at::kComplexHalf : type;
}

static bool is_dtype(const c10::Argument& parameter, const IValue& value) {
  const auto optional = parameter.real_type()->cast<c10::OptionalType>();
  const c10::TypePtr type = optional ? optional->getElementType() : parameter.real_type();
  return type->kind() == c10::TypeKind::ScalarTypeType && !value.isNone();
}

// `value`, with each of its tensors replaced.
static IValue with_tensors(const IValue& value, const std::function<Tensor(const Tensor&)>& replace) {
  if (value.isTensor()) return value.toTensor().defined() ? replace(value.toTensor()) : value;
  if (!value.isList()) return value;
  const c10::impl::GenericList list = value.toList().copy();
  for (size_t index = 0; index < list.size(); ++index)
    list.set(index, with_tensors(list.get(index), replace));
  return list;
}

// The type that the call asks for, or else the one that its inputs promote to.
static ScalarType type_of_call(const c10::FunctionSchema& schema, const c10::Stack& arguments) {
  if (only_moves(schema)) return arguments[0].toTensor().scalar_type();
  at::native::ResultTypeState state;
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (is_dtype(schema.arguments()[index], arguments[index])) return arguments[index].toScalarType();
    if (schema.arguments()[index].is_out()) continue;
    with_tensors(arguments[index], [&](const Tensor& tensor) {
      if (tensor.is_floating_point() || tensor.is_complex())
        state = at::native::update_result_type_state(tensor, state);
      return tensor;
    });
  }
  return at::native::result_type(state);
}

bool is_complex_nansum(const c10::FunctionSchema& schema, c10::ArrayRef<IValue> arguments) {
  return schema.name() == "aten::nansum" && arguments[0].toTensor().is_complex();
}

// The CPU has no `nansum` of complex numbers, and `sum` takes the same arguments.
static void call_on_host(const c10::OperatorHandle& op, c10::Stack& stack) {
  if (!is_complex_nansum(op.schema(), stack)) return op.callBoxed(stack);
  stack[0] = stack[0].toTensor().masked_fill(stack[0].toTensor().isnan(), 0);
  const char* overload = op.schema().overload_name() == "out" ? "IntList_out" : "dim_IntList";
  c10::Dispatcher::singleton().findSchemaOrThrow("aten::sum", overload).callBoxed(stack);
}

c10::Stack widened_on_the_cpu(const c10::OperatorHandle& op, c10::Stack stack, at::Device device) {
  const c10::FunctionSchema& schema = op.schema();
  const ScalarType narrow = type_of_call(schema, stack);
  std::vector<std::pair<Tensor, Tensor>> written;
  for (size_t index = 0; index < stack.size(); ++index) {
    const c10::Argument& parameter = schema.arguments()[index];
    IValue& argument = stack[index];
    if (argument.isDevice()) argument = at::Device(at::kCPU);
    if (is_dtype(parameter, argument)) argument = wider(argument.toScalarType(), schema);
    argument = with_tensors(argument, [&](const Tensor& tensor) {
      const Tensor wide = tensor.cpu().to(wider(tensor.scalar_type(), schema));
      if (parameter.alias_info() && parameter.alias_info()->isWrite()) written.emplace_back(tensor, wide);
      return wide;
    });
  }
  call_on_host(op, stack);
  for (const auto& [target, wide] : written) {
    if (target.sizes() != wide.sizes()) target.resize_(wide.sizes());
    target.copy_(wide);
  }
  for (IValue& result : stack) {
    result = with_tensors(result, [&](const Tensor& tensor) {
      for (const auto& [target, wide] : written) {
        if (tensor.is_same(wide)) return target;
      }
      return tensor.to(device, narrower(tensor.scalar_type(), narrow, schema));
    });
  }
  return stack;
}

}  // namespace wavefill
