#include "ops/promotion.h"

DType promote_types(Lowering *l, DType a, DType b) {
  if (a == b) {
    return a;
  }
  require(l, !dtype_is_float8(a) && !dtype_is_float8(b));
  DType lower = MIN(a, b);
  DType higher = MAX(a, b);
  if (dtype_category(a) != dtype_category(b)) {
    require(l, dtype_kind(higher) != KIND_UNSIGNED || higher == DTYPE_U8);
    return lower == DTYPE_F64 ? DTYPE_C128 : higher;
  }
  if (lower == DTYPE_F16 && higher == DTYPE_BF16) {
    return DTYPE_F32;
  }
  // PyTorch promotes no unsigned type but the byte.
  require(l, dtype_kind(higher) != KIND_UNSIGNED &&
                 (dtype_kind(lower) != KIND_UNSIGNED || lower == DTYPE_U8));
  return lower == DTYPE_U8 && higher == DTYPE_I8 ? DTYPE_I16 : higher;
}

DType promote_arguments(Lowering *l, int first, int count) {
  // A lower rank here counts only if its category is higher.
  enum { ARRAYS, ZERO_DIMENSIONAL, PYTHON_NUMBERS, RANKS };
  DType best[RANKS] = {DTYPE_BOOL, DTYPE_BOOL, DTYPE_BOOL};
  bool is_seen[RANKS] = {false};
  for (int position = first; position < first + count; position++) {
    const Argument *given = argument(l, position);
    if (given->kind != ARGUMENT_TENSOR && given->kind != ARGUMENT_SCALAR) {
      continue;
    }
    int rank = given->count ? ARRAYS : ZERO_DIMENSIONAL + given->is_python_number;
    DType dtype = given->dtype;
    if (given->is_python_number && dtype_in(dtype, INEXACT)) {
      dtype =
          dtype_is_float(dtype) ? l->call->default_float : dtype_as_complex(l->call->default_float);
    }
    best[rank] = is_seen[rank] ? promote_types(l, best[rank], dtype) : dtype;
    is_seen[rank] = true;
  }
  DType common = best[ARRAYS];
  for (int rank = ZERO_DIMENSIONAL; rank < RANKS; rank++) {
    if (dtype_category(best[rank]) > dtype_category(common)) {
      // A float keeps its precision beside a complex number, and the device has no complex half.
      require(l, common != DTYPE_F16 && !dtype_is_float8(common));
      common = dtype_is_float(common) ? dtype_as_complex(common) : best[rank];
    }
  }
  return common;
}
