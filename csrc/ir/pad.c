// Padding holds garbage, and most primitives may pass it along. Only those that combine or move
// elements along a padded axis need more than their new shape.
#include "ir/pad.h"

#include "ir/builder.h"
#include "ir/rewrite.h"

static const Axes *axes_of(const Rewrite *r) { return r->context; }
static const Group *leaf_at(const Rewrite *r, const Leaves *leaves, int i) {
  return &axes_of(r)->groups.items[leaves->ids[i]];
}

static Ref source_operand(const Rewrite *r, Ref ref, int index) {
  return graph_operands(r->source, graph_node(r->source, ref))[index];
}

static bool is_moving(const Rewrite *r, Ref ref, int axis) {
  Leaves leaves = axes_leaves(axes_of(r), ref, axis);
  bool moving = false;
  for (int i = 0; i < leaves.count; i++) {
    moving |= leaf_at(r, &leaves, i)->moving;
  }
  return moving;
}

static Ref index_number(Graph *g, int64_t value, int64_t limit) {
  return ir_number(g, ir_index_dtype(limit), number_integer(value));
}

// For each place along a padded axis: whether an element is there, and if so its true position.
typedef struct {
  Ref valid, position;
} Places;

static Places places_along(Rewrite *r, Ref ref, int axis) {
  Graph *g = r->g;
  Leaves leaves = axes_leaves(axes_of(r), ref, axis);
  int64_t stride = axes_padded_shape(axes_of(r), ref).sizes[axis];
  DType dtype = ir_index_dtype(stride);
  Ref rest = ir_iota(g, dtype, (Shape){1, {stride}}, 0);
  Places places = {NO_NODE, NO_NODE};
  for (int i = 0; i < leaves.count; i++) {
    const Group *leaf = leaf_at(r, &leaves, i);
    Ref digit = rest;
    stride /= leaf->capacity;
    if (stride > 1) {
      Ref divisor = ir_constant(g, dtype, number_integer(stride));
      digit = ir_divide(g, rest, divisor);
      rest = ir_remainder(g, rest, divisor);
    }
    Ref size = (leaf->moving ? ir_number : ir_constant)(g, dtype, number_integer(leaf->size));
    places.position = i ? ir_add(g, ir_multiply(g, places.position, size), digit) : digit;
    if (leaf->moving) {
      Ref inside = ir_less(g, digit, size);
      places.valid = places.valid ? ir_and(g, places.valid, inside) : inside;
    }
  }
  return places;
}

// The replacement of `ref`, with `filler` in the padding along `axes`.
static Ref filled(Rewrite *r, Ref ref, AxisSet axes, Ref filler) {
  Ref x = r->map[ref];
  for (int axis = 0; axis < ir_rank(r->source, ref); axis++) {
    if (axes_have(axes, axis) && is_moving(r, ref, axis)) {
      Ref valid = places_along(r, ref, axis).valid;
      x = ir_select(r->g, ir_broadcast(r->g, valid, ir_shape(r->g, x), axis_set(axis)), x, filler);
    }
  }
  return x;
}

static Ref masked_operand(Rewrite *r, Ref ref, int index, AxisSet axes, Number filler) {
  Ref operand = source_operand(r, ref, index);
  return filled(r, operand, axes, ir_constant(r->g, ir_dtype(r->source, operand), filler));
}

// A start plus a padded size may pass the end, where XLA would shift the window back.
static Ref slice_padded(Graph *g, Ref x, int axis, Ref start, int64_t size, int64_t step) {
  Ref roomy = ir_resize(g, x, axis, ir_size(g, x, axis) + size * step);
  return ir_slice(g, roomy, axis, start, size, step);
}

static Ref pad_update(Rewrite *r, Ref ref, int axis) {
  Graph *g = r->g;
  Ref x = rewrite_operand(r, ref, 0);
  Ref start = rewrite_operand(r, ref, 2);
  int64_t size = ir_size(g, x, axis);
  int64_t part_size = ir_size(g, rewrite_operand(r, ref, 1), axis);
  Ref roomy = ir_resize(g, x, axis, size + part_size);
  Ref covered = ir_slice(g, roomy, axis, start, part_size, 1);
  Ref part = filled(r, source_operand(r, ref, 1), axis_set(axis), covered);
  return ir_resize(g, ir_update(g, roomy, part, axis, start), axis, size);
}

