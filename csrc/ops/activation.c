// Activation functions and their gradients. A gradient's first argument is the incoming one.
#include <math.h>

#include "ops/pointwise.h"
#include "ops/strides.h"

FORMULA(relu) { return at_least(g, x[0], 0); }
FORMULA(threshold) { return ir_select(g, ir_less_equal(g, x[0], x[1]), x[2], x[0]); }
FORMULA(threshold_backward) { return zero_if(g, ir_less_equal(g, x[1], x[2]), x[0]); }
FORMULA(sigmoid) { return logistic(g, x[0]); }
FORMULA(sigmoid_backward) {
  Ref y = ir_conjugate(g, x[1]);
  return ir_multiply(g, ir_multiply(g, x[0], one_minus(g, y)), y);
}
FORMULA(tanh_backward) {
  return ir_multiply(g, x[0], one_minus(g, square(g, ir_conjugate(g, x[1]))));
}
FORMULA(silu) { return ir_divide(g, x[0], one_plus(g, ir_exp(g, ir_negate(g, x[0])))); }

FORMULA(silu_backward) {
  Ref gate = logistic(g, x[1]);
  Ref slope = one_plus(g, ir_multiply(g, x[1], one_minus(g, gate)));
  return ir_multiply(g, ir_multiply(g, x[0], gate), slope);
}

FORMULA(leaky_relu) {
  return ir_select(g, is(g, x[0], IR_GREATER, 0), x[0], ir_multiply(g, x[0], x[1]));
}

FORMULA(leaky_relu_backward) {
  bool from_result = integer(l, 3);
  if (from_result) {
    require_between(l, 2, 0, INFINITY);
  }
  return ir_select(g, is(g, x[1], IR_GREATER, 0), x[0], ir_multiply(g, x[0], x[2]));
}

FORMULA(softplus) {
  Ref scaled = ir_multiply(g, x[0], x[1]);
  Ref smooth = ir_divide(g, ir_log1p(g, ir_exp(g, scaled)), x[1]);
  return ir_select(g, ir_greater(g, scaled, x[2]), x[0], smooth);
}

FORMULA(softplus_backward) {
  Ref scaled = ir_multiply(g, x[1], x[2]);
  return ir_select(g, ir_greater(g, scaled, x[3]), x[0], ir_multiply(g, x[0], logistic(g, scaled)));
}

FORMULA(hardtanh) { return clamped(g, x[0], x[1], x[2]); }
FORMULA(hardtanh_backward) {
  return zero_if(g, ir_or(g, ir_less_equal(g, x[1], x[2]), ir_greater_equal(g, x[1], x[3])), x[0]);
}

static Ref ramp(Graph *g, Ref x) {
  return clamped(g, plus(g, x, 3), ir_like(g, x, 0), ir_like(g, x, 6));
}
static Ref sixth(Graph *g, Ref x) { return ir_divide(g, x, ir_like(g, x, 6)); }

FORMULA(hardsigmoid) { return sixth(g, ramp(g, x[0])); }
FORMULA(hardsigmoid_backward) {
  return zero_unless(g, is(g, ir_abs(g, x[1]), IR_LESS, 3), sixth(g, x[0]));
}
FORMULA(hardswish) { return sixth(g, ir_multiply(g, x[0], ramp(g, x[0]))); }

FORMULA(hardswish_backward) {
  Ref sloped = ir_multiply(g, x[0], sixth(g, ir_add(g, times(g, x[1], 2), ir_like(g, x[1], 3))));
  return zero_if(g, is(g, x[1], IR_LESS_EQUAL, -3),
                 ir_select(g, is(g, x[1], IR_LESS, 3), sloped, x[0]));
}

FORMULA(elu) {
  Ref below = ir_multiply(g, ir_expm1(g, ir_multiply(g, x[0], x[3])), x[1]);
  return ir_multiply(g, ir_select(g, is(g, x[0], IR_GREATER, 0), x[0], below), x[2]);
}

