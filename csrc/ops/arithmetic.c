// Elementwise arithmetic, comparison and logic.
#include <math.h>

#include "ops/numerics.h"
#include "ops/promotion.h"

static bool alpha_is_one(int position, double value) { return position == 2 && value == 1; }

static Ref times_alpha(Lowering *l, const Ref *x, int scaled) {
  require(l, argument(l, 2)->dtype != DTYPE_BOOL || ir_dtype(l->g, x[0]) == DTYPE_BOOL);
  return is_baked(l, 2, 1) ? x[scaled] : ir_multiply(l->g, x[scaled], x[2]);
}

FORMULA(add) {
  return ir_binary(g, ir_dtype(g, x[0]) == DTYPE_BOOL ? IR_OR : IR_ADD, x[0], times_alpha(l, x, 1));
}

FORMULA(subtract) {
  require(l, argument(l, 0)->dtype != DTYPE_BOOL && argument(l, 1)->dtype != DTYPE_BOOL);
  return ir_subtract(g, x[0], times_alpha(l, x, 1));
}

FORMULA(subtract_from) { return subtract(l, g, (Ref[]){x[1], x[0], x[2]}); }

// XLA's integer division by zero gives -1.
static void check_divisor(Lowering *l, Graph *g, const Ref *x) {
  if (!dtype_is_float(ir_dtype(g, x[1]))) {
    Shape shape = ir_common_shape(g, ir_shape(g, x[0]), ir_shape(g, x[1]));
    fault_if(l, ir_expand(g, is(g, x[1], IR_EQUAL, 0), shape), FAULT_ZERO_DIVISION);
  }
}

// Whether a truncated division with this remainder lies above the floored one.
static Ref rounded_up(Graph *g, Ref rest, Ref divisor) {
  Ref signs_differ = ir_xor(g, is(g, rest, IR_LESS, 0), is(g, divisor, IR_LESS, 0));
  return ir_and(g, is(g, rest, IR_NOT_EQUAL, 0), signs_differ);
}

FORMULA(truncated_remainder) {
  check_divisor(l, g, x);
  return ir_remainder(g, x[0], x[1]);
}

FORMULA(floored_remainder) {
  Ref rest = truncated_remainder(l, g, x);
  return ir_select(g, rounded_up(g, rest, x[1]), ir_add(g, rest, x[1]), rest);
}

FORMULA(floor_divide) {
  Ref rest = truncated_remainder(l, g, x);
  Ref quotient = ir_divide(g, ir_subtract(g, x[0], rest), x[1]);
  quotient = ir_subtract(g, quotient, cast(g, rounded_up(g, rest, x[1]), ir_dtype(g, quotient)));
  if (!dtype_is_float(ir_dtype(g, quotient))) {
    return quotient;
  }
  return ir_select(g, is(g, x[1], IR_EQUAL, 0), ir_divide(g, x[0], x[1]), ir_round(g, quotient));
}

static Ref toward_zero(Graph *g, Ref x) {
  return ir_select(g, is(g, x, IR_LESS, 0), ir_ceil(g, x), ir_floor(g, x));
}

FORMULA(rounded_divide) {
  if (text_is(l, 2, "floor")) {
    return floor_divide(l, g, x);
  }
  Ref quotient = ir_divide(g, x[0], x[1]);
  bool is_float = dtype_is_float(ir_dtype(g, quotient));
  if (!is_given(l, 2)) {
    return dtype_in(ir_dtype(g, quotient), INEXACT) ? quotient : NO_NODE;
  }
  require(l, text_is(l, 2, "trunc") && !dtype_is_complex(ir_dtype(g, quotient)));
  check_divisor(l, g, x);
  return is_float ? toward_zero(g, widen(g, cast(g, quotient, promote_arguments(l, 0, 2))))
                  : quotient;
}

