// Element types, and single numbers of them.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// 8-bit floats are a kind of their own, since PyTorch stores and converts them but has next to no
// arithmetic for them.
typedef enum {
  KIND_BOOL,
  KIND_UNSIGNED,
  KIND_SIGNED,
  KIND_FLOAT8,
  KIND_FLOAT,
  KIND_COMPLEX
} DTypeKind;

// Name, kind, bytes, StableHLO type, PJRT type.
#define DTYPES(X)                                       \
  X(BOOL, KIND_BOOL, 1, "i1", PRED)                     \
  X(U8, KIND_UNSIGNED, 1, "ui8", U8)                    \
  X(U16, KIND_UNSIGNED, 2, "ui16", U16)                 \
  X(U32, KIND_UNSIGNED, 4, "ui32", U32)                 \
  X(U64, KIND_UNSIGNED, 8, "ui64", U64)                 \
  X(I8, KIND_SIGNED, 1, "i8", S8)                       \
  X(I16, KIND_SIGNED, 2, "i16", S16)                    \
  X(I32, KIND_SIGNED, 4, "i32", S32)                    \
  X(I64, KIND_SIGNED, 8, "i64", S64)                    \
  X(E4M3FN, KIND_FLOAT8, 1, "f8E4M3FN", F8E4M3FN)       \
  X(E5M2, KIND_FLOAT8, 1, "f8E5M2", F8E5M2)             \
  X(E4M3FNUZ, KIND_FLOAT8, 1, "f8E4M3FNUZ", F8E4M3FNUZ) \
  X(E5M2FNUZ, KIND_FLOAT8, 1, "f8E5M2FNUZ", F8E5M2FNUZ) \
  X(F16, KIND_FLOAT, 2, "f16", F16)                     \
  X(BF16, KIND_FLOAT, 2, "bf16", BF16)                  \
  X(F32, KIND_FLOAT, 4, "f32", F32)                     \
  X(F64, KIND_FLOAT, 8, "f64", F64)                     \
  X(C64, KIND_COMPLEX, 8, "complex<f32>", C64)          \
  X(C128, KIND_COMPLEX, 16, "complex<f64>", C128)

#define DTYPE_ENUMERATOR(name, ...) DTYPE_##name,
typedef enum { DTYPES(DTYPE_ENUMERATOR) DTYPE_COUNT } DType;

typedef struct {
  DTypeKind kind;
  int bytes;
  const char *name;
} DTypeInfo;

extern const DTypeInfo dtype_info[DTYPE_COUNT];

static inline int dtype_bytes(DType dtype) { return dtype_info[dtype].bytes; }
static inline DTypeKind dtype_kind(DType dtype) { return dtype_info[dtype].kind; }
static inline bool dtype_is_float(DType dtype) { return dtype_kind(dtype) == KIND_FLOAT; }
static inline bool dtype_is_float8(DType dtype) { return dtype_kind(dtype) == KIND_FLOAT8; }
static inline bool dtype_is_complex(DType dtype) { return dtype_kind(dtype) == KIND_COMPLEX; }

// The type of a complex type's parts. Any other type is its own.
static inline DType dtype_of_parts(DType dtype) {
  return dtype == DTYPE_C64 ? DTYPE_F32 : dtype == DTYPE_C128 ? DTYPE_F64 : dtype;
}

// The narrowest complex type that holds this float or complex one.
static inline DType dtype_as_complex(DType dtype) {
  return dtype_of_parts(dtype) == DTYPE_F64 ? DTYPE_C128 : DTYPE_C64;
}

// Sets of kinds.
typedef unsigned Kinds;
enum {
  NO_KIND = 0,
  BOOLS = 1 << KIND_BOOL,
  INTEGERS = 1 << KIND_UNSIGNED | 1 << KIND_SIGNED,
  FLOAT8S = 1 << KIND_FLOAT8,
  FLOATS = 1 << KIND_FLOAT,
  BITS = BOOLS | INTEGERS,
  NUMBERS = INTEGERS | FLOATS,
  REALS = BOOLS | NUMBERS,
  COMPLEXES = 1 << KIND_COMPLEX,
  INEXACT = FLOATS | COMPLEXES,
  ALL_NUMBERS = NUMBERS | COMPLEXES,
  COMPUTABLE = REALS | COMPLEXES,
  ANY_KIND = COMPUTABLE | FLOAT8S,
};

static inline bool dtype_in(DType dtype, Kinds kinds) { return (kinds >> dtype_kind(dtype)) & 1; }

// One real number. Booleans are the integers 0 and 1.
typedef struct {
  bool is_float;
  union {
    int64_t integer;
    double real;
  };
} Number;

static inline Number number_integer(int64_t integer) {
  Number number = {.is_float = false, .integer = integer};
  return number;
}

static inline Number number_real(double real) {
  Number number = {.is_float = true, .real = real};
  return number;
}

static inline double number_to_double(Number number) {
  return number.is_float ? number.real : (double)number.integer;
}

// The bits of `number` as a `dtype`, in the low end. Of the floats, only F32 and F64.
uint64_t number_bits(Number number, DType dtype);
// The ends of a type's order. For floats they are the infinities.
Number dtype_lowest(DType dtype);
Number dtype_highest(DType dtype);
double dtype_largest_finite(DType dtype);
