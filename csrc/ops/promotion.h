// PyTorch's type promotion.
#pragma once

#include "ops/lowering.h"

// Rises from bool through the integers and the floats to the complex types.
static inline int dtype_category(DType dtype) {
  return dtype_in(dtype, INTEGERS) ? KIND_SIGNED
         : dtype_is_float8(dtype)  ? KIND_FLOAT
                                   : (int)dtype_kind(dtype);
}

DType promote_types(Lowering *l, DType a, DType b);
// The common dtype of the tensors and scalars among `count` arguments from `first`.
DType promote_arguments(Lowering *l, int first, int count);
