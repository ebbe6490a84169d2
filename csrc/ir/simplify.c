#include "ir/simplify.h"

#include "ir/builder.h"

static Ref input_of(const Graph *g, Ref ref) { return graph_operands(g, graph_node(g, ref))[0]; }

static Ref simplify_transpose(Graph *g, const Node *node, Ref x) {
  const Node *inner = graph_node(g, x);
  int order[MAX_RANK];
  int previous = -1;
  bool moves_data = false;
  for (int axis = 0; axis < node->shape.rank; axis++) {
    order[axis] = (int)node->attributes.order[axis];
    if (node->shape.sizes[axis] != 1) {
      moves_data |= order[axis] < previous;
      previous = order[axis];
    }
  }
  if (!moves_data) {
    return ir_reshape(g, x, node->shape);
  }
  if (inner->opcode != IR_TRANSPOSE) {
    return NO_NODE;
  }
  for (int axis = 0; axis < node->shape.rank; axis++) {
    order[axis] = (int)inner->attributes.order[order[axis]];
  }
  return ir_transpose(g, input_of(g, x), order);
}

// Whether `ref` only swaps the two axes of a batch of matrices.
static bool is_matrix_transpose(const Graph *g, Ref ref, int batch_rank) {
  const Node *node = graph_node(g, ref);
  bool is = node->opcode == IR_TRANSPOSE && node->shape.rank == batch_rank + 2;
  for (int axis = 0; is && axis < batch_rank; axis++) {
    is = node->attributes.order[axis] == axis;
  }
  return is;
}

// A transposed matrix is converted or scaled as it lies, so that a product still sees the
// transpose. That is how quantised weights reach one.
static Ref before_transposing(Graph *g, const Node *node, const Ref *operands) {
  bool is_scaled = node->opcode == IR_MULTIPLY;
  if (!is_matrix_transpose(g, operands[0], 0) ||
      (is_scaled && graph_node(g, operands[1])->opcode != IR_BROADCAST)) {
    return NO_NODE;
  }
  Ref x = input_of(g, operands[0]);
  x = is_scaled ? ir_multiply(g, x, ir_move_axis(g, operands[1], 0, 1))
                : ir_convert(g, x, node->dtype);
  return ir_move_axis(g, x, 0, 1);
}

// The axis along which `spread` only repeats its input, if that is the last of the product's batch.
static int repeated_batch_axis(const Graph *g, const Node *spread, int64_t batch_elements) {
  const Shape *input = &graph_node(g, *graph_operands(g, spread))->shape;
  int64_t elements = 1;
  for (int axis = 0; axis < spread->shape.rank && input->rank == spread->shape.rank; axis++) {
    elements *= spread->shape.sizes[axis];
    if (elements == batch_elements && spread->shape.sizes[axis] > input->sizes[axis]) {
      return axis;
    }
  }
  return -1;
}

// A batch of repeated matrices, such as keys that several query heads share, is read once: the
// repeats become rows of the left side.
static Ref share_right_side(Graph *g, const Node *node, const Ref *operands) {
  int last = node->attributes.batch_rank - 1;
  Node spread = *graph_node(g, graph_before_reshape(g, operands[1]));
  Shape left = ir_shape(g, operands[0]);
  Shape right = ir_shape(g, operands[1]);
  if (last < 0 || spread.opcode != IR_BROADCAST || MAX(left.rank, node->shape.rank) == MAX_RANK) {
    return NO_NODE;
  }
  Shape batch = shape_select(&right, axes_below(last + 1));
  int axis = repeated_batch_axis(g, &spread, shape_elements(&batch));
  if (axis < 0 || right.sizes[last] % spread.shape.sizes[axis]) {
    return NO_NODE;
  }
  int64_t repeats = spread.shape.sizes[axis];
  spread.shape.sizes[axis] = 1;
  right.sizes[last] /= repeats;
  memmove(&left.sizes[last + 1], &left.sizes[last], (left.rank++ - last) * sizeof(int64_t));
  left.sizes[last] = right.sizes[last];
  left.sizes[last + 1] = repeats;
  Ref once = ir_reshape(g, ir_expand(g, *graph_operands(g, &spread), spread.shape), right);
  Contraction shared = {last + 1, node->attributes.axis + 1, node->attributes.right_axis,
                        node->dtype, node->attributes.precision};
  return ir_reshape(g, ir_dot(g, ir_reshape(g, operands[0], left), once, shared), node->shape);
}

