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

// Booleans add by `or`.
static inline Opcode combiner_for(Opcode wanted, DType dtype) {
  return wanted == IR_ADD && dtype == DTYPE_BOOL ? IR_OR : wanted;
}
static inline Ref logistic(Graph *g, Ref x) {
  return ir_divide(g, ir_like(g, x, 1), one_plus(g, ir_exp(g, ir_negate(g, x))));
}
