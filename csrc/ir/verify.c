#include "ir/verify.h"

#include "ir/module.h"

static bool equal_but_for(const Shape *a, const Shape *b, int axis) {
  if (a->rank != b->rank || axis < 0 || axis >= a->rank) {
    return false;
  }
  Shape patched = *a;
  patched.sizes[axis] = b->sizes[axis];
  return shape_equal(&patched, b);
}

static bool equal_sizes(const Shape *a, int a_first, const Shape *b, int b_first, int count) {
  bool equal = count >= 0 && a_first + count <= a->rank && b_first + count <= b->rank;
  for (int i = 0; equal && i < count; i++) {
    equal = a->sizes[a_first + i] == b->sizes[b_first + i];
  }
  return equal;
}

static bool is_start(const Node *node) {
  return node->shape.rank == 0 && dtype_in(node->dtype, INTEGERS);
}

static bool elementwise_fits(const Graph *g, const Node *node, const Ref *operands) {
  const Node *last = graph_node(g, operands[node->operand_count - 1]);
  bool fits = node->opcode != IR_BITCAST || dtype_bytes(last->dtype) == dtype_bytes(node->dtype);
  for (int i = 0; i < node->operand_count; i++) {
    const Node *operand = graph_node(g, operands[i]);
    bool is_condition = node->opcode == IR_SELECT && i == 0;
    fits = fits && shape_equal(&operand->shape, &node->shape) &&
           operand->dtype == (is_condition ? DTYPE_BOOL : last->dtype);
  }
  return fits;
}

static bool broadcast_fits(const Node *node, const Node *x) {
  Shape kept = shape_select(&node->shape, node->attributes.axes);
  bool fits = kept.rank == x->shape.rank;
  for (int axis = 0; fits && axis < kept.rank; axis++) {
    fits = x->shape.sizes[axis] == kept.sizes[axis] || x->shape.sizes[axis] == 1;
  }
  return fits;
}

static bool concatenation_fits(const Graph *g, const Node *node, const Ref *operands) {
  bool fits = true;
  for (int i = 0; fits && i < node->operand_count; i++) {
    const Node *part = graph_node(g, operands[i]);
    fits = part->dtype == node->dtype &&
           equal_but_for(&part->shape, &node->shape, node->attributes.axis);
  }
  return fits;
}

static bool dot_fits(const Node *node, const Node *left, const Node *right) {
  const Attributes *a = &node->attributes;
  return left->dtype == right->dtype && a->axis >= a->batch_rank &&
         a->right_axis >= a->batch_rank &&
         equal_sizes(&left->shape, 0, &right->shape, 0, a->batch_rank) &&
         equal_sizes(&left->shape, a->axis, &right->shape, a->right_axis, 1);
}

static bool ragged_dot_fits(const Node *node, const Node *left, const Node *right,
                            const Node *sizes) {
  const Attributes *a = &node->attributes;
  return dot_fits(node, left, right) && left->shape.rank == 2 && right->shape.rank == 2 + a->axis &&
         sizes->dtype == DTYPE_I32 && sizes->shape.rank == 1 && sizes->shape.sizes[0] > 0 &&
         (a->axis ? a->right_axis && equal_sizes(&right->shape, 0, &sizes->shape, 0, 1)
                  : !a->right_axis);
}

static bool convolution_fits(const Node *x, const Node *kernel, const Sliding *sliding) {
  int64_t groups = (int64_t)sliding->feature_groups * sliding->batch_groups;
  return x->dtype == kernel->dtype && x->shape.rank == kernel->shape.rank && x->shape.rank > 2 &&
         x->shape.rank <= 2 + MAX_SPATIAL_RANK && x->shape.sizes[0] % sliding->batch_groups == 0 &&
         x->shape.sizes[1] == kernel->shape.sizes[1] * sliding->feature_groups &&
         kernel->shape.sizes[0] % groups == 0;
}

static bool transform_fits(const Node *signal, const Node *spectrum) {
  int last = signal->shape.rank - 1;
  int64_t size = signal->shape.sizes[last];
  return size > 0 && dtype_of_parts(signal->dtype) == dtype_of_parts(spectrum->dtype) &&
         dtype_is_complex(spectrum->dtype) &&
         spectrum->shape.sizes[last] == (dtype_is_complex(signal->dtype) ? size : size / 2 + 1);
}

