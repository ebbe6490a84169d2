// Eigenvalues, singular values, least squares and the matrix exponential.
#include <math.h>

#include "ops/jacobi.h"

static void result_if_wanted(Lowering *l, Ref vectors) {
  if (vectors) {
    result_column_major(l, vectors);
  } else {
    result_unwanted(l, argument(l, 0)->dtype);
  }
}

static void lower_eigh(Lowering *l) {
  enum { A, TRIANGLE, WANTS_VECTORS };
  Graph *g = l->g;
  bool is_upper = text_is(l, TRIANGLE, "U") || text_is(l, TRIANGLE, "u");
  require(l, is_upper || text_is(l, TRIANGLE, "L") || text_is(l, TRIANGLE, "l"));
  Ref a = hermitian_from(g, adjoint_if(g, is_upper, square_matrices(l, A)));
  Spectrum s = eigenvalues_of(g, a, integer(l, WANTS_VECTORS));
  result_vectors(l, s.values);
  result_if_wanted(l, s.left);
  decline_if(l, s.failed);
}

static void lower_svd(Lowering *l) {
  enum { A, IS_FULL, WANTS_VECTORS, DRIVER };
  require(l, !is_given(l, DRIVER));
  Vectors kind = integer(l, IS_FULL) ? ALL_VECTORS : REDUCED_VECTORS;
  Spectrum s =
      singular_values_of(l->g, matrices(l, A), integer(l, WANTS_VECTORS) ? kind : NO_VECTORS);
  result_if_wanted(l, s.left);
  result_vectors(l, s.values);
  result_if_wanted(l, s.right ? adjoint(l->g, s.right) : NO_NODE);
  decline_if(l, s.failed);
}

enum { SYSTEM, TARGETS, CUTOFF, DRIVER };

// Which singular values count towards the rank.
static Ref significant(Lowering *l, Ref a, Ref values) {
  Graph *g = l->g;
  DType dtype = ir_dtype(g, values);
  double usual = epsilon_of(dtype) * (double)MAX(height(g, a), width(g, a));
  Ref cutoff = ir_number(g, dtype, number_real(usual));
  if (text_is(l, DRIVER, "gels")) {
    cutoff = ir_like(g, values, 0);
  } else if (is_given(l, CUTOFF)) {
    // LAPACK reads a negative cutoff as the rounding unit.
    cutoff = operand(l, CUTOFF, dtype);
    cutoff = constant_if(g, is(g, cutoff, IR_LESS, 0), epsilon_of(dtype) / 2, cutoff);
  }
  return ir_greater(g, values, ir_multiply(g, cutoff, down_columns(g, IR_MAXIMUM, values)));
}

// Every driver goes through the singular values. They differ in what they return.
static void lower_least_squares(Lowering *l) {
  Graph *g = l->g;
  bool assumes_full_rank = text_is(l, DRIVER, "gels");
  bool gives_values = text_is(l, DRIVER, "gelsd") || text_is(l, DRIVER, "gelss");
  require(l,
          assumes_full_rank || gives_values || text_is(l, DRIVER, "gelsy") || !is_given(l, DRIVER));
  Ref b = right_hand_side(l, SYSTEM, TARGETS);
  Ref a = matrices(l, SYSTEM);
  require(l, ir_rank(g, a) == ir_rank(g, b));
  a = in_common_batch(g, a, b);
  b = in_common_batch(g, b, a);
  Spectrum s = singular_values_of(g, a, REDUCED_VECTORS);
  Ref counts = significant(l, a, s.values);
  Ref weights =
      zero_unless(g, counts, unscaled(g, matrix_product(g, adjoint(g, s.left), b), s.values));
  Ref x = matrix_product(g, s.right, weights);
  if (holds_vectors(l, SYSTEM, TARGETS)) {
    result_vectors(l, x);
  } else {
    result_column_major(l, x);
  }
  bool gives_residuals = height(g, a) > width(g, a) && (assumes_full_rank || gives_values);
  Ref errors = squared_magnitude(g, ir_subtract(g, matrix_product(g, a, x), b));
  Ref nothing = ir_zeros(g, ir_dtype(g, errors), (Shape){1, {0}});
  Ref rank = ir_reduce(g, IR_ADD, ir_convert(g, counts, DTYPE_I64), matrix_axes(g, a));
  result(l, gives_residuals ? ir_reduce(g, IR_ADD, errors, axis_set(row_axis(g, a))) : nothing);
  result(l, assumes_full_rank ? ir_convert(g, nothing, DTYPE_I64) : rank);
  result(l, gives_values ? as_plain_vectors(g, s.values) : nothing);
  // Without full rank, the residuals would have another shape.
  bool needs_full_rank = assumes_full_rank || gives_residuals;
  decline_if(l, needs_full_rank ? ir_or(g, s.failed, ir_not(g, counts)) : s.failed);
}

