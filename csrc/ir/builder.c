#include "ir/builder.h"

#include "ir/module.h"

// A node with one operand, and so far that operand's type and shape.
static Node derived(const Graph *g, Opcode opcode, Ref x) {
  return (Node){
      .opcode = opcode, .dtype = ir_dtype(g, x), .operand_count = 1, .shape = ir_shape(g, x)};
}

static bool has_axis(Graph *g, Ref x, int axis) {
  bool has = axis >= 0 && axis < ir_rank(g, x);
  if (!has) {
    graph_fail(g, STATUS_DECLINED, "axis %d is out of range", axis);
  }
  return has;
}

static void append_size(Graph *g, Shape *shape, int64_t size) {
  if (!shape_append(shape, size)) {
    graph_fail(g, STATUS_DECLINED, "an array has more than %d dimensions", MAX_RANK);
  }
}

int64_t ir_size(const Graph *g, Ref x, int axis) {
  return axis >= 0 && axis < ir_rank(g, x) ? graph_node(g, x)->shape.sizes[axis] : 0;
}

Ref ir_parameter(Graph *g, int slot, DType dtype, Shape shape) {
  Node node = {.opcode = IR_PARAMETER, .dtype = dtype, .shape = shape, .attributes.slot = slot};
  return graph_emit(g, node, NULL);
}

// The host encodes only float32 and float64. The device converts to other floats and to complex.
static Ref single_number(Graph *g, Node node) {
  DType dtype = node.dtype;
  if (!dtype_in(dtype, BITS)) {
    node.dtype = dtype_of_parts(dtype) == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
  }
  return ir_convert(g, graph_emit(g, node, NULL), dtype);
}

Ref ir_constant(Graph *g, DType dtype, Number number) {
  return single_number(g, (Node){.opcode = IR_CONSTANT, .dtype = dtype, .number = number});
}

Ref ir_number(Graph *g, DType dtype, Number number) {
  return single_number(g, (Node){.opcode = IR_NUMBER, .dtype = dtype, .number = number});
}

Ref ir_scalar(Graph *g, DType dtype, int slot) {
  return single_number(g, (Node){.opcode = IR_SCALAR, .dtype = dtype, .attributes.slot = slot});
}

Ref ir_like(Graph *g, Ref x, double value) {
  return ir_constant(g, ir_dtype(g, x), number_real(value));
}

// Half the range is left for padding.
DType ir_index_dtype(int64_t size) { return size < INT32_MAX / 2 ? DTYPE_I32 : DTYPE_I64; }

Ref ir_count(Graph *g, DType dtype, Ref x, AxisSet axes) {
  Shape counted = ir_shape_along(g, x, axes);
  return ir_number(g, dtype, number_integer(shape_elements(&counted)));
}

Ref ir_zeros(Graph *g, DType dtype, Shape shape) {
  return ir_expand(g, ir_constant(g, dtype, number_integer(0)), shape);
}

Ref ir_iota(Graph *g, DType dtype, Shape shape, int axis) {
  Node node = {.opcode = IR_IOTA, .dtype = dtype, .shape = shape, .attributes.axis = axis};
  return graph_emit(g, node, NULL);
}

Ref ir_linear_index(Graph *g, DType dtype, Shape shape) {
  Ref index = shape.rank ? ir_iota(g, dtype, shape, 0) : ir_zeros(g, dtype, shape);
  for (int axis = 1; axis < shape.rank; axis++) {
    Ref scaled = ir_multiply(g, index, ir_count(g, dtype, index, axis_set(axis)));
    index = ir_add(g, scaled, ir_iota(g, dtype, shape, axis));
  }
  return index;
}

Ref ir_unary(Graph *g, Opcode opcode, Ref x) {
  Node node = derived(g, opcode, x);
  if (opcode == IR_ABS || opcode == IR_REAL || opcode == IR_IMAGINARY) {
    node.dtype = dtype_of_parts(node.dtype);
  }
  return graph_emit(g, node, &x);
}

