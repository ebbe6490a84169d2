// What the special functions and the samplers share: short arithmetic, and integration.
#pragma once

#include <math.h>

#include "ir/loop.h"
#include "ops/pointwise.h"

#define FLOAT_FUNCTION(names, ...) POINTWISE(names, 1, FLOATS, .promotion = TO_FLOAT, __VA_ARGS__)

static inline Ref is_infinite(Graph *g, Ref x) { return is(g, ir_abs(g, x), IR_EQUAL, INFINITY); }
static inline Ref is_whole(Graph *g, Ref x) { return ir_equal(g, x, ir_floor(g, x)); }

// The argument's dtype if that is a float, and otherwise the default one.
DType float_dtype_of(const Lowering *l, int position);
// Whether `x` is float64 or complex128, which take more terms.
bool is_double(const Graph *g, Ref x);
// `x`, which is wide, with the precision of `dtype`.
Ref rounded_to(Graph *g, Ref x, DType dtype);
// `x` broadcast against `other`.
Ref expand_with(Graph *g, Ref x, Ref other);
// The coefficients start with the constant term.
Ref polynomial(Graph *g, Ref x, const double *coefficients, int count);
// Rounded correctly all but once in some hundreds, so it hardly depends on how XLA fuses it. The
// gradients of norms compare two computations of it for equality.
Ref hypotenuse(Graph *g, Ref a, Ref b);
// The absolute value, by that if `x` is complex.
Ref magnitude(Graph *g, Ref x);
// e^x - 1 - x, without cancellation near zero.
Ref exp_excess(Graph *g, Ref x);
// log(a / b), without cancellation near one.
Ref log_ratio(Graph *g, Ref a, Ref b);

// An integral over the positive numbers. The integrand is built from `point` between the two calls.
typedef struct {
  Loop loop;
  Ref point, weight;
} Integral;

// The integrand is smooth, and falls at least about as fast as exp(-rate * point). It has the
// shape of `rate`.
Integral integral_begin(Graph *g, Ref rate);
Ref integral_end(Graph *g, Integral *integral, Ref integrand);
