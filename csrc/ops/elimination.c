// Gaussian elimination with row exchanges, and the solutions, inverses and determinants that it
// gives.
#include "ops/reduction.h"
#include "ops/triangular.h"

typedef struct {
  Ref packed;  // L below the diagonal, and U from it on.
  Ref pivots;  // Step k exchanged row k with row pivots[k].
  Ref order;   // Row k of L U is row order[k] of the matrix.
} Lu;

static Ref original_order(Graph *g, Ref x) {
  return ir_expand(g, row_numbers(g, x), batch_of(g, x, height(g, x), 1));
}

// `k` is one row for the whole batch, and `other` one for each matrix.
static Ref exchanged(Graph *g, Ref x, Ref k, Ref other) {
  Ref rows = row_numbers(g, x);
  Ref moved_down = ir_select(g, ir_equal(g, rows, other), row_at(g, x, k), x);
  return ir_select(g, ir_equal(g, rows, k), take_rows(g, x, other), moved_down);
}

// As in LAPACK, a complex number is weighed by the sum of its parts' magnitudes.
static Ref pivot_row(Graph *g, Ref column, Ref k) {
  Ref weight = ir_add(g, ir_abs(g, ir_real(g, column)), ir_abs(g, ir_imaginary(g, column)));
  weight = constant_if(g, ir_less(g, row_numbers(g, column), k), -1, weight);
  return ir_convert(g, position_of_extreme(g, IR_MAXIMUM, weight, row_axis(g, column)), DTYPE_I32);
}

// Eliminates below the diagonal in the first `steps` columns of a panel, where it starts at row
// `first`.
static Lu eliminate(Graph *g, Ref panel, Ref pivots, Ref first, Ref steps) {
  Loop loop = ir_loop_begin(g, steps, (Ref[]){panel, pivots, original_order(g, panel)}, 3);
  Ref x = loop.state[0];
  Ref k = ir_add(g, first, loop.step);
  Ref column = column_at(g, x, loop.step);
  Ref chosen = pivot_row(g, column, k);
  Ref pivot = take_rows(g, column, chosen);
  Ref multipliers = ir_divide(g, exchanged(g, column, k, chosen),
                              constant_if(g, is(g, pivot, IR_EQUAL, 0), 1, pivot));
  Ref swapped = exchanged(g, x, k, chosen);
  Ref reduced = ir_subtract(g, swapped, ir_multiply(g, multipliers, take_rows(g, x, chosen)));
  Ref columns = column_numbers(g, x);
  Ref changes =
      ir_and(g, ir_greater(g, row_numbers(g, x), k), ir_greater_equal(g, columns, loop.step));
  Ref next[] = {
      ir_select(g, changes, ir_select(g, ir_equal(g, columns, loop.step), multipliers, reduced),
                swapped),
      ir_update(g, loop.state[1], chosen, row_axis(g, x), k),
      exchanged(g, loop.state[2], k, chosen),
  };
  ir_loop_end(g, &loop, next, NO_NODE);
  return (Lu){loop.state[0], loop.state[1], loop.state[2]};
}

static Lu lu_of(Graph *g, Ref a) {
  int64_t size = diagonal_size(g, a);
  Ref pivots = ir_zeros(g, DTYPE_I32, batch_of(g, a, size, 1));
  if (!ir_elements(g, a)) {
    return (Lu){a, pivots, original_order(g, a)};
  }
  if (size <= PANEL_WIDTH) {
    return eliminate(g, a, pivots, ir_like(g, pivots, 0), int32_number(g, size));
  }
  Panels p = panels_begin(g, (Ref[]){a, pivots, original_order(g, a)}, 3);
  Lu part = eliminate(g, p.panel, p.loop.state[1], p.first, p.steps);
  Ref x = take_rows(g, p.loop.state[0], part.order);
  x = panel_written(g, &p, x, part.packed,
                    solved_by_panel(g, &p, unit_lower_from(g, part.packed, p.first), x));
  ir_loop_end(g, &p.loop, (Ref[]){x, part.pivots, take_rows(g, p.loop.state[2], part.order)},
              NO_NODE);
  return (Lu){resized(g, p.loop.state[0], height(g, a), width(g, a)), p.loop.state[1],
              p.loop.state[2]};
}

