// The element at one rank of a sorted axis: the k-th smallest, the median and the mode.
#include <math.h>

#include "ops/lowering.h"
#include "ops/reduction.h"
#include "ops/sorting.h"

typedef struct {
  Ref x;      // With that axis last.
  Ref order;  // Ascending, with NaN at the end.
  int last;
  Shape reduced;  // Of the results.
} Ranked;

// `keepdim` follows `dim`. Without a `dim`, all elements are ranked together.
static Ranked ranked_of(Lowering *l, Kinds kinds, int dim) {
  Graph *g = l->g;
  Ref input = tensor(l, 0, kinds);
  Ref x = is_given(l, dim) ? at_least_1d(g, input) : ir_flatten(g, input);
  int axis = axis_in(l, dim, ir_rank(g, x));
  Ranked r = {.last = ir_rank(g, x) - 1, .reduced = ir_shape(g, x)};
  require(l, ir_size(g, x, axis) > 0);
  r.reduced.sizes[axis] = 1;
  if (!integer(l, dim + 1) || !ir_rank(g, input)) {
    r.reduced = shape_select(&r.reduced, ~axis_set(axis));
  }
  r.x = ir_move_axis(g, x, axis, r.last);
  r.order = positions_of_best(g, r.x, ir_size(g, x, axis), false);
  return r;
}

// The position comes second, for the overloads that take a dimension.
static void results_at(Lowering *l, const Ranked *r, Ref rank) {
  Graph *g = l->g;
  Shape one_each = ir_shape(g, r->x);
  one_each.sizes[MAX(r->last, 0)] = 1;
  Ref position = take_along_last(g, r->order, ir_expand(g, rank, one_each));
  result(l, ir_reshape(g, take_along_last(g, r->x, position), r->reduced));
  if (l->call->schema_count > 1) {
    result(l, ir_convert(g, ir_reshape(g, position, r->reduced), DTYPE_I64));
  }
}

static void lower_kth(Lowering *l) {
  Ranked r = ranked_of(l, NUMBERS, 2);
  int64_t k = integer(l, 1);
  if (require(l, k >= 1 && k <= ir_size(l->g, r.x, r.last))) {
    results_at(l, &r, ir_number(l->g, ir_dtype(l->g, r.order), number_integer(k - 1)));
  }
}

// The variant says whether NaN is skipped. If not, the first one is the median.
static void lower_median(Lowering *l) {
  Graph *g = l->g;
  Ref input = tensor(l, 0, NUMBERS);
  if (!is_given(l, 1) && !ir_elements(g, input)) {
    result(l, cast(g, ir_constant(g, DTYPE_F32, number_real(NAN)), ir_dtype(g, input)));
    return;
  }
  Ranked r = ranked_of(l, NUMBERS, 1);
  DType dtype = ir_dtype(g, r.order);
  AxisSet axis = axis_set(MAX(r.last, 0));
  Ref size = ir_count(g, dtype, r.x, axis);
  Ref numbers = sum_over(g, ir_convert(g, ir_not(g, is_nan(g, r.x)), dtype), axis);
  Ref counted = ir_select(g, is(g, numbers, IR_EQUAL, 0), size, numbers);
  Ref middle = ir_divide(g, ir_subtract(g, counted, ir_like(g, size, 1)), ir_like(g, size, 2));
  results_at(l, &r,
             l->op->variant ? middle : ir_select(g, ir_less(g, numbers, size), numbers, middle));
}

// The end of the first of the longest runs.
static void lower_mode(Lowering *l) {
  Graph *g = l->g;
  Ranked r = ranked_of(l, REALS, 1);
  Ref ranks = ir_iota(g, ir_dtype(g, r.order), ir_shape(g, r.x), r.last);
  Ref sorted = take_along_last(g, r.x, r.order);
  Ref previous = take_along_last(g, sorted, ir_subtract(g, ranks, ir_like(g, ranks, 1)));
  Ref starts = ir_scan(g, IR_MAXIMUM, zero_if(g, ir_equal(g, sorted, previous), ranks), r.last);
  if (require(l, true)) {
    results_at(l, &r, position_of_extreme(g, IR_MAXIMUM, ir_subtract(g, ranks, starts), r.last));
  }
}

const Operator ranking_operators[] = {
    {"kthvalue", lower_kth},
    {"median median.dim", lower_median},
    {"nanmedian nanmedian.dim", lower_median, .variant = true},
    {"mode", lower_mode},
    {0},
};
