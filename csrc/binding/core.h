// The C core as seen from C++, and the device's name in PyTorch.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <optional>
#include <vector>

extern "C" {
#include "engine/engine.h"
}

namespace torch_tpu {

using Tensors = std::vector<at::Tensor>;

constexpr c10::DeviceType kTpu = c10::DeviceType::PrivateUse1;

// Throws the exception that PyTorch would, and frees the status.
[[noreturn]] void raise(Status status);

// How often this thread has done so.
int64_t errors_raised();

inline void check(Status status) {
  if (status != nullptr) {
    raise(status);
  }
}

// Nothing for the types that the core cannot compute with.
std::optional<DType> core_dtype(c10::ScalarType type);
// Nor, on a TPU, for float64 and complex128.
std::optional<DType> device_dtype(c10::ScalarType type);
// Those are stored as unsigned integers of the same size, or complex128 as pairs of them.
DType stored_dtype(c10::ScalarType type);
Shape stored_shape(c10::ScalarType type, Shape shape);
c10::ScalarType torch_dtype(DType dtype);

}  // namespace torch_tpu
