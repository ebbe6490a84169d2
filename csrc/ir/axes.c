#include "ir/axes.h"

#include "ir/collective.h"
#include "ir/module.h"

enum { NO_GROUP = 0 };

static Group *group(const Axes *axes, GroupId id) { return &axes->groups.items[id]; }

static GroupId representative(const Axes *axes, GroupId id) {
  while (group(axes, id)->merged_into != id) {
    Group *member = group(axes, id);
    id = member->merged_into = group(axes, member->merged_into)->merged_into;
  }
  return id;
}

static GroupId new_group(Axes *axes, int64_t size) {
  GroupId id = (GroupId)axes->groups.count;
  if (size < 2) {
    return NO_GROUP;
  }
  if (!VECTOR_PUSH(axes->groups, (Group){.merged_into = id, .size = size, .capacity = size})) {
    axes->failed = true;
    return NO_GROUP;
  }
  return id;
}

static void split(Axes *axes, GroupId id, int64_t minor_size) {
  GroupId major = new_group(axes, group(axes, id)->size / minor_size);
  GroupId minor = new_group(axes, minor_size);
  if (!axes->failed) {
    group(axes, major)->exact = group(axes, minor)->exact = group(axes, id)->exact;
    group(axes, id)->major = major;
    group(axes, id)->minor = minor;
  }
}

// A Leaves also serves as a stack of groups, with the most minor one on top.
static void push(Leaves *stack, GroupId id) {
  if (id != NO_GROUP && stack->count < MAX_LEAVES) {
    stack->ids[stack->count++] = id;
  }
}

static GroupId pop_leaf(const Axes *axes, Leaves *stack) {
  GroupId id = representative(axes, stack->ids[--stack->count]);
  while (group(axes, id)->major) {
    push(stack, group(axes, id)->major);
    id = representative(axes, group(axes, id)->minor);
  }
  return id;
}

// Where two factorings disagree, as 4 x 6 and 6 x 4 do, both stay exact until they meet again.
static void keep_exact_until_aligned(Axes *axes, Leaves *a, Leaves *b) {
  int64_t products[2] = {1, 1};
  do {
    int side = products[1] < products[0];
    Group *leaf = group(axes, pop_leaf(axes, side ? b : a));
    leaf->exact = true;
    products[side] *= leaf->size;
  } while (products[0] != products[1] && (products[1] < products[0] ? b : a)->count);
}

// Ties two runs of groups that hold the same elements in the same order.
static void align(Axes *axes, Leaves *a, Leaves *b) {
  while (a->count && b->count && !axes->failed) {
    GroupId x = pop_leaf(axes, a);
    GroupId y = pop_leaf(axes, b);
    int64_t x_size = group(axes, x)->size;
    int64_t y_size = group(axes, y)->size;
    if (x_size == y_size) {
      group(axes, MIN(x, y))->exact |= group(axes, MAX(x, y))->exact;
      group(axes, MAX(x, y))->merged_into = MIN(x, y);
      continue;
    }
    push(a, x);
    push(b, y);
    if (MAX(x_size, y_size) % MIN(x_size, y_size) == 0) {
      split(axes, x_size > y_size ? x : y, MIN(x_size, y_size));
    } else {
      keep_exact_until_aligned(axes, a, b);
    }
  }
}

static Leaves stack_of(const Axes *axes, Ref ref, int first_axis, int count) {
  Leaves stack;
  stack.count = 0;
  for (int i = 0; i < count; i++) {
    push(&stack, axes->of_node[ref][first_axis + i]);
  }
  return stack;
}

// Ties `count` axes of two nodes, one to one.
static void tie(Axes *axes, Ref a, int a_first, Ref b, int b_first, int count) {
  for (int i = 0; i < count; i++) {
    Leaves x = stack_of(axes, a, a_first + i, 1);
    Leaves y = stack_of(axes, b, b_first + i, 1);
    align(axes, &x, &y);
  }
}

static void tie_all_but(Axes *axes, Ref a, Ref b, int axis) {
  tie(axes, a, 0, b, 0, axis);
  tie(axes, a, axis + 1, b, axis + 1, ir_rank(axes->g, a) - axis - 1);
}

