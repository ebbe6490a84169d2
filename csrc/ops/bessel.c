// Bessel and Airy functions: a power series near zero, and one integral for the rest.
#include "ops/numerics.h"

// The series alternate or cancel beyond this, all but that of I.
enum { SERIES_END = 2, SHORT_SERIES = 13 };
// From here on, I is its growing half alone.
enum { I_SERIES_END = 20, LONG_SERIES = 36 };

typedef struct {
  Ref plain;     // The sum of z^k / (k! (order + 1) ... (order + k)).
  Ref weighted;  // Each term times digamma(k + 1) + digamma(k + order + 1), for order 0 or 1.
} Series;

static Series power_series(Graph *g, Ref z, double order, int terms) {
  static const double euler_gamma = 0.57721566490153286;
  enum { TERM, WEIGHT, PLAIN, WEIGHTED, STATE_COUNT };
  Ref zeros = zeros_like(g, z);
  Ref initial[] = {one_plus(g, zeros), ir_like(g, z, order - 2 * euler_gamma), zeros, zeros};
  Loop loop = ir_loop_begin(g, int32_constant(g, terms), initial, STATE_COUNT);
  const Ref *state = loop.state;
  Ref k = one_plus(g, ir_convert(g, loop.step, ir_dtype(g, z)));
  Ref shrink = over(g, 1, ir_multiply(g, k, plus(g, k, order)));
  Ref next[] = {
      [TERM] = ir_multiply(g, state[TERM], ir_multiply(g, z, shrink)),
      [WEIGHT] = ir_add(g, state[WEIGHT], ir_multiply(g, plus(g, times(g, k, 2), order), shrink)),
      [PLAIN] = ir_add(g, state[PLAIN], state[TERM]),
      [WEIGHTED] = ir_add(g, state[WEIGHTED], ir_multiply(g, state[TERM], state[WEIGHT])),
  };
  ir_loop_end(g, &loop, next, NO_NODE);
  return (Series){state[PLAIN], state[WEIGHTED]};
}

typedef struct {
  Ref regular;   // J or I.
  Ref singular;  // Y times pi / 2, or K with the sign of log(x) I.
} NearZero;

// `sign` is 1 for the modified functions, and otherwise -1.
static NearZero near_zero(Graph *g, Ref x, int order, int sign, int terms) {
  Ref half = times(g, x, 0.5);
  Series series = power_series(g, times(g, square(g, half), sign), order, terms);
  Ref logarithmic =
      ir_subtract(g, ir_multiply(g, ir_log(g, half), series.plain), times(g, series.weighted, 0.5));
  if (order == 0) {
    return (NearZero){series.plain, logarithmic};
  }
  Ref singular = ir_add(g, ir_multiply(g, half, logarithmic), over(g, sign, x));
  return (NearZero){ir_multiply(g, half, series.plain),
                    constant_if(g, is(g, x, IR_EQUAL, 0), copysign(INFINITY, sign), singular)};
}

// K(z) e^z sqrt(2 z / pi) for a real or complex z, given 1 / 2z. Substituting u^2 = z (cosh t - 1)
// makes K's integral over t the mean of cosh(order t) / cosh(t / 2) under the weight exp(-u^2).
// For |z| >= SERIES_END that is smooth enough for the trapezoid rule to converge exponentially.
static Ref far_factor(Graph *g, Ref inverse, double order) {
  int points = is_double(g, inverse) ? 24 : 9;
  double spacing = is_double(g, inverse) ? 0.25 : 0.45;
  Loop loop = ir_loop_begin(g, int32_constant(g, points), (Ref[]){zeros_like(g, inverse)}, 1);
  Ref step = ir_convert(g, loop.step, is_double(g, inverse) ? DTYPE_F64 : DTYPE_F32);
  Ref u_squared = square(g, times(g, plus(g, step, 0.5), spacing));
  Ref weight = times(g, ir_exp(g, ir_negate(g, u_squared)), spacing * M_2_SQRTPI);
  Ref sinh_squared = ir_multiply(g, inverse, ir_convert(g, u_squared, ir_dtype(g, inverse)));
  Ref cosh_half = ir_sqrt(g, one_plus(g, sinh_squared));
  Ref cosh_multiple = one_plus(g, times(g, sinh_squared, 2 * order));
  if (order != floor(order)) {
    Ref half = ir_log(g, ir_add(g, cosh_half, ir_sqrt(g, sinh_squared)));
    Ref growth = ir_exp(g, times(g, half, 2 * order));
    cosh_multiple = times(g, ir_add(g, growth, over(g, 1, growth)), 0.5);
  }
  Ref term = ir_multiply(g, ir_convert(g, weight, ir_dtype(g, inverse)),
                         ir_divide(g, cosh_multiple, cosh_half));
  ir_loop_end(g, &loop, (Ref[]){ir_add(g, loop.state[0], term)}, NO_NODE);
  return loop.state[0];
}

// K's factor at z = -ix, times e^(i (x - lag)). The lag is kept apart, since a large x would absorb
// it.
static Ref far_wave(Graph *g, Ref x, double order, double lag) {
  Ref factor = far_factor(g, ir_complex(g, zeros_like(g, x), over(g, 0.5, x)), order);
  Ref delay = ir_complex(g, ir_like(g, x, cos(lag)), ir_like(g, x, -sin(lag)));
  return ir_multiply(g, ir_multiply(g, factor, delay), ir_complex(g, ir_cos(g, x), ir_sin(g, x)));
}

