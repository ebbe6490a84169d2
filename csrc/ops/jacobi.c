// Rotating two rows and their columns makes one off-diagonal element of a Hermitian matrix zero.
// That matrix is the input for eigenvalues, and for singular values the input times its adjoint.
//
// The rows sit in groups. Within each, every two rows meet once, which gives a small rotation
// matrix, and products apply those to the whole. Then half groups change places, as in a
// round-robin tournament. A sweep ends when all have met, and are back in their places.
#include "ops/jacobi.h"

#include <math.h>

#include "ops/householder.h"
#include "ops/numerics.h"
#include "ops/sorting.h"

enum {
  GROUP_SIZE = 32,
  ROUNDING_ERRORS = 8,  // In units of epsilon: what the products leave in an element.
  MAX_SWEEPS = 60,      // Most matrices take about ten.
};

// One element a row. The row loses `versine` times itself, and gains `sine` times its partner.
typedef struct {
  Ref partners;
  Ref versine;  // One minus the cosine, which for small angles would round to one.
  Ref sine;
  Ref diagonal;  // After the rotation.
  Ref is_large;  // Whether the element that it removes is more than rounding errors.
} Rotations;

// In round r, row i meets row r - i modulo n. It rests when that is itself.
static Ref partners_in(Graph *g, Ref x, Ref round) {
  Ref partners = ir_subtract(g, round, row_numbers(g, x));
  return ir_select(g, is(g, partners, IR_LESS, 0),
                   ir_add(g, partners, int32_number(g, height(g, x))), partners);
}

// `coupling` is the element in each row at its partner's column. The matrix has been scaled to
// about 1.
static Rotations rotations_for(Graph *g, Ref partners, Ref diagonal, Ref coupling) {
  double epsilon = epsilon_of(ir_dtype(g, diagonal));
  Ref rows = row_numbers(g, partners);
  Ref is_first = ir_less(g, rows, partners);
  // Both rows of a pair must turn by the very same angle.
  coupling = ir_select(g, is_first, coupling, ir_conjugate(g, take_rows(g, coupling, partners)));
  Ref size = zero_if(g, ir_equal(g, rows, partners), ir_abs(g, coupling));
  Ref other = take_rows(g, diagonal, partners);
  // Relative to the pair's own diagonal, so that small values are accurate too, until they near
  // underflow.
  Ref root = ir_sqrt(g, ir_maximum(g, ir_abs(g, diagonal), ir_like(g, size, pow(epsilon, 4))));
  Ref negligible = times(g, ir_multiply(g, root, take_rows(g, root, partners)), epsilon);
  Rotations r = {.partners = partners,
                 .is_large = ir_greater(g, size, times(g, negligible, ROUNDING_ERRORS))};

  Ref gap = times(g, ir_subtract(g, diagonal, other), 0.5);
  Ref reach = ir_add(g, ir_abs(g, gap), hypotenuse(g, gap, size));
  Ref grows = ir_select(g, is(g, gap, IR_EQUAL, 0), is_first, is(g, gap, IR_GREATER, 0));
  Ref slope = zero_unless(
      g, ir_greater(g, size, negligible),
      ir_divide(g, ir_like(g, reach, 1), ir_select(g, grows, reach, ir_negate(g, reach))));
  Ref tangent = ir_multiply(g, slope, size);
  Ref secant = ir_sqrt(g, one_plus(g, square(g, tangent)));
  r.versine = ir_divide(g, square(g, tangent), ir_multiply(g, secant, one_plus(g, secant)));
  r.sine = scaled_by(g, coupling, ir_divide(g, slope, secant));
  r.diagonal = ir_add(g, diagonal, ir_multiply(g, tangent, size));
  return r;
}

// What the rotations add to the rows of `x`.
static Ref change_in(Graph *g, const Rotations *r, Ref x) {
  return ir_subtract(g, ir_multiply(g, r->sine, take_rows(g, x, r->partners)),
                     scaled_by(g, x, r->versine));
}

static Ref rotated(Graph *g, const Rotations *r, Ref x) { return ir_add(g, x, change_in(g, r, x)); }

typedef struct {
  Ref matrix;
  Ref change;  // The product of the rotations, less the identity that would round it.
  Ref moved;
} Meeting;

