// What a lowering uses to read its arguments and to state its results and conditions.
//
// A lowering declines whatever it does not handle, and whatever PyTorch would reject. The call then
// goes to PyTorch's CPU kernel, which computes it or raises its own error.
#pragma once

#include "ir/formulas.h"
#include "ops/fragment.h"
#include "ops/operator.h"

struct Lowering {
  Graph *g;
  const Call *call;
  const Operator *op;
  Fragment *fragment;
  int *slots;    // For each argument: which tensor or which scalar of the call it is.
  Ref *tensors;  // For each argument.
  Ref fault;
  Ref *values;  // For each result.
};

// Declines unless `condition` holds, and returns whether the lowering is still free of errors.
bool require(Lowering *l, bool condition);
// The same, but raises. It serves operators that have no CPU kernel to say what is wrong.
bool demand(Lowering *l, bool condition, const char *expectation);

// Arguments, by position. One past the schema's end is None, so overloads can share a lowering.
enum { NO_ARGUMENT = -1 };
const Argument *argument(const Lowering *l, int position);
bool is_given(const Lowering *l, int position);
bool is_tensor(const Lowering *l, int position);
int list_count(const Lowering *l, int position);
// The position of a list's item.
int list_item(const Lowering *l, int position, int index);
// Zero for None.
int64_t integer(const Lowering *l, int position);
bool text_is(const Lowering *l, int position, const char *text);
DType dtype_or(const Lowering *l, int position, DType otherwise);
// For a list with one item a spatial axis, or one for all. `otherwise` if it is empty.
int64_t spatial_integer(Lowering *l, int position, int axis, int64_t otherwise);
// The shape that a list of integers gives.
Shape shape_in(Lowering *l, int position);
// A dimension, which may count from the end. As in PyTorch, a 0-d tensor has one.
int axis_in(Lowering *l, int position, int rank);
// A dimension or a list of them. None and the empty list mean all.
AxisSet axes_in(Lowering *l, int position, int rank);
// Whether the scalar is compiled in, by the row's `bakes`, and has this value.
bool is_baked(const Lowering *l, int position, double value);
bool call_bakes(const Call *call, int position);

// A tensor on the device, of one of these kinds.
Ref tensor(Lowering *l, int position, Kinds kinds);
// A tensor or scalar, converted. NO_NODE for anything else.
Ref operand(Lowering *l, int position, DType dtype);
// The same, but a Python number must fit `dtype`.
Ref checked_operand(Lowering *l, int position, DType dtype);
// PyTorch's conversion.
Ref cast(Graph *g, Ref x, DType dtype);
// PyTorch computes narrower floats in float32, and rounds once an operator.
DType compute_dtype(DType dtype);
Ref widen(Graph *g, Ref x);
// Gives a 0-d array one axis.
Ref at_least_1d(Graph *g, Ref x);

// Each call's scalar must lie in [low, high], or it is declined.
void require_between(Lowering *l, int position, double low, double high);
// Likewise, the first scalar must not exceed the second.
void require_ordered(Lowering *l, int first, int second);
// If any element of `is_bad` is true, the next read raises.
void fault_if(Lowering *l, Ref is_bad, FaultKind kind);
// The indices at `position` for an axis of `size`, checked, and made non-negative if `wraps`.
Ref checked_indices(Lowering *l, int position, int64_t size, bool wraps, FaultKind kind);

// Results, in the schema's order.
void result(Lowering *l, Ref value);
void result_strided(Lowering *l, Ref value, const int64_t *strides);
// Laid out as PyTorch's empty_like of that argument.
void result_like(Lowering *l, Ref value, int position);
// Channels last if `channels_last` is true and its rank allows it, and otherwise contiguous.
void result_image(Lowering *l, Ref value, bool channels_last);
// Reads a backward operator's mask. If the item is false, it adds an undefined result.
bool wants_result(Lowering *l, int position, int item);
void result_into(Lowering *l, Ref value, int position);
void result_undefined(Lowering *l);
// After the last result. The call waits for `is_bad`, and goes to the CPU kernel if any element is
// true. It serves errors that depend on values and that callers catch at the call.
void decline_if(Lowering *l, Ref is_bad);
