#include "binding/core.h"

#include "binding/interrupts.h"
#include "binding/python.h"

namespace torch_tpu {

namespace {

thread_local int64_t raise_count = 0;

}  // namespace

int64_t errors_raised() { return raise_count; }

void raise(Status status) {
  raise_count++;
  const std::string message = status->message;
  const StatusCode code = status->code;
  status_free(status);
  if (code == STATUS_INTERRUPTED) {
    rethrow_interruption();
  }
  if (code == STATUS_OUT_OF_MEMORY) {
    call_python("drop_unfinished_state");
  }
  TORCH_CHECK_INDEX(code != STATUS_BAD_INDEX, message);
  TORCH_CHECK_WITH(OutOfMemoryError, code != STATUS_OUT_OF_MEMORY, message);
  TORCH_CHECK(false, message);
}

// The core's name and PyTorch's.
// clang-format off
#define DTYPE_PAIRS(X)                                                          \
  X(BOOL, Bool) X(U8, Byte) X(U16, UInt16) X(U32, UInt32) X(U64, UInt64)        \
  X(I8, Char) X(I16, Short) X(I32, Int) X(I64, Long)                            \
  X(E4M3FN, Float8_e4m3fn) X(E4M3FNUZ, Float8_e4m3fnuz)                         \
  X(E5M2, Float8_e5m2) X(E5M2FNUZ, Float8_e5m2fnuz)                             \
  X(F16, Half) X(BF16, BFloat16) X(F32, Float) X(F64, Double)                   \
  X(C64, ComplexFloat) X(C128, ComplexDouble)
// clang-format on

std::optional<DType> core_dtype(c10::ScalarType type) {
#define TO_CORE(core, torch) \
  case c10::ScalarType::torch: return DTYPE_##core;
  switch (type) {
    DTYPE_PAIRS(TO_CORE)
    default: return std::nullopt;
  }
}

c10::ScalarType torch_dtype(DType dtype) {
#define TO_TORCH(core, torch) \
  case DTYPE_##core: return c10::ScalarType::torch;
  switch (dtype) {
    DTYPE_PAIRS(TO_TORCH)
    default: return c10::ScalarType::Undefined;
  }
}

std::optional<DType> device_dtype(c10::ScalarType type) {
  const std::optional<DType> dtype = core_dtype(type);
  return dtype && engine_computes_with(*dtype) ? dtype : std::nullopt;
}

Shape stored_shape(c10::ScalarType type, Shape shape) {
  if (c10::elementSize(type) > static_cast<size_t>(dtype_bytes(stored_dtype(type)))) {
    shape_append(&shape, 2);
  }
  return shape;
}

DType stored_dtype(c10::ScalarType type) {
  if (const auto dtype = device_dtype(type)) {
    return *dtype;
  }
  switch (c10::elementSize(type)) {
    case 1: return DTYPE_U8;
    case 2: return DTYPE_U16;
    case 4: return DTYPE_U32;
    default: return DTYPE_U64;
  }
}

}  // namespace torch_tpu
