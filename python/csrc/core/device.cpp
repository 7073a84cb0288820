// Devices as PyTorch sees them. Each has one stream, which is the library's queue.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <chrono>

#include "core.h"

namespace wavefill {

static thread_local DeviceIndex current = 0;

DeviceIndex current_device() { return current; }

ScopedDevice::ScopedDevice(DeviceIndex index) : previous(current) { current = index < 0 ? current : index; }
ScopedDevice::~ScopedDevice() { current = previous; }

static DeviceIndex device_count() { return std::min<uint32_t>(wavefill_ocl_device_count(), MAX_DEVICES); }

static void synchronize(DeviceIndex device) {
  check(wavefill_ocl_synchronize(device < 0 ? current : device));
}

// Copies between devices are synchronous, so no stream ever waits for an event. Recording a timed event
// synchronizes, and reads the host's clock.
struct Event {
  DeviceIndex device;
  std::chrono::steady_clock::time_point time;
};

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return OCL; }
  DeviceIndex deviceCount() const noexcept override { return device_count(); }
  at::Device getDevice() const override { return {OCL, current}; }
  void uncheckedSetDevice(at::Device device) const noexcept override { current = device.index(); }

  void setDevice(at::Device device) const override {
    if (!device.has_index() || device.index() == current) return;
    TORCH_CHECK(device.index() < device_count(), "wavefill: there is no device ", device, ": OpenCL has ",
                int{device_count()});
    current = device.index();
  }

  at::Device exchangeDevice(at::Device device) const override {
    const at::Device previous = getDevice();
    setDevice(device);
    return previous;
  }

  c10::Stream getStream(at::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, device.has_index() ? device : getDevice());
  }
  c10::Stream getDefaultStream(at::Device device) const override { return getStream(device); }
  c10::Stream getNewStream(at::Device device, int) const override { return getStream(device); }
  c10::Stream getStreamFromGlobalPool(at::Device device, bool) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const override { return stream; }

  void synchronizeDevice(DeviceIndex device) const override { synchronize(device); }
  void synchronizeStream(const c10::Stream& stream) const override { synchronize(stream.device_index()); }
  bool queryStream(const c10::Stream& stream) const override { return synchronizeStream(stream), true; }

  void record(void** event, const c10::Stream& stream, DeviceIndex, c10::EventFlag flag) const override {
    // The lowest bit asks for timing. Its name differs between releases.
    if (static_cast<int>(flag) & 1) synchronizeStream(stream);
    delete static_cast<Event*>(*event);
    *event = new Event{stream.device_index(), std::chrono::steady_clock::now()};
  }
  void destroyEvent(void* event, DeviceIndex) const noexcept override { delete static_cast<Event*>(event); }
  void block(void*, const c10::Stream&) const override {}
  void synchronizeEvent(void* event) const override {
    if (event) synchronize(static_cast<Event*>(event)->device);
  }
  bool queryEvent(void* event) const override { return synchronizeEvent(event), true; }
  double elapsedTime(void* start, void* end, DeviceIndex) const override {
    const auto time = static_cast<Event*>(end)->time - static_cast<Event*>(start)->time;
    return std::chrono::duration<double, std::milli>(time).count();
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return device_count() > 0; }
  bool hasPrimaryContext(DeviceIndex device) const override { return has_been_used(device); }

  DeviceIndex deviceCount() const override { return device_count(); }
  DeviceIndex getCurrentDevice() const override { return current; }
  void setCurrentDevice(DeviceIndex device) const override { exchangeDevice(device); }
  DeviceIndex maybeExchangeDevice(DeviceIndex device) const override { return exchangeDevice(device); }
  DeviceIndex exchangeDevice(DeviceIndex device) const override {
    return Guard().exchangeDevice({OCL, device}).index();
  }

  const at::Generator& getDefaultGenerator(DeviceIndex device) const override {
    return default_generator(device);
  }
  at::Generator getNewGenerator(DeviceIndex device) const override { return new_generator(device); }

  at::Device getDeviceFromPtr(void* address) const override { return {OCL, device_of(address)}; }
  bool isPinnedPtr(const void* address) const override { return is_pinned(address); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

WAVEFILL_OPERATORS(devices) {
  c10::impl::registerDeviceGuard(OCL, new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
}

// A driver may crash if the process ends while it builds or runs a kernel.
extern "C" C10_EXPORT void wavefill_layer_finish() {
  for (DeviceIndex device = 0; device < MAX_DEVICES; ++device) {
    if (has_been_used(device)) wavefill_ocl_synchronize(device);
  }
}

}  // namespace wavefill