// A product reads a transposed matrix in place.
static Ref simplify_dot(Graph *g, const Node *node, const Ref *operands) {
  Node folded = *node;
  Ref sides[2] = {operands[0], operands[1]};
  int32_t *contracted[2] = {&folded.attributes.axis, &folded.attributes.right_axis};
  int batch_rank = node->attributes.batch_rank;
  for (int side = 0; side < 2; side++) {
    if (is_matrix_transpose(g, sides[side], batch_rank)) {
      sides[side] = input_of(g, sides[side]);
      *contracted[side] = 2 * batch_rank + 1 - *contracted[side];
      return graph_emit(g, folded, sides);
    }
  }
  return share_right_side(g, node, operands);
}

// Experts are stored transposed, and turning them all would cost more than the product.
static Ref simplify_ragged_dot(Graph *g, const Node *node, const Ref *operands) {
  if (!ir_elements(g, operands[0])) {
    return ir_zeros(g, node->dtype, node->shape);
  }
  if (!is_matrix_transpose(g, operands[1], 1)) {
    return NO_NODE;
  }
  Node folded = *node;
  folded.attributes.right_axis = 3 - node->attributes.right_axis;
  return graph_emit(g, folded, (Ref[]){operands[0], input_of(g, operands[1]), operands[2]});
}

// A value is stored without axes of size 1, and XLA updates it in place only in that very shape.
static Ref simplify_update(Graph *g, const Node *node, const Ref *operands) {
  AxisSet kept = axis_set(node->attributes.axis);
  for (int axis = 0; axis < node->shape.rank; axis++) {
    kept |= node->shape.sizes[axis] != 1 ? axis_set(axis) : 0;
  }
  if (kept == axes_below(node->shape.rank) ||
      graph_node(g, graph_before_reshape(g, operands[0]))->opcode != IR_PARAMETER) {
    return NO_NODE;
  }
  Ref x = ir_reshape(g, operands[0], shape_select(&node->shape, kept));
  Ref part = ir_reshape(g, operands[1], ir_shape_along(g, operands[1], kept));
  int axis = __builtin_popcount(kept & axes_below(node->attributes.axis));
  return ir_reshape(g, ir_update(g, x, part, axis, operands[2]), node->shape);
}

Ref simplify_node(Graph *g, const Node *node, const Ref *operands) {
  if (node->operand_count == 0) {
    return NO_NODE;
  }
  Ref x = operands[0];
  const Node *input = graph_node(g, x);
  // An empty array depends on nothing, which spares every later pass that case.
  if (shape_elements(&node->shape) == 0 && !(node->opcode == IR_BROADCAST && !input->shape.rank)) {
    return ir_zeros(g, node->dtype, node->shape);
  }
  bool keeps_shape = shape_equal(&input->shape, &node->shape);
  switch (node->opcode) {
    case IR_RESHAPE:
      if (input->opcode == IR_RESHAPE) {
        return ir_reshape(g, input_of(g, x), node->shape);
      }
      return keeps_shape ? x : NO_NODE;
    case IR_BROADCAST:
    case IR_REDUCE: return keeps_shape ? x : NO_NODE;
    case IR_CONCATENATE: return node->operand_count == 1 ? x : NO_NODE;
    case IR_CONVERT:
      // torch.compile passes Python's floats as tensors of float64, which the host can round.
      if (input->opcode == IR_SCALAR && input->dtype == DTYPE_F64 && node->dtype == DTYPE_F32) {
        return ir_scalar(g, DTYPE_F32, input->attributes.slot);
      }
      // XLA takes a product with a converted false for zero, even if the other factor is NaN.
      return input->dtype == DTYPE_BOOL && dtype_in(node->dtype, INEXACT)
                 ? ir_convert(g, ir_convert(g, x, DTYPE_I32), node->dtype)
                 : before_transposing(g, node, operands);
    case IR_MULTIPLY: return before_transposing(g, node, operands);
    case IR_TRANSPOSE: return simplify_transpose(g, node, x);
    case IR_UPDATE: return simplify_update(g, node, operands);
    case IR_DOT: return simplify_dot(g, node, operands);
    case IR_RAGGED_DOT: return simplify_ragged_dot(g, node, operands);
    default: return NO_NODE;
  }
}
