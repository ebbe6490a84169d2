// The binding does not link to Python. It calls back through operators whose kernels are written in
// Python, so that PyTorch takes the GIL and carries any exception to the caller unchanged.
#pragma once

#include <cstdint>

namespace torch_tpu {

// `name` is that of a function that _native.register_callbacks was given. Zero if it returns None.
int64_t call_python(const char *name);
// For when the interpreter is about to end. Later calls do nothing.
void stop_calling_python();

}  // namespace torch_tpu
