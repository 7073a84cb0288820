// Calls into the library: its values, its operators by name, and its errors.
#include <ATen/EmptyTensor.h>

#include "core.h"

namespace wavefill {

// In the order of the private header.
constexpr ScalarType TYPES[] = {at::kBool, at::kByte, at::kChar,     at::kShort, at::kInt,
                                at::kLong, at::kHalf, at::kBFloat16, at::kFloat, at::kDouble};

void decline(std::string why) { throw Declined{std::move(why)}; }

static bool is_out_of_memory() {
  return std::string_view(wavefill_last_error()).find("out of memory") != std::string_view::npos;
}

void check(wavefill_status status) {
  if (status == WAVEFILL_OK) return;
  TORCH_CHECK_WITH(OutOfMemoryError, !is_out_of_memory(), "wavefill: ", wavefill_last_error());
  TORCH_CHECK(false, "wavefill: ", wavefill_last_error());
}

void check_or_decline(wavefill_status status) {
  if (status == WAVEFILL_UNSUPPORTED && !is_out_of_memory()) decline(wavefill_last_error());
  check(status);
}

bool has_kernels(ScalarType type) { return std::count(std::begin(TYPES), std::end(TYPES), type) != 0; }

wavefill_ocl_type to_library(ScalarType type) {
  const auto found = std::find(std::begin(TYPES), std::end(TYPES), type);
  if (found == std::end(TYPES)) decline(c10::str("it has no kernel for ", type));
  return found - TYPES;
}

ScalarType from_library(wavefill_ocl_type type) { return TYPES[type]; }

Value::Value(const Tensor& tensor) : Value() {
  if (!tensor.defined()) return;
  if (tensor.is_cpu() && tensor.dim() == 0) {
    *this = Value(tensor.item());
    return;
  }
  TORCH_CHECK(tensor.device() == at::Device(OCL, current_device()),
              "wavefill: expected a tensor on ocl:", int{current_device()}, ", and not on ", tensor.device());
  kind = WAVEFILL_OCL_TENSOR, type = to_library(tensor.scalar_type());
  length = tensor.dim(), sizes = tensor.sizes().data(), strides = tensor.strides().data();
  if (tensor.numel() == 0) return;
  // A storage can be shrunk under its tensors.
  const size_t needed = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                                         tensor.storage_offset());
  TORCH_CHECK(needed <= tensor.storage().nbytes(), "wavefill: a tensor needs ", needed,
              " bytes, and its storage has ", tensor.storage().nbytes());
  start = tensor.data_ptr();
}

Value::Value(const Scalar& number) : Value() {
  if (number.isComplex()) decline("it has no kernel for complex numbers");
  if (number.isFloatingPoint()) {
    kind = WAVEFILL_OCL_REAL, real = number.toDouble();
  } else {
    kind = number.isBoolean() ? WAVEFILL_OCL_FLAG : WAVEFILL_OCL_INTEGER, integer = number.toLong();
  }
}

Value::Value(IntArrayRef integers) : Value() {
  kind = WAVEFILL_OCL_INTEGERS, sizes = integers.data(), length = integers.size();
}

Value::Value(std::string_view text) : Value() {
  kind = WAVEFILL_OCL_TEXT, start = const_cast<char*>(text.data()), length = text.size();
}

Value::Value(ScalarType scalar_type) : Value() { kind = WAVEFILL_OCL_TYPE, type = to_library(scalar_type); }

void for_each_operator(const std::function<void(uint32_t, std::string_view, wavefill_ocl_operator)>& visit) {
  wavefill_ocl_operator description;
  for (uint32_t number = 0; wavefill_ocl_describe(number, &description) == WAVEFILL_OK; ++number) {
    const std::string_view signature(description.signature, description.signature_length);
    visit(number, signature.substr(0, signature.find('(')), description);
  }
}

void run(std::string_view name, c10::ArrayRef<Value> values) {
  static const auto& numbers = *[] {
    auto* all = new std::unordered_map<std::string_view, uint32_t>;
    for_each_operator(
        [&](uint32_t number, std::string_view operator_name, wavefill_ocl_operator description) {
          if (description.form == WAVEFILL_OCL_DIRECT) all->emplace(operator_name, number);
        });
    return all;
  }();
  const auto found = numbers.find(name);
  TORCH_CHECK(found != numbers.end(), "wavefill: the library has no direct operator `", name, "`");
  static_assert(sizeof(Value) == sizeof(wavefill_ocl_value));
  const wavefill_ocl_call call{found->second,    uint32_t(current_device()),
                               WAVEFILL_OCL_F32, WAVEFILL_OCL_F32,
                               values.data(),    values.size()};
  check_or_decline(wavefill_ocl_run(&call));
}

}  // namespace wavefill