// A factorisation that the caller made, whose pivots count from one.
static Lu given_lu(Lowering *l, Ref packed, int position) {
  Graph *g = l->g;
  Ref given = vectors_for(l, position, packed, DTYPE_I32);
  require(l, height(g, given) == diagonal_size(g, packed));
  Lu lu = {packed, ir_subtract(g, given, ir_like(g, given, 1)), original_order(g, packed)};
  if (!ir_elements(g, packed)) {
    return lu;
  }
  fault_if(
      l,
      ir_or(g, is(g, given, IR_LESS, 1), ir_greater(g, given, int32_number(g, height(g, packed)))),
      FAULT_INDEX_AS_RUNTIME);
  Loop loop = ir_loop_begin(g, int32_number(g, height(g, given)), &lu.order, 1);
  Ref next = exchanged(g, loop.state[0], loop.step, row_at(g, lu.pivots, loop.step));
  ir_loop_end(g, &loop, &next, NO_NODE);
  lu.order = loop.state[0];
  return lu;
}

// The x for which A x = b, or with the adjoint of A.
static Ref solved(Graph *g, const Lu *lu, Ref b, bool is_adjoint) {
  Ref upper = lu->packed;
  Ref lower = with_unit_diagonal(g, upper);
  b = in_common_batch(g, b, upper);
  if (!is_adjoint) {
    return solved_by_triangle(
        g, upper, solved_by_triangle(g, lower, take_rows(g, b, lu->order), false), true);
  }
  Ref x = solved_by_triangle(g, adjoint(g, lower),
                             solved_by_triangle(g, adjoint(g, upper), b, false), true);
  return take_rows(g, x, transposed(g, ir_argsort(g, transposed(g, lu->order))));
}

// With A on the right, the system is the adjoint of one with A on the left, and so is its layout.
static void result_solved(Lowering *l, const Lu *lu, Ref b, bool is_left, bool is_adjoint) {
  Graph *g = l->g;
  b = adjoint_if(g, !is_left, b);
  require(l, height(g, b) == height(g, lu->packed));
  Ref x = adjoint_if(g, !is_left, solved(g, lu, b, is_adjoint == is_left));
  (is_left ? result_column_major : result)(l, x);
}

static void result_packed(Lowering *l, const Lu *lu) {
  result_column_major(l, lu->packed);
  result_vectors(l, one_plus(l->g, lu->pivots));
}

// The place of the first zero pivot, counted from one, or else zero.
static void result_info(Lowering *l, const Lu *lu, int check_errors) {
  Graph *g = l->g;
  Ref is_zero = is(g, diagonal_of(g, lu->packed), IR_EQUAL, 0);
  Ref places = one_plus(g, row_numbers(g, is_zero));
  Ref first =
      down_columns(g, IR_MINIMUM, ir_select(g, is_zero, places, ir_like(g, places, INT32_MAX)));
  result_numbers(l, zero_unless(g, down_columns(g, IR_OR, is_zero), first));
  if (integer(l, check_errors)) {
    decline_if(l, is_zero);
  }
}

static void result_permutation(Lowering *l, const Lu *lu) {
  Graph *g = l->g;
  Ref is_taken = ir_equal(g, row_numbers(g, lu->order), transposed(g, lu->order));
  result(l, ir_convert(g, is_taken, ir_dtype(g, lu->packed)));
}

static void result_triangles(Lowering *l, Ref packed) {
  Graph *g = l->g;
  int64_t size = diagonal_size(g, packed);
  result(l, with_unit_diagonal(g, lower_part(g, resized(g, packed, height(g, packed), size))));
  result(l, upper_part(g, resized(g, packed, size, width(g, packed))));
}

// The CPU has no elimination without pivoting.
static Lu pivoted_lu(Lowering *l) {
  require(l, integer(l, 1));
  return lu_of(l->g, matrices(l, 0));
}

static void lower_lu_factor(Lowering *l) {
  Lu lu = pivoted_lu(l);
  result_packed(l, &lu);
  result_info(l, &lu, 2);
}

