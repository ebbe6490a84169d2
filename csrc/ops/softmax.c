// Softmax and its logarithm, with their gradients.
#include "ops/lowering.h"
#include "ops/reduction.h"

static Ref less_its_maximum(Graph *g, Ref x, AxisSet axes) {
  return ir_subtract(g, x, ir_reduce_keeping(g, IR_MAXIMUM, x, axes));
}

static Ref softmax(Graph *g, Ref x, AxisSet axes) {
  Ref weights = ir_exp(g, less_its_maximum(g, x, axes));
  return ir_divide(g, weights, sum_over(g, weights, axes));
}

// The row's opcode tells softmax, IR_EXP, from its logarithm.
static void lower_softmax(Lowering *l) {
  Graph *g = l->g;
  Ref input = tensor(l, 0, FLOATS);
  require(l, !integer(l, 2));
  AxisSet axes = axes_in(l, 1, ir_rank(g, input));
  Ref x = widen(g, input);
  Ref shifted = less_its_maximum(g, x, axes);
  Ref y = l->op->opcode == IR_EXP
              ? softmax(g, x, axes)
              : ir_subtract(g, shifted, ir_log(g, sum_over(g, ir_exp(g, shifted), axes)));
  result(l, cast(g, y, ir_dtype(g, input)));
}

static void lower_softmax_backward(Lowering *l) {
  Graph *g = l->g;
  DType dtype = dtype_or(l, 3, DTYPE_F32);
  require(l, argument(l, 0)->dtype == dtype && argument(l, 1)->dtype == dtype);
  Ref incoming = widen(g, tensor(l, 0, FLOATS));
  Ref y = widen(g, tensor(l, 1, FLOATS));
  AxisSet axes = axes_in(l, 2, ir_rank(g, y));
  Ref gradient =
      l->op->opcode == IR_EXP
          ? ir_multiply(g, y,
                        ir_subtract(g, incoming, sum_over(g, ir_multiply(g, incoming, y), axes)))
          : ir_subtract(g, incoming, ir_multiply(g, ir_exp(g, y), sum_over(g, incoming, axes)));
  result(l, cast(g, gradient, dtype));
}

const Operator softmax_operators[] = {
    {"_softmax", lower_softmax, OPERATOR_MAY_WRITE_FIRST, .opcode = IR_EXP},
    {"_log_softmax", lower_softmax, OPERATOR_MAY_WRITE_FIRST, .opcode = IR_LOG},
    {"_softmax_backward_data", lower_softmax_backward, .opcode = IR_EXP},
    {"_log_softmax_backward_data", lower_softmax_backward, .opcode = IR_LOG},
    {0},
};
