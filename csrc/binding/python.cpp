#include "binding/python.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace torch_tpu {
namespace {

std::atomic<bool> is_exiting = false;

}  // namespace

int64_t call_python(const char *name) {
  const auto op = c10::Dispatcher::singleton().findSchema({std::string("torch_tpu::") + name, ""});
  torch::jit::Stack stack;
  // PyTorch's own exit handler may have removed it.
  if (op && !is_exiting) {
    op->redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  }
  return !stack.empty() && stack[0].isInt() ? stack[0].toInt() : 0;
}

void stop_calling_python() { is_exiting = true; }

}  // namespace torch_tpu
