#include "binding/python.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace torch_tpu {
namespace {

std::atomic<bool> is_exiting = false;

}  // namespace

c10::IValue call_python(const char *name, std::vector<c10::IValue> arguments) {
  const auto op = c10::Dispatcher::singleton().findSchema({std::string("torch_tpu::") + name, ""});
  // PyTorch's own exit handler may have removed it.
  if (!op || is_exiting) {
    return {};
  }
  op->redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &arguments);
  return arguments.empty() ? c10::IValue() : arguments[0];
}

void stop_calling_python() { is_exiting = true; }

}  // namespace torch_tpu
