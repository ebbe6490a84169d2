#include "binding/host.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/MemoryOverlap.h>

#include <mutex>
#include <set>
#include <unordered_map>

#include "binding/device.h"
#include "binding/generator.h"
#include "binding/memory.h"
#include "binding/transfer.h"

namespace torch_tpu {
namespace {

std::atomic<bool> is_forbidden = false;

// Batch normalisation updates its running statistics, though its schema does not say so.
bool is_written(const c10::Argument &parameter) {
  return (parameter.alias_info() != nullptr && parameter.alias_info()->isWrite()) ||
         parameter.name().starts_with("running_");
}

bool may_stay_on_host(const c10::Argument &parameter, const at::Tensor &tensor) {
  return (tensor.dim() == 0 && !is_written(parameter)) || parameter.name() == "indices" ||
         parameter.name().ends_with("lengths");
}

// Whether the kernel only filled a part of a storage, whose other parts other threads may write.
// The device must be able to copy that part, or the copy would come back here.
bool is_same_part(const at::Tensor &original, const at::Tensor &copy) {
  const size_t stored = original.storage().nbytes();
  return original.nbytes() < stored && stored == copy.storage().nbytes() &&
         stored % original.itemsize() == 0 && original.dim() < MAX_TENSOR_RANK &&
         original.sizes() == copy.sizes() && original.strides() == copy.strides() &&
         original.is_conj() == copy.is_conj() && original.is_neg() == copy.is_neg() &&
         at::has_internal_overlap(original) != at::MemOverlap::Yes;
}

void announce(const c10::OperatorHandle &op) {
  static std::mutex mutex;
  static std::set<std::string> announced;
  const std::string name = c10::toString(op.operator_name());
  TORCH_CHECK(!is_forbidden, name,
              " would run on the host, and TORCH_TPU_HOST_FALLBACK is 'error'");
  engine_count(COUNTER_HOST_FALLBACKS, 1);
  std::unique_lock lock(mutex);
  const bool is_new = announced.insert(op.operator_name().name).second;
  lock.unlock();
  if (is_new) {
    TORCH_WARN(name, " runs on the host for these arguments, which is slow. ",
               "torch.tpu.stats()['host_fallbacks'] counts such calls.");
  }
}

class HostCall {
 public:
  HostCall(const c10::OperatorHandle &op, c10::ArrayRef<c10::IValue> arguments) : op_(op) {
    for (size_t i = 0; i < arguments.size(); i++) {
      survey(op.schema().arguments()[i], arguments[i]);
    }
  }

  void survey(const c10::Argument &parameter, const c10::IValue &value) {
    if (value.isDevice() && value.toDevice().type() == kTpu) {
      note_device({kTpu, checked_index(value.toDevice().index())});
    }
    map_tensors(value, [&](const at::Tensor &tensor) {
      require_dense(tensor);
      if (!tensor.is_cpu() || !may_stay_on_host(parameter, tensor)) {
        note_device(tensor.device());
      }
      storages_[tensor.storage().unsafeGetStorageImpl()].views++;
      return tensor;
    });
  }

  c10::IValue to_host(const c10::Argument &parameter, const c10::IValue &value) {
    if (value.isDevice()) {
      return c10::Device(c10::kCPU);
    }
    if (parameter.name() == "generator") {
      return at::detail::createCPUGenerator(
          next_random_key(value.toOptional<at::Generator>(), index()));
    }
    return map_tensors(value, [&](const at::Tensor &tensor) {
      return tensor.is_cpu() ? tensor : mirror(tensor, is_written(parameter));
    });
  }

  void write_back() const {
    for (const auto &[original, copy] : written_) {
      if (is_same_part(original, copy)) {
        original.copy_(copy);
        continue;
      }
      replace_storage(original.storage(), upload_storage(copy, index()));
      original._set_conj(copy.is_conj());
      original._set_neg(copy.is_neg());
      if (original.sizes() != copy.sizes() || original.strides() != copy.strides()) {
        original.unsafeGetTensorImpl()->set_sizes_and_strides(copy.sizes(), copy.strides(),
                                                              copy.storage_offset());
      }
    }
  }

  c10::IValue to_device(const c10::IValue &value) const {
    return map_tensors(value, [&](const at::Tensor &tensor) {
      for (const auto &[original, copy] : written_) {
        if (copy.is_same(tensor)) {
          return original;
        }
      }
      require_dense(tensor);
      return upload(tensor, ready_device(index()));
    });
  }

 private:
  c10::DeviceIndex index() const { return device_ ? device_->index() : -1; }

  void require_dense(const at::Tensor &tensor) const {
    TORCH_CHECK_NOT_IMPLEMENTED(
        tensor.layout() == c10::kStrided && !tensor.is_nested() && !tensor.is_quantized(),
        op_.operator_name(), ": the tpu device cannot take or make ",
        tensor.is_nested() ? "nested" : tensor.toString(), " with layout ", tensor.layout());
  }

  void note_device(c10::Device device) {
    if (device_ && *device_ != device) {
      raise_mixed_devices(op_, *device_, device);
    }
    device_ = device;
  }

  at::Tensor mirror(const at::Tensor &tensor, bool written) {
    Mirrored &mirrored = storages_[tensor.storage().unsafeGetStorageImpl()];
    if (mirrored.views == 1 && !written) {
      return download(tensor);
    }
    if (!mirrored.host) {
      mirrored.host = download_storage(tensor.storage());
    }
    for (const auto &[original, copy] : written_) {
      if (original.is_same(tensor)) {
        return copy;
      }
    }
    at::Tensor copy = same_view_on(mirrored.host, tensor);
    if (written) {
      written_.emplace_back(tensor, copy);
    }
    return copy;
  }

  struct Mirrored {
    int views = 0;
    c10::Storage host;
  };

  c10::OperatorHandle op_;
  std::optional<c10::Device> device_;
  std::unordered_map<c10::StorageImpl *, Mirrored> storages_;
  std::vector<std::pair<at::Tensor, at::Tensor>> written_;
};

}  // namespace

void forbid_host_fallback(bool forbidden) { is_forbidden = forbidden; }

void raise_mixed_devices(const c10::OperatorHandle &op, c10::Device first, c10::Device second) {
  TORCH_CHECK(false,
              "Expected all tensors to be on the same device, but found at least two devices, ",
              first, " and ", second, "! (in ", op.operator_name(), ")");
}

void require_one_device(const c10::OperatorHandle &op, c10::ArrayRef<c10::IValue> arguments) {
  const HostCall surveyed(op, arguments);
}

void run_on_host(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  TORCH_CHECK(!engine_is_capturing(), op.operator_name(), " runs on the host");
  const int64_t began = journal_begin();
  const auto &parameters = op.schema().arguments();
  const size_t first = stack->size() - parameters.size();
  HostCall call(op, torch::jit::last(*stack, parameters.size()));
  for (size_t i = 0; i < parameters.size(); i++) {
    (*stack)[first + i] = call.to_host(parameters[i], (*stack)[first + i]);
  }
  {
    // The CPU kernel's inner calls must not be recast by an autocast meant for the user's.
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  }
  // Only now, so that a bad call raises its own error and counts for nothing.
  announce(op);
  call.write_back();
  for (size_t i = first; i < stack->size(); i++) {
    (*stack)[i] = call.to_device((*stack)[i]);
  }
  journal_add(began, "host fallback", op.schema().name().c_str(), 0);
}

}  // namespace torch_tpu
