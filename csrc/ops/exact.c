// Functions without rounding: those of a float's representation, and of divisibility.
#include <float.h>

#include "ops/numerics.h"
#include "ops/promotion.h"

// The device takes subnormal numbers for zero, so the functions of floats work on their bits.
static Ref bits_of(Graph *g, Ref x) {
  int bytes = dtype_bytes(ir_dtype(g, x));
  return ir_bitcast(g, x, bytes == 8 ? DTYPE_I64 : bytes == 4 ? DTYPE_I32 : DTYPE_I16);
}

static Ref without_sign(Graph *g, Ref bits) {
  return ir_and(g, bits, ir_constant(g, ir_dtype(g, bits), dtype_highest(ir_dtype(g, bits))));
}

// How many floats lie between zero and this one, with its sign.
static Ref place_of(Graph *g, Ref bits) {
  return negate_if(g, is(g, bits, IR_LESS, 0), without_sign(g, bits));
}

static void lower_next_after(Lowering *l) {
  Graph *g = l->g;
  DType dtype = promote_arguments(l, 0, 2);
  require(l, dtype_is_float(dtype));
  Ref x = operand(l, 0, dtype);
  Ref goal = operand(l, 1, dtype);
  Ref bits = bits_of(g, x);
  Ref goal_bits = bits_of(g, goal);
  Ref from = place_of(g, bits);
  Ref to = place_of(g, goal_bits);
  Ref moves_out = ir_xor(g, ir_less(g, from, to), is(g, from, IR_LESS, 0));
  Ref next = ir_select(g, moves_out, plus(g, bits, 1), plus(g, bits, -1));
  Ref least = one_plus(g, ir_xor(g, goal_bits, without_sign(g, goal_bits)));
  next = ir_select(g, is(g, from, IR_EQUAL, 0), least, next);
  next = ir_select(g, ir_equal(g, from, to), goal_bits, next);
  next = ir_select(g, is_nan(g, x), bits, ir_select(g, is_nan(g, goal), goal_bits, next));
  result_elementwise(l, ir_bitcast(g, next, dtype), 0, 2);
}

static void lower_frexp(Lowering *l) {
  Graph *g = l->g;
  Ref input = tensor(l, 0, FLOATS);
  Ref x = widen(g, input);
  int fraction_bits = is_double(g, x) ? DBL_MANT_DIG - 1 : FLT_MANT_DIG - 1;
  int least_exponent = is_double(g, x) ? DBL_MIN_EXP : FLT_MIN_EXP;
  Ref bits = bits_of(g, x);
  Ref size = without_sign(g, bits);
  Ref unit = ir_like(g, bits, ldexp(1, fraction_bits));
  // A subnormal number is its bits, read as an integer, times the smallest one.
  Ref is_subnormal = ir_less(g, size, unit);
  Ref normal = ir_select(g, is_subnormal, bits_of(g, ir_convert(g, size, ir_dtype(g, x))), size);
  Ref exponent = plus(g, ir_divide(g, normal, unit), least_exponent - 1);
  exponent =
      ir_select(g, is_subnormal, plus(g, exponent, least_exponent - 1 - fraction_bits), exponent);
  Ref signed_half = ir_or(g, ir_xor(g, bits, size), bits_of(g, ir_like(g, x, 0.5)));
  Ref mantissa =
      ir_bitcast(g, ir_or(g, signed_half, ir_remainder(g, normal, unit)), ir_dtype(g, x));
  Ref stays = ir_or(g, is(g, size, IR_EQUAL, 0), ir_or(g, is_nan(g, x), is_infinite(g, x)));
  result_like(l, cast(g, ir_select(g, stays, x, mantissa), ir_dtype(g, input)), 0);
  result_like(l, ir_convert(g, zero_if(g, stays, exponent), DTYPE_I32), 0);
}

static Ref unsigned_size(Graph *g, Ref x) { return ir_dtype(g, x) == DTYPE_U8 ? x : ir_abs(g, x); }

FORMULA(greatest_common_divisor) {
  enum { MAX_STEPS = 96 };  // Euclid is slowest on Fibonacci numbers, and 93 of them fit 64 bits.
  Ref initial[] = {expand_with(g, unsigned_size(g, x[0]), x[1]),
                   expand_with(g, unsigned_size(g, x[1]), x[0])};
  Loop loop = ir_loop_begin(g, int32_constant(g, MAX_STEPS), initial, 2);
  Ref a = loop.state[0];
  Ref b = loop.state[1];
  Ref has_ended = is(g, a, IR_EQUAL, 0);
  Ref next[] = {zero_if(g, has_ended, ir_remainder(g, b, a)), ir_select(g, has_ended, b, a)};
  ir_loop_end(g, &loop, next, all_of(g, has_ended));
  return loop.state[1];
}

FORMULA(least_common_multiple) {
  // As in C, the product of narrow integers is an int.
  DType wide = ir_dtype(g, x[0]) == DTYPE_I64 ? DTYPE_I64 : DTYPE_I32;
  Ref divisor = ir_convert(g, greatest_common_divisor(l, g, x), wide);
  Ref part = ir_divide(g, ir_convert(g, x[0], wide), divisor);
  return ir_abs(g, ir_multiply(g, part, ir_convert(g, x[1], wide)));
}

const Operator exact_operators[] = {
    {"nextafter", lower_next_after, OPERATOR_POINTWISE},
    {"frexp.Tensor", lower_frexp},
    POINTWISE("gcd", 2, INTEGERS, .formula = greatest_common_divisor),
    POINTWISE("lcm", 2, INTEGERS, .formula = least_common_multiple),
    {0},
};