static Ref integer_power(Graph *g, Ref base, Ref exponent) {
  Ref power = ir_like(g, base, 1);
  Ref bits = exponent;
  Ref factor = base;
  for (int bit = 0; bit < 8 * dtype_bytes(ir_dtype(g, base)); bit++) {
    Ref is_set = cast(g, ir_and(g, bits, ir_like(g, bits, 1)), DTYPE_BOOL);
    power = ir_select(g, is_set, ir_multiply(g, power, factor), power);
    bits = ir_shift_right(g, bits, ir_like(g, bits, 1));
    factor = square(g, factor);
  }
  Ref is_unit = ir_or(g, is(g, base, IR_EQUAL, 1), is(g, base, IR_EQUAL, -1));
  return zero_unless(g, ir_or(g, is(g, exponent, IR_GREATER_EQUAL, 0), is_unit), power);
}

FORMULA(power) {
  return dtype_in(ir_dtype(g, x[0]), INEXACT) ? ir_power(g, x[0], x[1])
                                              : integer_power(g, x[0], x[1]);
}

static bool exponent_has_shortcut(int position, double value) {
  return position == 1 && (value == 1 || value == 2 || value == 3 || value == -1 || value == -2 ||
                           fabs(value) == 0.5);
}

FORMULA(reciprocal) { return over(g, 1, x[0]); }

FORMULA(power_of_scalar) {
  if (dtype_in(ir_dtype(g, x[0]), BITS)) {
    require_between(l, 1, 0, dtype_largest_finite(ir_dtype(g, x[0])));
  }
  if (is_baked(l, 1, 1)) {
    return x[0];
  }
  if (is_baked(l, 1, 2) || is_baked(l, 1, 3)) {
    return ir_multiply(g, is_baked(l, 1, 3) ? square(g, x[0]) : x[0], x[0]);
  }
  if (is_baked(l, 1, -1) || is_baked(l, 1, -2)) {
    return reciprocal(l, g, (Ref[]){is_baked(l, 1, -2) ? square(g, x[0]) : x[0]});
  }
  if (is_baked(l, 1, 0.5) || is_baked(l, 1, -0.5)) {
    return ir_unary(g, is_baked(l, 1, 0.5) ? IR_SQRT : IR_RSQRT, x[0]);
  }
  return power(l, g, x);
}

FORMULA(absolute) {
  require(l, !l->call->in_place || !dtype_is_complex(ir_dtype(g, x[0])));
  return dtype_kind(ir_dtype(g, x[0])) == KIND_UNSIGNED ? x[0] : magnitude(g, x[0]);
}

FORMULA(negate) {
  bool has_signed_zero = dtype_in(ir_dtype(g, x[0]), INEXACT);
  return has_signed_zero ? ir_negate(g, x[0]) : ir_subtract(g, ir_like(g, x[0], 0), x[0]);
}

FORMULA(sign) {
  Ref positive = cast(g, is(g, x[0], IR_GREATER, 0), ir_dtype(g, x[0]));
  return ir_select(g, is(g, x[0], IR_LESS, 0), ir_like(g, x[0], -1), positive);
}

FORMULA(direction) {
  if (!dtype_is_complex(ir_dtype(g, x[0]))) {
    return sign(l, g, x);
  }
  Ref length = magnitude(g, x[0]);
  Ref unit = ir_complex(g, ir_divide(g, ir_real(g, x[0]), length),
                        ir_divide(g, ir_imaginary(g, x[0]), length));
  return zero_if(g, is(g, length, IR_EQUAL, 0), unit);
}

FORMULA(heaviside) {
  Ref step = cast(g, is(g, x[0], IR_GREATER, 0), ir_dtype(g, x[0]));
  return ir_select(g, is(g, x[0], IR_EQUAL, 0), x[1], step);
}

FORMULA(round_to_decimals) {
  int64_t decimals = integer(l, 1);
  Ref scale = ir_number(g, ir_dtype(g, x[0]), number_real(pow(10, fabs((double)decimals))));
  Ref rounded = ir_round(g, ir_binary(g, decimals < 0 ? IR_DIVIDE : IR_MULTIPLY, x[0], scale));
  return ir_binary(g, decimals < 0 ? IR_MULTIPLY : IR_DIVIDE, rounded, scale);
}

FORMULA(rounding) {
  if (!dtype_is_float(ir_dtype(g, x[0]))) {
    return x[0];
  }
  return l->op->opcode ? ir_unary(g, l->op->opcode, x[0]) : toward_zero(g, x[0]);
}

