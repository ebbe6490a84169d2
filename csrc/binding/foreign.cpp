// The operators with which src/torch_tpu/_pallas puts an exported function into our programs.
#include <torch/library.h>

#include "binding/call.h"
#include "binding/device.h"

extern "C" {
#include "ir/module.h"
#include "ops/foreign.h"
}

namespace torch_tpu {
namespace {

// `results` are meta tensors. Nothing if the device cannot hold one of them.
std::optional<int64_t> define_module(const std::string &text, const std::string &entry,
                                     at::TensorList results) {
  std::vector<ArrayType> types;
  for (const at::Tensor &result : results) {
    const std::optional<DType> dtype = core_dtype(result.scalar_type());
    if (!dtype || result.dim() > MAX_TENSOR_RANK) {
      return std::nullopt;
    }
    types.push_back({*dtype, shape_of(result.sizes().data(), static_cast<int>(result.dim()))});
  }
  TORCH_CHECK(!types.empty(), "a module must have a result");
  const Module module = {text.c_str(), entry.c_str(), types.data(), static_cast<int>(types.size())};
  int number = 0;
  check(module_define(&module, &number));
  return number;
}

// No results if the device declines.
std::vector<at::Tensor> call_module(int64_t device, int64_t module,
                                    const c10::List<at::Tensor> &inputs,
                                    const c10::List<int64_t> &reuses) {
  static const c10::OperatorHandle handle =
      c10::Dispatcher::singleton().findSchemaOrThrow("torch_tpu::call_module", "");
  FlatCall call(handle, operator_for_modules());
  call.set_device(
      static_cast<c10::DeviceIndex>(ready_device(static_cast<c10::DeviceIndex>(device))));
  const std::array<c10::IValue, 3> arguments = {module, inputs, reuses};
  call.add(arguments, {Role::kPlain, Role::kPlain, Role::kPlain});
  std::vector<Result> results(reuses.size());
  std::vector<Storage *> storages(reuses.size());
  Outcome outcome = {results.data(), storages.data(), 0};
  std::vector<at::Tensor> made;
  if (call.record(false, outcome)) {
    for (int i = 0; i < outcome.count; i++) {
      made.push_back(new_tensor(outcome, i));
    }
  }
  return made;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_tpu, own) {
  own.def("define_module", define_module);
  own.def("call_module", call_module);
}

}  // namespace torch_tpu
