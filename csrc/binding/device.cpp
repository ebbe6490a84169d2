#include "binding/device.h"

#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <cctype>
#include <chrono>

#include "binding/generator.h"
#include "binding/memory.h"
#include "binding/python.h"

namespace torch_tpu {
namespace {

std::atomic<int> count = 0;
// Until a TPU starts, its variables may hide some of the devices.
std::atomic<bool> may_hide = false;
thread_local c10::DeviceIndex current = 0;
thread_local std::vector<c10::StreamId> current_streams;

c10::StreamId &current_stream(c10::Device device) {
  current_streams.resize(count);
  return current_streams[checked_index(device.index())];
}

void synchronize(c10::DeviceIndex index) {
  if (engine_is_started()) {
    check(engine_synchronize(checked_index(index)));
  }
}

struct RecordedEvent {
  c10::DeviceIndex device;
  std::chrono::steady_clock::time_point time;
};

// A device runs its work in the order of the calls, so streams are only names, and every stream
// already waits for every event.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kTpu; }
  c10::DeviceIndex deviceCount() const noexcept override {
    return static_cast<c10::DeviceIndex>(device_count());
  }
  c10::Device getDevice() const override { return {kTpu, current}; }
  void setDevice(c10::Device device) const override { current = checked_index(device.index()); }
  void uncheckedSetDevice(c10::Device device) const noexcept override { current = device.index(); }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {kTpu, std::exchange(current, checked_index(device.index()))};
  }
  c10::DeviceCapability getDeviceCapability(c10::Device /*device*/) const override {
    c10::DeviceCapability capability;
#define SUPPORT(type, name)                                      \
  capability.capability_data.supported_scalar_types.has_##name = \
      device_dtype(c10::ScalarType::name).has_value();
    AT_FORALL_SCALAR_TYPES_WITH_COMPLEX_AND_QINTS(SUPPORT)
    return capability;
  }
  void synchronizeDevice(c10::DeviceIndex index) const override { synchronize(index); }

  static c10::Stream named(c10::Device device, c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, {kTpu, checked_index(device.index())}, id);
  }
  c10::Stream getStream(c10::Device device) const override {
    return named(device, current_stream(device));
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return named(device, 0); }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    static std::atomic<c10::StreamId> last = 0;
    return named(device, ++last);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return named(stream.device(), std::exchange(current_stream(stream.device()), stream.id()));
  }
  void synchronizeStream(const c10::Stream &stream) const override {
    synchronize(stream.device_index());
  }
  // Recorded work never finishes by itself, so a poll has to finish it.
  bool queryStream(const c10::Stream &stream) const override {
    synchronizeStream(stream);
    return true;
  }

  void record(void **event, const c10::Stream &stream, c10::DeviceIndex /*index*/,
              c10::EventFlag flag) const override {
    const bool is_timed = flag != c10::EventFlag::PYTORCH_DEFAULT;
    if (is_timed) {
      synchronizeStream(stream);
    }
    destroyEvent(*event, 0);
    *event = new RecordedEvent{stream.device_index(), std::chrono::steady_clock::now()};
  }
  void destroyEvent(void *event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<RecordedEvent *>(event);
  }
  void block(void * /*event*/, const c10::Stream & /*stream*/) const override {}
  void synchronizeEvent(void *event) const override {
    if (event != nullptr) {
      synchronize(static_cast<RecordedEvent *>(event)->device);
    }
  }
  bool queryEvent(void *event) const override {
    synchronizeEvent(event);
    return true;
  }
  double elapsedTime(void *first, void *second, c10::DeviceIndex /*index*/) const override {
    const auto elapsed =
        static_cast<RecordedEvent *>(second)->time - static_cast<RecordedEvent *>(first)->time;
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return count > 0; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return engine_is_started(); }
  c10::DeviceIndex deviceCount() const override {
    return static_cast<c10::DeviceIndex>(device_count());
  }
  c10::DeviceIndex getCurrentDevice() const override { return current; }
  void setCurrentDevice(c10::DeviceIndex index) const override { current = checked_index(index); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    return std::exchange(current, checked_index(index));
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
    return exchangeDevice(index);
  }
  const at::Generator &getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(index);
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return new_generator(index);
  }
  at::Allocator *getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  bool isPinnedPtr(const void *data) const override { return is_pinned(data); }
  void resizePrivateUse1Bytes(const c10::Storage &storage, size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

}  // namespace

void register_device(int device_count, bool is_tpu) {
  count = device_count;
  may_hide = is_tpu;
  // PyTorch may use both while the process exits, so they are never destroyed.
  static const auto *const guard = new Guard;
  static auto *const hooks = new Hooks;
  c10::impl::registerDeviceGuard(kTpu, guard);
  at::RegisterPrivateUse1HooksInterface(hooks);
}

int device_count() {
  for (const char *variable : {"TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES"}) {
    const char *text = may_hide ? std::getenv(variable) : nullptr;
    int listed = 0;
    for (; text != nullptr && *text != '\0'; text++) {
      listed += static_cast<int>(std::isdigit(text[0]) != 0 && std::isdigit(text[1]) == 0);
    }
    if (listed > 0) {
      return std::min<int>(listed, count);
    }
  }
  return count;
}

void settle_device_count(int device_count) {
  count = device_count;
  may_hide = false;
}

c10::DeviceIndex checked_index(c10::DeviceIndex index) {
  TORCH_CHECK(index < device_count(), "there is no tpu:", static_cast<int>(index),
              ", since the device count is ", device_count());
  return index < 0 ? current : index;
}

int ready_device(c10::DeviceIndex index) {
  if (!engine_is_started()) {
    call_python("start_runtime");
  }
  return checked_index(index);
}

}  // namespace torch_tpu