// `picked` is a gather's result or a scatter's updates.
static bool indexing_fits(const Node *x, const Node *indices, const Node *picked, int batch_rank) {
  int index_rank = indices->shape.rank - 1;
  if (index_rank < batch_rank || !dtype_in(indices->dtype, INTEGERS) || picked->dtype != x->dtype) {
    return false;
  }
  int first_kept = batch_rank + (int)indices->shape.sizes[index_rank];
  int kept = x->shape.rank - first_kept;
  return picked->shape.rank == index_rank + kept &&
         equal_sizes(&x->shape, 0, &indices->shape, 0, batch_rank) &&
         equal_sizes(&picked->shape, 0, &indices->shape, 0, index_rank) &&
         equal_sizes(&picked->shape, index_rank, &x->shape, first_kept, kept) &&
         (shape_elements(&x->shape) > 0 || shape_elements(&picked->shape) == 0);
}

static bool repetition_fits(const Graph *g, const Ref *carries, int count) {
  bool fits = true;
  for (int i = 0; fits && i < count; i++) {
    const Node *carry = graph_node(g, carries[i]);
    const Node *next = graph_node(g, carries[count + i]);
    fits = carry->dtype == next->dtype && shape_equal(&carry->shape, &next->shape);
  }
  return fits;
}

static bool structure_fits(const Graph *g, const Node *node, const Ref *operands) {
  const Node *x = graph_node(g, node->operand_count > 0 ? operands[0] : NO_NODE);
  const Node *second = graph_node(g, node->operand_count > 1 ? operands[1] : NO_NODE);
  const Node *third = graph_node(g, node->operand_count > 2 ? operands[2] : NO_NODE);
  const Attributes *a = &node->attributes;
  switch (node->opcode) {
    case IR_IOTA:
    case IR_SCAN: return a->axis >= 0 && a->axis < node->shape.rank;
    case IR_BROADCAST: return broadcast_fits(node, x);
    case IR_RESHAPE: return shape_elements(&x->shape) == shape_elements(&node->shape);
    case IR_SLICE:
      return is_start(second) && equal_but_for(&x->shape, &node->shape, a->axis) &&
             (node->shape.sizes[a->axis] - 1) * a->step < x->shape.sizes[a->axis];
    case IR_UPDATE:
      return is_start(third) && x->dtype == second->dtype &&
             equal_but_for(&x->shape, &second->shape, a->axis) &&
             second->shape.sizes[a->axis] <= x->shape.sizes[a->axis];
    case IR_CONCATENATE: return concatenation_fits(g, node, operands);
    case IR_DOT: return dot_fits(node, x, second);
    case IR_RAGGED_DOT: return ragged_dot_fits(node, x, second, third);
    case IR_CALL: return a->slot == BARRIER_MODULE || module_numbered(a->slot);
    case IR_CONVOLVE: return convolution_fits(x, second, &a->sliding);
    case IR_FFT: return transform_fits(x, node);
    case IR_INVERSE_FFT: return transform_fits(node, x);
    case IR_GATHER: return indexing_fits(x, second, node, a->batch_rank);
    case IR_SCATTER: return indexing_fits(x, second, third, a->batch_rank);
    case IR_REPEAT: return repetition_fits(g, operands, node->operand_count / 2);
    case IR_ARGSORT: return x->shape.rank > 0 && dtype_in(x->dtype, INTEGERS);
    case IR_ARGTOP:
      return x->dtype == DTYPE_F32 && x->shape.rank > 0 &&
             node->shape.sizes[x->shape.rank - 1] <= x->shape.sizes[x->shape.rank - 1];
    default: return true;
  }
}

Status verify_node(const Graph *g, const Node *node, const Ref *operands) {
  const Primitive *primitive = &ir_primitives[node->opcode];
  bool fits = true;
  for (int i = 0; i < node->operand_count; i++) {
    fits = fits && operands[i] > NO_NODE && operands[i] < graph_end(g);
  }
  for (int axis = 0; axis < node->shape.rank; axis++) {
    fits = fits && node->shape.sizes[axis] >= 0;
  }
  if (!fits || !(primitive->form == FORM_STRUCTURAL ? structure_fits(g, node, operands)
                                                    : elementwise_fits(g, node, operands))) {
    return status_new(STATUS_DECLINED, "the operands of %s do not fit together", primitive->name);
  }
  DType dtype =
      primitive->form == FORM_COMPARISON ? graph_node(g, operands[0])->dtype : node->dtype;
  if (!dtype_in(dtype, primitive->kinds & ir_primitives[node->attributes.combiner].kinds)) {
    return status_new(STATUS_DECLINED, "%s does not take %s", primitive->name,
                      dtype_info[dtype].name);
  }
  return NULL;
}
