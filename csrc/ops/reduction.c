// Reductions and scans. Most take (self, dim, keepdim, dtype), or a leading part of that.
#include "ops/reduction.h"

#include <float.h>
#include <math.h>

#include "ops/numerics.h"

Ref sum_over(Graph *g, Ref x, AxisSet axes) { return ir_reduce_keeping(g, IR_ADD, x, axes); }

Ref mean_over(Graph *g, Ref x, AxisSet axes) {
  return ir_divide(g, sum_over(g, x, axes), ir_count(g, ir_dtype(g, x), x, axes));
}

Ref position_of_extreme(Graph *g, Opcode combiner, Ref x, int axis) {
  x = widen(g, x);
  Ref extreme = ir_reduce_keeping(g, combiner, x, axis_set(axis));
  Ref matches = ir_or(g, ir_equal(g, x, extreme), is_nan(g, x));
  DType dtype = ir_index_dtype(ir_size(g, x, axis));
  Ref positions = ir_select(g, matches, ir_iota(g, dtype, ir_shape(g, x), axis),
                            ir_constant(g, dtype, dtype_highest(dtype)));
  return ir_convert(g, ir_reduce_keeping(g, IR_MINIMUM, positions, axis_set(axis)), DTYPE_I64);
}

// Variants.
enum { WITH_MEAN = 1, SKIPS_NAN };

typedef struct {
  Ref x;
  AxisSet axes;
  bool keeps_axes;
} Reduction;

static Reduction reduction_of(Lowering *l, Kinds kinds, int dim, int keepdim) {
  Ref x = tensor(l, 0, kinds);
  return (Reduction){x, axes_in(l, dim, ir_rank(l->g, x)), integer(l, keepdim)};
}

// The overloads over all elements have no `dim`, and their dtype comes second.
static Reduction usual_reduction(Lowering *l, Kinds kinds) {
  bool has_dim = l->call->schema_count > 2;
  return reduction_of(l, kinds, has_dim ? 1 : NO_ARGUMENT, 2);
}

static int last_argument(const Lowering *l) { return l->call->schema_count - 1; }

static void reduced_result(Lowering *l, const Reduction *r, Ref kept, DType dtype) {
  Shape shape = ir_shape(l->g, kept);
  result(l,
         cast(l->g, r->keeps_axes ? kept : ir_reshape(l->g, kept, shape_select(&shape, ~r->axes)),
              dtype));
}

static void require_elements(Lowering *l, const Reduction *r) {
  Shape reduced = ir_shape_along(l->g, r->x, r->axes);
  require(l, shape_elements(&reduced) > 0);
}

static DType accumulated_dtype(Lowering *l, Ref x) {
  DType own = ir_dtype(l->g, x);
  DType dtype = dtype_or(l, last_argument(l), dtype_in(own, BITS) ? DTYPE_I64 : own);
  require(l, dtype_in(dtype, COMPUTABLE));
  return dtype;
}

static void lower_accumulation(Lowering *l) {
  Reduction r = usual_reduction(l, ANY_KIND);
  DType dtype = accumulated_dtype(l, r.x);
  Ref x = widen(
      l->g,
      cast(l->g, l->op->variant == SKIPS_NAN ? zero_if(l->g, is_nan(l->g, r.x), r.x) : r.x, dtype));
  reduced_result(l, &r, ir_reduce_keeping(l->g, combiner_for(l->op->opcode, dtype), x, r.axes),
                 dtype);
}

static void lower_mean(Lowering *l) {
  Reduction r = usual_reduction(l, ANY_KIND);
  DType dtype = accumulated_dtype(l, r.x);
  require(l, dtype_in(dtype, INEXACT));
  reduced_result(l, &r, mean_over(l->g, cast(l->g, r.x, compute_dtype(dtype)), r.axes), dtype);
}

