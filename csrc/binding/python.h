// The binding does not link to Python. It calls back through operators whose kernels are written in
// Python, so that PyTorch takes the GIL and carries any exception to the caller unchanged.
#pragma once

#include <ATen/core/ivalue.h>

namespace torch_tpu {

// `name` is that of a function that _native.define was given.
c10::IValue call_python(const char *name, std::vector<c10::IValue> arguments = {});
// For when the interpreter is about to end. Later calls only return None.
void stop_calling_python();

}  // namespace torch_tpu
