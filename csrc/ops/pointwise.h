// The lowering that all elementwise operators share: promote, apply a formula, round.
#pragma once

#include "ops/lowering.h"

// Applies the row's `formula`, or else its `opcode`.
void lower_pointwise(Lowering *l);
// A result laid out after the first `count` arguments from `first`.
void result_elementwise(Lowering *l, Ref value, int first, int count);

// Begins the definition of a Formula.
#define FORMULA(name) static Ref name(Lowering *l __attribute__((unused)), Graph *g, const Ref *x)

#define POINTWISE(names, operand_count, accepted, ...)                                            \
  {names,      lower_pointwise, OPERATOR_POINTWISE, .operands = operand_count, .kinds = accepted, \
   __VA_ARGS__}

static inline Ref is_nan(Graph *g, Ref x) { return ir_not_equal(g, x, x); }
static inline Ref square(Graph *g, Ref x) { return ir_multiply(g, x, x); }
static inline Ref one_minus(Graph *g, Ref x) { return ir_subtract(g, ir_like(g, x, 1), x); }
static inline Ref plus(Graph *g, Ref x, double term) { return ir_add(g, x, ir_like(g, x, term)); }
static inline Ref one_plus(Graph *g, Ref x) { return plus(g, x, 1); }
static inline Ref times(Graph *g, Ref x, double factor) {
  return ir_multiply(g, x, ir_like(g, x, factor));
}
static inline Ref zero_unless(Graph *g, Ref condition, Ref x) {
  return ir_select(g, condition, x, ir_like(g, x, 0));
}
static inline Ref zero_if(Graph *g, Ref condition, Ref x) {
  return ir_select(g, condition, ir_like(g, x, 0), x);
}
static inline Ref clamped(Graph *g, Ref x, Ref low, Ref high) {
  return ir_minimum(g, ir_maximum(g, x, low), high);
}
// Booleans add by `or`.
static inline Opcode combiner_for(Opcode wanted, DType dtype) {
  return wanted == IR_ADD && dtype == DTYPE_BOOL ? IR_OR : wanted;
}
// Compares with a constant.
static inline Ref is(Graph *g, Ref x, Opcode comparison, double constant) {
  return ir_binary(g, comparison, x, ir_like(g, x, constant));
}
static inline Ref logistic(Graph *g, Ref x) {
  return ir_divide(g, ir_like(g, x, 1), one_plus(g, ir_exp(g, ir_negate(g, x))));
}