static Ref elementwise(Graph *g, Opcode opcode, DType dtype, Ref *operands, int count) {
  Node node = {.opcode = opcode, .dtype = dtype, .operand_count = count};
  for (int i = 0; i < count; i++) {
    node.shape = ir_common_shape(g, node.shape, ir_shape(g, operands[i]));
  }
  for (int i = 0; i < count; i++) {
    operands[i] = ir_expand(g, operands[i], node.shape);
  }
  return graph_emit(g, node, operands);
}

Ref ir_binary(Graph *g, Opcode opcode, Ref a, Ref b) {
  DType dtype = ir_primitives[opcode].form == FORM_COMPARISON ? DTYPE_BOOL : ir_dtype(g, a);
  return elementwise(g, opcode, dtype, (Ref[]){a, b}, 2);
}

Ref ir_select(Graph *g, Ref condition, Ref if_true, Ref if_false) {
  return elementwise(g, IR_SELECT, ir_dtype(g, if_true), (Ref[]){condition, if_true, if_false}, 3);
}

Ref ir_convert(Graph *g, Ref x, DType dtype) {
  return ir_dtype(g, x) == dtype ? x : elementwise(g, IR_CONVERT, dtype, &x, 1);
}

Ref ir_bitcast(Graph *g, Ref x, DType dtype) {
  // A TPU cannot bitcast 64 bits, and between integers a conversion does the same.
  if (dtype_bytes(dtype) == dtype_bytes(ir_dtype(g, x)) && dtype_in(dtype, INTEGERS) &&
      dtype_in(ir_dtype(g, x), INTEGERS)) {
    return ir_convert(g, x, dtype);
  }
  return ir_dtype(g, x) == dtype ? x : elementwise(g, IR_BITCAST, dtype, &x, 1);
}

Ref ir_real(Graph *g, Ref x) {
  return dtype_is_complex(ir_dtype(g, x)) ? ir_unary(g, IR_REAL, x) : x;
}

Ref ir_imaginary(Graph *g, Ref x) {
  return dtype_is_complex(ir_dtype(g, x)) ? ir_unary(g, IR_IMAGINARY, x)
                                          : ir_zeros(g, ir_dtype(g, x), ir_shape(g, x));
}

Ref ir_conjugate(Graph *g, Ref x) {
  return dtype_is_complex(ir_dtype(g, x))
             ? ir_complex(g, ir_real(g, x), ir_negate(g, ir_imaginary(g, x)))
             : x;
}

Ref ir_complex(Graph *g, Ref real, Ref imaginary) {
  DType dtype = dtype_as_complex(ir_dtype(g, real));
  DType parts = dtype_of_parts(dtype);
  return elementwise(g, IR_COMPLEX, dtype,
                     (Ref[]){ir_convert(g, real, parts), ir_convert(g, imaginary, parts)}, 2);
}

Shape ir_common_shape(Graph *g, Shape a, Shape b) {
  Shape common = a.rank >= b.rank ? a : b;
  const Shape *shorter = a.rank >= b.rank ? &b : &a;
  for (int axis = 0; axis < shorter->rank; axis++) {
    int64_t *size = &common.sizes[axis + common.rank - shorter->rank];
    if (*size == 1) {
      *size = shorter->sizes[axis];
    } else if (shorter->sizes[axis] != 1 && shorter->sizes[axis] != *size) {
      graph_fail(g, STATUS_DECLINED, "the shapes do not broadcast");
    }
  }
  return common;
}

Ref ir_broadcast(Graph *g, Ref x, Shape shape, AxisSet axes) {
  Node node = derived(g, IR_BROADCAST, x);
  node.shape = shape;
  node.attributes.axes = axes;
  return graph_emit(g, node, &x);
}

Ref ir_expand(Graph *g, Ref x, Shape shape) {
  if (ir_has_shape(g, x, shape)) {
    return x;
  }
  int added = MAX(shape.rank - ir_rank(g, x), 0);
  return ir_broadcast(g, x, shape, axes_below(shape.rank) & ~axes_below(added));
}

Ref ir_reshape(Graph *g, Ref x, Shape shape) {
  Node node = derived(g, IR_RESHAPE, x);
  node.shape = shape;
  return graph_emit(g, node, &x);
}

