#include "ir/tune.h"

#include "ir/float8.h"
#include "ir/formulas.h"
#include "ir/loop.h"
#include "ir/patches.h"
#include "ir/rewrite.h"
#include "ir/tiles.h"

// With more rows, transposing a product costs more than transposing the matrix that it reads.
enum { FEW_ROWS = 192 };

// XLA cannot see through this, as it does through a barrier once it has chosen layouts.
static Ref opaque(Graph *g, Ref x) {
  return ir_multiply(g, x, ir_number(g, ir_dtype(g, x), number_integer(1)));
}

// XLA picks a library for a 16-bit product, and fails at run time if it afterwards folds a
// transpose into the left side. A barrier, which it drops before fusing, prevents that.
static Ref guarded(Graph *g, const Node *dot, Ref left) {
  return ir_dtype(g, left) == dot->dtype ? left : ir_barrier(g, left);
}

static Ref dot_as(Graph *g, const Node *node, Ref left, Ref right) {
  return graph_emit(g, *node, (Ref[]){guarded(g, node, left), right});
}

// A 16-bit vector times a matrix becomes a plain loop, which is only fast along the matrix's rows.
// In the other direction a second row avoids it.
static Ref tune_narrow_vector(Graph *g, const Node *node, Ref left, Ref right) {
  if (node->attributes.right_axis == 1 || ir_rank(g, left) != 2) {
    return dot_as(g, node, computed_once(g, ir_convert(g, left, node->dtype)),
                  ir_convert(g, right, node->dtype));
  }
  Node doubled = *node;
  doubled.shape.sizes[0] = 2;
  left = ir_resize(g, left, 1 - node->attributes.axis, 2);
  return ir_resize(g, ir_barrier(g, dot_as(g, &doubled, left, right)), 0, 1);
}

// With a small x, x @ W.T spends most of its time transposing W, and (W @ x.T).T does not.
static Ref swap_sides(Graph *g, const Node *node, Ref left, Ref right) {
  const Attributes *a = &node->attributes;
  Contraction swapped = {a->batch_rank, a->right_axis, a->axis, node->dtype, a->precision};
  if (!a->batch_rank) {
    // Only the plain form of a product gets the fastest library.
    left = ir_barrier(g, ir_move_axis(g, left, a->axis, 0));
    swapped.right_axis = 0;
  }
  // XLA would swap them back, and then abort on a batched product's layout.
  Ref product = opaque(g, ir_dot(g, guarded(g, node, right), left, swapped));
  return ir_move_axis(g, product, a->batch_rank, node->shape.rank - 1);
}

static Ref tune_dot(Graph *g, const Node *node, Ref left, Ref right) {
  const Attributes *a = &node->attributes;
  int64_t left_elements = ir_elements(g, left);
  if (left_elements == 0) {
    return dot_as(g, node, left, right);
  }
  bool is_narrow = ir_dtype(g, left) != node->dtype;
  bool is_matrix = ir_rank(g, right) == a->batch_rank + 2;
  if (left_elements == ir_size(g, left, a->axis) && !a->batch_rank) {
    return is_narrow && is_matrix ? tune_narrow_vector(g, node, left, right)
                                  : dot_as(g, node, left, right);
  }
  bool swaps = is_matrix && a->right_axis == a->batch_rank + 1 && (!is_narrow || a->batch_rank) &&
               left_elements * 2 <= ir_elements(g, right) &&
               (a->batch_rank || left_elements <= FEW_ROWS * ir_size(g, left, a->axis));
  return (swaps ? swap_sides : dot_as)(g, node, left, right);
}

// The plugin transposes the kernel of each convolution, which dominates on small images. If the
// kernel is larger than the image, it falls back to a plain loop that is twenty times slower.
static bool prefers_patches(const Node *node, const Shape *input, const Shape *kernel) {
  const Sliding *sliding = &node->attributes.sliding;
  bool can = sliding->feature_groups == 1 && sliding->batch_groups == 1 && shape_elements(input) &&
             shape_elements(&node->shape) && dtype_is_float(node->dtype);
  int64_t pixels = 1;
  int64_t taps = 1;
  for (int axis = 2; axis < input->rank; axis++) {
    can = can && kernel->sizes[axis] <= MAX_PATCH_SIDE;
    pixels *= input->sizes[axis];
    taps *= kernel->sizes[axis];
  }
  return can &&
         (taps > pixels || shape_elements(&node->shape) / kernel->sizes[0] < kernel->sizes[0]);
}

// What `ref` was before any conversions to a float type.
static Ref before_widening(const Graph *g, Ref ref) {
  while (graph_node(g, ref)->opcode == IR_CONVERT && dtype_is_float(ir_dtype(g, ref))) {
    ref = graph_operands(g, graph_node(g, ref))[0];
  }
  return ref;
}

static Ref converted(Graph *g, Ref x, DType dtype) {
  bool has_float8 = dtype_is_float8(dtype) || dtype_is_float8(ir_dtype(g, x));
  return (has_float8 ? convert_float8_by_bits : ir_convert)(g, x, dtype);
}