static void lower_lu(Lowering *l) {
  Lu lu = pivoted_lu(l);
  result_permutation(l, &lu);
  result_triangles(l, lu.packed);
}

static void lower_lu_unpack(Lowering *l) {
  enum { PACKED, PIVOTS, WANTS_TRIANGLES, WANTS_PERMUTATION };
  Ref packed = matrices(l, PACKED);
  DType dtype = ir_dtype(l->g, packed);
  if (integer(l, WANTS_PERMUTATION)) {
    Lu lu = given_lu(l, packed, PIVOTS);
    result_permutation(l, &lu);
  } else {
    result_unwanted(l, dtype);
  }
  if (integer(l, WANTS_TRIANGLES)) {
    result_triangles(l, packed);
  } else {
    result_unwanted(l, dtype);
    result_unwanted(l, dtype);
  }
}

static void lower_lu_solve(Lowering *l) {
  enum { PACKED, PIVOTS, B, IS_LEFT, IS_ADJOINT };
  Lu lu = given_lu(l, square_matrices(l, PACKED), PIVOTS);
  result_solved(l, &lu, matrices(l, B), integer(l, IS_LEFT), integer(l, IS_ADJOINT));
}

static void lower_solve(Lowering *l) {
  enum { A, B, IS_LEFT, CHECKS };
  Graph *g = l->g;
  Lu lu = lu_of(g, square_matrices(l, A));
  Ref b = right_hand_side(l, A, B);
  if (holds_vectors(l, A, B)) {
    require(l, integer(l, IS_LEFT) && height(g, b) == height(g, lu.packed));
    result_column_major(l, as_plain_vectors(g, solved(g, &lu, b, false)));
  } else {
    result_solved(l, &lu, b, integer(l, IS_LEFT), false);
  }
  result_packed(l, &lu);
  result_info(l, &lu, CHECKS);
}

static void lower_inverse(Lowering *l) {
  Graph *g = l->g;
  Ref a = square_matrices(l, 0);
  Lu lu = lu_of(g, a);
  result_column_major(l, solved(g, &lu, identity_like(g, a, width(g, a), width(g, a)), false));
  result_info(l, &lu, 1);
}

// The variant asks for the sign and the logarithm.
static void lower_determinant(Lowering *l) {
  Graph *g = l->g;
  Ref a = square_matrices(l, 0);
  // The CPU factors the transpose of such a matrix, and the backward formula counts on it.
  bool transposes = a && dtype_is_float(ir_dtype(g, a)) && is_dense_by(argument(l, 0), ROWS);
  Lu lu = lu_of(g, transposes ? transposed(g, a) : a);
  Ref diagonal = diagonal_of(g, lu.packed);
  Ref factors = ir_select(g, ir_equal(g, lu.pivots, row_numbers(g, diagonal)), diagonal,
                          ir_negate(g, diagonal));
  if (l->op->variant) {
    // PyTorch's sign of a real NaN is zero.
    bool is_real = dtype_is_float(ir_dtype(g, a));
    Ref has_sign = is(g, ir_abs(g, factors), is_real ? IR_GREATER : IR_NOT_EQUAL, 0);
    Ref signs = zero_unless(g, has_sign, phase_of(g, factors));
    result_numbers(l, down_columns(g, IR_MULTIPLY, signs));
    result_numbers(l, down_columns(g, IR_ADD, ir_log(g, ir_abs(g, factors))));
  } else {
    result_numbers(l, down_columns(g, IR_MULTIPLY, factors));
  }
  result_packed(l, &lu);
}

const Operator elimination_operators[] = {
    {"linalg_lu_factor_ex", lower_lu_factor},
    {"linalg_lu", lower_lu},
    {"lu_unpack", lower_lu_unpack},
    {"linalg_lu_solve", lower_lu_solve},
    {"_linalg_solve_ex", lower_solve},
    {"linalg_inv_ex", lower_inverse},
    {"_linalg_det", lower_determinant},
    {"_linalg_slogdet", lower_determinant, .variant = true},
    {0},
};