// Ties the axes of `fewer`, in order, to the `chosen` axes of `more`.
static void tie_chosen(Axes *axes, Ref fewer, Ref more, AxisSet chosen) {
  for (int axis = 0, next = 0; axis < ir_rank(axes->g, more); axis++) {
    if (axes_have(chosen, axis)) {
      tie(axes, fewer, next++, more, axis, 1);
    }
  }
}

static void tie_dot(Axes *axes, Ref ref, Ref left, Ref right, const Attributes *a) {
  tie(axes, left, 0, right, 0, a->batch_rank);
  tie(axes, left, a->axis, right, a->right_axis, 1);
  int next = 0;
  for (int axis = 0; axis < ir_rank(axes->g, left); axis++) {
    if (axis != a->axis) {
      tie(axes, ref, next++, left, axis, 1);
    }
  }
  for (int axis = a->batch_rank; axis < ir_rank(axes->g, right); axis++) {
    if (axis != a->right_axis) {
      tie(axes, ref, next++, right, axis, 1);
    }
  }
}

static void keep_exact(Axes *axes, Ref ref, int axis, int first_leaf) {
  Leaves leaves = axes_leaves(axes, ref, axis);
  for (int i = first_leaf; i < leaves.count; i++) {
    group(axes, leaves.ids[i])->exact = true;
  }
}

static void keep_all_exact(Axes *axes, Ref ref) {
  const Node *node = graph_node(axes->g, ref);
  for (int i = 0; i <= node->operand_count; i++) {
    Ref array = i < node->operand_count ? graph_operands(axes->g, node)[i] : ref;
    for (int axis = 0; axis < ir_rank(axes->g, array); axis++) {
      keep_exact(axes, array, axis, 0);
    }
  }
}

// Only the rows can move. Their padding lies past the last group.
static void tie_ragged_dot(Axes *axes, Ref ref, const Ref *operands, bool keeps_rows) {
  Ref with_rows = keeps_rows ? ref : operands[1];
  Ref matrices = keeps_rows ? operands[1] : ref;
  tie(axes, operands[0], 0, with_rows, 0, 1);
  keep_exact(axes, operands[0], 1, 0);
  keep_exact(axes, with_rows, 1, 0);
  keep_exact(axes, operands[2], 0, 0);
  for (int axis = 0; axis < ir_rank(axes->g, matrices); axis++) {
    keep_exact(axes, matrices, axis, 0);
  }
}

// `picked` is a gather's result or a scatter's updates.
static void tie_indexing(Axes *axes, Ref x, Ref indices, Ref picked, int batch_rank) {
  int index_rank = ir_rank(axes->g, indices) - 1;
  int kept = ir_rank(axes->g, picked) - index_rank;
  tie(axes, x, 0, indices, 0, batch_rank);
  tie(axes, picked, 0, indices, 0, index_rank);
  tie(axes, picked, index_rank, x, ir_rank(axes->g, x) - kept, kept);
  keep_exact(axes, indices, index_rank, 0);
}

// The batch can move. It is the first axis, or in a kernel's gradient the contracted one. So can a
// signal's length, but not an image's sides, whose padding would multiply.
static void tie_convolution(Axes *axes, Ref ref, Ref x, Ref kernel, const Sliding *sliding) {
  bool ties_first = sliding->batch_groups == 1;
  bool ties_second = sliding->feature_groups == 1;
  tie(axes, ref, 0, x, 0, ties_first);
  tie(axes, x, 1, kernel, 1, ties_second);
  keep_exact(axes, kernel, LENGTH_AXIS, 0);
  int rank = ir_rank(axes->g, ref);
  for (int axis = 0; axis < (rank == SIGNAL_RANK ? LENGTH_AXIS : rank); axis++) {
    if (axis != 0 || !ties_first) {
      keep_exact(axes, ref, axis, 0);
    }
    if (axis != 1 || !ties_second) {
      keep_exact(axes, kernel, axis, 0);
    }
    if ((axis != 0 || !ties_first) && (axis != 1 || !ties_second)) {
      keep_exact(axes, x, axis, 0);
    }
  }
}

// An input keeps the factors that the program before gave it.
static void split_as(Axes *axes, Ref ref, const Padding *padding) {
  for (int axis = 0; axis < ir_rank(axes->g, ref); axis++) {
    Leaves whole = stack_of(axes, ref, axis, 1);
    Leaves factors = {0};
    for (int i = 0; i < padding->count; i++) {
      if (padding->factors[i].axis == axis) {
        push(&factors, new_group(axes, padding->factors[i].size));
      }
    }
    align(axes, &whole, &factors);
  }
}