// Twenty terms of the series, by Horner's rule in the fourth power: seven products.
static Ref exponential_series(Graph *g, Ref a) {
  enum { TERMS = 20, GROUP = 4 };
  Ref powers[GROUP + 1] = {identity_like(g, a, width(g, a), width(g, a)), a};
  for (int i = 2; i <= GROUP; i++) {
    powers[i] = matrix_product(g, powers[i - 1], a);
  }
  Ref sum = NO_NODE;
  for (int degree = TERMS - 1; degree >= 0; degree--) {
    Ref term = times(g, powers[degree % GROUP], 1 / tgamma(degree + 1));
    sum = sum ? ir_add(g, sum, term) : term;
    if (degree && degree % GROUP == 0) {
      sum = matrix_product(g, powers[GROUP], sum);
    }
  }
  return sum;
}

// Halves each matrix until the series is exact to rounding, and squares the result as often.
static Ref exponential(Graph *g, Ref a) {
  double largest_norm = dtype_of_parts(ir_dtype(g, a)) == DTYPE_F64 ? 1 : 3;
  Ref norm = along_rows(g, IR_MAXIMUM, down_columns(g, IR_ADD, ir_abs(g, a)));
  Ref is_finite = is(g, norm, IR_LESS, INFINITY);
  Ref excess = times(g, zero_unless(g, is_finite, norm), 1 / largest_norm);
  Ref halvings =
      ir_ceil(g, times(g, ir_log(g, ir_maximum(g, excess, ir_like(g, norm, 1))), 1 / log(2)));
  Ref series = exponential_series(g, unscaled(g, a, ir_power(g, ir_like(g, norm, 2), halvings)));
  halvings = ir_convert(g, halvings, DTYPE_I32);
  Loop loop = ir_loop_begin(g, ir_reduce(g, IR_MAXIMUM, halvings, ~0U), &series, 1);
  Ref x = loop.state[0];
  Ref squared = ir_select(g, ir_less(g, loop.step, halvings), matrix_product(g, x, x), x);
  ir_loop_end(g, &loop, &squared, NO_NODE);
  return ir_select(g, is_finite, loop.state[0], ir_like(g, a, NAN));
}

static void lower_exponential(Lowering *l) {
  Graph *g = l->g;
  Ref a = widen(g, tensor(l, 0, INEXACT));
  require(l, ir_rank(g, a) >= 2 && height(g, a) == width(g, a));
  if (width(g, a) <= 1) {
    result_like(l, cast(g, ir_exp(g, a), argument(l, 0)->dtype), 0);
  } else {
    result(l, cast(g, exponential(g, a), argument(l, 0)->dtype));
  }
}

const Operator linalg_operators[] = {
    {"_linalg_eigh", lower_eigh},
    {"_linalg_svd", lower_svd},
    {"linalg_lstsq", lower_least_squares},
    {"linalg_matrix_exp", lower_exponential},
    {0},
};