FORMULA(fraction) { return ir_subtract(g, x[0], toward_zero(g, x[0])); }

FORMULA(extreme_of_numbers) {
  Ref extreme = ir_select(g, is_nan(g, x[1]), x[0], ir_binary(g, l->op->opcode, x[0], x[1]));
  return ir_select(g, is_nan(g, x[0]), x[1], extreme);
}

static Ref real_to_number(Graph *g, const Ref *x, double largest) {
  Ref y = ir_select(g, is_nan(g, x[0]), x[1] ? x[1] : ir_like(g, x[0], 0), x[0]);
  y = ir_select(g, is(g, x[0], IR_EQUAL, INFINITY), x[2] ? x[2] : ir_like(g, y, largest), y);
  return ir_select(g, is(g, x[0], IR_EQUAL, -INFINITY), x[3] ? x[3] : ir_like(g, y, -largest), y);
}

FORMULA(nan_to_number) {
  double largest = dtype_largest_finite(dtype_of_parts(argument(l, 0)->dtype));
  Ref parts[] = {x[0], x[1], x[2], x[3]};
  for (size_t i = 0; i < COUNT_OF(parts); i++) {
    parts[i] = ir_real(g, x[i]);
  }
  Ref real = real_to_number(g, parts, largest);
  if (!dtype_is_complex(ir_dtype(g, x[0]))) {
    return real;
  }
  parts[0] = ir_imaginary(g, x[0]);
  return ir_complex(g, real, real_to_number(g, parts, largest));
}

static void lower_nan_to_number(Lowering *l) {
  if (dtype_in(argument(l, 0)->dtype, BITS)) {
    result_like(l, tensor(l, 0, BITS), 0);
  } else {
    lower_pointwise(l);
  }
}

FORMULA(sign_bit) {
  DType dtype = ir_dtype(g, x[0]);
  DType bits = !dtype_is_float(dtype) ? dtype : dtype == DTYPE_F64 ? DTYPE_I64 : DTYPE_I32;
  return is(g, ir_bitcast(g, x[0], bits), IR_LESS, 0);
}

FORMULA(copy_sign) { return negate_if(g, sign_bit(l, g, &x[1]), ir_abs(g, x[0])); }

FORMULA(nan_test) { return is_nan(g, x[0]); }

// The row's opcode compares with zero, to tell the sign.
FORMULA(infinity_test) {
  Ref real = dtype_is_float(ir_dtype(g, x[0])) ? x[0] : cast(g, x[0], DTYPE_F32);
  return ir_and(g, is(g, ir_abs(g, real), IR_EQUAL, INFINITY), is(g, real, l->op->opcode, 0));
}

FORMULA(logical_not) { return is(g, x[0], IR_EQUAL, 0); }

FORMULA(logical) {
  return ir_binary(g, l->op->opcode, cast(g, x[0], DTYPE_BOOL), cast(g, x[1], DTYPE_BOOL));
}

// The logical shift of the complement brings in ones. XLA gives zero for a count out of range.
FORMULA(shift_right) {
  Ref signs =
      ir_subtract(g, ir_like(g, x[0], 0), cast(g, is(g, x[0], IR_LESS, 0), ir_dtype(g, x[0])));
  return ir_xor(g, ir_shift_right(g, ir_xor(g, x[0], signs), x[1]), signs);
}

FORMULA(clamp) {
  require(l, x[1] || x[2]);
  for (int bound = 1; bound <= 2; bound++) {
    checked_operand(l, bound, promote_arguments(l, 0, 3));
  }
  Ref raised = x[1] ? ir_maximum(g, x[0], x[1]) : x[0];
  return x[2] ? ir_minimum(g, raised, x[2]) : raised;
}

FORMULA(clamp_one_side) {
  require(l, ir_dtype(g, x[0]) != DTYPE_BOOL || is_tensor(l, 1));
  checked_operand(l, 1, promote_arguments(l, 0, 2));
  return ir_binary(g, l->op->opcode, x[0], x[1]);
}

