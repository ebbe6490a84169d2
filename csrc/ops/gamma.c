// The gamma function and its relatives, and the gradients of samples that rest on them.
#include "ops/gamma.h"

#include "ops/numerics.h"

// From here on, four terms of Stirling's series are within 1e-13.
enum { STIRLING_START = 16 };

// For a real count. Its `log_factorial` is read only below STIRLING_START.
static Ref log_poisson_term(Graph *g, Ref count, Ref rate, Ref log_factorial) {
  Ref log_power = zero_if(g, is(g, count, IR_EQUAL, 0), ir_multiply(g, count, ir_log(g, rate)));
  Ref direct = ir_subtract(g, ir_subtract(g, log_power, rate), log_factorial);
  // With Stirling's series for the factorial, the large terms cancel on paper.
  static const double stirling[] = {1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680};
  Ref series = polynomial(g, over(g, 1, square(g, count)), stirling, COUNT_OF(stirling));
  Ref log_width = times(g, plus(g, ir_log(g, count), log(2 * M_PI)), 0.5);
  Ref deviance = ir_multiply(g, count, exp_excess(g, log_ratio(g, rate, count)));
  Ref deficit = ir_add(g, deviance, ir_add(g, log_width, ir_divide(g, series, count)));
  return ir_select(g, is(g, count, IR_LESS, STIRLING_START), direct, ir_negate(g, deficit));
}

// A short product is several times faster than lgamma, which matters to a sampler's loop.
Ref log_poisson(Graph *g, Ref count, Ref rate) {
  Ref factorial = ir_like(g, count, 1);
  for (int factor = 2; factor < STIRLING_START; factor++) {
    factorial = ir_multiply(g, factorial, at_least(g, plus(g, count, 2 - factor), 1));
  }
  return log_poisson_term(g, count, rate, ir_log(g, factorial));
}

// log(x) - digamma(x), without cancellation for a large x.
static Ref digamma_deficit(Graph *g, Ref x) {
  static const double stirling[] = {1.0 / 12, -1.0 / 120, 1.0 / 252, -1.0 / 240};
  Ref series = polynomial(g, over(g, 1, square(g, x)), stirling, COUNT_OF(stirling));
  return ir_select(g, is(g, x, IR_LESS, STIRLING_START),
                   ir_subtract(g, ir_log(g, x), ir_digamma(g, x)),
                   ir_divide(g, plus(g, ir_divide(g, series, x), 0.5), x));
}

FORMULA(digamma) {
  Ref y = ir_select(g, is(g, x[0], IR_EQUAL, 0), over(g, -1, x[0]), ir_digamma(g, x[0]));
  return constant_if(g, is(g, x[0], IR_EQUAL, INFINITY), INFINITY, y);
}

// Where s is so large that the primitive's expansion overflows, the first term is the whole sum.
static Ref positive_zeta(Graph *g, Ref s, Ref q) {
  Ref y = ir_zeta(g, s, q);
  return ir_select(g, is_nan(g, y), ir_power(g, q, ir_negate(g, s)), y);
}

// Hurwitz's: the sum of (q + k)^-s over k from zero.
static Ref zeta(Graph *g, Ref s, Ref q) {
  // The terms left of zero are the difference of two sums over positive numbers.
  Ref fraction = ir_subtract(g, q, ir_floor(g, q));
  Ref left = ir_subtract(g, positive_zeta(g, s, ir_subtract(g, ir_ceil(g, q), q)),
                         positive_zeta(g, s, one_minus(g, q)));
  left = ir_select(g, is_whole(g, times(g, s, 0.5)), left, ir_negate(g, left));
  Ref is_positive = is(g, q, IR_GREATER, 0);
  Ref y = positive_zeta(g, s, ir_select(g, is_positive, q, fraction));
  y = ir_add(g, y, zero_if(g, is_positive, constant_if(g, ir_not(g, is_whole(g, s)), NAN, left)));
  y = constant_if(g, ir_and(g, ir_not(g, is_positive), is_whole(g, q)), INFINITY, y);
  Ref vanishes = ir_and(g, is(g, s, IR_EQUAL, INFINITY), is(g, q, IR_GREATER, 1));
  y = constant_if(g, ir_or(g, is_nan(g, s), vanishes), NAN, y);
  y = constant_if(g, ir_or(g, is(g, s, IR_LESS, 1), is(g, q, IR_EQUAL, INFINITY)), NAN, y);
  return constant_if(g, is(g, s, IR_EQUAL, 1), INFINITY, y);
}

FORMULA(hurwitz_zeta) { return zeta(g, x[0], x[1]); }