// Each part is written at its true offset, over the padding of the one before.
static Ref pad_concatenation(Rewrite *r, Ref ref, const Node *node) {
  Graph *g = r->g;
  int axis = node->attributes.axis;
  int64_t room = 0;
  bool moving = is_moving(r, ref, axis) || is_moving(r, source_operand(r, ref, 0), axis);
  for (int i = 1; i < node->operand_count; i++) {
    if (is_moving(r, source_operand(r, ref, i), axis)) {
      room = MAX(room, ir_size(g, rewrite_operand(r, ref, i), axis));
    }
  }
  if (!moving && !room) {
    return graph_emit_mapped(g, r->source, *node, r->map);
  }
  int64_t size = node->shape.sizes[axis];
  Ref joined = ir_resize(g, rewrite_operand(r, ref, 0), axis, size + room);
  int64_t offset = 0;
  for (int i = 1; i < node->operand_count; i++) {
    offset += ir_size(r->source, source_operand(r, ref, i - 1), axis);
    joined = ir_update(g, joined, rewrite_operand(r, ref, i), axis,
                       index_number(g, offset, size + room));
  }
  return ir_resize(g, joined, axis, size);
}

static Ref pad_reverse(Rewrite *r, Ref ref, const Node *node) {
  Ref x = ir_reverse(r->g, rewrite_operand(r, ref, 0), node->attributes.axes);
  for (int axis = 0; axis < node->shape.rank; axis++) {
    if (axes_have(node->attributes.axes, axis) && is_moving(r, ref, axis)) {
      int64_t size = node->shape.sizes[axis];
      Ref start = index_number(r->g, size - ir_size(r->source, ref, axis), size);
      x = slice_padded(r->g, x, axis, start, size, 1);
    }
  }
  return x;
}

// Zeroed padding stands in for a signal's margin, which then only has to yield the padded length.
static Ref pad_convolution(Rewrite *r, Ref ref, Node node) {
  Graph *g = r->g;
  Ref sides[2];
  for (int side = 0; side < 2; side++) {
    AxisSet summed = axis_set(1) | axis_set(LENGTH_AXIS);
    sides[side] = masked_operand(r, ref, side, summed, number_integer(0));
  }
  if (is_moving(r, ref, LENGTH_AXIS) || is_moving(r, source_operand(r, ref, 0), LENGTH_AXIS)) {
    Sliding *s = &node.attributes.sliding;
    int64_t needed = (node.shape.sizes[LENGTH_AXIS] - 1) * s->stride[0] +
                     (ir_size(g, sides[1], LENGTH_AXIS) - 1) * s->kernel_dilation[0];
    int64_t present = (ir_size(g, sides[0], LENGTH_AXIS) - 1) * s->input_dilation[0];
    s->high_margin[0] = (int32_t)(needed - present - s->low_margin[0]);
  }
  return graph_emit(g, node, sides);
}

static Ref pad_node(Rewrite *r, Ref ref) {
  Graph *g = r->g;
  Node node = *graph_node(r->source, ref);
  node.shape = axes_padded_shape(axes_of(r), ref);
  const Attributes *a = &node.attributes;
  Ref operands[3] = {0};
  for (int i = 0; i < MIN(node.operand_count, 3); i++) {
    operands[i] = rewrite_operand(r, ref, i);
  }
  switch (node.opcode) {
    case IR_IOTA:
      if (is_moving(r, ref, a->axis)) {
        Ref positions = ir_convert(g, places_along(r, ref, a->axis).position, node.dtype);
        return ir_broadcast(g, positions, node.shape, axis_set(a->axis));
      }
      break;
    case IR_SLICE:
      if (is_moving(r, ref, a->axis)) {
        return slice_padded(g, operands[0], a->axis, operands[1], node.shape.sizes[a->axis],
                            a->step);
      }
      break;
    case IR_UPDATE:
      if (is_moving(r, source_operand(r, ref, 1), a->axis)) {
        return pad_update(r, ref, a->axis);
      }
      break;
    case IR_CONCATENATE: return pad_concatenation(r, ref, &node);
    case IR_CALL:
    case IR_REPEAT: return rewrite_copy(r, ref);
    case IR_REVERSE: return pad_reverse(r, ref, &node);
    case IR_REDUCE:
      operands[0] = masked_operand(r, ref, 0, a->axes, ir_identity(a->combiner, node.dtype));
      break;
    case IR_DOT:
      // Both sides, since zero times NaN is NaN.
      operands[0] = masked_operand(r, ref, 0, axis_set(a->axis), number_integer(0));
      operands[1] = masked_operand(r, ref, 1, axis_set(a->right_axis), number_integer(0));
      break;
    case IR_CONVOLVE: return pad_convolution(r, ref, node);
    case IR_SCATTER:
      operands[1] = masked_operand(r, ref, 1, ~axes_below(a->batch_rank), number_integer(-1));
      break;
    case IR_ARGSORT:
    case IR_ARGTOP: {
      // Ties go to the earlier element, so the padding stays last.
      DType dtype = ir_dtype(g, operands[0]);
      Number last = node.opcode == IR_ARGSORT ? dtype_highest(dtype) : dtype_lowest(dtype);
      operands[0] = masked_operand(r, ref, 0, axis_set(node.shape.rank - 1), last);
      break;
    }
    default: break;
  }
  return graph_emit(g, node, operands);
}

void graph_pad(Graph *out, const Axes *axes) {
  graph_rewrite(out, axes->g, pad_node, (void *)axes, NULL);
}
