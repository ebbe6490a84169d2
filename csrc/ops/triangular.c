// Triangular systems, and the Cholesky factorisation.
//
// XLA's own operations would not do. Its solve multiplies by inverted blocks, which spreads a NaN
// to rows that do not depend on it and can overflow. Its factorisation does not say where it
// failed.
#include "ops/triangular.h"

// Solves the first `steps` rows, one a step.
static Ref substituted(Graph *g, Ref lower, Ref b, Ref steps) {
  Loop loop = ir_loop_begin(g, steps, &b, 1);
  Ref x = loop.state[0];
  Ref k = loop.step;
  Ref column = column_at(g, lower, k);
  Ref solution = ir_divide(g, row_at(g, x, k), row_at(g, column, k));
  Ref rows = row_numbers(g, x);
  Ref reduced =
      ir_select(g, ir_greater(g, rows, k), ir_subtract(g, x, ir_multiply(g, column, solution)), x);
  ir_loop_end(g, &loop, (Ref[]){ir_select(g, ir_equal(g, rows, k), solution, reduced)}, NO_NODE);
  return loop.state[0];
}

Ref solved_by_panel(Graph *g, const Panels *p, Ref panel, Ref b) {
  Ref solution = substituted(g, panel_rows(g, p, panel), panel_rows(g, p, b), p->steps);
  Ref reduced = ir_subtract(g, b, matrix_product(g, panel, solution));
  Ref rows = ir_subtract(g, row_numbers(g, b), p->first);
  Ref changed =
      ir_select(g, is(g, rows, IR_LESS, PANEL_WIDTH), take_rows(g, solution, rows), reduced);
  return ir_select(g, is(g, rows, IR_LESS, 0), b, changed);
}

static Ref solved_by_lower(Graph *g, Ref lower, Ref b) {
  if (width(g, lower) <= PANEL_WIDTH) {
    return substituted(g, lower, b, int32_number(g, width(g, lower)));
  }
  Panels p = panels_begin(g, (Ref[]){lower, b}, 2);
  Ref next[] = {p.loop.state[0], solved_by_panel(g, &p, p.panel, p.loop.state[1])};
  ir_loop_end(g, &p.loop, next, NO_NODE);
  return p.loop.state[1];
}

Ref solved_by_triangle(Graph *g, Ref triangle, Ref b, bool is_upper) {
  if (height(g, triangle) != height(g, b)) {
    return graph_fail(g, STATUS_DECLINED, "the sides of a system differ in height");
  }
  b = in_common_batch(g, b, triangle);
  if (!ir_elements(g, b)) {
    return b;
  }
  // Read backwards, an upper triangle is a lower one.
  Ref lower = ir_reverse(g, triangle, is_upper ? matrix_axes(g, triangle) : 0);
  AxisSet reversed = is_upper ? axis_set(row_axis(g, b)) : 0;
  return ir_reverse(g, solved_by_lower(g, in_common_batch(g, lower, b), ir_reverse(g, b, reversed)),
                    reversed);
}

static void lower_solve_triangular(Lowering *l) {
  enum { A, B, IS_UPPER, IS_LEFT, IS_UNIT };
  Graph *g = l->g;
  Ref a = square_matrices(l, A);
  bool is_right = !integer(l, IS_LEFT);
  Ref triangle = adjoint_if(g, is_right, integer(l, IS_UNIT) ? with_unit_diagonal(g, a) : a);
  Ref x = solved_by_triangle(g, triangle, adjoint_if(g, is_right, matrices(l, B)),
                             integer(l, IS_UPPER) != is_right);
  // The CPU solves the transposed system where that spares it a copy of A.
  bool is_row_major = a && argument(l, A)->is_conjugated && is_dense_by(argument(l, A), COLUMNS);
  (is_row_major ? result : result_column_major)(l, adjoint_if(g, is_right, x));
}

static void lower_triangular_solve(Lowering *l) {
  enum { B, A, IS_UPPER, TRANSPOSES, IS_UNIT };
  Graph *g = l->g;
  Ref a = square_matrices(l, A);
  Ref triangle = integer(l, IS_UNIT) ? with_unit_diagonal(g, a) : a;
  Ref x = solved_by_triangle(g, integer(l, TRANSPOSES) ? transposed(g, triangle) : triangle,
                             matrices(l, B), integer(l, IS_UPPER) != integer(l, TRANSPOSES));
  result_column_major(l, x);
  result_column_major(l, in_common_batch(g, a, x));
}

typedef struct {
  Ref lower;
  Ref info;  // The order of the first leading minor that is not positive, or zero.
} Cholesky;

// What the columns of `x` before `end` have added to the columns that mirror `rows`.
static Ref contribution(Graph *g, Ref x, Ref rows, Ref end) {
  Ref is_finished = ir_less(g, column_numbers(g, x), end);
  return matrix_product(g, zero_unless(g, is_finished, x),
                        adjoint(g, zero_unless(g, is_finished, rows)));
}

