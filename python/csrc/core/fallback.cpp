// Operators without a kernel here run on the CPU.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/native/CPUFallback.h>

#include <set>

#include "core.h"

namespace wavefill {

static bool is_fallback_allowed() {
  const char* set = std::getenv("WAVEFILL_FALLBACK");
  const std::string_view setting = set && *set ? set : "warn";
  TORCH_CHECK_VALUE(setting == "warn" || setting == "error", "wavefill: WAVEFILL_FALLBACK is `", setting,
                    "`, and not warn or error");
  return setting == "warn";
}

static bool is_first_fallback(const std::string& name) {
  static std::mutex mutex;
  static auto* named = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  return named->insert(name.substr(0, name.find('.'))).second;
}

void on_the_cpu(const std::string& name, const std::string& why, const std::function<void()>& work) {
  TORCH_CHECK_NOT_IMPLEMENTED(is_fallback_allowed(), "wavefill: ", name, " would run on the CPU, as ", why,
                              ", and WAVEFILL_FALLBACK is `error`");
  // Arguments that are wrong get PyTorch's error, and no warning.
  work();
  if (is_first_fallback(name)) TORCH_WARN("wavefill: ", name, " runs on the CPU, as ", why);
}

static DeviceIndex first_device(c10::ArrayRef<IValue> arguments) {
  for (const IValue& argument : arguments) {
    if (argument.isDevice()) return argument.toDevice().index();
    if (argument.isTensor() && argument.toTensor().is_privateuseone())
      return argument.toTensor().get_device();
  }
  return -1;
}

// Seeds a CPU generator from the device's, so that the device's seed and state still decide the result.
static void replace_generator(const c10::FunctionSchema& schema, c10::Stack& stack) {
  const std::optional<int> index = schema.argumentIndexWithName("generator");
  if (!index) return;
  const ScopedDevice guard(first_device(torch::jit::last(stack, schema.arguments().size())));
  IValue& generator = torch::jit::peek(stack, *index, schema.arguments().size());
  const Draw draw = next_draw(generator.toOptional<at::Generator>());
  generator = at::detail::createCPUGenerator(c10::twang_mix64(c10::twang_mix64(draw.seed) + draw.count));
}

// PyTorch lists a kernel's types nowhere but in its code, so its refusal is the only sign.
static bool is_about_a_type(const c10::Error& error) {
  return error.msg().find("not implemented for '") != std::string::npos;
}

static void call_cpu_kernel(const c10::OperatorHandle& op, c10::Stack& stack) {
  const size_t count = op.schema().arguments().size();
  const c10::Stack arguments(stack.end() - count, stack.end());
  const size_t first = stack.size() - count;
  const auto widen = [&] {
    const c10::Stack results = widened_on_the_cpu(op, arguments, at::Device(OCL, first_device(arguments)));
    stack.resize(first);
    stack.insert(stack.end(), results.begin(), results.end());
  };
  if (is_complex_nansum(op.schema(), arguments)) return widen();
  try {
    at::native::cpu_fallback(op, &stack, /*error_on_views=*/true);
  } catch (const c10::Error& refusal) {
    if (!is_about_a_type(refusal)) throw;
    try {
      return widen();
    } catch (const c10::Error& error) {
      if (!is_about_a_type(error)) throw;
    }
    // The first refusal names the caller's own type.
    throw;
  }
}

void fall_back(const c10::OperatorHandle& op, c10::Stack* stack, const std::string& why) {
  const std::string name = c10::toString(op.operator_name());
  const bool is_attention = name.find("attention") != std::string::npos;
  TORCH_CHECK_NOT_IMPLEMENTED(op.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU), "wavefill: ", name,
                              " cannot run on ocl, as ", why,
                              ", and PyTorch has no CPU kernel to fall back to",
                              is_attention ? ". `scaled_dot_product_attention` does run" : "");
  on_the_cpu(name, why, [&] {
    replace_generator(op.schema(), *stack);
    call_cpu_kernel(op, *stack);
  });
}

static void without_kernel(const c10::OperatorHandle& op, c10::Stack* stack) {
  fall_back(op, stack, "it has no OpenCL kernel");
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<without_kernel>());
}

}  // namespace wavefill
