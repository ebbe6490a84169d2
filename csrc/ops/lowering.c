#include "ops/lowering.h"

#include <math.h>

#include "ops/promotion.h"
#include "ops/strides.h"

bool require(Lowering *l, bool condition) {
  if (!condition) {
    graph_fail(l->g, STATUS_DECLINED, "the device does not take these arguments");
  }
  return !l->g->status;
}

bool demand(Lowering *l, bool condition, const char *expectation) {
  if (!condition) {
    graph_fail(l->g, STATUS_FAILED, "%.*s expects %s", (int)strcspn(l->op->names, ". "),
               l->op->names, expectation);
  }
  return !l->g->status;
}

// List items are addressed from here up, clear of any position in a schema.
enum { FIRST_ITEM_POSITION = 64 };

static int index_of(const Call *call, int position) {
  if (position >= FIRST_ITEM_POSITION) {
    return position - FIRST_ITEM_POSITION;
  }
  return position < call->schema_count ? position : NO_ARGUMENT;
}

const Argument *argument(const Lowering *l, int position) {
  static const Argument none = {.kind = ARGUMENT_NONE};
  int index = index_of(l->call, position);
  return index == NO_ARGUMENT ? &none : &l->call->arguments[index];
}

bool is_given(const Lowering *l, int position) {
  return argument(l, position)->kind != ARGUMENT_NONE;
}

bool is_tensor(const Lowering *l, int position) {
  return argument(l, position)->kind == ARGUMENT_TENSOR;
}

int list_count(const Lowering *l, int position) {
  return argument(l, position)->kind == ARGUMENT_LIST ? argument(l, position)->count : 0;
}

int list_item(const Lowering *l, int position, int index) {
  return index >= 0 && index < list_count(l, position)
             ? FIRST_ITEM_POSITION + argument(l, position)->first_item + index
             : NO_ARGUMENT;
}

int64_t integer(const Lowering *l, int position) {
  const Argument *given = argument(l, position);
  return given->kind == ARGUMENT_INTEGER ? given->number.integer : 0;
}

bool text_is(const Lowering *l, int position, const char *text) {
  const Argument *given = argument(l, position);
  return given->kind == ARGUMENT_TEXT && (size_t)given->count == strlen(text) &&
         memcmp(given->text, text, given->count) == 0;
}

DType dtype_or(const Lowering *l, int position, DType otherwise) {
  return is_given(l, position) ? (DType)integer(l, position) : otherwise;
}

int64_t spatial_integer(Lowering *l, int position, int axis, int64_t otherwise) {
  int count = list_count(l, position);
  require(l, count <= 1 || axis < count);
  int64_t value = count ? integer(l, list_item(l, position, count == 1 ? 0 : axis)) : otherwise;
  return require(l, value >= 0 && value < INT16_MAX) ? value : 1;
}

Shape shape_in(Lowering *l, int position) {
  Shape shape = {0};
  for (int i = 0; i < list_count(l, position); i++) {
    require(l, shape_append(&shape, integer(l, list_item(l, position, i))));
  }
  return shape;
}

int axis_in(Lowering *l, int position, int rank) {
  int64_t axis = integer(l, position);
  rank = MAX(rank, 1);
  return require(l, axis >= -rank && axis < rank) ? (int)(axis + rank) % rank : 0;
}

AxisSet axes_in(Lowering *l, int position, int rank) {
  if (argument(l, position)->kind == ARGUMENT_INTEGER) {
    return axis_set(axis_in(l, position, rank)) & axes_below(rank);
  }
  AxisSet axes = 0;
  for (int i = 0; i < list_count(l, position); i++) {
    int axis = axis_in(l, list_item(l, position, i), rank);
    require(l, !axes_have(axes, axis));
    axes |= axis_set(axis);
  }
  return (axes ? axes : ~0U) & axes_below(rank);
}

bool call_bakes(const Call *call, int position) {
  return call->op->bakes && position < call->schema_count &&
         call->arguments[position].kind == ARGUMENT_SCALAR &&
         !dtype_is_complex(call->arguments[position].dtype) &&
         call->op->bakes(position, number_to_double(call->arguments[position].number));
}

bool is_baked(const Lowering *l, int position, double value) {
  return call_bakes(l->call, position) && number_to_double(argument(l, position)->number) == value;
}

