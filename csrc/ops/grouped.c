// Products whose rows are sorted into groups with a matrix each, as in a mixture of experts.
#include "ops/matmul.h"
#include "ops/matrices.h"

// The third is each group's size, or for _grouped_mm its end.
enum { LEFT, RIGHT, GROUPS, BIAS, DTYPE };

static Ref ragged_product(Lowering *l, Ref left, int left_axis, Ref right, Ref sizes) {
  Graph *g = l->g;
  DType dtype = ir_dtype(g, left);
  Precision precision = compute_dtype(dtype) == dtype ? l->call->precision : PRECISION_DEFAULT;
  Contraction contraction = {0, left_axis, left_axis, compute_dtype(dtype), precision};
  return cast(g, ir_ragged_dot(g, left, right, sizes, contraction), dtype);
}

// Zeroes the rows past the last group.
static Ref routed_only(Graph *g, Ref x, Ref sizes) {
  Ref rows = ir_iota(g, DTYPE_I32, (Shape){2, {ir_size(g, x, 0), 1}}, 0);
  return zero_unless(g, ir_less(g, rows, ir_reduce(g, IR_ADD, sizes, axis_set(0))), x);
}

// [rows, k] by [groups, k, n].
static Ref multiply_rows(Lowering *l, Ref x, Ref weights, Ref sizes) {
  return routed_only(l->g, ragged_product(l, x, 1, weights, sizes), sizes);
}

// [rows, m] and [rows, n] give [groups, m, n], which is the matrices' gradient.
static Ref sum_outer_products(Lowering *l, Ref x, Ref y, Ref sizes) {
  return ragged_product(l, routed_only(l->g, x, sizes), 0, routed_only(l->g, y, sizes), sizes);
}

// Whatever the ends are, no size is negative and the groups stay within `rows`.
static Ref sizes_from_ends(Graph *g, Ref ends, Ref rows) {
  Ref zero = ir_like(g, ends, 0);
  ends =
      ir_scan(g, IR_MAXIMUM, clamped(g, ends, zero, ir_count(g, DTYPE_I32, rows, axis_set(0))), 0);
  Ref starts = ir_concatenate(g, (Ref[]){ir_unsqueeze(g, zero, 0), ends}, 2, 0);
  return ir_subtract(g, ends, ir_resize(g, starts, 0, ir_size(g, ends, 0)));
}

static void lower_grouped_product(Lowering *l) {
  Graph *g = l->g;
  Ref left = tensor(l, LEFT, FLOATS);
  Ref right = tensor(l, RIGHT, FLOATS);
  DType dtype = ir_dtype(g, left);
  int ranks[] = {ir_rank(g, left), ir_rank(g, right)};
  bool is_batched = ranks[LEFT] == 3 && ranks[RIGHT] == 3;
  if (!require(l, MIN(ranks[LEFT], ranks[RIGHT]) >= 2 && MAX(ranks[LEFT], ranks[RIGHT]) <= 3 &&
                      dtype != DTYPE_F64 && ir_dtype(g, right) == dtype && !is_given(l, BIAS) &&
                      dtype_or(l, DTYPE, dtype) == dtype && is_given(l, GROUPS) != is_batched)) {
    return;
  }
  if (is_batched) {
    result(l, cast(g, contract(l, left, 2, right, 1, 1), dtype));
    return;
  }
  Ref ends = tensor(l, GROUPS, INTEGERS);
  require(l, ir_dtype(g, ends) == DTYPE_I32 && ir_rank(g, ends) == 1);
  Ref rows = ranks[RIGHT] == 3 ? left : transposed(g, ranks[LEFT] == 3 ? right : left);
  Ref sizes = sizes_from_ends(g, ends, rows);
  result(l, ranks[RIGHT] == 3  ? multiply_rows(l, rows, right, sizes)
            : ranks[LEFT] == 3 ? transposed(g, multiply_rows(l, rows, transposed(g, left), sizes))
                               : sum_outer_products(l, rows, right, sizes));
}

// The row's variant is the rank of the right side.
static void lower_ragged_product(Lowering *l) {
  Graph *g = l->g;
  Ref left = tensor(l, LEFT, FLOATS);
  Ref right = tensor(l, RIGHT, FLOATS);
  Ref given = tensor(l, GROUPS, INTEGERS);
  require(l, ir_rank(g, given) == 1 &&
                 (ir_dtype(g, given) == DTYPE_I32 || ir_dtype(g, given) == DTYPE_I64));
  Ref zero = ir_like(g, given, 0);
  Ref rows = ir_count(g, ir_dtype(g, given), left, axis_set(0));
  Ref bounded = clamped(g, given, zero, rows);
  Ref ends = ir_scan(g, IR_ADD, bounded, 0);
  fault_if(l, ir_or(g, ir_not_equal(g, given, bounded), ir_greater(g, ends, rows)),
           FAULT_PARAMETER);
  Ref sizes = sizes_from_ends(g, ir_convert(g, ends, DTYPE_I32), left);
  result(l, (l->op->variant == 3 ? multiply_rows : sum_outer_products)(l, left, right, sizes));
}

const Operator grouped_operators[] = {
    {"_grouped_mm", lower_grouped_product, OPERATOR_MULTIPLIES_MATRICES},
    {"ragged_dot", lower_ragged_product, OPERATOR_MULTIPLIES_MATRICES, .variant = 3,
     .schema = "ragged_dot(Tensor lhs, Tensor rhs, Tensor group_sizes) -> Tensor"},
    {"ragged_dot_weight_grad", lower_ragged_product, OPERATOR_MULTIPLIES_MATRICES, .variant = 2,
     .schema =
         "ragged_dot_weight_grad(Tensor lhs, Tensor grad_output, Tensor group_sizes) -> Tensor"},
    {0},
};