// `weights` has a byte an element, which every float type holds exactly. A vector reads it in
// place. For more rows it is widened a tile at a time, or XLA would widen all of a program's at its
// start.
static Ref tune_small_weights(Graph *g, const Node *node, Ref left, Ref weights) {
  enum { TILE_ELEMENTS = 1 << 18, LEAST_TILE = 128 };
  int64_t inputs = ir_size(g, weights, 1);
  if (ir_elements(g, left) == inputs) {
    return tune_narrow_vector(g, node, left, converted(g, weights, DTYPE_F32));
  }
  int last = node->shape.rank - 1;
  int64_t outputs = node->shape.sizes[last];
  int64_t steps = MAX(outputs / MAX(TILE_ELEMENTS / inputs, LEAST_TILE), 1);
  Node tile = *node;
  int64_t size = tile.shape.sizes[last] = (outputs + steps - 1) / steps;
  Ref zeros = ir_zeros(g, DTYPE_F32, node->shape);
  Loop loop = ir_loop_begin(g, int32_constant(g, steps), &zeros, 1);
  // The last tile may pass the end, and both the slice and the update then move back.
  Ref start = ir_multiply(g, loop.step, ir_like(g, loop.step, (double)size));
  Ref bytes = ir_slice(g, ir_bitcast(g, weights, DTYPE_I8), 0, start, size, 1);
  Ref part = converted(g, ir_bitcast(g, bytes, ir_dtype(g, weights)), DTYPE_F32);
  Ref product = tune_dot(g, &tile, ir_convert(g, left, DTYPE_F32), part);
  Ref written = ir_update(g, loop.state[0], product, last, start);
  ir_loop_end(g, &loop, &written, NO_NODE);
  return loop.state[0];
}

// The care for NaN makes a reduction to the largest or least float take one element at a time.
static Ref tune_extreme(Graph *g, const Node *node, Ref x) {
  enum { LEAST_ELEMENTS = 4096, LEAST_LENGTH = IR_FOLDS * IR_FOLDS, MOST_ROUNDS = 2 };
  int last = ir_rank(g, x) - 1;
  bool folds = ir_elements(g, x) >= LEAST_ELEMENTS && node->attributes.axes & axis_set(last);
  for (int i = 0; folds && i < MOST_ROUNDS && ir_size(g, x, last) >= LEAST_LENGTH; i++) {
    x = ir_fold(g, node->attributes.combiner, x, last);
  }
  return graph_emit(g, *node, &x);
}

// XLA writes out all the terms of a long sum before it adds them, but not those of a fold.
static Ref tune_sum_of_squares(Graph *g, const Node *node, Ref squares) {
  enum { LEAST_ELEMENTS = 1 << 16 };
  const Shape shape = ir_shape(g, squares);
  for (int axis = 0; axis < shape.rank && shape_elements(&shape) >= LEAST_ELEMENTS; axis++) {
    if (axes_have(node->attributes.axes, axis) && shape.sizes[axis] % IR_FOLDS == 0) {
      squares = ir_fold(g, IR_ADD, squares, axis);
      break;
    }
  }
  return graph_emit(g, *node, &squares);
}

static bool is_square(const Graph *g, Ref ref) {
  const Node *node = graph_node(g, ref);
  return node->opcode == IR_MULTIPLY && graph_operands(g, node)[0] == graph_operands(g, node)[1];
}

static Ref tune_node(Rewrite *r, Ref ref) {
  const Node *node = graph_node(r->source, ref);
  if (node->opcode == IR_REDUCE && node->attributes.combiner == IR_ADD &&
      shape_elements(&node->shape) == 1 && is_square(r->source, *graph_operands(r->source, node))) {
    return tune_sum_of_squares(r->g, node, rewrite_operand(r, ref, 0));
  }
  if (node->opcode == IR_REDUCE && dtype_is_float(node->dtype) &&
      (node->attributes.combiner == IR_MAXIMUM || node->attributes.combiner == IR_MINIMUM)) {
    return tune_extreme(r->g, node, rewrite_operand(r, ref, 0));
  }
  if (node->opcode == IR_CONVERT) {
    return converted(r->g, rewrite_operand(r, ref, 0), node->dtype);
  }
  if (node->opcode == IR_DOT) {
    Ref weights = before_widening(r->source, graph_operands(r->source, node)[1]);
    const Node *stored = graph_node(r->source, weights);
    if (node->dtype == DTYPE_F32 && dtype_bytes(stored->dtype) == 1 &&
        stored->dtype != DTYPE_BOOL && stored->shape.rank == 2 &&
        node->attributes.right_axis == 1 && !node->attributes.batch_rank &&
        shape_elements(&stored->shape) &&
        graph_node(r->source, graph_before_reshape(r->source, weights))->opcode == IR_PARAMETER) {
      return tune_small_weights(r->g, node, rewrite_operand(r, ref, 0), r->map[weights]);
    }
    return tune_dot(r->g, node, rewrite_operand(r, ref, 0), rewrite_operand(r, ref, 1));
  }
  const Ref *operands = graph_operands(r->source, node);
  if (node->opcode == IR_CONVOLVE &&
      prefers_patches(node, &graph_node(r->source, operands[0])->shape,
                      &graph_node(r->source, operands[1])->shape)) {
    return convolve_by_patches(r->g, node, r->map[operands[0]], r->map[operands[1]]);
  }
  return rewrite_copy(r, ref);
}

static Ref tile_node(Rewrite *r, Ref ref) {
  const Node *node = graph_node(r->source, ref);
  return node->opcode == IR_RAGGED_DOT
             ? ragged_dot_by_tiles(r->g, node, rewrite_operand(r, ref, 0),
                                   rewrite_operand(r, ref, 1), rewrite_operand(r, ref, 2))
             : rewrite_copy(r, ref);
}

void graph_tune_for_cpu(Graph *out, const Graph *g) {
  bool is_ragged = false;
  for (Ref ref = 1; ref < graph_end(g); ref++) {
    is_ragged |= graph_node(g, ref)->opcode == IR_RAGGED_DOT;
  }
  Graph tiled = {0};
  if (is_ragged) {
    graph_rewrite(&tiled, g, tile_node, NULL, NULL);
  }
  graph_rewrite(out, is_ragged ? &tiled : g, tune_node, NULL, NULL);
  graph_free(&tiled);
}