// Lets every two rows of small Hermitian matrices meet once.
static Meeting meet(Graph *g, Ref hermitian) {
  enum { MATRIX, CHANGE, MOVED };
  int64_t size = height(g, hermitian);
  Ref initial[] = {hermitian, ir_zeros(g, ir_dtype(g, hermitian), ir_shape(g, hermitian)),
                   ir_zeros(g, DTYPE_BOOL, batch_of(g, hermitian, size, 1))};
  Loop loop = ir_loop_begin(g, int32_number(g, size), initial, 3);
  Ref x = loop.state[MATRIX];
  Ref partners = partners_in(g, x, loop.step);
  Rotations r =
      rotations_for(g, partners, ir_real(g, diagonal_of(g, x)), take_from_rows(g, x, partners));
  x = rotated(g, &r, adjoint(g, rotated(g, &r, x)));
  // What the pair's own elements become is known, without rounding errors.
  x = zero_if(g, ir_equal(g, column_numbers(g, x), partners), x);
  Ref product = ir_add(g, loop.state[CHANGE], identity_like(g, x, size, size));
  Ref next[] = {
      ir_select(g, where_row(g, x, IR_EQUAL), ir_convert(g, r.diagonal, ir_dtype(g, x)), x),
      ir_add(g, loop.state[CHANGE], change_in(g, &r, product)),
      ir_or(g, loop.state[MOVED], r.is_large),
  };
  ir_loop_end(g, &loop, next, NO_NODE);
  return (Meeting){loop.state[MATRIX], loop.state[CHANGE], any_of(g, loop.state[MOVED])};
}

static int64_t group_count(const Graph *g, Ref x) {
  return (height(g, x) + GROUP_SIZE - 1) / GROUP_SIZE;
}

// The groups become the last axis of the batch.
static Ref in_groups(Graph *g, Ref x) {
  Shape shape = batch_of(g, x, group_count(g, x), MIN(height(g, x), GROUP_SIZE));
  shape_append(&shape, width(g, x));
  return ir_reshape(g, x, shape);
}

static Ref turned(Graph *g, const Meeting *m, Ref x) {
  Ref groups = in_groups(g, x);
  return ir_reshape(g, ir_add(g, groups, matrix_product(g, m->change, groups)), ir_shape(g, x));
}

// The row that comes to each place. First halves move one group down and second halves one group
// up, in a ring that leaves out the very first half.
static Ref next_seating(Graph *g, Ref x) {
  Ref rows = row_numbers(g, x);
  if (group_count(g, x) == 1) {
    return rows;
  }
  Ref half = ir_like(g, rows, GROUP_SIZE * 0.5);
  Ref whole = ir_like(g, rows, GROUP_SIZE);
  Ref above = ir_subtract(g, rows, whole);
  Ref below = ir_add(g, rows, whole);
  Ref turning = ir_subtract(g, rows, half);
  Ref for_first = ir_select(g, ir_less(g, rows, half), rows,
                            ir_select(g, ir_less(g, above, half), turning, above));
  Ref for_second = ir_select(g, ir_less(g, below, int32_number(g, height(g, x))), below, turning);
  return ir_select(g, ir_less(g, ir_remainder(g, rows, whole), half), for_first, for_second);
}

static Ref reseated(Graph *g, Ref x) { return take_rows(g, x, next_seating(g, x)); }

// Reseats the matrix `*x`, holds the groups' meetings, and turns it.
typedef Meeting Round(Graph *g, Ref *x);

// `x` with `blocks`, one a group, along its diagonal.
static Ref with_blocks(Graph *g, Ref x, Ref blocks) {
  int groups = row_axis(g, x);
  Shape split = batch_of(g, blocks, height(g, blocks), group_count(g, x));
  shape_append(&split, width(g, blocks));
  Ref is_own =
      ir_equal(g, ir_iota(g, DTYPE_I32, split, groups), ir_iota(g, DTYPE_I32, split, groups + 2));
  return ir_reshape(
      g, ir_select(g, is_own, ir_unsqueeze(g, blocks, groups + 2), ir_reshape(g, x, split)),
      ir_shape(g, x));
}

static Meeting two_sided_round(Graph *g, Ref *x) {
  Ref rows = reseated(g, *x);
  Ref groups = in_groups(g, rows);
  Ref own_columns = transposed(g, in_groups(g, next_seating(g, rows)));
  int64_t size = height(g, groups);
  Meeting m = meet(
      g, take_along_last(g, groups, ir_expand(g, own_columns, batch_of(g, groups, size, size))));
  *x = with_blocks(g, turned(g, &m, reseated(g, adjoint(g, turned(g, &m, rows)))), m.matrix);
  return m;
}

static Meeting one_sided_round(Graph *g, Ref *x) {
  Ref rows = reseated(g, *x);
  Ref groups = in_groups(g, rows);
  Meeting m = meet(g, matrix_product(g, groups, adjoint(g, groups)));
  *x = turned(g, &m, rows);
  return m;
}

typedef struct {
  Ref matrix;
  Ref rotation;  // The product of all, if it is wanted.
  Ref failed;
} Converged;