Ref ir_flatten(Graph *g, Ref x) { return ir_reshape(g, x, (Shape){1, {ir_elements(g, x)}}); }

Ref ir_unsqueeze(Graph *g, Ref x, int axis) {
  Shape shape = {0};
  for (int i = 0; i <= ir_rank(g, x); i++) {
    append_size(g, &shape, i == axis ? 1 : ir_size(g, x, i - (i > axis)));
  }
  return ir_reshape(g, x, shape);
}

Ref ir_squeeze(Graph *g, Ref x, AxisSet axes) {
  return ir_reshape(g, x, ir_shape_along(g, x, ~axes));
}

Ref ir_transpose(Graph *g, Ref x, const int *order) {
  Node node = derived(g, IR_TRANSPOSE, x);
  for (int axis = 0; axis < node.shape.rank; axis++) {
    node.attributes.order[axis] = (int8_t)order[axis];
    node.shape.sizes[axis] = ir_size(g, x, order[axis]);
  }
  return graph_emit(g, node, &x);
}

Ref ir_untranspose(Graph *g, Ref x, const int *order) {
  int inverse[MAX_RANK] = {0};
  for (int axis = 0; axis < ir_rank(g, x); axis++) {
    inverse[order[axis]] = axis;
  }
  return ir_transpose(g, x, inverse);
}

Ref ir_move_axis(Graph *g, Ref x, int from, int to) {
  if (!has_axis(g, x, from) || !has_axis(g, x, to)) {
    return NO_NODE;
  }
  int order[MAX_RANK] = {0};
  for (int axis = 0, next = 0; axis < ir_rank(g, x); axis++) {
    next += next == from;
    order[axis] = axis == to ? from : next++;
  }
  return ir_transpose(g, x, order);
}

static Ref along_axes(Graph *g, Opcode opcode, Ref x, AxisSet axes) {
  Node node = derived(g, opcode, x);
  node.attributes.axes = axes;
  return axes ? graph_emit(g, node, &x) : x;
}

Ref ir_reverse(Graph *g, Ref x, AxisSet axes) { return along_axes(g, IR_REVERSE, x, axes); }

Ref ir_unpadded(Graph *g, Ref x, AxisSet axes) { return along_axes(g, IR_UNPADDED, x, axes); }

Ref ir_slice(Graph *g, Ref x, int axis, Ref start, int64_t size, int64_t step) {
  if (!has_axis(g, x, axis)) {
    return NO_NODE;
  }
  Node node = derived(g, IR_SLICE, x);
  node.operand_count = 2;
  node.shape.sizes[axis] = size;
  node.attributes = (Attributes){.axis = axis, .step = step};
  return graph_emit(g, node, (Ref[]){x, start});
}

Ref ir_resize(Graph *g, Ref x, int axis, int64_t size) {
  if (!has_axis(g, x, axis) || size == ir_size(g, x, axis)) {
    return x;
  }
  Shape extra = ir_shape(g, x);
  extra.sizes[axis] = size - extra.sizes[axis];
  if (extra.sizes[axis] < 0) {
    return ir_slice(g, x, axis, ir_constant(g, DTYPE_I32, number_integer(0)), size, 1);
  }
  return ir_concatenate(g, (Ref[]){x, ir_zeros(g, ir_dtype(g, x), extra)}, 2, axis);
}

Ref ir_update(Graph *g, Ref x, Ref part, int axis, Ref start) {
  Node node = derived(g, IR_UPDATE, x);
  node.operand_count = 3;
  node.attributes.axis = axis;
  return graph_emit(g, node, (Ref[]){x, part, start});
}

Ref ir_concatenate(Graph *g, const Ref *parts, int count, int axis) {
  if (!has_axis(g, parts[0], axis)) {
    return NO_NODE;
  }
  Node node = derived(g, IR_CONCATENATE, parts[0]);
  node.operand_count = count;
  node.attributes.axis = axis;
  for (int i = 1; i < count; i++) {
    node.shape.sizes[axis] += ir_size(g, parts[i], axis);
  }
  return graph_emit(g, node, parts);
}