// J + iY.
static Ref hankel(Graph *g, Ref x, int order) {
  NearZero near = near_zero(g, x, order, -1, SHORT_SERIES);
  Ref amplitude = times(g, ir_rsqrt(g, x), sqrt(M_2_PI));
  Ref far = ir_multiply(g, far_wave(g, x, order, (2 * order + 1) * M_PI_4),
                        ir_complex(g, amplitude, zeros_like(g, x)));
  return ir_select(g, is(g, x, IR_LESS, SERIES_END),
                   ir_complex(g, near.regular, times(g, near.singular, M_2_PI)), far);
}

// The variant of each row is its order. J and I are even or odd with it.
static Ref with_parity(Lowering *l, Ref x, Ref y) {
  return l->op->variant ? negate_if(l->g, is(l->g, x, IR_LESS, 0), y) : y;
}

FORMULA(bessel_j) {
  return with_parity(l, x[0], ir_real(g, hankel(g, ir_abs(g, x[0]), l->op->variant)));
}

FORMULA(bessel_y) { return ir_imaginary(g, hankel(g, x[0], l->op->variant)); }

FORMULA(scaled_bessel_i) {
  Ref size = ir_abs(g, x[0]);
  Ref near = near_zero(g, size, l->op->variant, 1, LONG_SERIES).regular;
  Ref far = ir_multiply(g, far_factor(g, over(g, -0.5, size), l->op->variant),
                        times(g, ir_rsqrt(g, size), 1 / sqrt(2 * M_PI)));
  near = ir_multiply(g, near, ir_exp(g, ir_negate(g, size)));
  return with_parity(l, x[0], ir_select(g, is(g, size, IR_LESS, I_SERIES_END), near, far));
}

FORMULA(bessel_i) { return ir_multiply(g, scaled_bessel_i(l, g, x), ir_exp(g, ir_abs(g, x[0]))); }

FORMULA(scaled_bessel_k) {
  Ref near = near_zero(g, x[0], l->op->variant, 1, SHORT_SERIES).singular;
  near = ir_multiply(g, l->op->variant ? near : ir_negate(g, near), ir_exp(g, x[0]));
  Ref far = ir_multiply(g, far_factor(g, over(g, 0.5, x[0]), l->op->variant),
                        times(g, ir_rsqrt(g, x[0]), sqrt(M_PI_2)));
  return ir_select(g, is(g, x[0], IR_LESS, SERIES_END), near, far);
}

FORMULA(bessel_k) {
  return ir_multiply(g, scaled_bessel_k(l, g, x), ir_exp(g, ir_negate(g, x[0])));
}

FORMULA(spherical_bessel_j0) {
  Ref y = zero_if(g, is_infinite(g, x[0]), ir_divide(g, ir_sin(g, x[0]), x[0]));
  return constant_if(g, is(g, x[0], IR_EQUAL, 0), 1, y);
}

// Away from zero, Ai is a Bessel function of order 1/3 in 2/3 |x|^(3/2).
FORMULA(airy_ai) {
  Ref cube = times(g, ir_multiply(g, square(g, x[0]), x[0]), 1.0 / 9);
  Ref level = power_series(g, cube, -1.0 / 3, SHORT_SERIES).plain;
  Ref slope = ir_multiply(g, x[0], power_series(g, cube, 1.0 / 3, SHORT_SERIES).plain);
  Ref near = ir_subtract(g, times(g, level, 1 / (cbrt(9) * tgamma(2.0 / 3))),
                         times(g, slope, 1 / (cbrt(3) * tgamma(1.0 / 3))));
  Ref root = ir_sqrt(g, ir_abs(g, x[0]));
  Ref z = times(g, ir_multiply(g, ir_abs(g, x[0]), root), 2.0 / 3);
  Ref decay = ir_multiply(g, far_factor(g, over(g, 0.5, z), 1.0 / 3), ir_exp(g, ir_negate(g, z)));
  Ref wave = ir_real(g, far_wave(g, z, 1.0 / 3, M_PI_4));
  Ref far = ir_select(g, is(g, x[0], IR_LESS, 0), wave, times(g, decay, 0.5));
  far = ir_multiply(g, far, ir_rsqrt(g, times(g, root, M_PI)));
  return constant_if(g, is_infinite(g, x[0]), NAN,
                     ir_select(g, is(g, z, IR_LESS, SERIES_END), near, far));
}

#define BESSEL(zeroth, first, function)          \
  FLOAT_FUNCTION(zeroth, .formula = (function)), \
      FLOAT_FUNCTION(first, .formula = (function), .variant = 1)

const Operator bessel_operators[] = {
    BESSEL("special_bessel_j0", "special_bessel_j1", bessel_j),
    BESSEL("special_bessel_y0", "special_bessel_y1", bessel_y),
    BESSEL("i0 special_modified_bessel_i0", "special_i1 special_modified_bessel_i1", bessel_i),
    BESSEL("special_i0e", "special_i1e", scaled_bessel_i),
    BESSEL("special_modified_bessel_k0", "special_modified_bessel_k1", bessel_k),
    BESSEL("special_scaled_modified_bessel_k0", "special_scaled_modified_bessel_k1",
           scaled_bessel_k),
    FLOAT_FUNCTION("special_spherical_bessel_j0", .formula = spherical_bessel_j0),
    FLOAT_FUNCTION("special_airy_ai", .formula = airy_ai),
    {0},
};