// PyTorch reflects this one, so its poles are as finite as sin(pi x) is inexact.
static Ref trigamma(Graph *g, Ref x) {
  Ref reflects = is(g, x, IR_LESS, 0.5);
  Ref y = ir_zeta(g, ir_like(g, x, 2), ir_select(g, reflects, one_minus(g, x), x));
  Ref whole_line = over(g, M_PI * M_PI, square(g, ir_sin(g, times(g, x, M_PI))));
  return zero_if(g, is(g, x, IR_EQUAL, INFINITY),
                 ir_select(g, reflects, ir_subtract(g, whole_line, y), y));
}

static void lower_polygamma(Lowering *l) {
  Graph *g = l->g;
  int64_t order = integer(l, 0);
  DType dtype = float_dtype_of(l, 1);
  Ref x = widen(g, cast(g, tensor(l, 1, REALS), dtype));
  require(l, order >= 0);
  Ref y = NO_NODE;
  if (order < 2) {
    y = order ? trigamma(g, x) : digamma(l, g, &x);
  } else {
    double s = (double)order + 1;
    Ref factor = ir_number(g, ir_dtype(g, x), number_real(order % 2 ? tgamma(s) : -tgamma(s)));
    y = ir_multiply(g, factor, zeta(g, ir_number(g, ir_dtype(g, x), number_real(s)), x));
  }
  result_elementwise(l, cast(g, y, dtype), 1, 1);
}

static void lower_multivariate_lgamma(Lowering *l) {
  Graph *g = l->g;
  int64_t dimension = integer(l, 1);
  DType dtype = float_dtype_of(l, 0);
  Ref x = widen(g, cast(g, tensor(l, 0, NUMBERS), dtype));
  require(l, dimension >= 1 && dimension <= INT32_MAX);
  Ref steps = int32_number(g, dimension);
  Loop loop = ir_loop_begin(g, steps, (Ref[]){zeros_like(g, x)}, 1);
  Ref k = ir_convert(g, loop.step, ir_dtype(g, x));
  // PyTorch rounds the shifted argument, which shows next to a pole.
  Ref shifted = rounded_to(g, ir_subtract(g, x, times(g, k, 0.5)), dtype);
  Ref term = ir_add(g, ir_lgamma(g, shifted), times(g, k, log(M_PI) / 2));
  ir_loop_end(g, &loop, (Ref[]){ir_add(g, loop.state[0], term)}, NO_NODE);
  result(l, cast(g, loop.state[0], dtype));
}

// The gamma distribution of shape `a`, from x outwards, in the variable log(t / x). The density is
// log-concave there, so one rule of integration serves every shape, in a fixed number of steps.
typedef struct {
  Integral integral;
  Ref is_lower;
  Ref offset;   // log(t / x).
  Ref density;  // Relative to that at x.
} GammaTail;

static GammaTail gamma_tail_begin(Graph *g, Ref a, Ref x) {
  // The tail is the one without the mode. An upper tail from below 1 would end too abruptly.
  GammaTail tail = {.is_lower = ir_less(g, x, at_least(g, a, 1))};
  Ref slope = ir_subtract(g, x, a);
  Ref descent = at_least(g, negate_if(g, tail.is_lower, slope), 0);
  tail.integral = integral_begin(g, ir_add(g, descent, ir_minimum(g, a, ir_sqrt(g, a))));
  Ref s = tail.offset = negate_if(g, tail.is_lower, tail.integral.point);
  // One exponent in two forms, each of which cancels where the other does not.
  Ref near = ir_add(g, ir_multiply(g, slope, s), ir_multiply(g, x, exp_excess(g, s)));
  Ref far = ir_subtract(g, ir_multiply(g, x, ir_expm1(g, s)), ir_multiply(g, a, s));
  tail.density = ir_exp(g, ir_negate(g, ir_select(g, is(g, s, IR_LESS, -1), far, near)));
  return tail;
}

enum { LOWER, UPPER };

