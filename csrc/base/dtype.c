#include "base/dtype.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define DTYPE_ROW(name, kind, bytes, text, pjrt) {kind, bytes, text},
const DTypeInfo dtype_info[DTYPE_COUNT] = {DTYPES(DTYPE_ROW)};

static uint64_t all_ones(DType dtype) { return UINT64_MAX >> (64 - 8 * dtype_bytes(dtype)); }

uint64_t number_bits(Number number, DType dtype) {
  double real = number_to_double(number);
  if (dtype == DTYPE_BOOL) {
    return real != 0;
  }
  if (dtype == DTYPE_F64) {
    return (uint64_t)number_real(real).integer;
  }
  if (dtype == DTYPE_F32) {
    float narrow = number.is_float ? (float)number.real : (float)number.integer;
    uint32_t bits;
    memcpy(&bits, &narrow, sizeof bits);
    return bits;
  }
  if (number.is_float) {
    number.integer = fabs(real) < 0x1p63 ? (int64_t)real : INT64_MIN;
  }
  return (uint64_t)number.integer & all_ones(dtype);
}

Number dtype_highest(DType dtype) {
  switch (dtype_kind(dtype)) {
    case KIND_BOOL: return number_integer(1);
    case KIND_UNSIGNED: return number_integer((int64_t)all_ones(dtype));
    case KIND_SIGNED: return number_integer((int64_t)(all_ones(dtype) >> 1));
    default: return number_real(INFINITY);
  }
}

Number dtype_lowest(DType dtype) {
  switch (dtype_kind(dtype)) {
    case KIND_BOOL:
    case KIND_UNSIGNED: return number_integer(0);
    case KIND_SIGNED: return number_integer(-dtype_highest(dtype).integer - 1);
    default: return number_real(-INFINITY);
  }
}

double dtype_largest_finite(DType dtype) {
  switch (dtype) {
    case DTYPE_E4M3FN: return 448;
    case DTYPE_E4M3FNUZ: return 240;
    case DTYPE_E5M2:
    case DTYPE_E5M2FNUZ: return 57344;
    case DTYPE_F16: return 65504;
    case DTYPE_BF16: return 0x1.fep127;
    case DTYPE_F32: return FLT_MAX;
    case DTYPE_F64: return DBL_MAX;
    default: return number_to_double(dtype_highest(dtype));
  }
}
