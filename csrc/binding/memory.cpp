#include "binding/memory.h"

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>

#include <bit>
#include <map>
#include <mutex>

#include "binding/device.h"

namespace torch_tpu {
namespace {

void release(void *storage) { storage_release(static_cast<Storage *>(storage)); }

c10::DataPtr data_pointer(Storage *storage) {
  const c10::Device device(kTpu, static_cast<c10::DeviceIndex>(storage_device(storage)));
  return {std::bit_cast<void *>(storage_address(storage)), storage, release, device};
}

c10::CachingAllocator::Stat stat_of(const Amount &amount) {
  return {amount.current, amount.peak, amount.allocated, amount.freed};
}

struct Allocator final : c10::DeviceAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    const Shape shape = shape_to_store({}, {}, static_cast<int64_t>(bytes));
    Storage *storage = nullptr;
    check(storage_create(ready_device(-1), DTYPE_U8, &shape, &storage));
    return data_pointer(storage);
  }
  void copy_data(void * /*target*/, const void * /*source*/, size_t /*bytes*/) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "tpu memory has no address to copy from");
  }
  bool initialized() override { return engine_is_started(); }
  void emptyCache(c10::MempoolId_t /*pool*/) override { engine_collect(); }
  // The plugin keeps memory for as long as work needs it.
  void recordStream(const c10::DataPtr & /*data*/, c10::Stream /*stream*/) override {}
  void resetAccumulatedStats(c10::DeviceIndex index) override { memory_use(index, RESET_TOTALS); }
  void resetPeakStats(c10::DeviceIndex index) override { memory_use(index, RESET_PEAKS); }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const MemoryUse use = memory_use(index);
    c10::CachingDeviceAllocator::DeviceStats stats;
    for (auto *bytes : {&stats.allocated_bytes, &stats.reserved_bytes, &stats.active_bytes,
                        &stats.requested_bytes}) {
      bytes->front() = stat_of(use.bytes);
    }
    stats.reserved_bytes.front().peak = use.peak_with_temporaries;
    for (auto *count : {&stats.allocation, &stats.segment, &stats.active}) {
      count->front() = stat_of(use.allocations);
    }
    stats.num_device_alloc = use.allocations.allocated;
    stats.num_device_free = use.allocations.freed;
    stats.num_ooms = use.refusals;
    return stats;
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    const MemoryUse use = memory_use(index);
    return {std::max<int64_t>(use.limit - use.bytes.current, 0), use.capacity};
  }
};

// PyTorch may free tensors while the process exits, so the allocators are never destroyed.
Allocator *device_allocator() {
  static auto *const allocator = new Allocator;
  return allocator;
}

// PJRT stages transfers itself, so pinned memory is ordinary memory that is remembered as pinned.
struct PinnedAllocator final : at::HostAllocator {
  std::mutex mutex;
  std::map<const char *, size_t> blocks;
  at::HostStats stats;

  static PinnedAllocator &instance() {
    static auto *const allocator = new PinnedAllocator;
    return *allocator;
  }
  static void free(void *data) {
    const std::scoped_lock lock(instance().mutex);
    if (const auto block = instance().blocks.extract(static_cast<char *>(data))) {
      instance().stats.allocations.decrease(1);
      instance().stats.allocated_bytes.decrease(block.mapped());
    }
    c10::free_cpu(data);
  }
  c10::DataPtr allocate(size_t bytes) override {
    void *data = c10::alloc_cpu(bytes);
    const std::scoped_lock lock(mutex);
    blocks[static_cast<char *>(data)] = bytes;
    stats.allocations.increase(1);
    stats.allocated_bytes.increase(bytes);
    return {data, data, free, c10::kCPU};
  }
  void copy_data(void *target, const void *source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }
  // A copy is done with the host's memory when it returns, and no freed block is kept.
  bool record_event(void * /*data*/, void * /*context*/, c10::Stream /*stream*/) override {
    return true;
  }
  void empty_cache() override {}
  at::HostStats get_stats() override {
    const std::scoped_lock lock(mutex);
    return stats;
  }
  void reset_accumulated_stats() override {
    const std::scoped_lock lock(mutex);
    stats.allocations.reset_accumulated();
    stats.allocated_bytes.reset_accumulated();
  }
  void reset_peak_stats() override {
    const std::scoped_lock lock(mutex);
    stats.allocations.reset_peak();
    stats.allocated_bytes.reset_peak();
  }
};

}  // namespace

