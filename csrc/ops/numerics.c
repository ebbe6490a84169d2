#include "ops/numerics.h"

DType float_dtype_of(const Lowering *l, int position) {
  DType dtype = argument(l, position)->dtype;
  return dtype_is_float(dtype) ? dtype : l->call->default_float;
}

bool is_double(const Graph *g, Ref x) {
  return ir_dtype(g, x) == DTYPE_F64 || ir_dtype(g, x) == DTYPE_C128;
}

Ref rounded_to(Graph *g, Ref x, DType dtype) { return widen(g, cast(g, x, dtype)); }

Ref expand_with(Graph *g, Ref x, Ref other) {
  return ir_expand(g, x, ir_common_shape(g, ir_shape(g, x), ir_shape(g, other)));
}

Ref polynomial(Graph *g, Ref x, const double *coefficients, int count) {
  Ref sum = ir_like(g, x, coefficients[count - 1]);
  for (int power = count - 2; power >= 0; power--) {
    sum = plus(g, ir_multiply(g, sum, x), coefficients[power]);
  }
  return sum;
}

Ref exp_excess(Graph *g, Ref x) {
  Ref nested = ir_like(g, x, 1);
  for (int power = is_double(g, x) ? 12 : 7; power > 2; power--) {
    nested = one_plus(g, ir_multiply(g, times(g, x, 1.0 / power), nested));
  }
  Ref taylor = ir_multiply(g, times(g, square(g, x), 0.5), nested);
  return ir_select(g, is(g, ir_abs(g, x), IR_LESS, 0.25), taylor,
                   ir_subtract(g, ir_expm1(g, x), x));
}

Ref log_ratio(Graph *g, Ref a, Ref b) {
  Ref change = ir_divide(g, ir_subtract(g, a, b), b);
  return ir_select(g, is(g, ir_abs(g, change), IR_LESS, 0.5), ir_log1p(g, change),
                   ir_subtract(g, ir_log(g, a), ir_log(g, b)));
}

// The trapezoid rule in v, where point * rate = exp(v - exp(KNEE - v)). That spreads the points
// evenly over the scales from e^KNEE to e^LAST, and ends the integrand double-exponentially on both
// sides, so the error falls exponentially with the number of points.
Integral integral_begin(Graph *g, Ref rate) {
  enum { FIRST = -8, KNEE = -4, LAST = 5 };
  int density = is_double(g, rate) ? 7 : 4;
  Loop loop = ir_loop_begin(g, int32_constant(g, (int64_t)(LAST - FIRST) * density),
                            (Ref[]){zeros_like(g, rate)}, 1);
  Ref v = plus(g, times(g, ir_convert(g, loop.step, ir_dtype(g, rate)), 1.0 / density), FIRST);
  Ref bend = ir_exp(g, plus(g, ir_negate(g, v), KNEE));
  Ref point = ir_divide(g, ir_exp(g, ir_subtract(g, v, bend)), rate);
  return (Integral){loop, point, ir_multiply(g, point, times(g, one_plus(g, bend), 1.0 / density))};
}

Ref integral_end(Graph *g, Integral *integral, Ref integrand) {
  Ref sum = ir_add(g, integral->loop.state[0], ir_multiply(g, integral->weight, integrand));
  ir_loop_end(g, &integral->loop, &sum, NO_NODE);
  return integral->loop.state[0];
}

// A square as two terms: the exact square of the leading bits, and the small rest.
typedef struct {
  Ref exact, rest;
} Square;

static Square split_square(Graph *g, Ref x) {
  bool is_wide = is_double(g, x);
  Ref bits = ir_bitcast(g, x, is_wide ? DTYPE_I64 : DTYPE_I32);
  Ref upper_half = ir_and(g, bits, ir_like(g, bits, -ldexp(1, is_wide ? 27 : 12)));
  Ref high = ir_bitcast(g, upper_half, ir_dtype(g, x));
  return (Square){square(g, high), ir_multiply(g, ir_subtract(g, x, high), ir_add(g, x, high))};
}

// One step of Newton's method, on sides that are scaled by a power of two to keep their squares.
Ref hypotenuse(Graph *g, Ref a, Ref b) {
  Ref longer = ir_maximum(g, ir_abs(g, a), ir_abs(g, b));
  Ref shorter = ir_minimum(g, ir_abs(g, a), ir_abs(g, b));
  double far = ldexp(1, is_double(g, a) ? 350 : 35);
  Ref scale =
      constant_if(g, is(g, longer, IR_GREATER, far), 1 / (far * far),
                  constant_if(g, is(g, longer, IR_LESS, 1 / far), far * far, ir_like(g, a, 1)));
  Ref x = ir_multiply(g, longer, scale);
  Ref y = ir_multiply(g, shorter, scale);
  Ref root = ir_sqrt(g, ir_add(g, square(g, x), square(g, y)));
  Square squares[] = {split_square(g, x), split_square(g, y), split_square(g, root)};
  Ref lack =
      ir_add(g, ir_add(g, ir_subtract(g, squares[0].exact, squares[2].exact), squares[1].exact),
             ir_add(g, ir_subtract(g, squares[0].rest, squares[2].rest), squares[1].rest));
  Ref length = ir_divide(g, ir_add(g, root, ir_divide(g, lack, times(g, root, 2))), scale);
  length = ir_select(g, is(g, shorter, IR_EQUAL, 0), longer, length);
  return constant_if(g, ir_or(g, is_infinite(g, a), is_infinite(g, b)), INFINITY, length);
}

Ref magnitude(Graph *g, Ref x) {
  return dtype_is_complex(ir_dtype(g, x)) ? hypotenuse(g, ir_real(g, x), ir_imaginary(g, x))
                                          : ir_abs(g, x);
}
