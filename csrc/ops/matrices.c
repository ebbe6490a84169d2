#include "ops/matrices.h"

#include <float.h>
#include <math.h>

Shape batch_of(const Graph *g, Ref x, int64_t rows, int64_t columns) {
  Shape shape = ir_shape_along(g, x, ~matrix_axes(g, x));
  shape_append(&shape, rows);
  shape_append(&shape, columns);
  return shape;
}

Ref resized(Graph *g, Ref x, int64_t rows, int64_t columns) {
  return ir_resize(g, ir_resize(g, x, row_axis(g, x), rows), column_axis(g, x), columns);
}

Ref identity_like(Graph *g, Ref x, int64_t rows, int64_t columns) {
  return with_unit_diagonal(g, ir_zeros(g, ir_dtype(g, x), batch_of(g, x, rows, columns)));
}

Ref matrix_product(Graph *g, Ref a, Ref b) {
  int rows = row_axis(g, a);
  return ir_dot(g, a, b, (Contraction){rows, rows + 1, rows, ir_dtype(g, a), PRECISION_HIGHEST});
}

Ref take_rows(Graph *g, Ref x, Ref rows) {
  return ir_gather(g, x, ir_expand(g, rows, batch_of(g, x, height(g, rows), 1)), row_axis(g, x));
}

Ref take_from_rows(Graph *g, Ref x, Ref columns) {
  return take_along_last(g, x, ir_expand(g, columns, batch_of(g, x, height(g, x), 1)));
}

Ref diagonal_of(Graph *g, Ref x) {
  x = ir_resize(g, x, row_axis(g, x), diagonal_size(g, x));
  return take_from_rows(g, x, row_numbers(g, x));
}

Ref unit_lower_from(Graph *g, Ref x, Ref first) {
  Ref rows = ir_subtract(g, row_numbers(g, x), first);
  Ref columns = column_numbers(g, x);
  return ir_select(g, ir_greater(g, rows, columns), x,
                   ir_convert(g, ir_equal(g, rows, columns), ir_dtype(g, x)));
}

Ref hermitian_from(Graph *g, Ref lower) {
  Ref mirrored = ir_select(g, where_row(g, lower, IR_LESS), adjoint(g, lower), lower);
  return ir_select(g, where_row(g, lower, IR_EQUAL),
                   ir_convert(g, ir_real(g, lower), ir_dtype(g, lower)), mirrored);
}

Ref scaled_by(Graph *g, Ref x, Ref factor) {
  Ref real = ir_multiply(g, ir_real(g, x), factor);
  return dtype_is_complex(ir_dtype(g, x))
             ? ir_complex(g, real, ir_multiply(g, ir_imaginary(g, x), factor))
             : real;
}

Ref phase_of(Graph *g, Ref x) {
  if (!dtype_is_complex(ir_dtype(g, x))) {
    return ir_select(g, is(g, x, IR_LESS, 0), ir_like(g, x, -1), ir_like(g, x, 1));
  }
  Ref magnitude = ir_abs(g, x);
  Ref phase = ir_divide(g, x, ir_convert(g, magnitude, ir_dtype(g, x)));
  return ir_select(g, is(g, magnitude, IR_EQUAL, 0), ir_like(g, x, 1), phase);
}

Ref scale_of(Graph *g, Ref x, AxisSet axes) {
  Ref largest = ir_reduce_keeping(g, IR_MAXIMUM, ir_abs(g, x), axes);
  largest = at_least(g, largest, 0);
  Ref exponent = ir_floor(g, times(g, ir_log(g, largest), 1 / log(2)));
  // The scale and its reciprocal must both be normal numbers.
  Ref limit = ir_like(g, largest, -(ir_dtype(g, largest) == DTYPE_F64 ? DBL_MIN_EXP : FLT_MIN_EXP));
  return ir_power(g, ir_like(g, largest, 2), clamped(g, exponent, ir_negate(g, limit), limit));
}

Ref unscaled(Graph *g, Ref x, Ref scale) { return scaled_by(g, x, over(g, 1, scale)); }

Ref length_along(Graph *g, Ref x, int axis) {
  Ref scale = scale_of(g, x, axis_set(axis));
  Ref squares = squared_magnitude(g, unscaled(g, x, scale));
  return ir_multiply(g, ir_sqrt(g, ir_reduce_keeping(g, IR_ADD, squares, axis_set(axis))), scale);
}

double epsilon_of(DType dtype) {
  return dtype_of_parts(dtype) == DTYPE_F64 ? DBL_EPSILON : FLT_EPSILON;
}