// Finishes the first `steps` columns of a panel whose diagonal starts at row `first`. A matrix
// stops at a pivot that is not positive, and keeps it on its diagonal.
static Cholesky factor_columns(Graph *g, Ref panel, Ref info, Ref first, Ref steps) {
  Loop loop = ir_loop_begin(g, steps, (Ref[]){panel, info}, 2);
  Ref x = loop.state[0];
  Ref k = ir_add(g, first, loop.step);
  Ref given = column_at(g, x, loop.step);
  Ref column = ir_subtract(g, given, contribution(g, x, row_at(g, x, k), loop.step));
  Ref pivot = ir_real(g, row_at(g, column, k));
  Ref is_positive = is(g, pivot, IR_GREATER, 0);
  Ref root = ir_select(g, is_positive, ir_sqrt(g, pivot), pivot);
  Ref below = ir_select(g, is_positive, unscaled(g, column, root), given);
  column =
      ir_select(g, ir_equal(g, row_numbers(g, x), k), ir_convert(g, root, ir_dtype(g, x)), below);
  Ref is_running = is(g, loop.state[1], IR_EQUAL, 0);
  Ref next[] = {
      ir_update(g, x, ir_select(g, is_running, column, given), column_axis(g, x), loop.step),
      ir_select(g, is_running, zero_if(g, is_positive, one_plus(g, k)), loop.state[1]),
  };
  ir_loop_end(g, &loop, next, NO_NODE);
  return (Cholesky){loop.state[0], loop.state[1]};
}

// Above the diagonal it reads nothing that matters, and leaves anything.
static Cholesky cholesky_of(Graph *g, Ref a) {
  int64_t size = width(g, a);
  Ref info = ir_zeros(g, DTYPE_I32, batch_of(g, a, 1, 1));
  if (!ir_elements(g, a)) {
    return (Cholesky){a, info};
  }
  if (size <= PANEL_WIDTH) {
    return factor_columns(g, a, info, ir_like(g, info, 0), int32_number(g, size));
  }
  Panels p = panels_begin(g, (Ref[]){a, info}, 2);
  Ref x = p.loop.state[0];
  Ref panel = ir_subtract(g, p.panel, contribution(g, x, panel_rows(g, &p, x), p.first));
  panel = ir_select(g, is(g, p.loop.state[1], IR_EQUAL, 0), panel, p.panel);
  Cholesky part = factor_columns(g, panel, p.loop.state[1], p.first, p.steps);
  ir_loop_end(g, &p.loop,
              (Ref[]){ir_update(g, x, part.lower, column_axis(g, x), p.first), part.info}, NO_NODE);
  return (Cholesky){resized(g, p.loop.state[0], size, size), p.loop.state[1]};
}

// The variant says whether the operator returns `info`.
static void lower_cholesky(Lowering *l) {
  enum { A, IS_UPPER, CHECKS };
  Graph *g = l->g;
  bool is_upper = integer(l, IS_UPPER);
  Cholesky factored = cholesky_of(g, adjoint_if(g, is_upper, square_matrices(l, A)));
  result_column_major(l, adjoint_if(g, is_upper, lower_part(g, factored.lower)));
  if (l->op->variant) {
    result_numbers(l, factored.info);
  }
  if (!l->op->variant || integer(l, CHECKS)) {
    decline_if(l, is(g, factored.info, IR_NOT_EQUAL, 0));
  }
}

static Ref solved_by_cholesky(Graph *g, Ref lower, Ref b) {
  return solved_by_triangle(g, adjoint(g, lower), solved_by_triangle(g, lower, b, false), true);
}

static void lower_cholesky_solve(Lowering *l) {
  enum { B, FACTOR, IS_UPPER };
  Ref lower = adjoint_if(l->g, integer(l, IS_UPPER), square_matrices(l, FACTOR));
  result_column_major(l, solved_by_cholesky(l->g, lower, matrices(l, B)));
}

static void lower_cholesky_inverse(Lowering *l) {
  enum { FACTOR, IS_UPPER };
  Graph *g = l->g;
  Ref lower = adjoint_if(g, integer(l, IS_UPPER), square_matrices(l, FACTOR));
  Ref inverse = solved_by_triangle(
      g, lower, identity_like(g, lower, width(g, lower), width(g, lower)), false);
  result_column_major(l, hermitian_from(g, matrix_product(g, adjoint(g, inverse), inverse)));
  decline_if(l, is(g, diagonal_of(g, lower), IR_EQUAL, 0));
}

const Operator triangular_operators[] = {
    {"linalg_solve_triangular", lower_solve_triangular},
    {"triangular_solve", lower_triangular_solve},
    {"cholesky", lower_cholesky, OPERATOR_MAY_BE_ABSENT},
    {"linalg_cholesky_ex", lower_cholesky, .variant = true},
    {"_cholesky_solve_helper", lower_cholesky_solve},
    {"cholesky_inverse", lower_cholesky_inverse},
    {0},
};
