// Counting elements in bins of equal width.
#include <math.h>

#include "ops/lowering.h"

// Equal bounds mean the data's own. Integers are counted too, as on CUDA.
static void lower_histogram(Lowering *l) {
  enum { BINS = 1, LOW, HIGH };
  Graph *g = l->g;
  Ref input = ir_flatten(g, tensor(l, 0, NUMBERS));
  DType wide = ir_dtype(g, input) == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
  Ref x = cast(g, input, wide);
  int64_t bins = integer(l, BINS);
  require(l, bins > 0);
  require_ordered(l, LOW, HIGH);
  Ref low = operand(l, LOW, wide);
  Ref high = operand(l, HIGH, wide);
  if (ir_size(g, x, 0)) {
    Ref follows_data = ir_equal(g, low, high);
    low = ir_select(g, follows_data, ir_reduce(g, IR_MINIMUM, x, ~0U), low);
    high = ir_select(g, follows_data, ir_reduce(g, IR_MAXIMUM, x, ~0U), high);
  }
  Ref margin = cast(g, ir_equal(g, low, high), wide);
  low = ir_subtract(g, low, margin);
  high = ir_add(g, high, margin);
  Ref span = ir_subtract(g, high, low);
  fault_if(l, ir_not(g, is(g, span, IR_LESS, INFINITY)), FAULT_RANGE);
  DType counter = ir_index_dtype(MAX(bins, ir_size(g, x, 0)));
  Ref scaled = ir_multiply(g, ir_subtract(g, x, low), ir_number(g, wide, number_integer(bins)));
  Ref bin = ir_minimum(g, ir_convert(g, ir_divide(g, scaled, span), counter),
                       ir_number(g, counter, number_integer(bins - 1)));
  Ref is_inside = ir_and(g, ir_greater_equal(g, x, low), ir_less_equal(g, x, high));
  Ref counts = ir_scatter(g, IR_ADD, ir_zeros(g, counter, (Shape){1, {bins}}),
                          ir_unsqueeze(g, bin, 1), ir_convert(g, is_inside, counter), 0);
  result(l, cast(g, counts, ir_dtype(g, input)));
}

const Operator histogram_operators[] = {
    {"histc", lower_histogram},
    {0},
};
