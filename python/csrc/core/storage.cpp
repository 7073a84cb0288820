// New tensors, views, and tensors that are given another size or storage.
#include <ATen/EmptyTensor.h>

#include "core.h"

namespace wavefill {

constexpr c10::DispatchKeySet KEYS(c10::DispatchKey::PrivateUse1);

Tensor empty(IntArrayRef sizes, ScalarType type, at::MemoryFormat format) {
  return at::detail::empty_generic(sizes, c10::GetAllocator(OCL), KEYS, type, format);
}

Tensor empty_strided(IntArrayRef sizes, IntArrayRef strides, ScalarType type) {
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(OCL), KEYS, type);
}

static DeviceIndex chosen_device(std::optional<at::Device> device, std::optional<bool> is_pinned) {
  TORCH_CHECK(!is_pinned.value_or(false), "wavefill: only the CPU's tensors can be pinned");
  return device ? device->index() : -1;
}

static Tensor new_in_format(IntArrayRef sizes, std::optional<ScalarType> type, std::optional<at::Layout>,
                            std::optional<at::Device> device, std::optional<bool> is_pinned,
                            std::optional<at::MemoryFormat> format) {
  const ScopedDevice guard(chosen_device(device, is_pinned));
  return empty(sizes, c10::dtype_or_default(type), format.value_or(at::MemoryFormat::Contiguous));
}

static Tensor new_with_strides(IntArrayRef sizes, IntArrayRef strides, std::optional<ScalarType> type,
                               std::optional<at::Layout>, std::optional<at::Device> device,
                               std::optional<bool> is_pinned) {
  const ScopedDevice guard(chosen_device(device, is_pinned));
  return empty_strided(sizes, strides, c10::dtype_or_default(type));
}

void resize_storage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "wavefill: this storage cannot be resized");
  const ScopedDevice guard(storage.device().index());
  c10::DataPtr memory = storage.allocator()->allocate(bytes);
  if (const size_t kept = std::min(bytes, storage.nbytes())) {
    storage.allocator()->copy_data(memory.get(), storage.data(), kept);
  }
  storage.set_data_ptr_noswap(std::move(memory));
  storage.set_nbytes(bytes);
}

// Grows the storage to hold a tensor of these sizes. Empty `strides` mean a contiguous tensor.
static void make_room(const c10::Storage& storage, size_t element_bytes, int64_t offset, IntArrayRef sizes,
                      IntArrayRef strides) {
  at::detail::check_size_nonnegative(sizes);
  if (std::count(sizes.begin(), sizes.end(), 0) > 0) return;
  const size_t bytes = strides.empty()
                           ? at::detail::computeStorageNbytesContiguous(sizes, element_bytes, offset)
                           : at::detail::computeStorageNbytes(sizes, strides, element_bytes, offset);
  if (bytes > storage.nbytes()) resize_storage(storage, bytes);
}

static Tensor resize(const Tensor& self, IntArrayRef sizes, std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(format != at::MemoryFormat::Preserve, "wavefill: `resize_` cannot preserve a memory format");
  if (self.sizes() != sizes || format) {
    make_room(self.storage(), self.itemsize(), self.storage_offset(), sizes, {});
    self.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  }
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  return self;
}

static Tensor set_storage(const Tensor& self, c10::Storage storage, int64_t offset, IntArrayRef sizes,
                          IntArrayRef strides) {
  TORCH_CHECK(storage.device() == self.device(), "wavefill: a tensor on ", self.device(),
              " cannot take a storage on ", storage.device());
  TORCH_CHECK(strides.empty() || strides.size() == sizes.size(), "wavefill: the sizes ", sizes,
              " do not match the strides ", strides);
  TORCH_CHECK(
      offset >= 0 && std::all_of(strides.begin(), strides.end(), [](int64_t stride) { return stride >= 0; }),
      "wavefill: neither an offset nor a stride can be negative");
  make_room(storage, self.itemsize(), offset, sizes, strides);
  c10::TensorImpl* tensor = self.unsafeGetTensorImpl();
  tensor->set_storage_keep_dtype(std::move(storage));
  tensor->set_storage_offset(offset);
  strides.empty() ? tensor->set_sizes_contiguous(sizes) : tensor->set_sizes_and_strides(sizes, strides);
  return self;
}

static Tensor set_no_storage(const Tensor& self) {
  return set_storage(self, empty({0}, at::kByte).storage(), 0, {0}, {});
}

Tensor as_integers(const Tensor& tensor) {
  constexpr ScalarType BY_BYTES[] = {at::kByte, at::kShort, at::kInt, at::kLong};
  const int64_t words = (tensor.itemsize() + 7) / 8, word_bytes = tensor.itemsize() / words;
  at::DimVector sizes(tensor.sizes()), strides(tensor.strides());
  for (int64_t& stride : strides) stride *= words;
  sizes.push_back(words), strides.push_back(1);
  const Tensor view = empty({0}, BY_BYTES[__builtin_ctz(word_bytes)]);
  return set_storage(view, tensor.storage(), tensor.storage_offset() * words, sizes, strides);
}

WAVEFILL_OPERATORS(storage) {
  kernels().impl("empty.memory_format", TORCH_FN(new_in_format));
  kernels().impl("empty_strided", TORCH_FN(new_with_strides));
  implement({"resize_"}, resize);
  implement({"set_.source_Storage_storage_offset"}, set_storage);
  implement({"set_"}, set_no_storage);
  implement_boxed({"record_stream"}, 0, [](IValue*, c10::Stack&) {});
  reuse_cpu_kernels({"as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex",
                     "set_.source_Storage", "set_.source_Tensor", "is_set_to"});
}

}  // namespace wavefill