static Converged converge(Graph *g, Ref x, Round *round, bool wants_rotation) {
  enum { MATRIX, MOVED, ROTATION };
  int64_t size = height(g, x);
  Ref no = ir_zeros(g, DTYPE_BOOL, (Shape){0});
  if (!ir_elements(g, x)) {
    return (Converged){x, x, no};
  }
  // Zeros fill the last group. They never turn.
  int64_t filled = group_count(g, x) * MIN(size, GROUP_SIZE);

  // Padding would multiply the number of groups, and all the work with its square.
  Ref whole =
      ir_unpadded(g, resized(g, x, filled, filled), size > GROUP_SIZE ? matrix_axes(g, x) : 0);
  Ref state[] = {whole, no, identity_like(g, x, filled, size)};
  int count = wants_rotation ? ROTATION + 1 : ROTATION;
  Loop sweeps = ir_loop_begin(g, int32_constant(g, MAX_SWEEPS), state, count);
  Ref start[] = {sweeps.state[MATRIX], no, sweeps.state[ROTATION]};
  Loop rounds = ir_loop_begin(g, int32_number(g, 2 * group_count(g, x) - 1), start, count);
  state[MATRIX] = rounds.state[MATRIX];
  Meeting m = round(g, &state[MATRIX]);
  state[MOVED] = ir_or(g, rounds.state[MOVED], m.moved);
  state[ROTATION] = wants_rotation ? turned(g, &m, reseated(g, rounds.state[ROTATION])) : NO_NODE;
  ir_loop_end(g, &rounds, state, NO_NODE);
  ir_loop_end(g, &sweeps, rounds.state, ir_not(g, rounds.state[MOVED]));
  Ref is_finite = is(g, ir_abs(g, x), IR_LESS, INFINITY);
  return (Converged){resized(g, sweeps.state[MATRIX], size, size),
                     wants_rotation ? resized(g, sweeps.state[ROTATION], size, size) : NO_NODE,
                     ir_or(g, sweeps.state[MOVED], any_of(g, ir_not(g, is_finite)))};
}

static Ref sorting_order(Graph *g, Ref values, bool descends) {
  return transposed(g, positions_of_best(g, transposed(g, values), height(g, values), descends));
}

Spectrum eigenvalues_of(Graph *g, Ref hermitian, bool wants_vectors) {
  Ref scale = scale_of(g, hermitian, matrix_axes(g, hermitian));
  Converged c = converge(g, unscaled(g, hermitian, scale), two_sided_round, wants_vectors);
  Ref values = ir_multiply(g, ir_real(g, diagonal_of(g, c.matrix)), scale);
  Ref order = sorting_order(g, values, false);
  Ref vectors = wants_vectors ? adjoint(g, take_rows(g, c.rotation, order)) : NO_NODE;
  return (Spectrum){vectors, take_rows(g, values, order), vectors, c.failed};
}

// Scales orthogonal columns, the longest first, to length 1. QR also finds a direction for those
// that are zero or all noise.
static Ref orthonormal(Graph *g, Ref columns) {
  Qr qr = qr_of(g, columns);
  Ref signs = transposed(g, phase_of(g, ir_real(g, diagonal_of(g, qr.packed))));
  return scaled_by(g, columns_of_q(g, qr, width(g, columns)), signs);
}

// The rotations work on the R of a tall matrix, which is square and converges sooner.
Spectrum singular_values_of(Graph *g, Ref a, Vectors wanted) {
  bool is_wide = height(g, a) < width(g, a);
  Ref tall = adjoint_if(g, is_wide, a);
  int64_t size = width(g, tall);
  Ref scale = scale_of(g, tall, matrix_axes(g, tall));
  Qr qr = qr_of(g, unscaled(g, tall, scale));
  Converged c = converge(g, rows_of_r(g, qr, size), one_sided_round, wanted != NO_VECTORS);
  Ref values = ir_multiply(g, length_along(g, c.matrix, column_axis(g, a)), scale);
  Ref order = sorting_order(g, values, true);
  Spectrum s = {.values = take_rows(g, values, order), .failed = c.failed};
  if (wanted == NO_VECTORS) {
    return s;
  }
  int64_t count = wanted == ALL_VECTORS ? height(g, tall) : size;
  Ref inner = resized(g, adjoint(g, take_rows(g, c.rotation, order)), height(g, tall), count);
  inner = ir_select(g, ir_less(g, column_numbers(g, inner), int32_number(g, size)), inner,
                    with_unit_diagonal(g, inner));
  Ref left = reflected(g, qr, inner, false);
  Ref right = orthonormal(g, adjoint(g, take_rows(g, c.matrix, order)));
  s.left = is_wide ? right : left;
  s.right = is_wide ? left : right;
  return s;
}