Number ir_identity(Opcode combiner, DType dtype) {
  switch (combiner) {
    case IR_MAXIMUM: return dtype_lowest(dtype);
    case IR_MINIMUM: return dtype_highest(dtype);
    case IR_AND: return number_integer(-1);
    default: return number_integer(combiner == IR_MULTIPLY);
  }
}

Ref ir_reduce(Graph *g, Opcode combiner, Ref x, AxisSet axes) {
  Node node = derived(g, IR_REDUCE, x);
  node.attributes = (Attributes){.axes = axes & axes_below(node.shape.rank), .combiner = combiner};
  node.shape = shape_select(&node.shape, ~axes);
  return graph_emit(g, node, &x);
}

Ref ir_reduce_keeping(Graph *g, Opcode combiner, Ref x, AxisSet axes) {
  Shape kept = ir_shape(g, x);
  for (int axis = 0; axis < kept.rank; axis++) {
    kept.sizes[axis] = axes_have(axes, axis) ? 1 : kept.sizes[axis];
  }
  return ir_reshape(g, ir_reduce(g, combiner, x, axes), kept);
}

Ref ir_fold(Graph *g, Opcode combiner, Ref x, int axis) {
  int64_t size = ir_size(g, x, axis);
  int64_t part = (size + IR_FOLDS - 1) / IR_FOLDS;
  Ref folded = ir_resize(g, x, axis, part);
  for (int64_t start = part; start < size; start += part) {
    Ref first = ir_constant(g, ir_index_dtype(size), number_integer(MIN(start, size - part)));
    folded = ir_binary(g, combiner, folded, ir_slice(g, x, axis, first, part, 1));
  }
  return folded;
}

Ref ir_scan(Graph *g, Opcode combiner, Ref x, int axis) {
  Node node = derived(g, IR_SCAN, x);
  node.attributes = (Attributes){.axis = axis, .combiner = combiner};
  return graph_emit(g, node, &x);
}

Ref ir_dot(Graph *g, Ref left, Ref right, Contraction contraction) {
  Node node = {.opcode = IR_DOT,
               .dtype = contraction.dtype,
               .operand_count = 2,
               .attributes = {.axis = contraction.left_axis,
                              .right_axis = contraction.right_axis,
                              .batch_rank = contraction.batch_rank,
                              .precision = contraction.precision}};
  for (int axis = 0; axis < ir_rank(g, left); axis++) {
    if (axis != contraction.left_axis) {
      append_size(g, &node.shape, ir_size(g, left, axis));
    }
  }
  for (int axis = contraction.batch_rank; axis < ir_rank(g, right); axis++) {
    if (axis != contraction.right_axis) {
      append_size(g, &node.shape, ir_size(g, right, axis));
    }
  }
  return graph_emit(g, node, (Ref[]){left, right});
}

Ref ir_ragged_dot(Graph *g, Ref left, Ref right, Ref sizes, Contraction contraction) {
  Shape by_group = {3, {ir_size(g, sizes, 0), ir_size(g, left, 1), ir_size(g, right, 1)}};
  Shape by_row = {2, {ir_size(g, left, 0), ir_size(g, right, 3 - contraction.right_axis)}};
  Node node = {IR_RAGGED_DOT, contraction.dtype, 3,
               .shape = contraction.left_axis ? by_row : by_group,
               .attributes = {.axis = contraction.left_axis,
                              .right_axis = contraction.right_axis,
                              .precision = contraction.precision}};
  return graph_emit(g, node, (Ref[]){left, right, sizes});
}

