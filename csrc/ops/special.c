// Elementary and error functions, and others that need no family of their own.
#include "ops/numerics.h"

static bool is_complex(const Graph *g, Ref x) { return dtype_is_complex(ir_dtype(g, x)); }

// A complex product would turn an infinite part into NaN.
static Ref scale_parts(Graph *g, Ref x, double factor) {
  Ref real = times(g, ir_real(g, x), factor);
  return is_complex(g, x) ? ir_complex(g, real, times(g, ir_imaginary(g, x), factor)) : real;
}

FORMULA(log_2) { return scale_parts(g, ir_log(g, x[0]), M_LOG2E); }
FORMULA(log_10) { return scale_parts(g, ir_log(g, x[0]), M_LOG10E); }

FORMULA(exp_2) {
  return is_complex(g, x[0]) ? ir_exp(g, scale_parts(g, x[0], M_LN2))
                             : ir_power(g, ir_like(g, x[0], 2), x[0]);
}

// For a function with branch cuts on the real axis. There the sign of a zero picks the side, which
// XLA ignores, so the lower half plane mirrors the upper.
static Ref across_cut(Graph *g, Opcode function, Ref z) {
  Ref height = ir_imaginary(g, z);
  Ref is_below = ir_or(g, is(g, height, IR_LESS, 0), is(g, over(g, 1, height), IR_LESS, 0));
  Ref y = ir_unary(g, function, ir_complex(g, ir_real(g, z), ir_abs(g, height)));
  return ir_select(g, is_below, ir_conjugate(g, y), y);
}

// XLA's own cancels near zero.
static Ref complex_sinh(Graph *g, Ref z) {
  Ref near = scale_parts(g, ir_subtract(g, ir_expm1(g, z), ir_expm1(g, ir_negate(g, z))), 0.5);
  return ir_select(g, is(g, ir_abs(g, ir_real(g, z)), IR_LESS, 1), near, ir_sinh(g, z));
}

// Exchanging the parts turns circular functions into hyperbolic ones, and back.
static Ref swapped(Graph *g, Ref z) { return ir_complex(g, ir_imaginary(g, z), ir_real(g, z)); }

static Ref elementary(Graph *g, Opcode function, Ref x) {
  switch (is_complex(g, x) ? function : IR_NONE) {
    case IR_SQRT:
    case IR_ASIN:
    case IR_ACOS:
    case IR_ACOSH:
    case IR_ATANH: return across_cut(g, function, x);
    case IR_ASINH: return swapped(g, across_cut(g, IR_ASIN, swapped(g, x)));
    case IR_ATAN: return swapped(g, across_cut(g, IR_ATANH, swapped(g, x)));
    case IR_SINH: return complex_sinh(g, x);
    case IR_SIN: return swapped(g, complex_sinh(g, swapped(g, x)));
    case IR_COS: return ir_conjugate(g, ir_cosh(g, swapped(g, x)));
    default: return ir_unary(g, function, x);
  }
}

FORMULA(elementary_function) { return elementary(g, l->op->opcode, x[0]); }

// The row's opcode is the logarithm. Zero times any of its values but NaN is zero.
FORMULA(times_logarithm) {
  Ref product = ir_multiply(g, x[0], ir_unary(g, l->op->opcode, x[1]));
  return ir_select(g, is_nan(g, x[1]), x[1], zero_if(g, is(g, x[0], IR_EQUAL, 0), product));
}

static Ref log_of_sum(Graph *g, Ref a, Ref b, double log_base) {
  // Two equal infinities have no difference to take.
  Ref gap = zero_if(g, ir_equal(g, a, b), ir_abs(g, ir_subtract(g, a, b)));
  Ref rest = times(g, ir_log1p(g, ir_exp(g, times(g, gap, -log_base))), 1 / log_base);
  return ir_add(g, ir_maximum(g, a, b), rest);
}

