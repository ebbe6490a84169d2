// Turns a tensor's sizes, strides and offset into reshapes, slices, transposes and broadcasts of
// its storage's value, with a gather as the last resort. The offset stays a run-time input.
#pragma once

#include "engine/value.h"

typedef struct {
  bool possible;
  bool by_index;  // The gather. Its one start is the offset.
  int start_count;
  DType dtype;  // The tensor's.
  Shape whole;  // Of the value, seen as elements of that type.
  Shape view;
  int64_t strides[MAX_RANK];
  // The value is reshaped to `split`, and each axis is sliced to `window`.
  Shape split, window;
  int64_t steps[MAX_RANK];
} Access;

// Whether the device can see the value as elements of `dtype`: of the same size, or as the parts of
// complex numbers and back.
static inline bool access_can_reinterpret(const Value *value, DType dtype) {
  if (dtype_of_parts(value->dtype) == dtype_of_parts(dtype)) {
    return value->dtype == dtype || value_bytes(value) % dtype_bytes(dtype) == 0;
  }
  return dtype_bytes(value->dtype) == dtype_bytes(dtype) &&
         !dtype_in(value->dtype, BOOLS | COMPLEXES) && !dtype_in(dtype, BOOLS | COMPLEXES);
}

// Gives NULL if the tensor is the whole value in order. `out_starts` has room for MAX_RANK.
Status access_find(Device *device, const Value *value, const Argument *tensor,
                   const Access **out_access, Number *out_starts);

// Whether writing through it replaces every element of the value.
static inline bool access_covers(const Access *access) { return !access || !access->start_count; }

// In both, the starts are the scalars from `first_slot`.
Ref access_read(Graph *g, const Access *access, Ref value, int first_slot);
Ref access_write(Graph *g, const Access *access, Ref value, Ref written, int first_slot);
