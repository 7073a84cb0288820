// A generator is a seed and a counter. Kernels compute each random number from these and the element's index.
#include <ATen/EmptyTensor.h>

#include "core.h"

namespace wavefill {

// A kernel may use two words of random bits for each element.
constexpr int64_t DRAWS_PER_CALL = 2;

struct PhiloxGenerator final : c10::GeneratorImpl {
  PhiloxGenerator(DeviceIndex device, Draw state)
      : GeneratorImpl({OCL, device}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)), state(state) {}

  void set_current_seed(uint64_t seed) override { state = {int64_t(seed), 0}; }
  uint64_t current_seed() const override { return state.seed; }
  void set_offset(uint64_t offset) override { state.count = offset; }
  uint64_t get_offset() const override { return state.count; }
  PhiloxGenerator* clone_impl() const override { return new PhiloxGenerator(device_.index(), state); }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state.seed;
  }

  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof(state), "wavefill: a generator's state has ", sizeof(state),
                " bytes, and not ", bytes.numel());
    std::memcpy(&state, bytes.data(), sizeof(state));
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof(state)}, at::kByte);
    std::memcpy(bytes.data_ptr(), &state, sizeof(state));
    return bytes.getIntrusivePtr();
  }

  Draw state;
};

at::Generator new_generator(DeviceIndex device) {
  return at::make_generator<PhiloxGenerator>(device < 0 ? current_device() : device,
                                             Draw{c10::default_rng_seed_val, 0});
}

// The generators are made without opening their devices, so that seeding does not load OpenCL.
static std::vector<at::Generator>& default_generators() {
  static auto* all = [] {
    auto* made = new std::vector<at::Generator>;
    for (DeviceIndex device = 0; device < MAX_DEVICES; ++device) {
      made->emplace_back(new_generator(device)).seed();
    }
    return made;
  }();
  return *all;
}

const at::Generator& default_generator(DeviceIndex device) {
  TORCH_CHECK(device < MAX_DEVICES, "wavefill: there is no device ocl:", int{device});
  return default_generators()[device < 0 ? current_device() : device];
}

Draw next_draw(const std::optional<at::Generator>& generator) {
  const at::Generator& chosen = generator && generator->defined() ? *generator : default_generator(-1);
  TORCH_CHECK(chosen.device().type() == OCL, "wavefill: expected a generator for ocl, and not for ",
              chosen.device().type());
  auto* philox = chosen.get<PhiloxGenerator>();
  const std::lock_guard lock(philox->mutex_);
  const Draw draw = philox->state;
  philox->state.count += DRAWS_PER_CALL;
  return draw;
}

static void list_default_generators(const c10::OperatorHandle&, c10::Stack* stack) {
  c10::impl::GenericList all(c10::GeneratorType::get());
  for (const at::Generator& generator : default_generators()) all.push_back(generator);
  stack->emplace_back(std::move(all));
}

TORCH_LIBRARY(wavefill_ocl, library) {
  library.def("default_generators() -> Generator[]",
              torch::CppFunction::makeFromBoxedFunction<list_default_generators>());
}

}  // namespace wavefill