void register_allocators() {
  c10::SetAllocator(kTpu, device_allocator());
  at::setHostAllocator(kTpu, &PinnedAllocator::instance());
  // A forked child frees the pinned tensors that it inherits.
  const auto unlock = [] { PinnedAllocator::instance().mutex.unlock(); };
  pthread_atfork([] { PinnedAllocator::instance().mutex.lock(); }, unlock, unlock);
}

MemoryUse memory_use(c10::DeviceIndex index, MemoryReset reset) {
  MemoryUse use;
  check(engine_memory(ready_device(index), reset, &use));
  return use;
}

c10::Allocator *pinned_allocator() { return &PinnedAllocator::instance(); }

bool is_pinned(const void *data) {
  PinnedAllocator &pinned = PinnedAllocator::instance();
  const std::scoped_lock lock(pinned.mutex);
  const auto *byte = static_cast<const char *>(data);
  auto block = pinned.blocks.upper_bound(byte);
  if (block == pinned.blocks.begin()) {
    return false;
  }
  --block;
  return byte < block->first + block->second;
}

Storage *core_storage(const c10::Storage &storage) {
  auto *core = storage.data_ptr().cast_context<Storage>(release);
  // Pickling wraps a storage's bare address in a tensor of its own.
  if (core == nullptr) {
    check(storage_find(ready_device(storage.device().index()),
                       std::bit_cast<uintptr_t>(storage.data()),
                       static_cast<int64_t>(storage.nbytes()), &core));
  }
  return core;
}

c10::Storage wrap_storage(Storage *storage) {
  return c10::make_intrusive<c10::StorageImpl>(c10::StorageImpl::use_byte_size_t(),
                                               storage_bytes(storage), data_pointer(storage),
                                               device_allocator(), /*resizable=*/true);
}

at::Tensor tensor_on(c10::Storage storage, c10::ScalarType type, c10::IntArrayRef sizes,
                     c10::IntArrayRef strides, int64_t offset) {
  const auto key =
      storage.device_type() == kTpu ? c10::DispatchKey::PrivateUse1 : c10::DispatchKey::CPU;
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(key), c10::scalarTypeToTypeMeta(type));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return tensor;
}

Shape shape_to_store(c10::IntArrayRef sizes, c10::IntArrayRef strides, int64_t elements) {
  if (sizes.size() <= MAX_TENSOR_RANK && c10::multiply_integers(sizes) == elements) {
    const Shape shape = shape_of(sizes.data(), static_cast<int>(sizes.size()));
    return shape_in_memory(&shape, strides.data());
  }
  return shape_of(&elements, elements == 1 ? 0 : 1);
}

c10::Storage empty_storage(int device, c10::ScalarType type, const Shape &shape) {
  Storage *storage = nullptr;
  const Shape stored = stored_shape(type, shape);
  check(storage_create(device, stored_dtype(type), &stored, &storage));
  return wrap_storage(storage);
}

void replace_storage(const c10::Storage &storage, const c10::Storage &replacement) {
  if (storage.nbytes() == replacement.nbytes()) {
    check(storage_assign(core_storage(storage), core_storage(replacement)));
  } else {
    storage.set_data_ptr_noswap(replacement.set_data_ptr({}));
    storage.set_nbytes(replacement.nbytes());
  }
}

void resize_storage(const c10::Storage &storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  DType dtype = DTYPE_U8;
  check(storage_dtype(core_storage(storage), &dtype));
  const c10::ScalarType type = bytes % dtype_bytes(dtype) == 0 ? torch_dtype(dtype) : c10::kByte;
  const auto elements = static_cast<int64_t>(bytes / c10::elementSize(type));
  const c10::Storage resized =
      empty_storage(storage.device().index(), type, shape_to_store({}, {}, elements));
  const auto kept =
      std::min(elements, static_cast<int64_t>(storage.nbytes() / c10::elementSize(type)));
  tensor_on(resized, type, {kept}, {1}).copy_(tensor_on(storage, type, {kept}, {1}));
  replace_storage(storage, resized);
}

}  // namespace torch_tpu
