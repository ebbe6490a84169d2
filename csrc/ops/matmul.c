// Matrix products.
#include "ops/matmul.h"

Ref contract(Lowering *l, Ref left, int left_axis, Ref right, int right_axis, int batch_rank) {
  DType dtype = ir_dtype(l->g, left);
  Precision precision = dtype_of_parts(dtype) == DTYPE_F32   ? l->call->precision
                        : dtype_of_parts(dtype) == DTYPE_F64 ? PRECISION_HIGHEST
                                                             : PRECISION_DEFAULT;
  return ir_dot(l->g, left, right,
                (Contraction){batch_rank, left_axis, right_axis, compute_dtype(dtype), precision});
}

// The row's opcode, if any, then combines the batch.
static Ref product(Lowering *l, int first) {
  int left_rank = l->op->ranks[0];
  int right_rank = l->op->ranks[1];
  Ref left = tensor(l, first, ALL_NUMBERS);
  Ref right = tensor(l, first + 1, ALL_NUMBERS);
  require(l, ir_rank(l->g, left) == left_rank && ir_rank(l->g, right) == right_rank);
  int batch_rank = left_rank == 3;
  Ref y = contract(l, left, left_rank - 1, right, batch_rank, batch_rank);
  return l->op->opcode ? ir_reduce(l->g, l->op->opcode, y, axis_set(0)) : y;
}

// The overloads whose row has this variant name their result's dtype, after the two sides.
enum { NAMES_DTYPE = 1 };

static DType result_dtype(Lowering *l, int left) {
  DType own = argument(l, left)->dtype;
  DType dtype = l->op->variant == NAMES_DTYPE ? dtype_or(l, left + 2, own) : own;
  demand(l, dtype == own || (dtype == DTYPE_F32 && dtype_is_float(own) && dtype_bytes(own) == 2),
         "an out_dtype that is the inputs' own, or float32 for 16-bit floats");
  return dtype;
}

static void lower_product(Lowering *l) { result(l, cast(l->g, product(l, 0), result_dtype(l, 0))); }

enum { ADDEND, LEFT, RIGHT, BETA };

// A beta of zero ignores the addend, NaN included.
static bool is_neutral(int position, double value) {
  return (position >= BETA && value == 1) || (position == BETA && value == 0);
}

static bool is_neutral_after_dtype(int position, double value) {
  return is_neutral(position - NAMES_DTYPE, value);
}

static Ref scaled(Lowering *l, Ref x, int factor) {
  DType dtype = ir_dtype(l->g, x);
  return is_baked(l, factor, 1) ? x : ir_multiply(l->g, x, checked_operand(l, factor, dtype));
}

static void lower_added_product(Lowering *l) {
  Graph *g = l->g;
  DType dtype = result_dtype(l, LEFT);
  DType added = argument(l, ADDEND)->dtype;
  require(l, added == dtype || added == argument(l, LEFT)->dtype);
  int beta = BETA + l->op->variant;
  Ref y = scaled(l, product(l, LEFT), beta + 1);
  Ref addend = ir_expand(g, widen(g, tensor(l, ADDEND, ALL_NUMBERS)), ir_shape(g, y));
  result(l, cast(g, is_baked(l, beta, 0) ? y : ir_add(g, y, scaled(l, addend, beta)), dtype));
}

enum { ACCUMULATES = OPERATOR_MULTIPLIES_MATRICES | OPERATOR_MAY_WRITE_FIRST };

#define PRODUCT(names, left, right)                                            \
  {                                                                            \
    names, lower_product, OPERATOR_MULTIPLIES_MATRICES, .ranks = {left, right} \
  }
#define ADDED_PRODUCT(names, left, right)                                       \
  {                                                                             \
    names, lower_added_product, ACCUMULATES, is_neutral, .ranks = {left, right} \
  }

const Operator matmul_operators[] = {
    PRODUCT("dot", 1, 1),
    PRODUCT("mv", 2, 1),
    PRODUCT("mm", 2, 2),
    PRODUCT("bmm", 3, 3),
    ADDED_PRODUCT("addmv", 2, 1),
    ADDED_PRODUCT("addmm", 2, 2),
    ADDED_PRODUCT("baddbmm", 3, 3),
    {"addbmm", lower_added_product, ACCUMULATES, is_neutral, IR_ADD, .ranks = {3, 3}},
    {"mm.dtype", lower_product, OPERATOR_MULTIPLIES_MATRICES, .variant = NAMES_DTYPE,
     .ranks = {2, 2}},
    {"bmm.dtype", lower_product, OPERATOR_MULTIPLIES_MATRICES, .variant = NAMES_DTYPE,
     .ranks = {3, 3}},
    {"addmm.dtype", lower_added_product, ACCUMULATES, is_neutral_after_dtype,
     .variant = NAMES_DTYPE, .ranks = {2, 2}},
    {"baddbmm.dtype", lower_added_product, ACCUMULATES, is_neutral_after_dtype,
     .variant = NAMES_DTYPE, .ranks = {3, 3}},
    {0},
};
