// Registers kernels with PyTorch's dispatcher.
#include <ATen/MemoryOverlap.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>

#include "core.h"

namespace wavefill {

// The library is leaked on purpose, as other threads may still run operators while the process exits.
torch::Library& kernels() {
  static auto* library =
      new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, "wavefill", 0);
  return *library;
}

static std::vector<void (*)()>& registrations() {
  static std::vector<void (*)()> all;
  return all;
}

bool when_loaded(void (*registration)()) { return registrations().push_back(registration), true; }

// Python calls this after loading, since an exception during loading would end the process. It returns null
// or an error message.
extern "C" C10_EXPORT const char* wavefill_layer_register() {
  try {
    for (const auto registration : std::exchange(registrations(), {})) registration();
    return nullptr;
  } catch (const std::exception& error) {
    static const std::string text = error.what();
    return text.c_str();
  }
}

Kernel::Kernel(const c10::FunctionSchema& schema) : schema(schema) {
  for (const c10::Argument& result : schema.returns()) {
    std::optional<size_t>& target = targets.emplace_back();
    if (!result.alias_info() || !result.alias_info()->isWrite()) continue;
    for (size_t index = 0; index < schema.arguments().size(); ++index) {
      const c10::AliasInfo* alias = schema.arguments()[index].alias_info();
      if (alias && *alias == *result.alias_info()) target = index;
    }
  }
}

void Kernel::install(std::unique_ptr<Kernel> kernel) {
  const std::string name = c10::toString(kernel->schema.operator_name());
  kernels().impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
}

DeviceIndex Kernel::common_device(Arguments arguments) const {
  std::optional<at::Device> common;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const auto visit = [&](const Tensor& tensor) {
      if (!tensor.defined()) return;
      if (tensor.is_cpu() && tensor.dim() == 0 && !schema.arguments()[index].alias_info()) return;
      TORCH_CHECK(!common || *common == tensor.device(),
                  "Expected all tensors to be on the same device, but ", schema.name(), " got tensors on ",
                  *common, " and on ", tensor.device());
      common = tensor.device();
    };
    const IValue& argument = arguments[index];
    if (argument.isTensor()) {
      visit(argument.toTensor());
    } else if (argument.isTensorList()) {
      for (const IValue& element : argument.toListRef()) visit(element.toTensor());
    } else if (argument.isDevice() && !common) {
      common = argument.toDevice();
    }
  }
  TORCH_CHECK(!common || common->type() == OCL, "wavefill: ", schema.name(), " got a tensor on ", *common,
              " beside an argument on ocl");
  return common ? common->index() : -1;
}

void Kernel::operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, c10::Stack* stack) {
  const Arguments arguments = torch::jit::last(*stack, schema.arguments().size());
  c10::Stack results;
  try {
    const ScopedDevice guard(common_device(arguments));
    compute(arguments, results);
  } catch (const Declined& declined) {
    return fall_back(op, stack, declined.why);
  }
  torch::jit::drop(*stack, arguments.size());
  std::move(results.begin(), results.end(), std::back_inserter(*stack));
}

class DirectKernel final : public Kernel {
 public:
  DirectKernel(const c10::FunctionSchema& schema, size_t count, Boxed function)
      : Kernel(schema), count(count), function(std::move(function)) {
    TORCH_CHECK(count <= schema.arguments().size(), "wavefill: a function takes more than ", schema);
  }

 private:
  void compute(Arguments arguments, c10::Stack& results) const override {
    // The function may move from its arguments, and the CPU fallback needs the originals.
    c10::SmallVector<IValue, 12> taken(arguments.begin(), arguments.begin() + count);
    function(taken.data(), results);
    TORCH_CHECK(results.size() == targets.size(), "wavefill: a function's results do not fit ", schema);
    for (size_t index = 0; index < targets.size(); ++index) {
      if (!targets[index]) continue;
      const IValue& target = arguments[*targets[index]];
      write_to_target(results[index].toTensor(), target.toTensor(),
                      schema.arguments()[*targets[index]].is_out());
      results[index] = target;
    }
  }

  void write_to_target(const Tensor& result, const Tensor& target, bool may_resize) const {
    if (!result.defined() || result.is_same(target)) return;
    TORCH_CHECK_TYPE(c10::canCast(result.scalar_type(), target.scalar_type()), schema.name(),
                     ": a result of ", result.scalar_type(), " cannot be written to a tensor of ",
                     target.scalar_type());
    at::assert_no_internal_overlap(target);
    if (may_resize) at::native::resize_output(target, result.sizes());
    TORCH_CHECK(target.sizes() == result.sizes(), schema.name(), ": a result of ", result.sizes(),
                " cannot be written to a tensor of ", target.sizes());
    target.copy_(result);
  }

  size_t count;
  Boxed function;
};

void implement_boxed(Names names, size_t count, Boxed function) {
  for (const char* listed : names) {
    const bool may_be_absent = *listed == '?';
    const std::string name = listed + may_be_absent;
    const size_t dot = std::min(name.find('.'), name.size());
    const std::string base = "aten::" + name.substr(0, dot),
                      overload = name.substr(dot + (dot < name.size()));
    if (may_be_absent && !c10::Dispatcher::singleton().findSchema({base, overload})) continue;
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(base.c_str(), overload.c_str());
    Kernel::install(std::make_unique<DirectKernel>(op.schema(), count, function));
  }
}

static void by_cpu_kernel(const c10::OperatorHandle& op, c10::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

void reuse_cpu_kernels(Names names) {
  for (const char* name : names)
    kernels().impl(name, torch::CppFunction::makeFromBoxedFunction<by_cpu_kernel>());
}

}  // namespace wavefill
