// Sorting, selection and searching.
#include "ops/sorting.h"

#include <math.h>

#include "ops/promotion.h"

// One NaN and one zero, since the device orders floats by their bits.
static Ref canonical(Graph *g, Ref x) {
  return ir_select(g, is_nan(g, x), ir_like(g, x, NAN), zero_if(g, is(g, x, IR_EQUAL, 0), x));
}

// Integers in the order of `x`.
static Ref sort_keys(Graph *g, Ref x) {
  if (!dtype_is_float(ir_dtype(g, x))) {
    return ir_dtype(g, x) == DTYPE_BOOL ? ir_convert(g, x, DTYPE_U8) : x;
  }
  x = canonical(g, widen(g, x));
  DType dtype = ir_dtype(g, x) == DTYPE_F64 ? DTYPE_I64 : DTYPE_I32;
  Ref bits = ir_bitcast(g, x, dtype);
  Ref mirrored = ir_xor(g, bits, ir_constant(g, dtype, dtype_highest(dtype)));
  return ir_select(g, is(g, bits, IR_LESS, 0), mirrored, bits);
}

Ref positions_of_best(Graph *g, Ref x, int64_t count, bool largest) {
  int last = ir_rank(g, x) - 1;
  if (largest && count < ir_size(g, x, last) && compute_dtype(ir_dtype(g, x)) == DTYPE_F32) {
    return ir_argtop(g, canonical(g, widen(g, x)), count);
  }
  Ref keys = sort_keys(g, x);
  return ir_resize(g, ir_argsort(g, largest ? ir_not(g, keys) : keys), last, count);
}

enum { ALL = -1 };

// A sort lays its results out like its input, and a selection does not.
static void best_results(Lowering *l, int dim, int64_t count, bool largest) {
  Graph *g = l->g;
  Ref input = tensor(l, 0, REALS);
  int axis = axis_in(l, dim, ir_rank(g, input));
  int last = MAX(ir_rank(g, input) - 1, 0);
  Ref x = ir_move_axis(g, at_least_1d(g, input), axis, last);
  require(l, count <= ir_size(g, x, last));
  Ref positions = positions_of_best(g, x, count == ALL ? ir_size(g, x, last) : count, largest);
  Ref found[] = {take_along_last(g, x, positions), ir_convert(g, positions, DTYPE_I64)};
  for (size_t i = 0; i < COUNT_OF(found); i++) {
    Ref y = ir_rank(g, input) ? ir_move_axis(g, found[i], last, axis)
                              : ir_reshape(g, found[i], (Shape){0});
    if (count == ALL) {
      result_like(l, y, 0);
    } else {
      result(l, y);
    }
  }
}

static void lower_sort(Lowering *l) { best_results(l, 2, ALL, integer(l, 3)); }

static void lower_top(Lowering *l) {
  require(l, integer(l, 1) >= 0 && argument(l, 0)->dtype != DTYPE_BOOL);
  best_results(l, 2, integer(l, 1), integer(l, 3));
}

Ref insertion_points(Graph *g, Ref sorted, Ref values, bool after_equals) {
  int last = ir_rank(g, sorted) - 1;
  int64_t size = ir_size(g, sorted, last);
  DType dtype = ir_index_dtype(2 * size);
  Ref end = ir_number(g, dtype, number_integer(size));
  Ref passed = ir_zeros(g, dtype, ir_shape(g, values));
  for (int64_t stride = size ? INT64_C(1) << (63 - __builtin_clzll(size)) : 0; stride;
       stride /= 2) {
    Ref further = ir_add(g, passed, ir_constant(g, dtype, number_integer(stride)));
    Ref probed = take_along_last(g, sorted, ir_subtract(g, further, ir_like(g, further, 1)));
    Ref stops = ir_binary(g, after_equals ? IR_GREATER : IR_GREATER_EQUAL, probed, values);
    passed = ir_select(g, ir_or(g, stops, ir_greater(g, further, end)), passed, further);
  }
  return passed;
}

// The variant is the position of the sorted tensor.
static void lower_search(Lowering *l) {
  enum { NARROW = 2, RIGHT, SIDE, SORTER };
  Graph *g = l->g;
  DType dtype = promote_arguments(l, 0, 2);
  require(l, dtype_in(dtype, NUMBERS) && (!is_given(l, SIDE) || text_is(l, SIDE, "right") ||
                                          (text_is(l, SIDE, "left") && !integer(l, RIGHT))));
  Ref sorted = cast(g, tensor(l, l->op->variant, REALS), dtype);
  if (is_given(l, SORTER)) {
    int64_t size = ir_size(g, sorted, ir_rank(g, sorted) - 1);
    Ref order = checked_indices(l, SORTER, size, false, FAULT_INDEX_AS_RUNTIME);
    require(l,
            argument(l, SORTER)->dtype == DTYPE_I64 && ir_has_shape(g, order, ir_shape(g, sorted)));
    sorted = take_along_last(g, sorted, order);
  }
  Ref values = operand(l, !l->op->variant, dtype);
  require(l, ir_rank(g, sorted) == 1 ||
                 (l->op->variant == 0 && ir_rank(g, sorted) == ir_rank(g, values)));
  Ref points = insertion_points(g, sorted, values, integer(l, RIGHT) || text_is(l, SIDE, "right"));
  result(l, ir_convert(g, points, integer(l, NARROW) ? DTYPE_I32 : DTYPE_I64));
}

const Operator sorting_operators[] = {
    {"sort.stable", lower_sort},
    {"topk", lower_top},
    {"searchsorted.Tensor searchsorted.Scalar", lower_search},
    {"bucketize.Tensor bucketize.Scalar", lower_search, .variant = 1},
    {0},
};
