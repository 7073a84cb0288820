// What the files of this folder share.
#pragma once

#include <torch/library.h>

#include "../layer.h"

namespace wavefill {

using c10::DeviceIndex;
using c10::IValue;

constexpr auto OCL = c10::DeviceType::PrivateUse1;
constexpr DeviceIndex MAX_DEVICES = 32;

struct Declined {
  std::string why;
};

// Throws the library's last error, unless the status is WAVEFILL_OK.
void check(wavefill_status status);
// Like `check`, but declines on WAVEFILL_UNSUPPORTED.
void check_or_decline(wavefill_status status);

bool has_kernels(ScalarType type);
wavefill_ocl_type to_library(ScalarType type);
ScalarType from_library(wavefill_ocl_type type);
// Calls `visit` with the number, the name and the description of each of the library's operators.
void for_each_operator(const std::function<void(uint32_t, std::string_view, wavefill_ocl_operator)>& visit);

DeviceIndex current_device();

// Makes a device current for the guard's lifetime. A negative index changes nothing.
class ScopedDevice {
 public:
  explicit ScopedDevice(DeviceIndex index);
  ScopedDevice(const ScopedDevice&) = delete;
  ~ScopedDevice();

 private:
  DeviceIndex previous;
};

bool has_been_used(DeviceIndex device);
DeviceIndex device_of(const void* address);
void resize_storage(const c10::Storage& storage, size_t bytes);
c10::Allocator* pinned_allocator();
bool is_pinned(const void* address);

const at::Generator& default_generator(DeviceIndex device);
at::Generator new_generator(DeviceIndex device);

// The generator state from which a kernel computes its random numbers.
struct Draw {
  int64_t seed, count;
};
// Returns the generator's state and advances it. The default is the current device's generator.
Draw next_draw(const std::optional<at::Generator>& generator);

// The same memory as integers, for types that the library can only move.
Tensor as_integers(const Tensor& tensor);

void fall_back(const c10::OperatorHandle& op, c10::Stack* stack, const std::string& why);
// Calls the operator on wider copies of its arguments, and returns its results on `device` in their usual
// types.
c10::Stack widened_on_the_cpu(const c10::OperatorHandle& op, c10::Stack arguments, at::Device device);
bool is_complex_nansum(const c10::FunctionSchema& schema, c10::ArrayRef<IValue> arguments);

// A boxed kernel. It runs on its arguments' device, and falls back to the CPU when it declines.
class Kernel : public c10::OperatorKernel {
 public:
  explicit Kernel(const c10::FunctionSchema& schema);
  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, c10::Stack* stack);
  static void install(std::unique_ptr<Kernel> kernel);

 protected:
  using Arguments = c10::ArrayRef<IValue>;
  virtual void compute(Arguments arguments, c10::Stack& results) const = 0;

  const c10::FunctionSchema& schema;
  // For each result, the index of the argument that it is written to, in the in-place and `out=` forms.
  std::vector<std::optional<size_t>> targets;

 private:
  DeviceIndex common_device(Arguments arguments) const;
};

// Where the kernels of `aten` are registered.
torch::Library& kernels();

}  // namespace wavefill