static Ref complex_log_of_sum(Graph *g, Ref a, Ref b) {
  Ref is_ordered = ir_less(g, ir_real(g, a), ir_real(g, b));
  Ref larger = ir_select(g, is_ordered, b, a);
  Ref smaller = ir_select(g, is_ordered, a, b);
  Ref y = ir_add(g, larger, ir_log1p(g, ir_exp(g, ir_subtract(g, smaller, larger))));
  y = ir_select(g, is(g, ir_real(g, larger), IR_EQUAL, -INFINITY), smaller, y);
  return ir_select(g, is(g, ir_real(g, smaller), IR_EQUAL, INFINITY),
                   ir_log(g, ir_add(g, ir_exp(g, a), ir_exp(g, b))), y);
}

FORMULA(log_add_exp) {
  return is_complex(g, x[0]) ? complex_log_of_sum(g, x[0], x[1]) : log_of_sum(g, x[0], x[1], 1);
}

FORMULA(log_add_exp_2) { return log_of_sum(g, x[0], x[1], M_LN2); }

FORMULA(sinc) {
  Ref angle = times(g, x[0], M_PI);
  return ir_select(g, is(g, x[0], IR_EQUAL, 0), ir_like(g, angle, 1),
                   ir_divide(g, elementary(g, IR_SIN, angle), angle));
}

FORMULA(entropy) {
  Ref y = zero_if(g, is(g, x[0], IR_EQUAL, 0), ir_negate(g, ir_multiply(g, x[0], ir_log(g, x[0]))));
  return constant_if(g, is(g, x[0], IR_LESS, 0), -INFINITY, y);
}

// How near the argument of logit may come to 0 and 1. None or a negative number sets no limit.
static Ref logit_margin(Graph *g, Ref x, Ref given) {
  return given ? constant_if(g, is(g, given, IR_LESS, 0), -INFINITY, given)
               : ir_like(g, x, -INFINITY);
}

FORMULA(logit) {
  DType dtype = float_dtype_of(l, 0);
  Ref low = rounded_to(g, logit_margin(g, x[0], x[1]), dtype);
  Ref high = rounded_to(g, one_minus(g, low), dtype);
  Ref p = ir_select(g, ir_less(g, x[0], low), low, ir_minimum(g, x[0], high));
  return ir_log(g, ir_divide(g, p, one_minus(g, p)));
}

FORMULA(logit_backward) {
  Ref low = logit_margin(g, x[1], x[2]);
  Ref variance = ir_multiply(g, x[1], one_minus(g, x[1]));
  Ref y = constant_if(g, is(g, variance, IR_LESS, 0), NAN, ir_divide(g, x[0], variance));
  return zero_if(g, ir_or(g, ir_less(g, x[1], low), ir_greater(g, x[1], one_minus(g, low))), y);
}

// exp(x^2) erfc(x). Laplace's continued fraction takes over before erfc underflows.
static Ref scaled_erfc(Graph *g, Ref x) {
  enum { FRACTION_START = 6 };
  Ref fraction = x;
  for (int k = is_double(g, x) ? 13 : 5; k > 0; k--) {
    fraction = ir_add(g, x, over(g, 0.5 * k, fraction));
  }
  return ir_select(g, is(g, x, IR_LESS, FRACTION_START),
                   ir_multiply(g, ir_exp(g, square(g, x)), ir_erfc(g, x)),
                   over(g, M_2_SQRTPI / 2, fraction));
}

FORMULA(erfcx) { return scaled_erfc(g, x[0]); }

// The logarithm of the normal distribution function at -sqrt(2) t, given scaled_erfc(t).
static Ref log_normal_tail(Graph *g, Ref t, Ref scaled) {
  return ir_subtract(g, ir_log(g, times(g, scaled, 0.5)), square(g, t));
}

FORMULA(log_normal_cdf) {
  Ref t = times(g, ir_abs(g, x[0]), M_SQRT1_2);
  return ir_select(g, is(g, x[0], IR_LESS, 0), log_normal_tail(g, t, scaled_erfc(g, t)),
                   ir_log1p(g, times(g, ir_erfc(g, t), -0.5)));
}