Ref tensor(Lowering *l, int position, Kinds kinds) {
  bool accepted = is_tensor(l, position) && dtype_in(argument(l, position)->dtype, kinds);
  return require(l, accepted) ? l->tensors[index_of(l->call, position)] : NO_NODE;
}

static Ref scalar(Lowering *l, int position, DType dtype) {
  int slot = l->slots[index_of(l->call, position)];
  if (!dtype_is_complex(argument(l, position)->dtype)) {
    return cast(l->g, ir_scalar(l->g, dtype_is_float8(dtype) ? DTYPE_F32 : dtype, slot), dtype);
  }
  require(l, dtype_is_complex(dtype));
  DType parts = dtype_of_parts(dtype);
  return ir_complex(l->g, ir_scalar(l->g, parts, slot), ir_scalar(l->g, parts, slot + 1));
}

Ref operand(Lowering *l, int position, DType dtype) {
  switch (argument(l, position)->kind) {
    case ARGUMENT_TENSOR: return cast(l->g, tensor(l, position, ANY_KIND), dtype);
    case ARGUMENT_SCALAR: return scalar(l, position, dtype);
    default: return NO_NODE;
  }
}

static void add_bounds(Lowering *l, int position, Bounds bounds) {
  bounds.argument = index_of(l->call, position);
  if (!VECTOR_PUSH(l->fragment->bounds, bounds)) {
    graph_absorb(l->g, STATUS_NO_HOST_MEMORY);
  }
}

Ref checked_operand(Lowering *l, int position, DType dtype) {
  require(l, !dtype_is_complex(argument(l, position)->dtype) || dtype_is_complex(dtype));
  if (argument(l, position)->kind == ARGUMENT_SCALAR && dtype_in(dtype, NUMBERS | FLOAT8S)) {
    bool is_float = dtype_in(dtype, FLOATS | FLOAT8S);
    double high = dtype_largest_finite(dtype);
    double low = is_float ? -high : number_to_double(dtype_lowest(dtype));
    if (dtype_kind(dtype) == KIND_UNSIGNED && !dtype_is_float(argument(l, position)->dtype)) {
      low = -high;  // A negative integer wraps.
    }
    bool has_infinity = dtype_is_float(dtype) || dtype == DTYPE_E5M2;
    add_bounds(l, position, (Bounds){.low = low, .high = high, .allows_non_finite = has_infinity});
  }
  return operand(l, position, dtype);
}

void require_between(Lowering *l, int position, double low, double high) {
  if (require(l, argument(l, position)->kind == ARGUMENT_SCALAR)) {
    add_bounds(l, position, (Bounds){.low = low, .high = high});
  }
}

void require_ordered(Lowering *l, int first, int second) {
  add_bounds(l, first, (Bounds){.low = -INFINITY, .high_argument = second});
}

Ref cast(Graph *g, Ref x, DType dtype) {
  DType from = ir_dtype(g, x);
  if (from == dtype) {
    return x;
  }
  if (dtype_is_float8(from)) {
    x = ir_convert(g, x, from = DTYPE_F32);
  }
  if (dtype == DTYPE_BOOL) {
    return ir_not_equal(g, x, ir_like(g, x, 0));
  }
  if (dtype_is_complex(from) && !dtype_is_complex(dtype)) {
    x = ir_real(g, x);
    from = dtype_of_parts(from);
  }
  // XLA saturates, where PyTorch goes through a wide integer and wraps.
  if (dtype_is_float(from) && dtype_in(dtype, INTEGERS) && dtype_bytes(dtype) < 4) {
    x = ir_convert(g, x, DTYPE_I32);
  }
  if (compute_dtype(dtype) != dtype) {
    x = ir_convert(g, x, DTYPE_F32);
  }
  // Here it is PyTorch that saturates, where XLA gives NaN.
  if (dtype == DTYPE_E4M3FN) {
    double largest = dtype_largest_finite(dtype);
    x = ir_minimum(g, at_least(g, x, -largest), ir_like(g, x, largest));
  }
  return ir_convert(g, x, dtype);
}

DType compute_dtype(DType dtype) {
  return dtype == DTYPE_F16 || dtype == DTYPE_BF16 || dtype_is_float8(dtype) ? DTYPE_F32 : dtype;
}

Ref widen(Graph *g, Ref x) { return ir_convert(g, x, compute_dtype(ir_dtype(g, x))); }