FORMULA(add_product) { return ir_add(g, x[0], ir_multiply(g, ir_multiply(g, x[3], x[1]), x[2])); }
FORMULA(add_quotient) {
  require(l, dtype_in(argument(l, 1)->dtype, INEXACT) || dtype_in(argument(l, 2)->dtype, INEXACT));
  return ir_add(g, x[0], ir_divide(g, ir_multiply(g, x[3], x[1]), x[2]));
}

// Works from the nearer end, so that weights of 0 and 1 are exact.
FORMULA(interpolate) {
  Ref near_start = is(g, ir_abs(g, x[2]), IR_LESS, 0.5);
  Ref weight = ir_select(g, near_start, x[2], ir_negate(g, one_minus(g, x[2])));
  Ref step = ir_multiply(g, weight, ir_subtract(g, x[1], x[0]));
  return ir_add(g, ir_select(g, near_start, x[0], x[1]), step);
}

static void lower_where(Lowering *l) {
  DType dtype = promote_arguments(l, 1, 2);
  require(l, argument(l, 0)->dtype == DTYPE_BOOL);
  Ref condition = operand(l, 0, DTYPE_BOOL);
  result_elementwise(l, ir_select(l->g, condition, operand(l, 1, dtype), operand(l, 2, dtype)), 0,
                     3);
}

static void lower_masked_fill(Lowering *l) {
  Ref x = tensor(l, 0, ANY_KIND);
  require(l, argument(l, 2)->count == 0);
  Ref filler = checked_operand(l, 2, ir_dtype(l->g, x));
  result(l, ir_select(l->g, tensor(l, 1, BOOLS), filler, x));
}

#define COMPARISON(name, primitive, kinds)                                     \
  POINTWISE(name ".Tensor " name ".Scalar", 2, kinds, .promotion = GIVES_BOOL, \
            .opcode = (primitive))
#define BITWISE(name, primitive)                                                             \
  POINTWISE("bitwise_" name ".Tensor", 2, BITS, .opcode = (primitive)),                      \
      POINTWISE("logical_" name, 2, COMPUTABLE, .promotion = GIVES_BOOL, .formula = logical, \
                .opcode = (primitive))

