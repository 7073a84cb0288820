// PyTorch's interface to the library's caching allocator, and host memory that counts as pinned.
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <map>

#include "core.h"

namespace wavefill {

static std::atomic<bool> are_used[MAX_DEVICES];

bool has_been_used(DeviceIndex device) { return 0 <= device && device < MAX_DEVICES && are_used[device]; }

DeviceIndex device_of(const void* address) {
  return address ? (reinterpret_cast<uintptr_t>(address) >> 56) - 1 : current_device();
}

static wavefill_ocl_facts facts_of(DeviceIndex device) {
  wavefill_ocl_facts facts;
  check(wavefill_ocl_device_facts(device, &facts));
  return facts;
}

struct DeviceMemory final : c10::DeviceAllocator {
  static void release(void* address) {
    if (address) wavefill_ocl_free(device_of(address), address);
  }

  c10::DataPtr allocate(size_t bytes) override {
    const DeviceIndex device = current_device();
    void* address = nullptr;
    if (!has_been_used(device)) {
      facts_of(device);
      TORCH_CHECK(device < MAX_DEVICES, "wavefill: only the first ", int{MAX_DEVICES},
                  " devices are supported");
      are_used[device] = true;
    }
    if (bytes > 0) check(wavefill_ocl_allocate(device, bytes, &address));
    return {address, address, release, {OCL, device}};
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    check(wavefill_ocl_copy(device_of(to), to, from, bytes));
  }

  bool initialized() override { return true; }
  void recordStream(const c10::DataPtr&, c10::Stream) override {}
  void resetAccumulatedStats(DeviceIndex) override {}
  void resetPeakStats(DeviceIndex device) override { check(wavefill_ocl_reset_peaks(device)); }

  void emptyCache(c10::MempoolId_t) override {
    for (DeviceIndex device = 0; device < MAX_DEVICES; ++device) {
      if (has_been_used(device)) check(wavefill_ocl_empty_cache(device));
    }
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex device) override {
    const wavefill_ocl_facts facts = facts_of(device);
    c10::CachingDeviceAllocator::DeviceStats all;
    all.allocated_bytes[0].current = facts.allocated, all.allocated_bytes[0].peak = facts.peak_allocated;
    all.reserved_bytes[0].current = facts.reserved, all.reserved_bytes[0].peak = facts.peak_reserved;
    all.allocation[0].allocated = facts.allocations, all.num_device_alloc = facts.driver_allocations;
    return all;
  }

  // OpenCL does not say what other processes hold.
  std::pair<size_t, size_t> getMemoryInfo(DeviceIndex device) override {
    const wavefill_ocl_facts facts = facts_of(device);
    return {facts.memory_bytes - facts.reserved, facts.memory_bytes};
  }
};

// Copies are synchronous, so the pages are not really locked. This only lets code that pins tensors run.
struct PinnedMemory final : c10::Allocator {
  static PinnedMemory& only() {
    static auto* memory = new PinnedMemory;
    return *memory;
  }

  static void release(void* address) {
    const std::lock_guard lock(only().mutex);
    only().blocks.erase(static_cast<char*>(address));
    c10::free_cpu(address);
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* address = c10::alloc_cpu(bytes);
    const std::lock_guard lock(mutex);
    if (address) blocks.emplace(static_cast<char*>(address), bytes);
    return {address, address, release, at::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  bool holds(const char* address) {
    const std::lock_guard lock(mutex);
    const auto block = blocks.lower_bound(address);
    return block != blocks.end() && address < block->first + block->second;
  }

  std::mutex mutex;
  std::map<const char*, size_t, std::greater<>> blocks;
};

c10::Allocator* pinned_allocator() { return &PinnedMemory::only(); }

bool is_pinned(const void* address) { return PinnedMemory::only().holds(static_cast<const char*>(address)); }

WAVEFILL_OPERATORS(allocator) { c10::SetAllocator(OCL, new DeviceMemory); }

}  // namespace wavefill
