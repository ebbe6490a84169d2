// Orthogonal polynomials, all by their three-term recurrence.
#include "ops/numerics.h"

// A higher degree is an error unless the values overflow first, so that no input can hang a launch.
enum { MAX_DEGREE = 1 << 23 };

typedef struct {
  double slope, intercept;
} Line;

// P[0] = 1, P[1] = first(x), and d(k) P[k + 1] = (a(k) x + b(k)) P[k] - c(k) P[k - 1].
typedef struct {
  Line first, a, b, c, d;
} Recurrence;

enum {
  CHEBYSHEV_T,
  CHEBYSHEV_U,
  CHEBYSHEV_V,
  CHEBYSHEV_W,
  HERMITE_H,
  HERMITE_HE,
  LAGUERRE,
  LEGENDRE
};

static const Recurrence recurrences[] = {
    [CHEBYSHEV_T] = {{1, 0}, {0, 2}, {0, 0}, {0, 1}, {0, 1}},
    [CHEBYSHEV_U] = {{2, 0}, {0, 2}, {0, 0}, {0, 1}, {0, 1}},
    [CHEBYSHEV_V] = {{2, -1}, {0, 2}, {0, 0}, {0, 1}, {0, 1}},
    [CHEBYSHEV_W] = {{2, 1}, {0, 2}, {0, 0}, {0, 1}, {0, 1}},
    [HERMITE_H] = {{2, 0}, {0, 2}, {0, 0}, {2, 0}, {0, 1}},
    [HERMITE_HE] = {{1, 0}, {0, 1}, {0, 0}, {1, 0}, {0, 1}},
    [LAGUERRE] = {{-1, 1}, {0, -1}, {2, 1}, {1, 0}, {1, 1}},
    [LEGENDRE] = {{1, 0}, {2, 1}, {0, 0}, {1, 0}, {1, 1}},
};

static Ref line_at(Graph *g, Line line, Ref x) {
  return plus(g, times(g, x, line.slope), line.intercept);
}

FORMULA(orthogonal_polynomial) {
  const Recurrence *r = &recurrences[l->op->variant];
  Ref point = expand_with(g, x[0], x[1]);
  // PyTorch truncates the degree to an int64, and gives zero if that is negative or overflows.
  Ref has_degree = ir_and(g, is(g, x[1], IR_GREATER, -1), is(g, x[1], IR_LESS, 0x1p63));
  Ref degree = zero_unless(g, has_degree, ir_floor(g, x[1]));
  Ref initial[] = {one_plus(g, zeros_like(g, point)), line_at(g, r->first, point)};
  Loop loop = ir_loop_begin(g, int32_constant(g, MAX_DEGREE - 1), initial, 2);
  Ref previous = loop.state[0];
  Ref current = loop.state[1];
  Ref k = one_plus(g, ir_convert(g, loop.step, ir_dtype(g, point)));
  Ref factor = ir_add(g, ir_multiply(g, line_at(g, r->a, k), point), line_at(g, r->b, k));
  Ref next = ir_subtract(g, ir_multiply(g, factor, current),
                         ir_multiply(g, line_at(g, r->c, k), previous));
  Ref goes_on = ir_and(g, ir_less(g, k, degree), ir_not(g, is_nan(g, current)));
  next = ir_select(g, goes_on, ir_divide(g, next, line_at(g, r->d, k)), current);
  ir_loop_end(g, &loop, (Ref[]){current, next}, all_of(g, ir_not(g, goes_on)));
  Ref y = loop.state[1];
  fault_if(l, ir_and(g, is(g, degree, IR_GREATER, MAX_DEGREE), ir_not(g, is_nan(g, y))),
           FAULT_PARAMETER);
  return zero_unless(g, has_degree, constant_if(g, is(g, degree, IR_LESS, 1), 1, y));
}

FORMULA(shifted_polynomial) {
  return orthogonal_polynomial(l, g, (Ref[]){line_at(g, (Line){2, -1}, x[0]), x[1]});
}

#define POLYNOMIAL(name, function, family)                                            \
  POINTWISE("special_" name, 2, FLOATS, .formula = (function), .promotion = TO_FLOAT, \
            .variant = (family))
#define CHEBYSHEV(kind, family)                                            \
  POLYNOMIAL("chebyshev_polynomial_" kind, orthogonal_polynomial, family), \
      POLYNOMIAL("shifted_chebyshev_polynomial_" kind, shifted_polynomial, family)

const Operator polynomials_operators[] = {
    CHEBYSHEV("t", CHEBYSHEV_T),
    CHEBYSHEV("u", CHEBYSHEV_U),
    CHEBYSHEV("v", CHEBYSHEV_V),
    CHEBYSHEV("w", CHEBYSHEV_W),
    POLYNOMIAL("hermite_polynomial_h", orthogonal_polynomial, HERMITE_H),
    POLYNOMIAL("hermite_polynomial_he", orthogonal_polynomial, HERMITE_HE),
    POLYNOMIAL("laguerre_polynomial_l", orthogonal_polynomial, LAGUERRE),
    POLYNOMIAL("legendre_polynomial_p", orthogonal_polynomial, LEGENDRE),
    {0},
};