static bool calls_a_module(const Graph *g, const Node *node) {
  node = node->opcode == IR_RESULT ? graph_node(g, graph_operands(g, node)[0]) : node;
  return node->opcode == IR_CALL && node->attributes.slot != BARRIER_MODULE;
}

static void tie_node(Axes *axes, Ref ref, const Padding *const *paddings) {
  const Node *node = graph_node(axes->g, ref);
  const Attributes *a = &node->attributes;
  const Ref *operands = graph_operands(axes->g, node);
  int rank = node->shape.rank;
  if (ir_is_collective(node->opcode) || calls_a_module(axes->g, node)) {
    keep_all_exact(axes, ref);
    return;
  }
  switch (node->opcode) {
    case IR_PARAMETER: split_as(axes, ref, paddings[a->slot]); break;
    case IR_BROADCAST: tie_chosen(axes, operands[0], ref, a->axes); break;
    case IR_REDUCE: tie_chosen(axes, ref, operands[0], ~a->axes); break;
    case IR_RESHAPE: {
      Leaves before = stack_of(axes, operands[0], 0, ir_rank(axes->g, operands[0]));
      Leaves after = stack_of(axes, ref, 0, rank);
      align(axes, &before, &after);
      break;
    }
    case IR_TRANSPOSE:
      for (int axis = 0; axis < rank; axis++) {
        tie(axes, ref, axis, operands[0], a->order[axis], 1);
      }
      break;
    case IR_UNPADDED:
      for (int axis = 0; axis < rank; axis++) {
        tie(axes, ref, axis, operands[0], axis, 1);
        if (axes_have(a->axes, axis)) {
          keep_exact(axes, ref, axis, 0);
        }
      }
      break;
    case IR_SLICE: tie_all_but(axes, ref, operands[0], a->axis); break;
    case IR_UPDATE:
      tie(axes, ref, 0, operands[0], 0, rank);
      tie_all_but(axes, ref, operands[1], a->axis);
      break;
    case IR_CONCATENATE:
      for (int i = 0; i < node->operand_count; i++) {
        tie_all_but(axes, ref, operands[i], a->axis);
      }
      break;
    case IR_DOT: tie_dot(axes, ref, operands[0], operands[1], a); break;
    case IR_RAGGED_DOT: tie_ragged_dot(axes, ref, operands, a->axis); break;
    case IR_CONVOLVE: tie_convolution(axes, ref, operands[0], operands[1], &a->sliding); break;
    case IR_GATHER: tie_indexing(axes, operands[0], operands[1], ref, a->batch_rank); break;
    case IR_SCATTER:
      tie(axes, ref, 0, operands[0], 0, rank);
      tie_indexing(axes, operands[0], operands[1], operands[2], a->batch_rank);
      break;
    case IR_REPEAT:
      for (int i = 0, count = node->operand_count / 2; i < count; i++) {
        tie(axes, operands[i], 0, operands[count + i], 0, ir_rank(axes->g, operands[i]));
      }
      break;
    case IR_FINAL: tie(axes, ref, 0, operands[0], 0, rank); break;
    case IR_RESULT: tie(axes, ref, 0, operands[1], 0, rank); break;
    case IR_FFT:
    case IR_INVERSE_FFT: keep_exact(axes, operands[0], rank - 1, 0); __attribute__((fallthrough));
    case IR_ARGTOP:
      tie_all_but(axes, ref, operands[0], rank - 1);
      keep_exact(axes, ref, rank - 1, 0);
      break;
    default:
      for (int i = 0; i < node->operand_count; i++) {
        tie(axes, ref, 0, operands[i], 0, rank);
      }
  }
}

