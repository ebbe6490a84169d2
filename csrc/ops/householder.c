// The QR factorisation by Householder reflections, with LAPACK's signs.
#include "ops/householder.h"

#include "ops/triangular.h"

// Reflects away what is below the diagonal in the first `steps` columns of a panel, where it starts
// at row `first`.
static Qr triangularize(Graph *g, Ref panel, Ref taus, Ref first, Ref steps) {
  Loop loop = ir_loop_begin(g, steps, (Ref[]){panel, taus}, 2);
  Ref x = loop.state[0];
  Ref k = ir_add(g, first, loop.step);
  Ref rows = row_numbers(g, x);
  Ref is_below = ir_greater(g, rows, k);
  Ref column = zero_if(g, ir_less(g, rows, k), column_at(g, x, loop.step));
  Ref head = row_at(g, column, k);
  // The column becomes `image` on the diagonal. Its sign keeps `head - image` from cancelling.
  Ref length = length_along(g, column, row_axis(g, x));
  Ref image = ir_convert(g, ir_multiply(g, ir_negate(g, phase_of(g, ir_real(g, head))), length),
                         ir_dtype(g, x));
  Ref reflects =
      ir_or(g, down_columns(g, IR_OR, ir_and(g, is_below, is(g, column, IR_NOT_EQUAL, 0))),
            is(g, ir_imaginary(g, head), IR_NOT_EQUAL, 0));
  Ref tau = zero_unless(g, reflects, one_minus(g, ir_divide(g, head, image)));
  Ref tail = zero_unless(g, reflects, ir_divide(g, column, ir_subtract(g, head, image)));
  Ref v = ir_select(g, ir_equal(g, rows, k), ir_like(g, x, 1), tail);
  Ref weights = ir_multiply(g, ir_conjugate(g, tau), matrix_product(g, adjoint(g, v), x));
  Ref finished = ir_select(g, is_below, tail, ir_select(g, reflects, image, head));
  Ref columns = column_numbers(g, x);
  Ref changed = ir_select(g, ir_equal(g, columns, loop.step), finished,
                          ir_subtract(g, x, ir_multiply(g, v, weights)));
  Ref stays = ir_or(g, ir_less(g, rows, k), ir_less(g, columns, loop.step));
  Ref next[] = {ir_select(g, stays, x, changed),
                ir_update(g, loop.state[1], tau, row_axis(g, x), k)};
  ir_loop_end(g, &loop, next, NO_NODE);
  return (Qr){loop.state[0], loop.state[1]};
}

// Each reflection subtracts a multiple of its v. The multiples depend on those of the reflections
// before it, so one triangular system gives them all.
static Ref reflected_from(Graph *g, Qr qr, Ref first, Ref x, bool is_adjoint) {
  Ref v = unit_lower_from(g, resized(g, qr.packed, height(g, qr.packed), height(g, qr.tau)), first);
  Ref tau = is_adjoint ? ir_conjugate(g, qr.tau) : qr.tau;
  Ref overlaps = with_unit_diagonal(g, ir_multiply(g, tau, matrix_product(g, adjoint(g, v), v)));
  Ref alone = ir_multiply(g, tau, matrix_product(g, adjoint(g, v), x));
  return ir_subtract(g, x,
                     matrix_product(g, v, solved_by_triangle(g, overlaps, alone, !is_adjoint)));
}

Ref reflected(Graph *g, Qr qr, Ref x, bool is_adjoint) {
  return reflected_from(g, qr, int32_constant(g, 0), x, is_adjoint);
}

Qr qr_of(Graph *g, Ref a) {
  int64_t size = diagonal_size(g, a);
  Ref taus = ir_zeros(g, ir_dtype(g, a), batch_of(g, a, size, 1));
  if (!ir_elements(g, a)) {
    return (Qr){a, taus};
  }
  if (size <= PANEL_WIDTH) {
    return triangularize(g, a, taus, int32_constant(g, 0), int32_number(g, size));
  }
  Panels p = panels_begin(g, (Ref[]){a, taus}, 2);
  Qr part = triangularize(g, p.panel, p.loop.state[1], p.first, p.steps);
  Ref own_taus =
      zero_unless(g, ir_less(g, counting(g, PANEL_WIDTH), p.steps), panel_rows(g, &p, part.tau));
  Ref x = p.loop.state[0];
  Ref rest = reflected_from(g, (Qr){part.packed, own_taus}, p.first, x, true);
  ir_loop_end(g, &p.loop, (Ref[]){panel_written(g, &p, x, part.packed, rest), part.tau}, NO_NODE);
  return (Qr){resized(g, p.loop.state[0], height(g, a), width(g, a)), p.loop.state[1]};
}

Ref columns_of_q(Graph *g, Qr qr, int64_t count) {
  return reflected(g, qr, identity_like(g, qr.packed, height(g, qr.packed), count), false);
}

Ref rows_of_r(Graph *g, Qr qr, int64_t count) {
  return upper_part(g, resized(g, qr.packed, count, width(g, qr.packed)));
}

static void lower_reflections(Lowering *l) {
  Qr qr = qr_of(l->g, matrices(l, 0));
  result_column_major(l, qr.packed);
  result_vectors(l, qr.tau);
}

static void lower_qr(Lowering *l) {
  enum { A, MODE };
  Graph *g = l->g;
  Ref a = matrices(l, A);
  Qr qr = qr_of(g, a);
  int64_t count = text_is(l, MODE, "complete") ? height(g, a) : diagonal_size(g, a);
  if (text_is(l, MODE, "r")) {
    result_unwanted(l, ir_dtype(g, a));
  } else {
    require(l, text_is(l, MODE, "complete") || text_is(l, MODE, "reduced"));
    result_column_major(l, columns_of_q(g, qr, count));
  }
  result_column_major(l, rows_of_r(g, qr, count));
}

static Qr given_qr(Lowering *l) {
  Ref packed = matrices(l, 0);
  return (Qr){packed, vectors_for(l, 1, packed, ir_dtype(l->g, packed))};
}

static void lower_q(Lowering *l) {
  Graph *g = l->g;
  Qr qr = given_qr(l);
  int64_t count = width(g, qr.packed);
  require(l, height(g, qr.tau) <= count && count <= height(g, qr.packed));
  result_column_major(l, columns_of_q(g, qr, count));
}

static void lower_times_q(Lowering *l) {
  enum { OTHER = 2, IS_LEFT, IS_ADJOINT };
  Graph *g = l->g;
  Qr qr = given_qr(l);
  bool is_right = !integer(l, IS_LEFT);
  Ref x = adjoint_if(g, is_right, matrices(l, OTHER));
  Shape expected = batch_of(g, qr.packed, height(g, qr.packed), width(g, x));
  require(l, height(g, qr.tau) == diagonal_size(g, qr.packed) && ir_has_shape(g, x, expected));
  result_column_major(
      l, adjoint_if(g, is_right, reflected(g, qr, x, integer(l, IS_ADJOINT) != is_right)));
}

const Operator householder_operators[] = {
    {"geqrf", lower_reflections},
    {"linalg_qr", lower_qr},
    {"linalg_householder_product", lower_q},
    {"ormqr", lower_times_q},
    {0},
};
