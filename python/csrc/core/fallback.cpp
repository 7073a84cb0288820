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

void fall_back(const c10::OperatorHandle& op, c10::Stack* stack, const std::string& why) {
  on_the_cpu(c10::toString(op.operator_name()), why, [&] {
    replace_generator(op.schema(), *stack);
    at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
  });
}

static void without_kernel(const c10::OperatorHandle& op, c10::Stack* stack) {
  fall_back(op, stack, "it has no OpenCL kernel");
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<without_kernel>());
}

}  // namespace wavefill