Ref at_least_1d(Graph *g, Ref x) { return ir_rank(g, x) ? x : ir_unsqueeze(g, x, 0); }

static int32_t fault_code(const Lowering *l, FaultKind kind) {
  return operator_to_blame(l->call) * FAULT_KIND_COUNT + (int)kind;
}

void fault_if(Lowering *l, Ref is_bad, FaultKind kind) {
  Graph *g = l->g;
  Ref code = int32_number(g, fault_code(l, kind));
  Ref otherwise = l->fault ? l->fault : ir_like(g, code, 0);
  l->fault = ir_select(g, any_of(g, is_bad), code, otherwise);
}

Ref checked_indices(Lowering *l, int position, int64_t size, bool wraps, FaultKind kind) {
  Graph *g = l->g;
  Ref indices = tensor(l, position, INTEGERS);
  DType dtype = ir_dtype(g, indices);
  if (!require(l, dtype == DTYPE_I64 || dtype == DTYPE_I32)) {
    return NO_NODE;
  }
  Bounds bounds = {.low = wraps ? (double)-size : 0, .high = (double)size - 1};
  bounds.fault = fault_code(l, kind);
  add_bounds(l, position, bounds);
  Ref end = ir_number(g, dtype, number_integer(size));
  Ref zero = ir_like(g, indices, 0);
  if (wraps) {
    indices = ir_select(g, ir_less(g, indices, zero), ir_add(g, indices, end), indices);
  }
  fault_if(l, ir_or(g, ir_less(g, indices, zero), ir_greater_equal(g, indices, end)), kind);
  return ir_convert(g, indices, ir_index_dtype(size));
}

static Result *add_result(Lowering *l, ResultKind kind, Ref value) {
  int index = l->fragment->result_count++;
  l->values[index] = value;
  Result *added = &l->fragment->results[index].result;
  *added = (Result){.kind = kind, .dtype = ir_dtype(l->g, value), .shape = ir_shape(l->g, value)};
  require(l, (value != NO_NODE) == (kind != RESULT_UNDEFINED));
  return added;
}

void result_undefined(Lowering *l) { add_result(l, RESULT_UNDEFINED, NO_NODE); }

void result_into(Lowering *l, Ref value, int position) {
  Ref target = tensor(l, position, ANY_KIND);
  Result *written = add_result(l, RESULT_WRITTEN, value);
  written->argument = index_of(l->call, position);
  require(l,
          written->dtype == ir_dtype(l->g, target) && ir_has_shape(l->g, target, written->shape));
}

void result_strided(Lowering *l, Ref value, const int64_t *strides) {
  if (l->call->in_place && l->fragment->result_count == 0) {
    DType dtype = argument(l, 0)->dtype;
    if (operator_has(l->op, OPERATOR_POINTWISE)) {
      require(l, dtype_category(ir_dtype(l->g, value)) <= dtype_category(dtype));
      value = cast(l->g, value, dtype);
    }
    result_into(l, value, 0);
    return;
  }
  Result *added = add_result(l, RESULT_NEW, value);
  memcpy(added->strides, strides, added->shape.rank * sizeof *strides);
}

void result(Lowering *l, Ref value) {
  int64_t strides[MAX_RANK];
  shape_row_major_strides(&graph_node(l->g, value)->shape, strides);
  result_strided(l, value, strides);
}

void decline_if(Lowering *l, Ref is_bad) { result(l, any_of(l->g, is_bad)); }

void result_image(Lowering *l, Ref value, bool channels_last) {
  const Shape *shape = &graph_node(l->g, value)->shape;
  int64_t strides[MAX_RANK];
  (channels_last && shape->rank >= 4 ? strides_channels_last : shape_row_major_strides)(shape,
                                                                                        strides);
  result_strided(l, value, strides);
}

bool wants_result(Lowering *l, int position, int item) {
  bool wanted = integer(l, list_item(l, position, item));
  if (!wanted) {
    result_undefined(l);
  }
  return wanted;
}

void result_like(Lowering *l, Ref value, int position) {
  Ref model = tensor(l, position, ANY_KIND);
  Shape shape = ir_shape(l->g, value);
  if (!require(l, ir_has_shape(l->g, model, shape))) {
    return;
  }
  int64_t strides[MAX_RANK];
  strides_like(argument(l, position), &shape, strides);
  result_strided(l, value, strides);
}