static void lower_elu_backward(Lowering *l) {
  enum { INCOMING, ALPHA, SCALE, INPUT_SCALE, FROM_RESULT, SAVED };
  Graph *g = l->g;
  Ref saved = widen(g, tensor(l, SAVED, FLOATS));
  DType wide = ir_dtype(g, saved);
  Ref scale = operand(l, SCALE, wide);
  Ref depth = ir_multiply(g, operand(l, ALPHA, wide), scale);
  Ref rate = operand(l, INPUT_SCALE, wide);
  require_between(l, ALPHA, integer(l, FROM_RESULT) ? 0 : -INFINITY, INFINITY);
  Ref below = integer(l, FROM_RESULT)
                  ? ir_add(g, saved, depth)
                  : ir_multiply(g, depth, ir_exp(g, ir_multiply(g, saved, rate)));
  Ref slope = ir_select(g, is(g, saved, IR_LESS_EQUAL, 0), ir_multiply(g, below, rate), scale);
  result_like(l,
              cast(g, ir_multiply(g, operand(l, INCOMING, wide), slope), argument(l, SAVED)->dtype),
              INCOMING);
}

FORMULA(mish) { return ir_multiply(g, x[0], ir_tanh(g, ir_log1p(g, ir_exp(g, x[0])))); }

static void lower_prelu_backward(Lowering *l) {
  Graph *g = l->g;
  DType dtype = argument(l, 1)->dtype;
  Ref x = widen(g, tensor(l, 1, FLOATS));
  Ref incoming = operand(l, 0, ir_dtype(g, x));
  Ref is_positive = is(g, x, IR_GREATER, 0);
  Ref sloped = ir_multiply(g, incoming, operand(l, 2, ir_dtype(g, x)));
  result_like(l, cast(g, ir_select(g, is_positive, incoming, sloped), dtype), 1);
  result_like(l, cast(g, zero_if(g, is_positive, ir_multiply(g, incoming, x)), dtype), 1);
}

// The second result is the CPU kernel's scratch space, which this gradient does not need.
static void lower_log_sigmoid(Lowering *l) {
  Graph *g = l->g;
  Ref x = widen(g, tensor(l, 0, FLOATS));
  Ref tail = ir_exp(g, ir_negate(g, ir_abs(g, x)));
  result(l, cast(g, ir_subtract(g, ir_minimum(g, x, ir_like(g, x, 0)), ir_log1p(g, tail)),
                 argument(l, 0)->dtype));
  result(l, cast(g, tail, argument(l, 0)->dtype));
}

FORMULA(log_sigmoid_backward) { return ir_multiply(g, x[0], logistic(g, ir_negate(g, x[1]))); }

// The variant is the position of the input, which the dimension follows.
static void lower_glu(Lowering *l) {
  Graph *g = l->g;
  int input = l->op->variant;
  Ref x = widen(g, tensor(l, input, FLOATS));
  int axis = axis_in(l, input + 1, ir_rank(g, x));
  int64_t half = ir_size(g, x, axis) / 2;
  require(l, ir_size(g, x, axis) == 2 * half);
  Ref value = ir_resize(g, x, axis, half);
  Ref gate = logistic(
      g, ir_slice(g, x, axis, ir_number(g, ir_index_dtype(half), number_integer(half)), half, 1));
  if (input == 0) {
    result_image(l, cast(g, ir_multiply(g, value, gate), argument(l, 0)->dtype),
                 prefers_channels_last(argument(l, 0)));
    return;
  }
  Ref by_value = ir_multiply(g, operand(l, 0, ir_dtype(g, x)), gate);
  Ref by_gate = ir_multiply(g, ir_multiply(g, by_value, value), one_minus(g, gate));
  result(l, cast(g, ir_concatenate(g, (Ref[]){by_value, by_gate}, 2, axis),
                 argument(l, input)->dtype));
}

static const double gelu_cubic = 0.044715;
static const double sqrt_2_over_pi = M_2_SQRTPI * M_SQRT1_2;

