// Operators that count, find or fill the true elements of a mask.
#include "ops/lowering.h"

// For each element of a flat mask, how many true ones come before it.
static Ref ranks_of(Graph *g, Ref mask) {
  Ref ones = ir_convert(g, mask, ir_index_dtype(ir_size(g, mask, 0)));
  return ir_subtract(g, ir_scan(g, IR_ADD, ones, 0), ones);
}

static void lower_count(Lowering *l) {
  Graph *g = l->g;
  Ref mask = cast(g, tensor(l, 0, ANY_KIND), DTYPE_BOOL);
  result(l, ir_reduce(g, IR_ADD, ir_convert(g, mask, DTYPE_I64), axes_in(l, 1, ir_rank(g, mask))));
}

// The binding builds nonzero on this, after reading the count back.
static void lower_nonzero_static(Lowering *l) {
  Graph *g = l->g;
  Ref x = tensor(l, 0, ANY_KIND);
  Shape shape = ir_shape(g, x);
  int64_t count = integer(l, 1);
  Ref columns[MAX_RANK] = {0};
  if (!require(l, count >= 0) || !shape.rank) {
    result(l, ir_zeros(g, DTYPE_I64, (Shape){2, {count, 0}}));
    return;
  }
  Ref mask = ir_flatten(g, cast(g, x, DTYPE_BOOL));
  Ref ranks = ranks_of(g, mask);
  Ref rows = ir_unsqueeze(g, ir_select(g, mask, ranks, ir_like(g, ranks, -1)), 1);
  for (int axis = 0; axis < shape.rank; axis++) {
    columns[axis] = ir_unsqueeze(g, ir_flatten(g, ir_iota(g, DTYPE_I64, shape, axis)), 1);
  }
  Ref filler = ir_expand(g, ir_number(g, DTYPE_I64, number_integer(integer(l, 2))),
                         (Shape){2, {count, shape.rank}});
  result(l, ir_scatter(g, IR_NONE, filler, rows, ir_concatenate(g, columns, shape.rank, 1), 0));
}

static void lower_masked_scatter(Lowering *l) {
  Graph *g = l->g;
  Ref x = tensor(l, 0, ANY_KIND);
  Ref mask = ir_flatten(g, ir_expand(g, tensor(l, 1, BOOLS), ir_shape(g, x)));
  Ref source = ir_flatten(g, tensor(l, 2, ANY_KIND));
  Ref ranks = ranks_of(g, mask);
  Ref available = ir_count(g, ir_dtype(g, ranks), source, ~0U);
  fault_if(l, ir_and(g, mask, ir_greater_equal(g, ranks, available)), FAULT_INDEX_AS_RUNTIME);
  Ref taken = items_at(g, ir_resize(g, source, 0, MAX(ir_size(g, source, 0), 1)), ranks);
  result_into(l, ir_reshape(g, ir_select(g, mask, taken, ir_flatten(g, x)), ir_shape(g, x)), 0);
}

const Operator masking_operators[] = {
    {"count_nonzero.dim_IntList", lower_count},
    {"nonzero_static", lower_nonzero_static},
    {"masked_scatter_", lower_masked_scatter},
    {0},
};