// 2p - 1 loses a small p, so the tails take Newton's steps on the logarithm from their asymptote.
FORMULA(normal_quantile) {
  Ref tail = ir_minimum(g, x[0], one_minus(g, x[0]));
  Ref depth = ir_negate(g, ir_log(g, tail));
  Ref guess =
      ir_sqrt(g, ir_subtract(g, depth, times(g, ir_log(g, times(g, depth, 4 * M_PI)), 0.5)));
  Loop loop = ir_loop_begin(g, int32_constant(g, is_double(g, tail) ? 4 : 2), &guess, 1);
  Ref t = loop.state[0];
  Ref scaled = scaled_erfc(g, t);
  Ref miss = ir_add(g, log_normal_tail(g, t, scaled), depth);
  Ref better = ir_add(g, t, ir_multiply(g, miss, times(g, scaled, 1 / M_2_SQRTPI)));
  ir_loop_end(g, &loop, &better, NO_NODE);
  Ref far = constant_if(g, is(g, tail, IR_EQUAL, 0), INFINITY, loop.state[0]);
  far = negate_if(g, is(g, x[0], IR_LESS, 0.5), far);
  Ref central = ir_erfinv(g, plus(g, times(g, x[0], 2), -1));
  return times(g, ir_select(g, is(g, tail, IR_LESS, 0.01), far, central), M_SQRT2);
}

FORMULA(hypotenuse_of_sides) { return hypotenuse(g, x[0], x[1]); }

#define ANALYTIC(names, ...) POINTWISE(names, 1, INEXACT, .promotion = TO_FLOAT, __VA_ARGS__)
#define ELEMENTARY(names, function) \
  ANALYTIC(names, .formula = elementary_function, .opcode = (function))

const Operator special_operators[] = {
    ELEMENTARY("sqrt", IR_SQRT),
    ELEMENTARY("rsqrt", IR_RSQRT),
    ELEMENTARY("exp", IR_EXP),
    ANALYTIC("exp2", .formula = exp_2),
    ELEMENTARY("expm1", IR_EXPM1),
    ELEMENTARY("log", IR_LOG),
    ANALYTIC("log2", .formula = log_2),
    ANALYTIC("log10", .formula = log_10),
    ELEMENTARY("log1p", IR_LOG1P),
    ELEMENTARY("sin", IR_SIN),
    ELEMENTARY("cos", IR_COS),
    ELEMENTARY("tan", IR_TAN),
    ELEMENTARY("asin", IR_ASIN),
    ELEMENTARY("acos", IR_ACOS),
    ELEMENTARY("atan", IR_ATAN),
    ELEMENTARY("sinh", IR_SINH),
    ELEMENTARY("cosh", IR_COSH),
    ELEMENTARY("tanh", IR_TANH),
    ELEMENTARY("asinh", IR_ASINH),
    ELEMENTARY("acosh", IR_ACOSH),
    ELEMENTARY("atanh", IR_ATANH),
    ANALYTIC("sinc", .formula = sinc),
    FLOAT_FUNCTION("erf", .opcode = IR_ERF),
    FLOAT_FUNCTION("erfc", .opcode = IR_ERFC),
    FLOAT_FUNCTION("erfinv", .opcode = IR_ERFINV),
    FLOAT_FUNCTION("special_erfcx", .formula = erfcx),
    FLOAT_FUNCTION("special_log_ndtr", .formula = log_normal_cdf),
    FLOAT_FUNCTION("special_ndtri", .formula = normal_quantile),
    FLOAT_FUNCTION("special_entr", .formula = entropy),
    FLOAT_FUNCTION("logit", .formula = logit),
    POINTWISE("logit_backward", 2, FLOATS, .formula = logit_backward),
    POINTWISE("hypot", 2, FLOATS, .formula = hypotenuse_of_sides),
    POINTWISE("logaddexp2", 2, FLOATS, .formula = log_add_exp_2),
    POINTWISE("atan2", 2, FLOATS, .opcode = IR_ATAN2, .promotion = TO_FLOAT),
    POINTWISE("logaddexp", 2, INEXACT, .formula = log_add_exp),
    POINTWISE("xlogy.Tensor", 2, FLOATS, .formula = times_logarithm, .opcode = IR_LOG,
              .promotion = TO_FLOAT),
    POINTWISE("special_xlog1py", 2, FLOATS, .formula = times_logarithm, .opcode = IR_LOG1P,
              .promotion = TO_FLOAT),
    {0},
};