const Operator arithmetic_operators[] = {
    POINTWISE("add.Tensor", 2, COMPUTABLE, .formula = add, .bakes = alpha_is_one),
    POINTWISE("sub.Tensor", 2, ALL_NUMBERS, .formula = subtract, .bakes = alpha_is_one),
    POINTWISE("rsub.Tensor", 2, ALL_NUMBERS, .formula = subtract_from, .bakes = alpha_is_one),
    POINTWISE("mul.Tensor", 2, ANY_KIND, .opcode = IR_MULTIPLY, .promotion = WIDE_SCALARS),
    POINTWISE("div.Tensor", 2, INEXACT, .opcode = IR_DIVIDE, .promotion = TO_FLOAT | WIDE_SCALARS),
    POINTWISE("div.Tensor_mode", 2, ALL_NUMBERS, .formula = rounded_divide,
              .promotion = WIDE_SCALARS),
    POINTWISE("floor_divide", 2, NUMBERS, .formula = floor_divide, .promotion = WIDE_SCALARS),
    POINTWISE("remainder.Tensor remainder.Scalar_Tensor", 2, NUMBERS, .formula = floored_remainder),
    POINTWISE("fmod.Tensor", 2, NUMBERS, .formula = truncated_remainder),
    POINTWISE("pow.Tensor_Tensor pow.Scalar", 2, ALL_NUMBERS, .formula = power),
    POINTWISE("pow.Tensor_Scalar", 2, ALL_NUMBERS, .formula = power_of_scalar,
              .bakes = exponent_has_shortcut),
    POINTWISE("maximum", 2, REALS, .opcode = IR_MAXIMUM),
    POINTWISE("minimum", 2, REALS, .opcode = IR_MINIMUM),
    POINTWISE("clamp clamp.Tensor", 3, NUMBERS, .formula = clamp),
    POINTWISE("clamp_min clamp_min.Tensor", 2, REALS, .formula = clamp_one_side,
              .opcode = IR_MAXIMUM),
    POINTWISE("clamp_max clamp_max.Tensor", 2, REALS, .formula = clamp_one_side,
              .opcode = IR_MINIMUM),
    POINTWISE("addcmul", 3, ALL_NUMBERS, .formula = add_product),
    POINTWISE("addcdiv", 3, INEXACT, .formula = add_quotient),
    POINTWISE("lerp.Scalar", 2, INEXACT, .formula = interpolate, .promotion = SAME_DTYPES),
    POINTWISE("lerp.Tensor", 3, INEXACT, .formula = interpolate, .promotion = SAME_DTYPES),
    POINTWISE("abs", 1, ALL_NUMBERS | FLOAT8S, .formula = absolute, .promotion = GIVES_REAL),
    POINTWISE("neg", 1, ALL_NUMBERS, .formula = negate),
    POINTWISE("sign", 1, REALS, .formula = sign),
    POINTWISE("sgn", 1, COMPUTABLE, .formula = direction),
    POINTWISE("heaviside", 2, REALS, .formula = heaviside, .promotion = SAME_DTYPES),
    POINTWISE("round.decimals", 1, FLOATS, .formula = round_to_decimals),
    POINTWISE("floor", 1, NUMBERS, .formula = rounding, .opcode = IR_FLOOR),
    POINTWISE("ceil", 1, NUMBERS, .formula = rounding, .opcode = IR_CEIL),
    POINTWISE("round", 1, NUMBERS, .formula = rounding, .opcode = IR_ROUND),
    POINTWISE("trunc", 1, NUMBERS, .formula = rounding),
    POINTWISE("frac", 1, FLOATS, .formula = fraction),
    POINTWISE("reciprocal", 1, INEXACT, .formula = reciprocal, .promotion = TO_FLOAT),
    POINTWISE("fmax", 2, REALS, .formula = extreme_of_numbers, .opcode = IR_MAXIMUM),
    POINTWISE("fmin", 2, REALS, .formula = extreme_of_numbers, .opcode = IR_MINIMUM),
    {"nan_to_num", lower_nan_to_number, OPERATOR_POINTWISE, .formula = nan_to_number, .operands = 1,
     .kinds = INEXACT},
    POINTWISE("signbit", 1, REALS, .formula = sign_bit, .promotion = GIVES_BOOL),
    POINTWISE("copysign.Tensor", 2, FLOATS, .formula = copy_sign, .promotion = TO_FLOAT),
    COMPARISON("eq", IR_EQUAL, ANY_KIND),
    COMPARISON("ne", IR_NOT_EQUAL, ANY_KIND),
    COMPARISON("lt", IR_LESS, REALS),
    COMPARISON("le", IR_LESS_EQUAL, REALS),
    COMPARISON("gt", IR_GREATER, REALS),
    COMPARISON("ge", IR_GREATER_EQUAL, REALS),
    POINTWISE("isnan", 1, ANY_KIND, .formula = nan_test, .promotion = GIVES_BOOL),
    POINTWISE("isposinf", 1, REALS, .formula = infinity_test, .opcode = IR_GREATER,
              .promotion = GIVES_BOOL),
    POINTWISE("isneginf", 1, REALS, .formula = infinity_test, .opcode = IR_LESS,
              .promotion = GIVES_BOOL),
    POINTWISE("logical_not", 1, COMPUTABLE, .formula = logical_not, .promotion = GIVES_BOOL),
    POINTWISE("bitwise_not", 1, BITS, .opcode = IR_NOT),
    POINTWISE("bitwise_left_shift.Tensor __lshift__.Tensor __lshift__.Scalar", 2, INTEGERS,
              .opcode = IR_SHIFT_LEFT),
    POINTWISE("bitwise_right_shift.Tensor __rshift__.Tensor __rshift__.Scalar", 2, INTEGERS,
              .formula = shift_right),
    BITWISE("and", IR_AND),
    BITWISE("or", IR_OR),
    BITWISE("xor", IR_XOR),
    {"where.self", lower_where, OPERATOR_POINTWISE},
    {"masked_fill.Scalar masked_fill.Tensor", lower_masked_fill},
    {0},
};