Ref ir_convolve(Graph *g, Ref x, Ref kernel, const Sliding *sliding, Precision precision) {
  Node node = derived(g, IR_CONVOLVE, x);
  node.operand_count = 2;
  node.attributes = (Attributes){.precision = precision, .sliding = *sliding};
  node.shape.sizes[0] /= sliding->batch_groups;
  node.shape.sizes[1] = ir_size(g, kernel, 0);
  for (int i = 0; i < MIN(node.shape.rank - 2, MAX_SPATIAL_RANK); i++) {
    int64_t input = (ir_size(g, x, i + 2) - 1) * sliding->input_dilation[i] + 1;
    int64_t reach = (ir_size(g, kernel, i + 2) - 1) * sliding->kernel_dilation[i] + 1;
    int64_t room = sliding->low_margin[i] + input + sliding->high_margin[i] - reach;
    node.shape.sizes[i + 2] = room < 0 ? -1 : room / sliding->stride[i] + 1;
  }
  return graph_emit(g, node, (Ref[]){x, kernel});
}

static Ref transform(Graph *g, Opcode opcode, Ref x, DType dtype, int64_t size) {
  if (!has_axis(g, x, 0)) {
    return NO_NODE;
  }
  Node node = derived(g, opcode, x);
  node.dtype = dtype;
  node.shape.sizes[node.shape.rank - 1] = size;
  return graph_emit(g, node, &x);
}

Ref ir_fft(Graph *g, Ref x) {
  DType dtype = ir_dtype(g, x);
  int64_t size = ir_size(g, x, ir_rank(g, x) - 1);
  return transform(g, IR_FFT, x, dtype_as_complex(dtype),
                   dtype_is_complex(dtype) ? size : size / 2 + 1);
}

Ref ir_inverse_fft(Graph *g, Ref x, DType dtype, int64_t size) {
  return transform(g, IR_INVERSE_FFT, x, dtype, size);
}

Ref ir_gather(Graph *g, Ref x, Ref indices, int batch_rank) {
  int last = ir_rank(g, indices) - 1;
  if (!has_axis(g, indices, last)) {
    return NO_NODE;
  }
  Node node = derived(g, IR_GATHER, x);
  node.operand_count = 2;
  node.attributes.batch_rank = batch_rank;
  node.shape = shape_of(graph_node(g, indices)->shape.sizes, last);
  for (int axis = batch_rank + (int)ir_size(g, indices, last); axis < ir_rank(g, x); axis++) {
    append_size(g, &node.shape, ir_size(g, x, axis));
  }
  return graph_emit(g, node, (Ref[]){x, indices});
}

Ref ir_scatter(Graph *g, Opcode combiner, Ref x, Ref indices, Ref updates, int batch_rank) {
  if (!ir_elements(g, x)) {
    return x;
  }
  Node node = derived(g, IR_SCATTER, x);
  node.operand_count = 3;
  node.attributes = (Attributes){.batch_rank = batch_rank, .combiner = combiner};
  return graph_emit(g, node, (Ref[]){x, indices, updates});
}

Ref ir_argsort(Graph *g, Ref keys) {
  Node node = derived(g, IR_ARGSORT, keys);
  node.dtype = ir_index_dtype(ir_size(g, keys, node.shape.rank - 1));
  return graph_emit(g, node, &keys);
}

Ref ir_argtop(Graph *g, Ref x, int64_t count) {
  if (!has_axis(g, x, 0)) {
    return NO_NODE;
  }
  Node node = derived(g, IR_ARGTOP, x);
  node.dtype = DTYPE_I32;
  node.shape.sizes[node.shape.rank - 1] = count;
  return graph_emit(g, node, &x);
}

Ref ir_call(Graph *g, int module, const Ref *arguments, int count) {
  return graph_emit(g, (Node){IR_CALL, DTYPE_BOOL, count, .attributes.slot = module}, arguments);
}

Ref ir_result(Graph *g, Ref call, int index, Ref reused) {
  const Module *module = module_numbered(graph_node(g, call)->attributes.slot);
  if (!call || (module ? index >= module->result_count : !reused)) {
    return graph_fail(g, STATUS_FAILED, "the module has no result %d", index);
  }
  ArrayType type =
      module ? module->results[index] : (ArrayType){ir_dtype(g, reused), ir_shape(g, reused)};
  Node node = {IR_RESULT, type.dtype, reused ? 2 : 1, .shape = type.shape,
               .attributes.slot = index};
  return graph_emit(g, node, (Ref[]){call, reused});
}