Panels panels_begin(Graph *g, const Ref *state, int count) {
  Ref x = state[0];
  int64_t panel_count = (diagonal_size(g, x) + PANEL_WIDTH - 1) / PANEL_WIDTH;
  Ref initial[MAX_LOOP_STATE];
  memcpy(initial, state, count * sizeof *state);
  initial[0] = resized(g, x, height(g, x), MAX(width(g, x), panel_count * PANEL_WIDTH));
  Panels p = {.loop = ir_loop_begin(g, int32_number(g, panel_count), initial, count)};
  p.first = times(g, p.loop.step, PANEL_WIDTH);
  Ref remaining = ir_subtract(g, int32_number(g, diagonal_size(g, x)), p.first);
  p.steps = ir_minimum(g, remaining, ir_like(g, remaining, PANEL_WIDTH));
  p.panel = ir_slice(g, p.loop.state[0], column_axis(g, x), p.first, PANEL_WIDTH, 1);
  return p;
}

Ref panel_rows(Graph *g, const Panels *p, Ref x) {
  return take_rows(g, x, ir_add(g, counting(g, PANEL_WIDTH), p->first));
}

Ref panel_written(Graph *g, const Panels *p, Ref x, Ref panel, Ref rest) {
  Ref updated = ir_select(g, ir_less(g, column_numbers(g, x), p->first), x, rest);
  return ir_update(g, updated, panel, column_axis(g, x), p->first);
}

Ref matrices(Lowering *l, int position) {
  Ref x = tensor(l, position, INEXACT);
  DType dtype = ir_dtype(l->g, x);
  return require(l, ir_rank(l->g, x) >= 2 && dtype == argument(l, 0)->dtype &&
                        dtype == compute_dtype(dtype) &&
                        ir_index_dtype(MAX(height(l->g, x), width(l->g, x))) == DTYPE_I32)
             ? x
             : NO_NODE;
}

Ref square_matrices(Lowering *l, int position) {
  Ref x = matrices(l, position);
  return require(l, height(l->g, x) == width(l->g, x)) ? x : NO_NODE;
}

Ref vectors_for(Lowering *l, int position, Ref x, DType dtype) {
  Graph *g = l->g;
  Ref column = as_column(g, tensor(l, position, ANY_KIND));
  Shape expected = batch_of(g, x, height(g, column), 1);
  return require(l, ir_dtype(g, column) == dtype && ir_has_shape(g, column, expected)) ? column
                                                                                       : NO_NODE;
}

bool holds_vectors(const Lowering *l, int a, int b) {
  int rank = argument(l, b)->count;
  return is_tensor(l, a) && is_tensor(l, b) &&
         (rank == 1 ||
          (rank == argument(l, a)->count - 1 &&
           memcmp(argument(l, a)->sizes, argument(l, b)->sizes, rank * sizeof(int64_t)) == 0));
}

Ref right_hand_side(Lowering *l, int a, int b) {
  require(l, argument(l, a)->dtype == argument(l, b)->dtype);
  return holds_vectors(l, a, b) ? as_column(l->g, tensor(l, b, INEXACT)) : matrices(l, b);
}

Ref in_common_batch(Graph *g, Ref x, Ref other) {
  return ir_expand(g, x, ir_common_shape(g, ir_shape(g, x), batch_of(g, other, 1, 1)));
}

Ref as_plain_vectors(Graph *g, Ref column) {
  return ir_squeeze(g, column, axis_set(column_axis(g, column)));
}

static void dense_strides(const Shape *shape, Major major, int64_t *out_strides) {
  int rows = shape->rank - 2;
  shape_row_major_strides(shape, out_strides);
  if (major == COLUMNS && rows >= 0) {
    out_strides[rows] = 1;
    out_strides[rows + 1] = MAX(shape->sizes[rows], 1);
  }
}

bool is_dense_by(const Argument *tensor, Major major) {
  Shape shape = shape_of(tensor->sizes, tensor->count);
  int64_t strides[MAX_RANK];
  dense_strides(&shape, major, strides);
  bool is_dense = true;
  for (int axis = 0; axis < shape.rank; axis++) {
    is_dense &= shape.sizes[axis] == 1 || tensor->strides[axis] == strides[axis];
  }
  return is_dense;
}

void result_column_major(Lowering *l, Ref x) {
  int64_t strides[MAX_RANK];
  dense_strides(&graph_node(l->g, x)->shape, COLUMNS, strides);
  result_strided(l, x, strides);
}

void result_vectors(Lowering *l, Ref column) { result(l, as_plain_vectors(l->g, column)); }

void result_numbers(Lowering *l, Ref x) {
  Graph *g = l->g;
  result(l, ir_squeeze(g, x, matrix_axes(g, x)));
}

void result_unwanted(Lowering *l, DType dtype) {
  result(l, ir_zeros(l->g, dtype, (Shape){1, {0}}));
}