static void lower_extreme(Lowering *l) {
  Reduction r = usual_reduction(l, REALS);
  require_elements(l, &r);
  Ref extreme = ir_reduce_keeping(l->g, l->op->opcode, widen(l->g, r.x), r.axes);
  reduced_result(l, &r, extreme, ir_dtype(l->g, r.x));
}

static void position_result(Lowering *l, Kinds kinds) {
  Graph *g = l->g;
  Reduction r = usual_reduction(l, kinds);
  require_elements(l, &r);
  Ref x = is_given(l, 1) ? at_least_1d(g, r.x) : ir_flatten(g, r.x);
  Ref position = position_of_extreme(g, l->op->opcode, x, axis_in(l, 1, ir_rank(g, x)));
  Shape kept = ir_shape(g, ir_reduce_keeping(g, IR_MAXIMUM, r.x, r.axes));
  reduced_result(l, &r, ir_reshape(g, position, kept), DTYPE_I64);
}

static void lower_position(Lowering *l) { position_result(l, NUMBERS); }

static void lower_extreme_and_position(Lowering *l) {
  lower_extreme(l);
  position_result(l, REALS);
}

static void lower_truth(Lowering *l) {
  Reduction r = usual_reduction(l, ANY_KIND);
  if (argument(l, 1)->kind == ARGUMENT_LIST && list_count(l, 1) == 0) {
    r.axes = 0;
  }
  Ref truth = ir_reduce_keeping(l->g, l->op->opcode, cast(l->g, r.x, DTYPE_BOOL), r.axes);
  reduced_result(l, &r, truth, ir_dtype(l->g, r.x) == DTYPE_U8 ? DTYPE_U8 : DTYPE_BOOL);
}

// The row's opcode is applied to the variance.
static void lower_variance(Lowering *l) {
  Graph *g = l->g;
  Reduction r = reduction_of(l, INEXACT, 1, 3);
  Ref x = widen(g, r.x);
  Ref deviations = ir_subtract(g, x, mean_over(g, x, r.axes));
  Ref squares = sum_over(g, squared_magnitude(g, deviations), r.axes);
  DType wide = ir_dtype(g, squares);
  Ref correction = is_given(l, 2) ? operand(l, 2, wide) : ir_like(g, squares, 1);
  Ref degrees = ir_subtract(g, ir_count(g, wide, x, r.axes), correction);
  Ref variance = ir_divide(g, squares, at_least(g, degrees, 0));
  reduced_result(l, &r, l->op->opcode ? ir_unary(g, l->op->opcode, variance) : variance,
                 dtype_of_parts(ir_dtype(g, r.x)));
  if (l->op->variant == WITH_MEAN) {
    reduced_result(l, &r, mean_over(g, x, r.axes), ir_dtype(g, r.x));
  }
}

static bool order_has_own_form(int position, double value) {
  return position == 1 && (value == 0 || value == 1 || value == 2 || isinf(value));
}

static Ref vector_norm(Lowering *l, Ref x, AxisSet axes) {
  Graph *g = l->g;
  if (is_baked(l, 1, 2)) {
    return ir_sqrt(g, sum_over(g, squared_magnitude(g, x), axes));
  }
  x = magnitude(g, x);
  if (is_baked(l, 1, 1) || is_baked(l, 1, 0)) {
    Ref nonzero = cast(g, cast(g, x, DTYPE_BOOL), ir_dtype(g, x));
    return sum_over(g, is_baked(l, 1, 0) ? nonzero : x, axes);
  }
  if (call_bakes(l->call, 1)) {
    return ir_reduce_keeping(g, is_baked(l, 1, INFINITY) ? IR_MAXIMUM : IR_MINIMUM, x, axes);
  }
  Ref order = operand(l, 1, ir_dtype(g, x));
  Ref total = sum_over(g, ir_power(g, x, order), axes);
  return ir_power(g, total, ir_divide(g, ir_like(g, x, 1), order));
}