// The axes of an operand along which a node addresses elements by position.
static AxisSet positional_axes(const Graph *g, const Node *node, Ref operand) {
  const Attributes *a = &node->attributes;
  const Ref *operands = graph_operands(g, node);
  switch (node->opcode) {
    case IR_SLICE:
    case IR_UPDATE:
    case IR_CONCATENATE:
    case IR_SCAN: return axis_set(a->axis);
    case IR_RAGGED_DOT: return axis_set(0);
    case IR_REVERSE: return a->axes;
    case IR_CONVOLVE: return axis_set(LENGTH_AXIS);
    case IR_ARGSORT:
    case IR_ARGTOP: return axis_set(node->shape.rank - 1);
    case IR_GATHER:
    case IR_SCATTER: {
      int indexed = (int)ir_size(g, operands[1], ir_rank(g, operands[1]) - 1);
      return operand == operands[0] ? axes_below(indexed) << a->batch_rank : 0;
    }
    default: return 0;
  }
}

// Positions survive padding only if it all comes at the end, so inner factors stay exact.
static void forbid_holes(Axes *axes, Ref ref) {
  const Node *node = graph_node(axes->g, ref);
  for (int i = 0; i <= node->operand_count; i++) {
    Ref array = i < node->operand_count ? graph_operands(axes->g, node)[i] : ref;
    AxisSet positional = positional_axes(axes->g, node, array);
    for (int axis = 0; positional && axis < ir_rank(axes->g, array); axis++) {
      if (axes_have(positional, axis)) {
        keep_exact(axes, array, axis, 1);
      }
    }
  }
}

Status axes_analyze(const Graph *g, const Padding *const *paddings, Axes *out_axes) {
  Axes *axes = out_axes;
  *axes = (Axes){.g = g, .of_node = calloc(g->nodes.count + 1, sizeof *axes->of_node)};
  axes->failed = !axes->of_node || !VECTOR_PUSH(axes->groups, (Group){.size = 1, .exact = true});
  for (Ref ref = 1; ref < graph_end(g) && !axes->failed; ref++) {
    for (int axis = 0; axis < ir_rank(g, ref); axis++) {
      axes->of_node[ref][axis] = new_group(axes, ir_size(g, ref, axis));
    }
    tie_node(axes, ref, paddings);
  }
  for (Ref ref = 1; ref < graph_end(g) && !axes->failed; ref++) {
    forbid_holes(axes, ref);
  }
  return axes->failed ? STATUS_NO_HOST_MEMORY : NULL;
}

void axes_free(Axes *axes) {
  free(axes->groups.items);
  free((void *)axes->of_node);
}

Leaves axes_leaves(const Axes *axes, Ref ref, int axis) {
  Leaves stack = stack_of(axes, ref, axis, 1);
  Leaves leaves;
  leaves.count = 0;
  while (stack.count) {
    GroupId id = pop_leaf(axes, &stack);
    memmove(leaves.ids + 1, leaves.ids, leaves.count++ * sizeof id);
    leaves.ids[0] = id;
  }
  return leaves;
}

Group *axes_major(const Axes *axes, Ref ref, int axis) {
  Leaves leaves = axes_leaves(axes, ref, axis);
  return leaves.count ? group(axes, leaves.ids[0]) : NULL;
}

Shape axes_padded_shape(const Axes *axes, Ref ref) {
  Shape shape = ir_shape(axes->g, ref);
  for (int axis = 0; axis < shape.rank; axis++) {
    Leaves leaves = axes_leaves(axes, ref, axis);
    for (int i = 0; i < leaves.count; i++) {
      const Group *leaf = group(axes, leaves.ids[i]);
      shape.sizes[axis] = shape.sizes[axis] / leaf->size * leaf->capacity;
    }
  }
  return shape;
}

bool axes_padding(const Axes *axes, Ref ref, Padding *out_padding) {
  Padding padding = {0};
  bool any_moving = false;
  for (int axis = 0; axis < ir_rank(axes->g, ref); axis++) {
    Leaves leaves = axes_leaves(axes, ref, axis);
    for (int i = 0; i < leaves.count; i++) {
      const Group *leaf = group(axes, leaves.ids[i]);
      any_moving |= leaf->moving;
      if (i > 0 && !leaf->moving && !padding.factors[padding.count - 1].moving) {
        padding.factors[padding.count - 1].size *= leaf->size;
        padding.factors[padding.count - 1].capacity *= leaf->size;
      } else if (padding.count == MAX_RANK) {
        return false;
      } else {
        padding.factors[padding.count++] = (Factor){axis, leaf->moving, leaf->size, leaf->capacity};
      }
    }
  }
  *out_padding = any_moving ? padding : (Padding){0};
  return true;
}