FORMULA(incomplete_gamma) {
  Ref a = x[0];
  Ref end = x[1];
  GammaTail tail = gamma_tail_begin(g, a, end);
  Ref area = ir_multiply(g, a, integral_end(g, &tail.integral, tail.density));
  Ref mass =
      ir_multiply(g, area, ir_exp(g, log_poisson_term(g, a, end, ir_lgamma(g, one_plus(g, a)))));
  Ref none_below = ir_or(g, is(g, end, IR_EQUAL, 0), is_infinite(g, a));
  Ref none_above = ir_or(g, is(g, a, IR_EQUAL, 0), is_infinite(g, end));
  mass = ir_minimum(g, zero_if(g, ir_or(g, none_below, none_above), mass), ir_like(g, mass, 1));
  Ref is_lower = ir_and(g, ir_not(g, none_above), ir_or(g, none_below, tail.is_lower));
  Ref is_wanted = l->op->variant == LOWER ? is_lower : ir_not(g, is_lower);
  Ref is_negative = ir_or(g, is(g, a, IR_LESS, 0), is(g, end, IR_LESS, 0));
  Ref is_undecided = ir_and(g, none_above, ir_not(g, ir_less(g, a, end)));
  // PyTorch lets an infinite end decide even against a shape of NaN.
  is_undecided = ir_and(g, is_undecided, ir_not(g, is_nan(g, a)));
  return constant_if(g, ir_or(g, is_negative, is_undecided), NAN,
                     ir_select(g, is_wanted, mass, one_minus(g, mass)));
}

// A sample moves with a parameter so that its quantile stays put. Its speed is the integral of the
// log-density's derivative over the upper tail, or minus that over the lower, by the density.
FORMULA(gamma_sample_gradient) {
  Ref a = x[0];
  Ref sample = x[1];
  GammaTail tail = gamma_tail_begin(g, a, sample);
  Ref score = ir_add(g, tail.offset, ir_add(g, log_ratio(g, sample, a), digamma_deficit(g, a)));
  Ref speed = integral_end(g, &tail.integral, ir_multiply(g, score, tail.density));
  return zero_if(g, is(g, sample, IR_LESS_EQUAL, 0),
                 ir_multiply(g, sample, negate_if(g, tail.is_lower, speed)));
}

// The same for the beta distribution, in the variable logit(t), and divided by 1 - x.
FORMULA(dirichlet_sample_gradient) {
  Ref sample = x[0];
  Ref a = x[1];
  Ref total = x[2];
  Ref b = ir_subtract(g, total, a);
  Ref mean = ir_divide(g, a, total);
  // As for the gamma distribution, the tail must not begin on a long plateau.
  Ref split = ir_divide(g, at_least(g, a, 1), ir_add(g, at_least(g, a, 1), at_least(g, b, 1)));
  Ref is_lower = ir_less(g, sample, split);
  // By symmetry, an upper tail is the lower one of 1 - t.
  Ref start = ir_select(g, is_lower, sample, one_minus(g, sample));
  Ref power = ir_select(g, is_lower, a, b);
  Ref descent = ir_subtract(g, power, ir_multiply(g, total, start));
  Ref width = ir_sqrt(g, at_least(g, ir_multiply(g, mean, b), 1));
  Integral integral =
      integral_begin(g, ir_add(g, at_least(g, descent, 0), ir_minimum(g, power, width)));
  Ref s = integral.point;
  Ref log_shrink = ir_log1p(g, ir_multiply(g, start, ir_expm1(g, ir_negate(g, s))));
  Ref exponent = ir_add(g, ir_multiply(g, power, s), ir_multiply(g, total, log_shrink));
  Ref offset = ir_negate(g, ir_add(g, zero_unless(g, is_lower, s), log_shrink));
  Ref deficit = ir_subtract(g, digamma_deficit(g, a), digamma_deficit(g, total));
  Ref score = ir_add(g, offset, ir_add(g, log_ratio(g, sample, mean), deficit));
  Ref speed = integral_end(g, &integral, ir_multiply(g, score, ir_exp(g, ir_negate(g, exponent))));
  return zero_if(g, is(g, sample, IR_EQUAL, 0),
                 ir_multiply(g, sample, negate_if(g, is_lower, speed)));
}

const Operator gamma_operators[] = {
    FLOAT_FUNCTION("lgamma", .opcode = IR_LGAMMA),
    FLOAT_FUNCTION("digamma", .formula = digamma),
    {"polygamma", lower_polygamma, OPERATOR_POINTWISE},
    {"mvlgamma", lower_multivariate_lgamma},
    POINTWISE("special_zeta", 2, FLOATS, .formula = hurwitz_zeta, .promotion = TO_FLOAT),
    POINTWISE("igamma", 2, FLOATS, .formula = incomplete_gamma, .variant = LOWER),
    POINTWISE("igammac", 2, FLOATS, .formula = incomplete_gamma, .variant = UPPER),
    POINTWISE("_standard_gamma_grad", 2, FLOATS, .formula = gamma_sample_gradient,
              .promotion = SAME_DTYPES),
    POINTWISE("_dirichlet_grad", 3, FLOATS, .formula = dirichlet_sample_gradient,
              .promotion = SAME_DTYPES),
    {0},
};