static bool uses_tanh(Lowering *l, int position) {
  require(l, text_is(l, position, "tanh") || text_is(l, position, "none"));
  return text_is(l, position, "tanh");
}

// Twice the normal distribution function, less one.
static Ref gelu_gate(Graph *g, Ref x, bool approximate) {
  if (!approximate) {
    return ir_erf(g, times(g, x, M_SQRT1_2));
  }
  Ref cubic = times(g, ir_multiply(g, square(g, x), x), gelu_cubic);
  return ir_tanh(g, times(g, ir_add(g, x, cubic), sqrt_2_over_pi));
}

FORMULA(gelu) {
  return ir_multiply(g, times(g, x[0], 0.5), one_plus(g, gelu_gate(g, x[0], uses_tanh(l, 1))));
}

FORMULA(gelu_backward) {
  Ref gate = gelu_gate(g, x[1], uses_tanh(l, 2));
  Ref squared = square(g, x[1]);
  Ref bell = uses_tanh(l, 2) ? ir_multiply(g, one_minus(g, square(g, gate)),
                                           one_plus(g, times(g, squared, 3 * gelu_cubic)))
                             : ir_exp(g, times(g, squared, -0.5));
  Ref slope = ir_add(g, one_plus(g, gate), ir_multiply(g, times(g, x[1], sqrt_2_over_pi), bell));
  return ir_multiply(g, x[0], times(g, slope, 0.5));
}

const Operator activation_operators[] = {
    POINTWISE("relu", 1, NUMBERS, .formula = relu),
    POINTWISE("threshold", 1, NUMBERS, .formula = threshold),
    POINTWISE("threshold_backward", 2, NUMBERS, .formula = threshold_backward),
    POINTWISE("leaky_relu", 1, FLOATS, .formula = leaky_relu),
    POINTWISE("leaky_relu_backward", 2, FLOATS, .formula = leaky_relu_backward),
    POINTWISE("sigmoid", 1, INEXACT, .formula = sigmoid, .promotion = TO_FLOAT),
    POINTWISE("sigmoid_backward", 2, INEXACT, .formula = sigmoid_backward),
    POINTWISE("tanh_backward", 2, INEXACT, .formula = tanh_backward),
    POINTWISE("silu", 1, INEXACT, .formula = silu),
    POINTWISE("silu_backward", 2, FLOATS, .formula = silu_backward),
    POINTWISE("softplus", 1, FLOATS, .formula = softplus),
    POINTWISE("softplus_backward", 2, FLOATS, .formula = softplus_backward),
    POINTWISE("hardtanh", 1, NUMBERS, .formula = hardtanh),
    POINTWISE("hardtanh_backward", 2, FLOATS, .formula = hardtanh_backward),
    POINTWISE("hardsigmoid", 1, FLOATS, .formula = hardsigmoid),
    POINTWISE("hardsigmoid_backward", 2, FLOATS, .formula = hardsigmoid_backward),
    POINTWISE("hardswish", 1, FLOATS, .formula = hardswish),
    POINTWISE("hardswish_backward", 2, FLOATS, .formula = hardswish_backward),
    POINTWISE("elu", 1, FLOATS, .formula = elu),
    {"elu_backward", lower_elu_backward},
    POINTWISE("mish", 1, FLOATS, .formula = mish),
    POINTWISE("_prelu_kernel", 2, FLOATS, .formula = leaky_relu, .promotion = SAME_DTYPES),
    {"_prelu_kernel_backward", lower_prelu_backward},
    {"log_sigmoid_forward", lower_log_sigmoid},
    POINTWISE("log_sigmoid_backward", 2, FLOATS, .formula = log_sigmoid_backward),
    {"glu", lower_glu},
    {"glu_backward", lower_glu, .variant = 1},
    POINTWISE("gelu", 1, FLOATS, .formula = gelu),
    POINTWISE("gelu_backward", 2, FLOATS, .formula = gelu_backward),
    {0},
};