static void lower_vector_norm(Lowering *l) {
  Reduction r = reduction_of(l, INEXACT, 2, 3);
  DType own = ir_dtype(l->g, r.x);
  DType dtype = dtype_or(l, 4, own);
  require(l, dtype == own ||
                 (dtype_kind(dtype) == dtype_kind(own) && dtype_bytes(dtype) > dtype_bytes(own)));
  Shape reduced = ir_shape_along(l->g, r.x, r.axes);
  if (!shape_elements(&reduced)) {
    require_between(l, 1, 0, DBL_MAX);
  }
  reduced_result(l, &r, vector_norm(l, cast(l->g, r.x, compute_dtype(dtype)), r.axes),
                 dtype_of_parts(dtype));
}

static void lower_scan(Lowering *l) {
  Graph *g = l->g;
  Ref x = tensor(l, 0, ANY_KIND);
  DType dtype = l->call->in_place ? dtype_or(l, 2, ir_dtype(g, x)) : accumulated_dtype(l, x);
  require(l, dtype != DTYPE_BOOL);
  Ref wide = at_least_1d(g, widen(g, cast(g, x, dtype)));
  Ref scanned = ir_scan(g, l->op->opcode, wide, axis_in(l, 1, ir_rank(g, x)));
  result(l, cast(g, ir_reshape(g, scanned, ir_shape(g, x)), dtype));
}

// The running extreme, and the latest position that has it.
static void lower_running_extreme(Lowering *l) {
  Graph *g = l->g;
  Ref input = tensor(l, 0, REALS);
  Ref x = at_least_1d(g, widen(g, input));
  int axis = axis_in(l, 1, ir_rank(g, x));
  Ref extremes = ir_scan(g, l->op->opcode, x, axis);
  Ref positions = ir_iota(g, ir_index_dtype(ir_size(g, x, axis)), ir_shape(g, x), axis);
  Ref records = zero_unless(g, ir_or(g, ir_equal(g, x, extremes), is_nan(g, x)), positions);
  Ref latest = ir_convert(g, ir_scan(g, IR_MAXIMUM, records, axis), DTYPE_I64);
  result(l, ir_reshape(g, cast(g, extremes, ir_dtype(g, input)), ir_shape(g, input)));
  result(l, ir_reshape(g, latest, ir_shape(g, input)));
}

const Operator reduction_operators[] = {
    {"sum.dim_IntList", lower_accumulation, .opcode = IR_ADD},
    {"nansum", lower_accumulation, .opcode = IR_ADD, .variant = SKIPS_NAN},
    {"prod prod.dim_int", lower_accumulation, .opcode = IR_MULTIPLY},
    {"mean.dim", lower_mean},
    {"max amax", lower_extreme, .opcode = IR_MAXIMUM},
    {"min amin", lower_extreme, .opcode = IR_MINIMUM},
    {"max.dim", lower_extreme_and_position, .opcode = IR_MAXIMUM},
    {"min.dim", lower_extreme_and_position, .opcode = IR_MINIMUM},
    {"argmax", lower_position, .opcode = IR_MAXIMUM},
    {"argmin", lower_position, .opcode = IR_MINIMUM},
    {"any any.dim any.dims", lower_truth, .opcode = IR_OR},
    {"all all.dim all.dims", lower_truth, .opcode = IR_AND},
    {"var.correction", lower_variance},
    {"std.correction", lower_variance, .opcode = IR_SQRT},
    {"var_mean.correction", lower_variance, .variant = WITH_MEAN},
    {"std_mean.correction", lower_variance, .opcode = IR_SQRT, .variant = WITH_MEAN},
    {"linalg_vector_norm", lower_vector_norm, .bakes = order_has_own_form},
    {"cumsum", lower_scan, OPERATOR_MAY_WRITE_FIRST, .opcode = IR_ADD},
    {"cumprod", lower_scan, OPERATOR_MAY_WRITE_FIRST, .opcode = IR_MULTIPLY},
    {"cummax", lower_running_extreme, .opcode = IR_MAXIMUM},
    {"cummin", lower_running_extreme, .opcode = IR_MINIMUM},
    {0},
};
